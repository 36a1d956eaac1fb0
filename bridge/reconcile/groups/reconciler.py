"""The loop for one group: take a snapshot, decide, carry out the actions, and go round again."""

import time
from collections.abc import Callable
from functools import partial

from bridge.formats.group_keys import FOREIGN, POOL
from bridge.k8s.api import Api
from bridge.k8s.cache import Cache
from bridge.k8s.events import Events
from bridge.k8s.writes import Writer
from bridge.model.backend import Backend
from bridge.model.errors import BridgeError
from bridge.model.policy import Policy
from bridge.reconcile.groups.actions import Wait, at_rest
from bridge.reconcile.groups.binder import Binder
from bridge.reconcile.groups.caches.cluster import ClusterCache
from bridge.reconcile.groups.caches.domains import DomainCache
from bridge.reconcile.groups.caches.forecasts import Forecasts
from bridge.reconcile.groups.caches.full_nodes import FullNodes
from bridge.reconcile.groups.caches.group_index import Entry, GroupIndex
from bridge.reconcile.groups.caches.limits import LimitsCache
from bridge.reconcile.groups.caches.node_usage import NodeUsage
from bridge.reconcile.groups.caches.old_replicas import OldReplicas
from bridge.reconcile.groups.caches.subrequests import SubrequestResolver
from bridge.reconcile.groups.caches.terminations import TerminationCache
from bridge.reconcile.groups.caches.unallocated_use import UnallocatedUse
from bridge.reconcile.groups.caches.unreadable_records import UnreadableRecords
from bridge.reconcile.groups.claim_executor import ClaimExecutor
from bridge.reconcile.groups.decide import decide
from bridge.reconcile.groups.executor import Cycle, Executor
from bridge.reconcile.groups.limits.job_records import JobRecordLimit
from bridge.reconcile.groups.limits.submit_limits import Offer, SubmitLimits
from bridge.reconcile.groups.outcomes import OutcomeRecorder
from bridge.reconcile.groups.pools.wiring import pool_reconciler
from bridge.reconcile.groups.recovery.circuit_breaker import CircuitBreaker
from bridge.reconcile.groups.retries import NO_RETRIES, Retries
from bridge.reconcile.groups.snapshotter import Snapshotter
from bridge.reconcile.groups.waiting_metrics import start_deletion_counts
from bridge.reconcile.groups.wakeups import Wakeups
from bridge.reconcile.queue import WorkQueue
from bridge.reconcile.reservations import Reservations

_MAX_DECISIONS = 30
_BATCH_SECONDS = 0.5
_FULL_NODES_SECONDS = 2
_PROBE_SECONDS = 15
_RESYNC_SECONDS = 300

# Periodic tasks share the queue with the groups, so that they end with the leader's term.
_WAKE_GROUPS = "task/wake-groups"
_RESYNC = "task/resync"
_EXPIRE_FAULTS = "task/expire-faults"
_FORGET_PODS = "task/forget-pods"
_REVIEW_FULL_NODES = "task/review-full-nodes"
_REVIEW_DOMAINS = "task/review-domains"
_GRANT_RECORDS = "task/grant-records"
_PROBE_LIMITS = "task/probe-limits"
_READ_LIMITS = "task/read-limits"


class GroupReconciler:
    def __init__(
        self,
        policy: Policy,
        backend: Backend,
        api: Api,
        cache: Cache,
        groups: GroupIndex,
        writer: Writer,
        events: Events,
    ) -> None:
        self.queue = queue = WorkQueue("group", self._reconcile)
        self.taking_over = False
        self._backend = backend
        self._groups = groups
        self._retries: dict[str, Retries] = {}
        self._outage = backend.outage

        wake_soon = partial(queue.add_after, _WAKE_GROUPS, _BATCH_SECONDS)
        reservations, breaker = Reservations(), CircuitBreaker(policy.breaker_jobs)
        terminations = TerminationCache(cache, backend, partial(queue.add_after, _FORGET_PODS))
        self._resolver = SubrequestResolver(cache, policy, wake_soon, backend, groups)
        self._cluster = ClusterCache(
            policy, backend, cache, wake_soon, partial(queue.add_after, _EXPIRE_FAULTS)
        )
        self._wakeups = Wakeups(cache, groups, self._resolver, queue, wake_soon)
        self._usage = NodeUsage(backend, cache, self._cluster, terminations)
        self._unallocated_use = UnallocatedUse(cache.pods)
        self._full_nodes = FullNodes(self._usage.hidden_rejection)
        wake = partial(queue.add, low_priority=True)
        domains = DomainCache(
            backend, self._cluster, groups, wake, partial(queue.add_after, _REVIEW_DOMAINS)
        )
        self._limits = LimitsCache(backend, wake, partial(queue.add_after, _READ_LIMITS))
        self._record_limit = JobRecordLimit(policy, backend, reservations)
        self._submit_limits = SubmitLimits(backend, queue.add)
        self.pools = pool_reconciler(
            policy=policy,
            backend=backend,
            cache=cache,
            groups=groups,
            group_queue=queue,
            cluster=self._cluster,
            resolver=self._resolver,
            terminations=terminations,
            reservations=reservations,
            record_limit=self._record_limit,
            await_record=partial(queue.add_after, _GRANT_RECORDS, _BATCH_SECONDS),
        )
        self._snapshotter = Snapshotter(
            policy=policy,
            backend=backend,
            cache=cache,
            groups=groups,
            resolver=self._resolver,
            cluster=self._cluster,
            usage=self._usage,
            forecasts=Forecasts(backend, cache, groups, self._resolver.counts, reservations),
            terminations=terminations,
            unallocated_use=self._unallocated_use,
            unreadable=UnreadableRecords(cache.pods, backend),
            full_nodes=self._full_nodes,
            domains=domains,
            pools=self.pools.cache,
            limits=self._limits,
            old_replicas=OldReplicas(groups, wake),
            reservations=reservations,
            record_limit=self._record_limit,
            breaker=breaker,
        )
        self._outcomes = OutcomeRecorder(
            backend, cache.pods, groups, events, enabled=policy.record_outcomes
        )
        self._executor = Executor(
            outcomes=self._outcomes,
            policy=policy,
            backend=backend,
            api=api,
            cache=cache,
            writer=writer,
            events=events,
            groups=groups,
            binder=Binder(writer, events, reservations, groups.declaring),
            claims=ClaimExecutor(api, cache, writer, reservations),
            domains=domains,
            pools=self.pools.assigner,
            limits=self._limits,
            job_reader=self.pools.job_reader,
            terminations=terminations,
            reservations=reservations,
            record_limit=self._record_limit,
            breaker=breaker,
        )
        self._tasks: dict[str, Callable[[], float | None]] = {
            _RESYNC: self._resync,
            _EXPIRE_FAULTS: self._expire_faults,
            _FORGET_PODS: terminations.forget_old,
            _REVIEW_FULL_NODES: self._review_full_nodes,
            _REVIEW_DOMAINS: domains.review,
            _GRANT_RECORDS: self._grant_records,
            _PROBE_LIMITS: self._probe_limits,
        }
        start_deletion_counts()
        groups.subscribe(self._on_pod)
        backend.on_group(queue.add)
        backend.on_cluster(self._on_backend)

    def start(self) -> None:
        """Call this once the caches hold their first lists."""
        self._unallocated_use.watching = True
        self.pools.start()
        self.queue.add_after(_RESYNC, _RESYNC_SECONDS)

    async def pods_without_job(self, node: str) -> int | None:
        """How many pods may run on a Slurm node though their job does not. None if unknown."""
        try:
            await self._backend.refresh()
        except BridgeError:
            return None
        return self._usage.pods_without_job(node)

    # A change only puts keys on the queue

    def _on_pod(self, entry: Entry) -> None:
        if entry.key.startswith(POOL):  # a hundred pods may come and go there
            self.queue.add_after(entry.key, _BATCH_SECONDS)
        elif not (entry.pod.in_pool and entry.pod.stopped):
            self.queue.add(entry.key)
        if entry.gang_key:
            self.queue.add(entry.gang_key)

    def _on_backend(self) -> None:
        self.queue.add(_WAKE_GROUPS)
        if self._outage and not self._backend.outage:
            for entry in self._groups:
                self._on_pod(entry)
        self._outage = self._backend.outage

    # A worker takes one key at a time

    async def _reconcile(self, key: str) -> float | None:
        """Returns the seconds after which to take the key again, if at all."""
        if key == _WAKE_GROUPS:
            await self._wakeups.review(self._cluster.current(), self._snapshotter.outage)
            return None
        if key == _READ_LIMITS:
            return await self._limits.refresh()
        if key in self._tasks:
            return self._tasks[key]()
        if key.startswith(FOREIGN):  # such a job has no group
            return None
        earlier, offer = self._retries.pop(key, NO_RETRIES), self._submit_limits.offer_for(key)
        cycle = Cycle(key, earlier, offered=offer is not None)
        try:
            return await self._run(cycle)
        finally:
            self._finish(cycle, earlier, offer)

    async def _run(self, cycle: Cycle) -> float | None:
        first_members = {pod.uid for pod in self._groups.members(cycle.key)}
        for _ in range(_MAX_DECISIONS):
            self.queue.clear_dirty(cycle.key)
            snapshot = self._snapshotter.take(
                cycle.key,
                cycle.retries,
                submit_offered=cycle.offered and not cycle.submitted,
                taking_over=self.taking_over,
            )
            self._wakeups.note(snapshot)
            self._limits.forget(cycle.key)
            actions = decide(snapshot, time.monotonic())
            if any(isinstance(each, Wait) and each.polls for each in actions):
                self._wakeups.forget(cycle.key)
            cycle.delay, cycle.waits_for_record, cycle.stays_in_pool = None, False, False
            await self._executor.perform_all(cycle, actions)
            if cycle.is_over or at_rest(actions):
                await self._outcomes.review(cycle.key)
                return cycle.delay
        if {pod.uid for pod in self._groups.members(cycle.key)} != first_members:
            return 0  # members keep coming and going; let other groups have a turn
        raise BridgeError("the group does not settle")

    def _finish(self, cycle: Cycle, earlier: Retries, offer: Offer | None) -> None:
        key, retries, members = cycle.key, cycle.retries, self._groups.members(cycle.key)
        if retries != NO_RETRIES and members:
            self._retries[key] = retries
        if cycle.waits_for_record:
            self.queue.add_after(_GRANT_RECORDS, _BATCH_SECONDS)
        else:
            self._record_limit.withdraw(key)
        if not cycle.stays_in_pool:
            self.pools.assigner.leave(key)
        # A full node is reported while our job still holds it, so that no other starts there next.
        if (retries.unfit_since, retries.avoided) != (earlier.unfit_since, earlier.avoided):
            self._full_nodes.report((*retries.unfit_nodes, *retries.avoided))
        if self._full_nodes:
            self.queue.add_after(_REVIEW_FULL_NODES, _FULL_NODES_SECONDS)
        attempt = retries.attempt if any(pod.unbound for pod in members) else None
        self._submit_limits.settle(key, offer, attempt, submitted=cycle.submitted)
        if self._submit_limits.offer_for(
            key
        ):  # it came meanwhile, and `clear_dirty` dropped its key
            self.queue.add(key)
        if self._submit_limits:
            self.queue.add_after(_PROBE_LIMITS, _PROBE_SECONDS)

    # Periodic tasks

    def _resync(self) -> float:
        """As in kube-scheduler, so that no pod waits for ever for a wake-up that was missed."""
        self._wakeups.wake_all()
        return _RESYNC_SECONDS

    def _expire_faults(self) -> None:
        self._cluster.invalidate()
        self.queue.add(_WAKE_GROUPS)  # the new snapshot sets the timer for the next expiry

    def _review_full_nodes(self) -> float | None:
        entries = [each for each in self._groups if each.pod.unbound]
        pods = self._resolver.resolve(each.pod for each in entries)
        for key in self._full_nodes.review(zip((each.key for each in entries), pods, strict=True)):
            self.queue.add(key, low_priority=True)
        return _FULL_NODES_SECONDS if self._full_nodes else None

    def _grant_records(self) -> float | None:
        for key in self._record_limit.grant():
            (self.pools.queue if key.startswith(POOL) else self.queue).add(key)
        return _BATCH_SECONDS if self._record_limit.has_queue else None

    def _probe_limits(self) -> float | None:
        self._submit_limits.probe()
        return _PROBE_SECONDS if self._submit_limits else None

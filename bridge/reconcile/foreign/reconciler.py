"""Keeps one job on each node where Slurm would otherwise grant room that kubelet does not have.

Such a job also keeps exclusive jobs off its node. So it is made only when our pods could overfill
the node, and is released when they have left. If one is lost, a pod's job may start on a node
without room. That job is then released, so no node is overfilled.
"""

import asyncio
import contextlib
import secrets
import time
from collections.abc import Collection
from dataclasses import dataclass, replace

import structlog

from bridge.formats.group_keys import FOREIGN
from bridge.k8s.cache import Cache
from bridge.model.backend import Backend
from bridge.model.backoff import backoff
from bridge.model.errors import BackendError, RefusalCause, RefusedError
from bridge.model.job import TOP_PRIORITY, Job, JobMeta, Phase, Request, Sharing
from bridge.model.pod import Pod
from bridge.model.policy import Policy
from bridge.model.reasons.base import Code
from bridge.model.resources import Size
from bridge.observe import metrics
from bridge.placement.foreign_pod_usage import Task
from bridge.reconcile.foreign.index import CapacityIndex
from bridge.reconcile.job_of_pod import jobs_of
from bridge.reconcile.queue import WorkQueue

log = structlog.get_logger()

_NOTHING = Size()
_WAIT_SECONDS = 5  # the longest that a pod's request waits for these jobs
_RECHECK_SECONDS = 5
_RESIZE_SECONDS = 10  # each change of size leaves a job record
_PENDING_SECONDS = 30
_IDLE_SECONDS = 60  # how long a job may be alone on its node while it may block our queued jobs
_LONGEST_PAUSE = 3600


@dataclass(frozen=True)
class _Trigger:
    """The pods' job that made a node's job necessary. The two must be able to share the node."""

    partition: str
    sharing: Sharing
    mcs_label: str | None
    task: Task | None = None

    @classmethod
    def of(cls, meta: JobMeta, pod: Pod | None = None) -> "_Trigger":
        asked, label = meta.components[0], meta.spec.get("mcs_label")
        pods = 1 if asked.packed else -(-asked.members // asked.nodes)
        task = Task.of(asked.size, pod, pods) if pod else None
        return cls(meta.partition, meta.sharing, str(label) if label else None, task)


@dataclass
class _NodeState:
    """What earlier reconciles saw and did on one node."""

    wanted: _Trigger | None = None
    task: Task | None = None  # of the latest trigger
    covered: bool = False  # its job accounts for all the foreign pods
    not_before: float = float("-inf")  # for a new job
    idle_until: float = float("-inf")  # for a new job, unless our pods are on the node
    requested_at: float = float("-inf")
    idle_since: float | None = None
    idle_periods: int = 0  # in a row
    failures: int = 0


class ForeignPodReconciler:
    def __init__(self, policy: Policy, slurm: Backend, cache: Cache) -> None:
        self._policy = policy
        self._slurm = slurm
        self._cache = cache
        self._capacity = CapacityIndex(policy, slurm.nodes, cache, self._on_capacity)
        self._asked_at = float("-inf")  # when a pod last asked for a job
        self._states: dict[str, _NodeState] = {}
        self._placing: set[str] = set()
        self._placed = asyncio.Event()
        self._user: str | None = None  # the token's own
        self.queue = WorkQueue("foreign", self._reconcile)
        cache.pods.subscribe(self._on_pod)
        slurm.on_group(self._on_group)

    def _on_capacity(self, name: str) -> None:
        if name in self._states:
            self._states[name].covered = False
            self.queue.add(name)

    def _on_group(self, key: str) -> None:
        if key.startswith(FOREIGN):
            self.queue.add(key.removeprefix(FOREIGN))

    def _on_pod(self, before: Pod | None, after: Pod | None) -> None:
        """If a pod does not fit the node that Slurm gave it, the queued pods may not either."""
        if not (after and after.unbound and after.waiting) or (
            before and before.waiting == after.waiting
        ):
            return
        for job in (
            jobs_of(after, self._slurm) if after.waiting.reason == Code.WAITING_FOR_NODE else ()
        ):
            trigger = _Trigger.of(job.meta, after)
            for name in filter(self._is_overfilled, job.shares):
                self._queue_job(name, trigger)
            self._request_where_needed(trigger, ())

    def _is_overfilled(self, name: str) -> bool:
        """Adds up the real jobs on the node, since the index knows only tasks of one size."""
        if (free := self._capacity.free_capacity(name)) is None:
            return False
        placeholders = Size.total(job.shares.get(name, _NOTHING) for job in self._jobs(name))
        ours = self._slurm.usage.get(name, _NOTHING) - placeholders
        return not (ours + free.unseen(self._capacity.our_pods(name))).fits(free.machine.size)

    async def before(self, request: Request, meta: JobMeta) -> None:
        """Runs before each request for a job, so that Slurm knows of the used resources by then."""
        pod = self._cache.pods.get(meta.members[0].uid) if meta.members else None
        if pod is None or request.recovers or request.priority == 0 or request.sharing == "node":
            return
        self._asked_at = time.monotonic()
        self._request_where_needed(_Trigger.of(meta, pod), request.excluded, force=request.packed)
        if self._placing:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_WAIT_SECONDS):
                    await self._placed.wait()

    def _request_where_needed(
        self, trigger: _Trigger, excluded: Collection[str], *, force: bool = False
    ) -> None:
        """Ask for a job on each node that our running and queued jobs could overfill.

        `force` includes nodes whose last such job was idle. A packed gang may fit in no other way.
        """
        if not (task := trigger.task) or not (
            nodes := self._capacity.overstated(task, trigger.partition)
        ):
            return
        now, usage, due = time.monotonic(), self._slurm.usage, []
        queued = task.count_in(self._slurm.demand(trigger.partition))
        for name, places, is_much_overstated in nodes:
            state, used = self._states.get(name), usage.get(name)
            if state and (state.covered or now < state.not_before):
                continue
            # If foreign pods take little, releasing a job or two costs less than a job here.
            paused = state and now < state.idle_until and not force
            if used is None and (paused or not is_much_overstated):
                continue
            if (native := self._native(name)).cpus:
                used = native + used if used else native
            if queued + (task.count_in(used) if used else 0) > places:
                due.append(name)
        for name in set(due).difference(excluded) if due else ():
            self._queue_job(name, trigger)

    def _native(self, name: str) -> Size:
        status = self._slurm.nodes.status(name)
        return status.native if status else _NOTHING

    def _queue_job(self, name: str, trigger: _Trigger) -> None:
        # With a label it could not join native jobs, and might preempt them.
        shares = trigger.sharing == "any" or (
            trigger.sharing == "label" and not self._native(name).cpus
        )
        if not (shares and self._policy.foreign_pod_jobs) or name in self._placing:
            return
        state = self._states.setdefault(name, _NodeState())
        if not state.failures or time.monotonic() >= state.not_before:
            state.wanted, state.task = trigger, trigger.task
            self._begin_placing(name)
            self.queue.add(name)

    def _begin_placing(self, name: str) -> None:
        self._placing.add(name)
        self._placed.clear()

    async def _reconcile(self, name: str) -> float | None:
        state = self._states.setdefault(name, _NodeState())
        wanted, state.wanted = state.wanted, None
        try:
            if self._slurm.outage is None:
                await self._adjust(name, state, wanted)
        finally:
            if state.wanted is None:
                self._placing.discard(name)
            if not self._placing:
                self._placed.set()
        if self._jobs(name) or time.monotonic() < max(state.not_before, state.idle_until):
            return _RECHECK_SECONDS
        if state.wanted is None and not (state.failures or state.idle_periods):
            del self._states[name]
        return None

    def _jobs(self, name: str) -> list[Job]:
        live = (job for job in self._slurm.jobs(FOREIGN + name) if job.live)
        return sorted(live, key=lambda job: (job.phase is not Phase.RUNNING, job.id))

    def _size(self, name: str, task: Task | None) -> tuple[Size | None, bool]:
        """The size that the node's job should have, and whether it covers all the foreign pods."""
        free, status = self._capacity.free_capacity(name), self._slurm.nodes.status(name)
        if free is None or status is None or not self._policy.foreign_pod_jobs:
            return None, False
        ours = self._capacity.our_pods(name)
        bound = {job.id: job for pod in ours for job in jobs_of(pod, self._slurm) if job.live}
        used = Size.total(job.shares.get(name, _NOTHING) for job in bound.values()) + status.native
        size = free.job_size(ours, free.machine.size - used, task)
        return size, size is not None and size == free.job_size(ours, free.machine.size, task)

    def _should_release(self, name: str, job: Job, state: _NodeState, now: float) -> bool:
        if job.phase is not Phase.RUNNING:
            state.requested_at = now if state.requested_at < 0 else state.requested_at
            if overdue := now - state.requested_at > _PENDING_SECONDS:
                self._fail(name, state, f"it does not start ({job.reason or job.state})")
            return overdue
        share, free = job.shares.get(name, _NOTHING), self._capacity.free_capacity(name)
        if free and job.meta.components[0].size.cpus < free.machine.size.cpus <= share.cpus:
            self._fail(name, state, "the partition gives each job all of a node", _LONGEST_PAUSE)
            return True
        state.failures = 0
        if self._slurm.usage.get(name, _NOTHING) != share:
            state.idle_since, state.idle_periods = None, 0
            return False
        state.idle_since = now if state.idle_since is None else state.idle_since
        busy = self._slurm.demand(job.partition).cpus or now - self._asked_at < _RECHECK_SECONDS
        if not busy or free is None or free.machine.unusable:
            return now - state.idle_since >= _RECHECK_SECONDS
        if now - state.idle_since < _IDLE_SECONDS:
            return False
        state.idle_periods += 1
        state.idle_until = now + backoff(state.idle_periods, _IDLE_SECONDS, _LONGEST_PAUSE)
        return True

    async def _adjust(self, name: str, state: _NodeState, wanted: _Trigger | None) -> None:
        now, (size, whole), jobs = time.monotonic(), self._size(name, state.task), self._jobs(name)
        to_release, job = jobs[1:], next(iter(jobs), None)
        if job and (size is None or self._should_release(name, job, state, now)):
            to_release, job, wanted = jobs, None, None
        elif job and size and now - state.requested_at >= _RESIZE_SECONDS:
            held = job.meta.components[0].size
            if not held.fits(size) or (wanted and held != size):  # it grows only on demand
                to_release, wanted, job = jobs, wanted or _Trigger.of(job.meta), None
                self._begin_placing(name)
        for each in to_release:
            await self._slurm.release(each)
            metrics.JOBS_RELEASED.labels("foreign").inc()
        if wanted:
            state.not_before = max(state.not_before, now + 1)
        if wanted and size and job is None:
            await self._request(name, state, size, wanted)
        held = next((each.meta.components[0].size for each in self._jobs(name)), _NOTHING)
        state.covered = whole and size is not None and size.fits(held)

    async def _request(self, name: str, state: _NodeState, size: Size, trigger: _Trigger) -> None:
        free, inventory = self._capacity.free_capacity(name), self._slurm.nodes.inventory
        partitions = free and free.machine.partitions.intersection(trigger.partition.split(","))
        if not (partitions and inventory):
            return
        if self._slurm.foreign_records >= max(1, self._policy.record_cap(inventory) // 2):
            self._fail(name, state, "such jobs have half as many records as `maxJobRecords` allows")
            return
        request = Request(
            name=f"other-pods/{name}",
            partition=min(partitions),
            cpus=size.cpus,
            memory_mib=size.memory_mib,
            gpus=size.gpus,
            gres=f"gres/gpu:{size.gpus}" if size.gpus else None,
            sharing=trigger.sharing,
            mcs_label=trigger.mcs_label,
            priority=TOP_PRIORITY,  # the room is taken already, so no job is overtaken
            required=(name,),
        )
        state.requested_at, state.idle_since = time.monotonic(), None
        try:
            try:
                await self._submit(name, replace(request, user=self._user))
            except RefusedError as error:
                if error.cause is not RefusalCause.NO_ACCOUNT:
                    raise
                # Where accounts are enforced, SlurmUser may have none. root always has one.
                await self._submit(name, replace(request, user="root"))
                self._user = "root"
        except BackendError as error:
            self._fail(name, state, str(error))

    async def _submit(self, name: str, request: Request) -> None:
        meta = JobMeta(FOREIGN + name, secrets.token_hex(8), (), request.spec)
        await self._slurm.request(request, meta)

    def _fail(self, name: str, state: _NodeState, why: str, pause: float = 0) -> None:
        state.failures += 1
        state.not_before = time.monotonic() + (
            pause or backoff(state.failures, _RECHECK_SECONDS, 600)
        )
        log.warning("Slurm cannot be told of other schedulers' pods", node=name, error=why)

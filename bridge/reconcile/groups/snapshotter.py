"""Reads the caches into a Snapshot of one group. It awaits nothing, so the snapshot is whole."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from bridge.formats.group_keys import UNDONE
from bridge.k8s.cache import Cache
from bridge.model.backend import Backend
from bridge.model.job import Job, Phase
from bridge.model.policy import Policy
from bridge.model.reasons.base import Code
from bridge.model.reservation import Reservation, conflicts_of
from bridge.placement.cluster import ClusterSnapshot
from bridge.reconcile.groups.allocation import Allocation
from bridge.reconcile.groups.caches.cluster import ClusterCache
from bridge.reconcile.groups.caches.domains import DomainCache
from bridge.reconcile.groups.caches.forecasts import Forecasts
from bridge.reconcile.groups.caches.full_nodes import FullNodes
from bridge.reconcile.groups.caches.group_index import GroupIndex
from bridge.reconcile.groups.caches.limits import LimitsCache
from bridge.reconcile.groups.caches.node_usage import NodeUsage
from bridge.reconcile.groups.caches.old_replicas import OldReplicas
from bridge.reconcile.groups.caches.subrequests import SubrequestResolver
from bridge.reconcile.groups.caches.terminations import TerminationCache
from bridge.reconcile.groups.caches.unallocated_use import UnallocatedUse
from bridge.reconcile.groups.caches.unreadable_records import UnreadableRecords
from bridge.reconcile.groups.group import Group
from bridge.reconcile.groups.limits.job_records import JobRecordLimit
from bridge.reconcile.groups.pools.cache import PoolCache
from bridge.reconcile.groups.recovery.circuit_breaker import CircuitBreaker
from bridge.reconcile.groups.retries import Retries
from bridge.reconcile.groups.snapshot import Snapshot
from bridge.reconcile.reservations import Reservations


@dataclass(frozen=True, kw_only=True)
class Snapshotter:
    policy: Policy
    backend: Backend
    cache: Cache
    groups: GroupIndex
    resolver: SubrequestResolver
    cluster: ClusterCache
    usage: NodeUsage
    forecasts: Forecasts
    terminations: TerminationCache
    unallocated_use: UnallocatedUse
    unreadable: UnreadableRecords
    full_nodes: FullNodes
    domains: DomainCache
    pools: PoolCache
    limits: LimitsCache
    old_replicas: OldReplicas
    reservations: Reservations
    record_limit: JobRecordLimit
    breaker: CircuitBreaker

    @property
    def outage(self) -> str | None:
        return self.backend.outage or (None if self.backend.nodes.inventory else "not read yet")

    def take(
        self, key: str, retries: Retries, *, submit_offered: bool, taking_over: bool
    ) -> Snapshot:
        resolve, unix_time, cluster = self.resolver.resolve, time.time(), self.cluster.current()
        self.resolver.choose_subrequests(key, cluster, retries.attempt)
        group = Group.of(
            key, resolve(self.groups.members(key)), resolve(self.groups.late_members(key))
        )
        allocations = tuple(self._allocation(job, unix_time) for job in self.backend.jobs(key))
        place = self.pools.place_of(group)
        to_bind = {*(place.job.shares if place.job else ()), *nodes_to_bind(group, allocations)}
        occupants = {name: self.usage.occupants(name) for name in to_bind}
        return Snapshot(
            group=group,
            allocations=allocations,
            reservations=tuple(self._conflicting(group)),
            retries=retries,
            policy=self.policy,
            unix_time=unix_time,
            cluster=cluster,
            nodes_read_at=inventory.read_at if (inventory := self.backend.nodes.inventory) else 0,
            storage=self.cache.volumes.snapshot(),
            devices=self.cache.devices.snapshot(),
            forecast=self.forecasts.of(group, cluster),
            occupants=occupants,
            blocking_recovery={n for n in to_bind if self.usage.blocks_recovery(n, occupants[n])},
            usage={n: self.usage.of(n) for n in nodes_to_measure(group, retries, cluster)},
            full_nodes=self.full_nodes.by_pod(group.pods),
            unallocated_use=self.unallocated_use.of(group.pods),
            domains=self.domains.state_of(group, self.backend.jobs(key), retries.attempt),
            pool=place,
            limits=self.limits.by_user,
            has_old_replicas=self.old_replicas.precede(group.unbound),
            kept_by_pool=self.pools.kept(key),
            unreadable=self.unreadable.of_group(key, (*group.pods, *group.late_members)),
            outage=self.outage,
            searched_at=self.backend.searched_at,
            breaker_open=self.breaker.is_open,
            taking_over=taking_over,
            at_record_limit=not self.record_limit.admits(key, group.namespace),
            can_sign=self.cache.provisional.key is not None,
            submit_offered=submit_offered,
        )

    def _allocation(self, job: Job, unix_time: float) -> Allocation:
        nonce = job.meta.nonce
        pods = self.resolver.resolve(self.groups.on_job(nonce))
        partly_marked_lost = any(pod.active for pod in self.groups.on_job(nonce + UNDONE))
        terminations = self.terminations.of(job, pods)
        return Allocation.of(
            job, pods, terminations, unix_time, partly_marked_lost=partly_marked_lost
        )

    def _conflicting(self, group: Group) -> Iterator[Reservation]:
        """Only those of pods that are still on their way to a node."""
        for conflict in conflicts_of(group.unbound):
            for reservation in self.reservations.of(conflict):
                holder = self.cache.pods.get(reservation.holder)
                code = holder and holder.waiting and holder.waiting.reason
                stuck = code in (Code.UNSCHEDULABLE, Code.REFUSED_BY_SLURM)
                if holder and holder.unbound and not stuck:
                    yield reservation


def nodes_to_bind(group: Group, allocations: Sequence[Allocation]) -> set[str]:
    waits = group.unbound or any(pod.unbound for pod in group.late_members)
    running = [a for a in allocations if a.job.phase is Phase.RUNNING and (waits or a.unbound)]
    slots = (pod.slot for each in running for pod in (*each.unbound, *group.pods))
    return {*(name for each in running for name in each.job.shares), *(s.node for s in slots if s)}


def nodes_to_measure(group: Group, retries: Retries, cluster: ClusterSnapshot) -> set[str]:
    machines = (cluster.machine_at(pod.node) for pod in group.pods if retries.lost_jobs)
    return {*retries.avoided, *(machine.name for machine in machines if machine)}

"""Plans a pool's next jobs, for the pods that none of its jobs has room for. Pure.

A job is made as large as the waiting pods and a free node allow, so that it starts at once. When
nothing is free, up to three are queued: the least that helps, and two larger ones.
"""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise

from bridge.model.job import Job, Phase, QueueStatus, Request
from bridge.model.policy import Policy
from bridge.model.pool import Waiter, room_of
from bridge.model.reasons.base import WaitReason
from bridge.model.reasons.pools import NoRoomInKubernetes
from bridge.model.reasons.queued import Queued, Starting
from bridge.model.resources import Footprint, Size
from bridge.reconcile.groups.pools.packing import PoolJob, minutes_asked, suits
from bridge.reconcile.groups.pools.setbacks import Setback
from bridge.reconcile.groups.pools.sizing import (
    NodeRoom,
    job_request,
    job_size,
    taken_by,
    whole_cores,
)

_MAX_PENDING = 16  # for one demand
_MAX_REQUESTS = 16  # in one plan
_QUEUED_SIZES = (1, 4, 16)  # times the least that helps


@dataclass(frozen=True, slots=True, kw_only=True)
class Demand:
    """Waiting pods that could all go in the same jobs."""

    kind: Hashable  # of the first
    waiters: Sequence[Waiter]  # in their order
    excluded: frozenset[str]
    setback: Setback
    is_paused: bool


@dataclass(frozen=True, slots=True, kw_only=True)
class PoolSnapshot:
    demands: Sequence[Demand]
    coming: Sequence[PoolJob]  # open jobs that are pending, or that will take pods in a moment
    requested_for: Mapping[str, Hashable]  # the kind of pod, by a job's nonce
    booked: Footprint
    nodes: Mapping[str, NodeRoom]  # of the pool's partitions
    policy: Policy
    unix_time: float


@dataclass
class Plan:
    requests: list[tuple[Demand, Request]] = field(default_factory=list)
    updates: list[tuple[Job, Request]] = field(default_factory=list)
    needed: set[str] = field(default_factory=set)  # the nonces of jobs that pods wait for
    too_large: list[Job] = field(default_factory=list)  # a smaller job would start in their place
    limited: list[tuple[Demand, Job, Setback]] = field(default_factory=list)
    reasons: dict[str, WaitReason] = field(default_factory=dict)  # by the UID of a pod


class _Growth:
    """The work on one demand. Those of a pool share `nodes`, and take their room from it."""

    def __init__(
        self, snapshot: PoolSnapshot, demand: Demand, nodes: dict[str, NodeRoom], plan: Plan
    ) -> None:
        self._snapshot, self._demand, self._nodes, self._plan = snapshot, demand, nodes, plan
        self._first = first = demand.waiters[0]
        allowed = [name for name in snapshot.nodes if name not in demand.excluded]
        overstated = {name for name in allowed if snapshot.nodes[name].is_overstated_for(first)}
        self._allowed = [name for name in allowed if name not in overstated]
        self._excluded = demand.excluded | overstated
        self._base = replace(first.request, excluded=tuple(sorted(self._excluded)))
        self._left = demand.waiters
        self._pending: list[Job] = []

    def _best(self, rooms: Sequence[NodeRoom]) -> NodeRoom | None:
        first = (self._left or self._demand.waiters)[0]
        best = max(rooms, key=lambda room: room.places(first), default=None)
        return best if best and best.places(first) else None

    def _best_free(self) -> NodeRoom | None:
        return self._best([self._nodes[name] for name in self._allowed])

    def _best_empty(self) -> NodeRoom | None:
        return self._best([self._nodes[name].emptied() for name in self._allowed])

    def _room_of(self, size: Size) -> Footprint:
        """What a job will probably hold, though Slurm has yet to choose its node."""
        node = self._nodes[self._allowed[0]]
        if self._base.sharing == "node":
            return Footprint.of_size(node.machine.size, node.allocatable.pods)
        return replace(room_of(size), pods=node.allocatable.pods)

    def _cover(self, room: Footprint, reason: WaitReason | None) -> bool:
        """Count on this room for the next waiters. Returns whether it takes any."""
        count, total = 0, Footprint()
        while count < len(self._left) and (total := total + self._left[count].booked).fits(room):
            count += 1
        if reason:
            self._plan.reasons |= {each.pod.uid: reason for each in self._left[:count]}
        self._left = self._left[count:]
        return count > 0

    def _is_on_its_nodes(self, each: PoolJob) -> bool:
        if each.job.phase is Phase.PENDING:
            return each.job.meta.spec.get("excluded") == self._base.spec["excluded"]
        is_its_own = self._snapshot.requested_for.get(each.job.meta.nonce) == self._demand.kind
        return is_its_own or each.node not in self._excluded

    def count_on_jobs(self, *, by_update: bool) -> None:
        """With `by_update`, on pending jobs for other nodes, which keep their place that way."""
        for each in self._snapshot.coming if self._allowed else ():
            job, is_pending = each.job, each.job.phase is Phase.PENDING
            if not self._left or job.meta.nonce in self._plan.needed:
                continue
            usable = is_pending if by_update else self._is_on_its_nodes(each)
            if not (usable and suits(job, self._first, self._snapshot.unix_time)):
                continue
            size = job.meta.components[0].size
            room = self._room_of(size) if is_pending else each.free
            if not self._cover(room, _reason(job)):
                continue
            self._plan.needed.add(job.meta.nonce)
            self._pending += [job] if is_pending else []
            if by_update:
                request = replace(self._base, cpus=size.cpus, memory_mib=size.memory_mib)
                self._plan.updates.append((job, replace(request, time_limit=minutes_asked(job))))

    def _expect(self, size: Size) -> bool:
        """Take a pending job's room from a node that has it free, if any has."""
        for name in self._allowed:
            node = self._nodes[name]
            if size.fits(node.for_job(self._base.sharing)):
                self._nodes[name] = node.after(size, Footprint())
                return True
        return False

    def _least(self, node: NodeRoom) -> Request:
        return replace(self._base, cpus=whole_cores(self._first.booked.millicores, node.machine))

    def review_pending(self, now: float) -> None:
        if not self._pending:
            return
        least, oversized = self._least(self._nodes[self._allowed[0]]), []
        has_room = self._best_free() is not None
        for job in self._pending:
            if setback := self._demand.setback.after_limit(job, least, now):
                self._plan.limited.append((self._demand, job, setback))
            size = job.meta.components[0].size
            if job.waits_for_nodes and not self._expect(size) and size.cpus > least.cpus:
                oversized.append(job)
        # "Resources" marks the head of Slurm's queue, behind which a smaller job would wait too.
        if has_room and any(job.reason == "Resources" for job in oversized):
            self._plan.too_large += oversized

    def _request(self, node: NodeRoom, most_cpus: int | None, pool: Footprint) -> Size:
        first, policy, setback = self._left[0], self._snapshot.policy, self._demand.setback
        booked, requested = taken_by(node, self._left, most_cpus)
        size = job_size(node, first, booked, pool, policy)
        request = job_request(self._base, size, policy, exact_time=setback.exact_time)
        self._plan.requests.append((self._demand, request))
        self._left = self._left[booked.pods :]
        self._nodes[node.machine.name] = self._nodes[node.machine.name].after(size, requested)
        return size

    def grow(self) -> None:
        demand, setback, pending = self._demand, self._demand.setback, len(self._pending)
        if reason := (setback.reason if demand.is_paused else None) or (
            None if self._allowed else NoRoomInKubernetes()
        ):
            self._plan.reasons |= {each.pod.uid: reason for each in self._left}
        if demand.is_paused or not all(job.waits_for_nodes for job in self._pending):
            return
        most = 1 if setback.reason else _MAX_PENDING  # after a failure, one is enough to try
        # A pod that keeps its replicas off its node would leave the extra room idle.
        spare = not (setback.is_limited or self._first.counts_pods)
        while self._left and pending < most and len(self._plan.requests) < _MAX_REQUESTS:
            if (node := self._best_free()) is None:
                break
            self._request(node, setback.most_cpus, self._snapshot.booked if spare else Footprint())
            pending += 1
        self._queue(min(most, len(_QUEUED_SIZES)) - pending)

    def _queue(self, count: int) -> None:
        if not self._left or count <= 0 or (node := self._best_empty()) is None:
            return
        least, limit = self._least(node).cpus, self._demand.setback.most_cpus
        asked = [job.meta.components[0].size.cpus for job in self._pending]
        for smaller, cpus in pairwise(least * times for times in (0, *_QUEUED_SIZES)):
            if not self._left or count <= 0 or len(self._plan.requests) >= _MAX_REQUESTS:
                return
            most = min(cpus, limit or cpus)
            is_filled = taken_by(node, self._left, most)[0].pods < len(self._left)
            is_wanted = is_filled or not smaller or self._base.sharing == "node"
            if is_wanted and not any(smaller < each <= cpus for each in asked):
                self._request(node, most, Footprint())
                count -= 1


def _reason(job: Job) -> WaitReason | None:
    if job.phase is Phase.PENDING:
        return Queued(job.id, QueueStatus.of(job))
    return Starting(job.id) if job.phase is Phase.STARTING else None


def plan_growth(snapshot: PoolSnapshot, now: float) -> Plan:
    plan, nodes = Plan(), dict(snapshot.nodes)
    growths = [_Growth(snapshot, demand, nodes, plan) for demand in snapshot.demands]
    for by_update in (False, True):
        for each in growths:
            each.count_on_jobs(by_update=by_update)
    for each in growths:
        each.review_pending(now)
    for each in growths:
        each.grow()
    return plan

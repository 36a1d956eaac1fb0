"""Plans a pool's next jobs, for the pods that none of its jobs has room for. Pure.

A job is made as large as the waiting pods and a free node allow, so that it starts at once. When
nothing is free, up to three are queued: the least that helps, and two larger ones.
"""

from collections.abc import Hashable, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from itertools import pairwise

from bridge.model.job import Job, Phase, QueueStatus, Request
from bridge.model.policy import Policy
from bridge.model.pool import Waiter
from bridge.model.reasons.base import WaitReason
from bridge.model.reasons.pools import NoRoomInKubernetes
from bridge.model.reasons.queued import Queued, Starting
from bridge.model.resources import Footprint, Size
from bridge.reconcile.groups.pools.job_limit import JobLimit, is_held_for_size
from bridge.reconcile.groups.pools.packing import PoolJob, first_fit, minutes_asked, suits
from bridge.reconcile.groups.pools.setbacks import Setback
from bridge.reconcile.groups.pools.sizing import NodeRoom, Pin, job_request, job_size, least_request

_MAX_STARTING = 16  # for one demand
_MAX_REQUESTS = 16  # in one plan
_QUEUED_SIZES = (1, 4, 16)  # times the least that helps


@dataclass(frozen=True, slots=True, kw_only=True)
class Demand:
    """Waiting pods that could all go in the same jobs."""

    kind: Hashable  # of the first
    waiters: Sequence[Waiter]  # in their order
    excluded: frozenset[str]
    setback: Setback
    limit: JobLimit
    is_paused: bool


@dataclass(frozen=True, slots=True)
class NewJob:
    demand: Demand
    request: Request
    first: Waiter  # of those that it is meant for
    least: Request  # for that pod alone
    pin: Pin | None = None  # set if the request excludes every node but one


@dataclass(frozen=True, slots=True, kw_only=True)
class PoolSnapshot:
    demands: Sequence[Demand]
    coming: Sequence[PoolJob]  # open jobs that are pending, or that will take pods in a moment
    requested_for: Mapping[str, Hashable]  # the kind of pod, by a job's nonce
    pinned: Set[str]  # the nonces of new jobs whose room `nodes` already lacks
    overdue: Set[str]  # the nonces of pending jobs that would have started if they had room
    booked: Footprint
    nodes: Mapping[str, NodeRoom]  # of the pool's partitions
    policy: Policy
    unix_time: float


@dataclass
class Plan:
    requests: list[NewJob] = field(default_factory=list)
    updates: list[tuple[Job, Request]] = field(default_factory=list)
    needed: set[str] = field(default_factory=set)  # the nonces of jobs that pods wait for
    too_large: list[Job] = field(default_factory=list)  # a smaller job would start in their place
    limited: list[tuple[Job, JobLimit]] = field(default_factory=list)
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
        self._left = demand.waiters  # those that no job is meant for yet
        self._pending: list[Job] = []
        self._starting = 0  # pending and new jobs for which there is room
        self._is_held = False  # a job waits for something other than nodes, and so would the next

    def own_jobs(self) -> list[PoolJob]:
        return [each for each in self._snapshot.coming if self._is_on_its_nodes(each)]

    def count_on_jobs(
        self, jobs: Sequence[PoolJob], *, without_room: bool, by_update: bool
    ) -> None:
        """With `by_update`, they are pending jobs for other nodes, which keep their place."""
        for each in jobs if self._allowed else ():
            job = each.job
            if not self._left or job.meta.nonce in self._plan.needed:
                continue
            if not suits(job, self._first, self._snapshot.unix_time):
                continue
            needs_room = job.waits_for_nodes and job.meta.nonce not in self._snapshot.pinned
            node = self._node_for(job) if needs_room else None
            if without_room != (needs_room and node is None):
                continue
            taken, rest = first_fit(self._left, self._room_of(each))
            if taken and is_held_for_size(job):  # smaller pods may get a job, and larger ones not
                taken = [w for w in self._left if taken[0].booked.fits(w.booked)]
                rest = [w for w in self._left if not taken[0].booked.fits(w.booked)]
            if taken:
                self._left = rest
                self._count_on(job, taken, node, by_update=by_update)

    def _is_on_its_nodes(self, each: PoolJob) -> bool:
        nonce = each.job.meta.nonce
        is_its_own = self._snapshot.requested_for.get(nonce) == self._demand.kind
        if each.job.phase is Phase.PENDING:
            is_pinned = is_its_own and nonce in self._snapshot.pinned
            return is_pinned or each.job.meta.spec.get("excluded") == self._base.spec["excluded"]
        return is_its_own or each.node not in self._excluded

    def _node_for(self, job: Job) -> NodeRoom | None:
        size, nodes = job.meta.components[0].size, map(self._nodes.__getitem__, self._allowed)
        return next((node for node in nodes if size.fits(node.for_job(self._base.sharing))), None)

    def _room_of(self, each: PoolJob) -> Footprint:
        """Of a pending job, this is a guess, since Slurm has yet to choose its node."""
        if each.job.phase is not Phase.PENDING:
            return each.free
        node, is_whole = self._nodes[self._allowed[0]], self._base.sharing == "node"
        size = node.machine.size if is_whole else each.job.meta.components[0].size
        return Footprint.of_size(size, node.allocatable.pods)

    def _least(self, waiter: Waiter) -> Request:
        return least_request(self._base, waiter, self._nodes[self._allowed[0]].machine)

    def _count_on(
        self, job: Job, taken: Sequence[Waiter], node: NodeRoom | None, *, by_update: bool
    ) -> None:
        plan, size = self._plan, job.meta.components[0].size
        plan.needed.add(job.meta.nonce)
        if reason := _reason(job):
            plan.reasons |= {each.pod.uid: reason for each in taken}
        if job.phase is not Phase.PENDING:
            return
        self._pending.append(job)
        self._is_held |= not (job.waits_for_nodes or is_held_for_size(job))
        if node:
            self._take(node, size, taken)
        self._starting += job.meta.nonce in self._snapshot.pinned
        is_overdue = node is not None and job.meta.nonce in self._snapshot.overdue
        if limit := self._demand.limit.after_wait(
            job, self._least(taken[0]), is_overdue=is_overdue
        ):
            plan.limited.append((job, limit))
        if by_update:
            request = replace(self._base, cpus=size.cpus, memory_mib=size.memory_mib)
            plan.updates.append((job, replace(request, time_limit=minutes_asked(job))))

    def _take(self, node: NodeRoom, size: Size, waiters: Sequence[Waiter]) -> None:
        requested = Footprint.total(each.requested for each in waiters)
        self._nodes[node.machine.name] = node.after(size, requested)
        self._starting += 1

    def _may_request(self, count: int, most: int) -> bool:
        """After a failure, one job is enough to try."""
        is_stopped = self._demand.is_paused or self._is_held
        has_enough = count >= (1 if self._demand.setback.reason else most)
        return not (is_stopped or has_enough or len(self._plan.requests) >= _MAX_REQUESTS)

    def _pin(self, node: NodeRoom, size: Size, taken: Sequence[Waiter]) -> Pin | None:
        """Slurm knows nothing of maxPods, and would put two such jobs where kubelet takes one."""
        pods = Footprint.total(each.requested for each in taken)
        rooms = (self._nodes[name].for_job(self._base.sharing) for name in self._allowed)
        is_confined = (
            self._base.constraints or self._base.reservation or self._base.sharing == "node"
        )
        if is_confined or len(taken) == 1 or (pods + pods).fits(node.kubelet):
            return None
        return Pin(node.machine.name, size, pods) if any(map((size * 2).fits, rooms)) else None

    def _request(
        self, node: NodeRoom, taken: Sequence[Waiter], pool: Footprint, *, has_room: bool
    ) -> Size:
        policy, limit, base = self._snapshot.policy, self._demand.limit, self._base
        size = job_size(node, taken, pool, policy, limit)
        if pin := self._pin(node, size, taken) if has_room else None:
            base = replace(
                base, excluded=tuple(sorted({*self._excluded, *self._allowed} - {pin.node}))
            )
        request = job_request(base, size, policy, exact_time=limit.exact_time)
        # However the guess at free room errs, it must not ask for the same job in each review.
        pending = (each.job for each in self._snapshot.coming if each.job.phase is Phase.PENDING)
        unneeded = (job for job in pending if job.meta.nonce not in self._plan.needed)
        if same := next((job for job in unneeded if job.meta.spec == request.spec), None):
            self._plan.needed.add(same.meta.nonce)
        else:
            least = least_request(self._base, taken[0], node.machine)
            self._plan.requests.append(NewJob(self._demand, request, taken[0], least, pin))
        return size

    def _roomiest(self, nodes: Sequence[NodeRoom]) -> NodeRoom | None:
        """For the first waiter that fits on any of them."""
        open_nodes = [node for node in nodes if node.for_job(self._base.sharing).cpus]
        too_large = set()
        for waiter in self._left if open_nodes else ():
            if (size := (waiter.booked, waiter.requested)) not in too_large:
                best = max(open_nodes, key=lambda node: node.places(waiter))
                if best.places(waiter):
                    return best
                too_large.add(size)
        return None

    def fill_free_nodes(self) -> None:
        limit = self._demand.limit
        # A pod that keeps its replicas off its node would leave any spare room idle.
        has_spare = not (limit.limits_size or self._first.counts_pods)
        pool = self._snapshot.booked if has_spare else Footprint()
        while self._left and self._may_request(self._starting, _MAX_STARTING):
            if (node := self._roomiest([self._nodes[name] for name in self._allowed])) is None:
                return
            taken, self._left = node.take(self._left, limit)
            self._take(node, self._request(node, taken, pool, has_room=True), taken)

    def queue_for_the_rest(self) -> None:
        asked = [job.meta.components[0].size.cpus for job in self._pending]
        count = max(len(asked), self._starting)
        if not (self._left and self._may_request(count, len(_QUEUED_SIZES))):
            return
        if (node := self._roomiest([self._nodes[n].emptied() for n in self._allowed])) is None:
            return
        least, limit = self._least(self._left[0]).cpus, self._demand.limit
        for smaller, cpus in pairwise(least * times for times in (0, *_QUEUED_SIZES)):
            taken, rest = node.take(self._left, limit.at_most(cpus))
            is_wanted = taken and (rest or not smaller or self._base.sharing == "node")
            is_queued = any(smaller < each <= cpus for each in asked)
            if is_wanted and not is_queued and self._may_request(count, len(_QUEUED_SIZES)):
                self._request(node, taken, Footprint(), has_room=False)
                self._left, count = rest, count + 1

    def finish(self) -> None:
        demand, plan = self._demand, self._plan
        is_refused = demand.setback.is_refusal  # that stands while it is tried again
        cause = demand.setback.reason if demand.is_paused or is_refused else None
        if reason := cause or (None if self._allowed else NoRoomInKubernetes()):
            for each in demand.waiters if is_refused else self._left:
                plan.reasons.setdefault(each.pod.uid, reason)
        # "Resources" marks the head of Slurm's queue, and a job with room would wait behind that.
        if self._starting and any(job.reason == "Resources" for job in self._pending):
            plan.too_large += [job for job in self._pending if self._lacked_room(job)]

    def _lacked_room(self, job: Job) -> bool:
        size, sharing = job.meta.components[0].size, self._base.sharing
        nodes = (self._snapshot.nodes[name] for name in self._allowed)
        is_least = size.cpus <= self._least(self._first).cpus
        return not (is_least or any(size.fits(node.for_job(sharing)) for node in nodes))


def _reason(job: Job) -> WaitReason | None:
    if job.phase is Phase.PENDING:
        return Queued(job.id, QueueStatus.of(job))
    return Starting(job.id) if job.phase is Phase.STARTING else None


def plan_growth(snapshot: PoolSnapshot) -> Plan:
    plan, nodes = Plan(), dict(snapshot.nodes)
    growths = [_Growth(snapshot, demand, nodes, plan) for demand in snapshot.demands]
    own = [each.own_jobs() for each in growths]
    # No pod's job is taken from it for another pod, since it would lose its place in the queue.
    owned = {each.job.meta.nonce for jobs in own for each in jobs}
    pending = (each for each in snapshot.coming if each.job.phase is Phase.PENDING)
    spare = [each for each in pending if each.job.meta.nonce not in owned]

    def count_on_jobs(*, without_room: bool) -> None:
        for each, jobs in zip(growths, own, strict=True):
            each.count_on_jobs(jobs, without_room=without_room, by_update=False)
        for each in growths:
            each.count_on_jobs(spare, without_room=without_room, by_update=True)

    count_on_jobs(without_room=False)
    for each in growths:
        each.fill_free_nodes()
    count_on_jobs(without_room=True)
    for each in growths:
        each.queue_for_the_rest()
        each.finish()
    return plan

"""How large a pool's next job is, and for how long it asks. Pure."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from bridge.model.inventory import Machine
from bridge.model.job import Request, Sharing
from bridge.model.policy import Policy
from bridge.model.pool import Waiter
from bridge.model.quantity import MIB
from bridge.model.resources import Footprint, Size
from bridge.reconcile.groups.pools.job_limit import JobLimit
from bridge.reconcile.groups.pools.packing import first_fit

_STEP = 8  # a pool grows by at least one part in so many, which is also the most that stands idle
_LEAST_EXTRA_MINUTES = 10


@dataclass(frozen=True, slots=True)
class NodeRoom:
    """What a new job could have of one node."""

    machine: Machine
    free: Size  # in Slurm
    has_native_jobs: bool
    kubelet: Footprint  # what kubelet has left
    allocatable: Footprint  # likewise, with none of our pods there

    def for_job(self, sharing: Sharing) -> Size:
        is_busy = self.free.cpus < self.machine.size.cpus
        is_closed = {"node": is_busy, "label": self.has_native_jobs, "any": False}[sharing]
        return Size() if is_closed or self.machine.unusable else self.free

    def places(self, waiter: Waiter) -> int:
        """How many such pods a job that started now could take."""
        in_slurm = Footprint.of_size(self.for_job(waiter.request.sharing), self.kubelet.pods)
        return min(waiter.booked.places(in_slurm), waiter.requested.places(self.kubelet))

    def is_overstated_for(self, waiter: Waiter) -> bool:
        """Slurm would start a job there, which the pod could not use."""
        in_slurm = Footprint.of_size(self.for_job(waiter.request.sharing), 1)
        return waiter.booked.fits(in_slurm) and not waiter.requested.fits(self.kubelet)

    def take(self, waiters: Sequence[Waiter], limit: JobLimit) -> tuple[list[Waiter], list[Waiter]]:
        """Those that one job there would take, and the rest. The limit leaves room for one."""
        sharing = waiters[0].request.sharing if waiters else "any"
        whole = Footprint.of_size(self.for_job(sharing), self.kubelet.pods)
        fits = (w for w in waiters if w.booked.fits(whole) and w.requested.fits(self.kubelet))
        if limit.limits_size and sharing != "node" and (first := next(fits, None)):
            cpus = whole_cores(max(limit.cpus * 1000, first.booked.millicores), self.machine)
            memory = max(limit.memory_mib * MIB, first.booked.memory)
            whole = Footprint(
                min(whole.millicores, cpus * 1000), min(whole.memory, memory), whole.pods
            )
        return first_fit(waiters, whole, self.kubelet)

    def emptied(self) -> "NodeRoom":
        machine = replace(self.machine, unusable=False)
        return NodeRoom(machine, machine.size, False, self.allocatable, self.allocatable)

    def after(self, size: Size, pods: Footprint) -> "NodeRoom":
        taken = replace(size, cpus=whole_cores(size.cpus * 1000, self.machine))
        return replace(self, free=(self.free - taken) | Size(), kubelet=self.kubelet - pods)


@dataclass(frozen=True, slots=True)
class Pin:
    """The node that a new job is confined to for a moment, and what it will take there."""

    node: str
    size: Size
    pods: Footprint


def whole_cores(millicores: int, machine: Machine) -> int:
    """In CPUs."""
    return -(-millicores // (1000 * machine.threads)) * machine.threads


def job_size(
    node: NodeRoom, waiters: Sequence[Waiter], pool: Footprint, policy: Policy, limit: JobLimit
) -> Size:
    """For these pods, with room for more like them. `pool` is what the pool has booked."""
    machine, first = node.machine, waiters[0]
    demand = Footprint.total(each.booked for each in waiters)
    if first.request.sharing == "node":
        return Size(whole_cores(first.booked.millicores, machine), 0)  # 0 is all of the memory
    free, places = node.for_job(first.request.sharing), node.places(first)
    step = Footprint(
        min(pool.millicores // _STEP, first.booked.millicores * places),
        min(pool.memory // _STEP, first.booked.memory * places),
    )
    cpus = max(
        whole_cores(demand.millicores, machine),
        step.millicores // (1000 * machine.threads) * machine.threads,
    )
    # Enough to fill those CPUs, but no more than their share of the node.
    to_fill = max(
        demand.memory * cpus * 1000 // demand.millicores, policy.default_memory_mib * MIB * cpus
    )
    share = machine.size.memory_mib * MIB * cpus // machine.size.cpus
    spare = -(-max(min(to_fill, share), step.memory) // MIB)
    return Size(cpus, max(demand.size.memory_mib, min(spare, free.memory_mib, limit.memory_mib)))


def least_request(base: Request, waiter: Waiter, machine: Machine) -> Request:
    """For the smallest job that would take the pod."""
    memory_mib = 0 if base.sharing == "node" else waiter.booked.size.memory_mib
    return replace(base, cpus=whole_cores(waiter.booked.millicores, machine), memory_mib=memory_mib)


def job_request(base: Request, size: Size, policy: Policy, *, exact_time: bool) -> Request:
    """A job outlasts its pods' time limit, so that later ones can join it."""
    minutes = base.time_limit
    if minutes and not exact_time:
        minutes += min(max(minutes, _LEAST_EXTRA_MINUTES), -int(-policy.pool_max_age // 60))
    return replace(base, cpus=size.cpus, memory_mib=size.memory_mib, time_limit=minutes)

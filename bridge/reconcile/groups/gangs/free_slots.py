"""The free slots of a running gang, and which new pod gets which."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass

from bridge.model.errors import InvalidRequestError
from bridge.model.job import Job, Slot
from bridge.model.pod import Pod
from bridge.model.resources import Size
from bridge.model.role import Demand
from bridge.placement.member_rules import without_anti_affinity
from bridge.reconcile.groups.allocation import Allocation, Occupant
from bridge.reconcile.groups.gangs.tasks import task_of
from bridge.reconcile.groups.prebind.planner import BindPlanner
from bridge.workloads.annotations import options_of
from bridge.workloads.creators import creators_user
from bridge.workloads.ranks import leads, position
from bridge.workloads.request import read_group_spec


@dataclass(frozen=True)
class FreeSlot:
    rank: int
    node: str | None = None  # None if its last member went while the bridge was down
    predecessor: Pod | None = None
    in_use: bool = False  # its last member may still be running


def free_slots_of(allocation: Allocation, now: float) -> list[FreeSlot]:
    stopping, deleted = allocation.terminations.stopping, allocation.terminations.deleted
    former = [
        *((each, (each.stops_by or now) > now) for each in deleted),
        *((Occupant(pod, stopping.get(pod.uid)), not pod.stopped) for pod in allocation.placed),
    ]
    slots = {rank: FreeSlot(rank) for rank in range(allocation.job.meta.slots)}
    taken = {pod.slot.rank for pod in allocation.placed if pod.finished and pod.slot}
    # Of several that have had a slot, one that may still run comes last, and so counts.
    for member, in_use in sorted(former, key=lambda pair: pair[1]):
        if (slot := member.pod.slot) and not allocation.in_spare_room(member.pod):
            slots[slot.rank] = FreeSlot(slot.rank, slot.node, member.pod, in_use)
            if in_use and not member.stops_soon(now):
                taken.add(slot.rank)
    nodes = {None, *allocation.job.shares}  # a slot goes with a node that is released
    return [slot for rank, slot in slots.items() if rank not in taken and slot.node in nodes]


def identity(pod: Pod) -> Hashable:
    """What a replacement has in common with its predecessor, whatever their names."""
    return position(pod), task_of(pod)


def _most_on_a_node(job: Job) -> int:
    """A slot whose node is unknown may have left with it, and must not crowd those that stay."""
    if not job.resized:
        return job.meta.slots
    return max(
        -(-each.members // (1 if each.packed else each.nodes)) for each in job.meta.components
    )


class SlotMatcher:
    """Matches new pods to free slots in several passes, from the closest match to the loosest."""

    def __init__(
        self, planner: BindPlanner, allocation: Allocation, free: Sequence[FreeSlot]
    ) -> None:
        self._planner = planner
        self._free = {each.rank: each for each in free}
        shrinking = planner.snapshot.retries.shrinking_of(allocation.job)
        self._in_doubt = shrinking.in_doubt if shrinking else frozenset()
        self._most = _most_on_a_node(allocation.job)
        self._new: dict[str, list[Pod]] = defaultdict(list)
        self._used: dict[str, Size] = defaultdict(Size)
        self._pod_counts: Counter[str] = Counter()
        self._demands: dict[str, Demand | None] = {}
        self._failed: set[tuple[Demand, str | None]] = set()  # nodes only get fuller
        for pod in allocation.active:
            if pod.slot:
                self._take(pod.slot.node, pod.size.granted)
        self.slots: dict[str, tuple[Pod, Slot]] = {}  # by UID

    @property
    def left(self) -> list[FreeSlot]:
        """The slots that no pod has been matched to."""
        return [*self._free.values()]

    def set_aside(self, pod: Pod) -> None:
        """Keep the room of a pod that is stopping, or whose replacement is owed it."""
        if pod.slot:
            self._take(pod.slot.node, pod.size.granted)

    def add(self, pod: Pod, rank: int) -> bool:
        """Give the pod a further slot, on the fullest node that has room, if there is one."""
        if (demand := self.demand(pod)) is None or (demand, "") in self._failed:
            return False
        shares, alone = self._planner.job.shares, options_of(pod).spread
        for node in sorted(shares, key=lambda name: (shares[name] - self._used[name]).cpus):
            if not (alone and self._new[node]) and self._fits(pod, demand, node):
                self._take(node, demand.size)
                self._new[node].append(pod)
                self.slots[pod.uid] = (pod, Slot(node, rank, inherited=True))
                return True
        self._failed.add((demand, ""))
        return False

    def match_successors(self, pods: Sequence[Pod]) -> None:
        """Those that have a predecessor's name, or else its index and role."""
        self._match(pods, lambda pod: pod.name, lambda s: s.predecessor and s.predecessor.name)
        self._match(pods, identity, lambda s: s.predecessor and identity(s.predecessor))

    def match_unknown_slots(self, pods: Sequence[Pod]) -> None:
        self._match(pods, lambda _: True, lambda slot: slot.predecessor is None)

    def match_any(self, pods: Sequence[Pod]) -> None:
        """A leader's slot is kept for a leader, since the others cannot work without one.

        Likewise, that of a task with a minimum is kept for the task.
        """
        gang = pods[0].workload.gang if pods else None
        tasks = dict(gang.tasks if gang else ())

        def role(pod: Pod) -> Hashable:
            return leads(pod), task_of(pod) in tasks and task_of(pod)

        self._match(
            pods, role, lambda s: None if s.in_use or not s.predecessor else role(s.predecessor)
        )

    def _match(
        self,
        pods: Sequence[Pod],
        pod_key: Callable[[Pod], Hashable],
        slot_key: Callable[[FreeSlot], Hashable],
    ) -> None:
        by_key: dict[Hashable, dict[int, FreeSlot]] = defaultdict(dict)
        for slot in self._free.values():
            by_key[slot_key(slot)][slot.rank] = slot
        failed = set()
        for pod in pods:
            if pod.uid in self.slots or not (slots := by_key.get(key := pod_key(pod))):
                continue
            if (demand := self.demand(pod)) is None or (key, demand) in failed:
                continue
            if won := next((each for each in slots.values() if self._try(pod, demand, each)), None):
                del slots[won.rank]
            else:
                failed.add((key, demand))

    def demand(self, pod: Pod) -> Demand | None:
        """None if the pod is invalid, or its creator is not the job's user. It then goes alone."""
        if pod.uid not in self._demands:
            snapshot = self._planner.snapshot
            try:
                spec = read_group_spec([pod], pod.path, snapshot.policy, snapshot.cluster.inventory)
                user = creators_user([pod], snapshot.policy.tenancy)
                is_anothers = user and user != self._planner.job.meta.spec.get("user")
                self._demands[pod.uid] = None if is_anothers else spec.demands[0]
            except InvalidRequestError:
                self._demands[pod.uid] = None
        return self._demands[pod.uid]

    def _try(self, pod: Pod, demand: Demand, slot: FreeSlot) -> bool:
        if (demand, slot.node) in self._failed:
            return False
        shares = self._planner.job.shares
        judged = without_anti_affinity(pod) if slot.in_use else pod  # it is matched again later
        for node in [slot.node] if slot.node else sorted(shares, key=self._pod_counts.__getitem__):
            has_slot = slot.node or self._pod_counts[node] < self._most
            if has_slot and node not in self._in_doubt and self._fits(judged, demand, node):
                self._take(node, demand.size)
                self._new[node].append(judged)
                self.slots[pod.uid] = (pod, Slot(node, slot.rank, inherited=True))
                del self._free[slot.rank]
                return True
        self._failed.add((demand, slot.node))
        return False

    def _fits(self, pod: Pod, demand: Demand, node: str) -> bool:
        planner = self._planner
        machine = planner.snapshot.cluster.inventory.machines.get(node)
        return (
            (self._used[node] + demand.size).fits(planner.job.shares.get(node, Size()))
            and (machine is None or machine.serves(demand.partition.split(",")))
            and not planner.rejection(node, [*self._new[node], pod])
        )

    def _take(self, node: str, size: Size) -> None:
        self._used[node] += size
        self._pod_counts[node] += 1

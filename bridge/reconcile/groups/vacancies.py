"""The vacant seats of a running gang, and which new pod gets which."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass

from bridge.model.errors import InvalidRequestError
from bridge.model.job import Slot
from bridge.model.pod import Pod
from bridge.model.resources import Size
from bridge.model.role import Demand
from bridge.reconcile.groups.binding import Boarding
from bridge.reconcile.groups.crew import Crew, slot_of
from bridge.reconcile.groups.fitness import worth_waiting_for
from bridge.reconcile.groups.observed import Neighbour, Observed
from bridge.workloads.ranks import leads, position
from bridge.workloads.request import read_group_spec


@dataclass(frozen=True)
class Vacancy:
    rank: int
    node: str | None = None  # None if its last holder went while the bridge was down
    predecessor: Pod | None = None
    in_use: bool = False  # its last holder may still be running


def vacancies_of(seen: Observed, crew: Crew, now: float) -> list[Vacancy]:
    stopping = [pod for pod in crew.placed if pod.terminating and not pod.stopped]
    leaving = {
        each.pod.uid: each
        for node in {pod.node for pod in stopping if pod.node}
        for each in seen.census.neighbours(node)
    }
    # Of several who have held a seat, one that may still run comes last, and so counts.
    former = [
        *((each, (each.stops_by or now) > now) for each in crew.departed),
        *((leaving.get(pod.uid, Neighbour(pod)), not pod.stopped) for pod in crew.placed),
    ]
    vacancies = {rank: Vacancy(rank) for rank in range(crew.job.meta.slots)}
    taken = set()
    for holder, in_use in sorted(former, key=lambda pair: pair[1]):
        if slot := slot_of(holder.pod):
            vacancies[slot.rank] = Vacancy(slot.rank, slot.node, holder.pod, in_use)
            if in_use and not worth_waiting_for(holder, now):
                taken.add(slot.rank)
    taken |= {slot.rank for pod in crew.placed if pod.finished and (slot := slot_of(pod))}
    return [vacancy for rank, vacancy in vacancies.items() if rank not in taken]


class Usher:
    """Gives out the seats, in several passes from the best claim to the weakest."""

    def __init__(self, boarding: Boarding, crew: Crew, vacancies: Sequence[Vacancy]) -> None:
        self._boarding = boarding
        self._vacant = {vacancy.rank: vacancy for vacancy in vacancies}
        self._new: dict[str, list[Pod]] = defaultdict(list)
        self._used: dict[str, Size] = defaultdict(Size)
        self._heads: Counter[str] = Counter()
        self._demands: dict[str, Demand | None] = {}
        self._misfits: set[tuple[Demand, str | None]] = set()  # nodes only get fuller
        for pod in crew.active:
            if slot := slot_of(pod):
                self._take(slot.node, pod.size.granted)
        self.slots: dict[str, tuple[Pod, Slot]] = {}

    def _take(self, node: str, size: Size) -> None:
        self._used[node] += size
        self._heads[node] += 1

    def _demand(self, pod: Pod) -> Demand | None:
        """None if it is invalid. It then goes off alone, and is told why."""
        if pod.uid not in self._demands:
            seen, cluster = self._boarding.seen, self._boarding.cluster
            try:
                order = read_group_spec([pod], pod.path, seen.policy, cluster.inventory)
                self._demands[pod.uid] = order.demands[0]
            except InvalidRequestError:
                self._demands[pod.uid] = None
        return self._demands[pod.uid]

    def _fits(self, pod: Pod, demand: Demand, node: str) -> bool:
        boarding = self._boarding
        machine = boarding.cluster.inventory.machines.get(node)
        return (
            (self._used[node] + demand.size).fits(boarding.job.shares.get(node, Size()))
            and (machine is None or machine.serves(demand.partition.split(",")))
            and not boarding.objection(node, [*self._new[node], pod])
        )

    def _try(self, pod: Pod, demand: Demand, vacancy: Vacancy) -> bool:
        if (demand, vacancy.node) in self._misfits:
            return False
        shares = self._boarding.job.shares
        for node in [vacancy.node] if vacancy.node else sorted(shares, key=self._heads.__getitem__):
            if self._fits(pod, demand, node):
                self._take(node, demand.size)
                self._new[node].append(pod)
                self.slots[pod.uid] = (pod, Slot(node, vacancy.rank, inherited=True))
                del self._vacant[vacancy.rank]
                return True
        self._misfits.add((demand, vacancy.node))
        return False

    def _match(
        self,
        pods: Sequence[Pod],
        of_pod: Callable[[Pod], Hashable],
        of_seat: Callable[[Vacancy], Hashable],
    ) -> None:
        offers: dict[Hashable, dict[int, Vacancy]] = defaultdict(dict)
        for vacancy in self._vacant.values():
            offers[of_seat(vacancy)][vacancy.rank] = vacancy
        hopeless = set()
        for pod in pods:
            if pod.uid in self.slots or not (offer := offers.get(likeness := of_pod(pod))):
                continue
            if (demand := self._demand(pod)) is None or (likeness, demand) in hopeless:
                continue
            if won := next((each for each in offer.values() if self._try(pod, demand, each)), None):
                del offer[won.rank]
            else:
                hopeless.add((likeness, demand))

    def seat_successors(self, pods: Sequence[Pod]) -> None:
        """Those that bear a predecessor's name, or else its index and role."""
        self._match(pods, lambda pod: pod.name, lambda v: v.predecessor and v.predecessor.name)
        self._match(pods, position, lambda v: v.predecessor and position(v.predecessor))

    def seat_where_unknown(self, pods: Sequence[Pod]) -> None:
        self._match(pods, lambda _: True, lambda vacancy: vacancy.predecessor is None)

    def seat_stand_ins(self, pods: Sequence[Pod]) -> None:
        """A leader's seat is kept for a leader, since the others cannot work without one."""
        self._match(
            pods, leads, lambda v: None if v.in_use or not v.predecessor else leads(v.predecessor)
        )

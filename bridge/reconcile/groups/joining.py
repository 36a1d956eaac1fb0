"""After a gang's start: finish binding it, seat replacements, and send latecomers off alone."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from bridge.model.job import Seat
from bridge.model.pod import Pod
from bridge.model.resources import Size
from bridge.placement.floor import Floor
from bridge.reconcile.groups.actions import Action, Publish, Remember, Reroute, at_rest
from bridge.reconcile.groups.binding import Boarding, Seats
from bridge.reconcile.groups.crew import Crew, recallable, seat_of, stage_of
from bridge.reconcile.groups.fitness import worth_waiting_for
from bridge.reconcile.groups.observed import Neighbour, Observed
from bridge.reconcile.groups.steps import await_departed
from bridge.workloads.annotations import edition
from bridge.workloads.ranks import in_rank_order, position


@dataclass(frozen=True)
class _Vacancy:
    rank: int
    node: str | None = None  # None if its last holder went while the bridge was down
    predecessor: Pod | None = None
    in_use: bool = False  # its last holder may still be running


def _founders(crew: Crew) -> Seats:
    """Those that were to be bound with the others, when a fault came between."""
    seats = ((pod, seat_of(pod)) for pod in crew.unbound)
    return [(pod, seat) for pod, seat in seats if seat and not seat.inherited]


def takes_members(crew: Crew, ready: Sequence[Pod], *, has_other: bool) -> bool:
    """Once no member runs, only the same workload may have the job, and only all at once."""
    if not crew.under_way or crew.job.claim.seats == 1:
        return False
    if crew.active or _founders(crew):
        return True
    claim = crew.job.claim
    return (
        not has_other
        and 0 < crew.vacancies <= len(ready)
        and any(pod.workload.owner == claim.owner != "" for pod in ready)
        and edition(ready) == claim.terms.get("edition")
    )


def _vacancies(seen: Observed, crew: Crew, now: float) -> list[_Vacancy]:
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
    vacancies = {rank: _Vacancy(rank) for rank in range(crew.job.claim.seats)}
    taken = set()
    for holder, in_use in sorted(former, key=lambda pair: pair[1]):
        if seat := seat_of(holder.pod):
            vacancies[seat.rank] = _Vacancy(seat.rank, seat.node, holder.pod, in_use)
            if in_use and not worth_waiting_for(holder, now):
                taken.add(seat.rank)
    taken |= {seat.rank for pod in crew.placed if pod.finished and (seat := seat_of(pod))}
    return [vacancy for rank, vacancy in vacancies.items() if rank not in taken]


class _Usher:
    """Gives out a running job's vacant seats."""

    def __init__(self, boarding: Boarding, crew: Crew, vacancies: Sequence[_Vacancy]) -> None:
        self._boarding = boarding
        self._vacant = {vacancy.rank: vacancy for vacancy in vacancies}
        self._new: dict[str, list[Pod]] = defaultdict(list)
        self._used: dict[str, Size] = defaultdict(Size)
        self._heads: Counter[str] = Counter()
        for pod in crew.active:
            if seat := seat_of(pod):
                self._take(seat.node, pod)
        self.seats: dict[str, tuple[Pod, Seat]] = {}

    def _take(self, node: str, pod: Pod) -> None:
        self._used[node] += pod.size.granted
        self._heads[node] += 1

    def _try(self, pod: Pod, vacancy: _Vacancy) -> bool:
        shares = self._boarding.job.shares
        for node in [vacancy.node] if vacancy.node else sorted(shares, key=self._heads.__getitem__):
            fits = (self._used[node] + pod.size.granted).fits(shares.get(node, Size()))
            if fits and not self._boarding.objection(node, [*self._new[node], pod]):
                self._take(node, pod)
                self._new[node].append(pod)
                self.seats[pod.uid] = (pod, Seat(node, vacancy.rank, inherited=True))
                del self._vacant[vacancy.rank]
                return True
        return False

    def seat_all(self, pods: Sequence[Pod]) -> None:
        """First those that bear a predecessor's name or index, and then the rest."""
        for likeness in (lambda pod: pod.name, position):
            alike = defaultdict(list)
            for vacancy in self._vacant.values():
                if vacancy.predecessor:
                    alike[likeness(vacancy.predecessor)].append(vacancy.rank)
            for pod in pods:
                self._first(pod, alike.get(likeness(pod), []))
        for pod in pods:
            self._first(pod, list(self._vacant))

    def _first(self, pod: Pod, ranks: Sequence[int]) -> None:
        for rank in ranks if pod.uid not in self.seats else ():
            if rank in self._vacant and self._try(pod, self._vacant[rank]):
                return


def _dismiss(pods: Sequence[Pod]) -> list[Action]:
    tied: list[Action] = [Publish(p, None, p.waiting) for p in pods if stage_of(p) == "granted"]
    return tied or [Reroute(tuple(pods), alone=True)]


def join(
    seen: Observed, floor: Floor, crew: Crew, ready: Sequence[Pod], now: float
) -> list[Action]:
    boarding = Boarding(seen, floor, crew.job, now, started=True)
    if founders := _founders(crew):
        pods = [pod for pod, _ in founders]
        return boarding.board(founders, lambda reasons: boarding.give_back(pods, reasons))
    comers = [pod for pod in (*ready, *recallable(seen)) if pod.uid not in seen.memory.unseatable]
    vacancies = _vacancies(seen, crew, now) if comers and crew.vacancies else []
    usher = _Usher(boarding, crew, vacancies)
    usher.seat_all(in_rank_order(comers) if vacancies else [])
    seats, own = list(usher.seats.values()), {pod.uid for pod in ready}
    heirs = [pod for pod, _ in seats]
    if not crew.active and len(seats) < crew.vacancies:  # the job will be released
        return boarding.wait(ready, "for the gang's earlier pods, and cannot take the new ones", 1)
    if latecomers := [pod for pod in ready if pod.uid not in usher.seats]:
        return _dismiss(latecomers)
    if recalled := [pod for pod in heirs if pod.uid not in own]:
        return [Reroute(tuple(recalled), alone=False)]
    if not seats:
        return []
    ranks = {seat.rank for _, seat in seats}
    theirs = [vacancy for vacancy in vacancies if vacancy.rank in ranks]
    unseen = await_departed(seen, crew, now) if any(v.node is None for v in theirs) else []
    if not at_rest(unseen):
        return unseen
    if unseen or any(vacancy.in_use for vacancy in theirs):
        return boarding.wait(heirs, "and the pod takes its predecessor's place once that stops")

    def give_up(reasons: Mapping[str, str]) -> list[Action]:
        barred = {pod.uid for pod, seat in seats if seat.node in reasons}
        unseatable = barred | (seen.memory.unseatable & {p.uid for p in recallable(seen)})
        return [Remember(replace(seen.memory, unseatable=frozenset(unseatable), setback=None))]

    return boarding.board(seats, give_up)

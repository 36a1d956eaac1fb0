"""Finds a topology domain for each of a gang's pod sets, such that one job can hold them all."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice

from bridge.model.reasons import topology
from bridge.model.reasons.unschedulable import Unschedulable
from bridge.model.resources import Size
from bridge.model.role import Demand, NodeRange
from bridge.model.topology import DomainState, PodSet
from bridge.placement.diagnosis import diagnose
from bridge.placement.domains import nodes_by_domain, room_taken
from bridge.placement.layout import Form, Layout, LayoutPlanner, form_of

# Pod sets multiply the choices. These bound the search, first by pod sets and then by whole gangs.
_MAX_STEPS = 1024
_MAX_CHOICES = 64

Choice = Mapping[PodSet, str]  # the value of each pod set's label


@dataclass(frozen=True)
class Option:
    choice: Choice
    layout: Layout


@dataclass(frozen=True, kw_only=True)
class DomainSearch:
    planner: LayoutPlanner
    demands: tuple[Demand, ...]
    spread: NodeRange
    pod_sets: Mapping[PodSet, tuple[int, ...]]  # the indexes of their demands
    state: DomainState
    lay_out: Callable[[tuple[Demand, ...], Form], Layout | None]  # in that form, if it can

    def option(self, choice: Choice, form: Form = ()) -> Option | None:
        """The whole gang with these domains, in this form if one is given."""
        layout = self.lay_out(tuple(self._confined(choice)), form)
        return Option(choice, layout) if layout and form in ((), form_of(layout)) else None

    def has_room(self, layout: Layout) -> bool:
        return self._fits(layout, self.state.free)

    def is_up(self, layout: Layout) -> bool:
        """It needs no node that is drained or down."""
        machines = self.planner.cluster.inventory.machines
        own = (machines[name] for part in layout for name in part.places)
        return self._fits(layout, {each.name: each.size for each in own if not each.unusable})

    def _fits(self, layout: Layout, free: Mapping[str, Size]) -> bool:
        wanted = zip(form_of(layout), (part.places for part in layout), strict=True)
        machines, whole = self.planner.cluster.inventory.machines, self.planner.whole_nodes
        return room_taken(wanted, free, machines, whole_nodes=whole) is not None

    def holders(self, pod_set: PodSet, form: Form = ()) -> Mapping[str, Layout]:
        """The domains that could hold a pod set if they were idle, each with its layout."""
        planner, running = self.planner, self.state.running.get(pod_set)
        form = form if len(self.pod_sets[pod_set]) == len(self.demands) else ()

        def work_out() -> dict[str, Layout]:
            values = [running] if running else nodes_by_domain(planner.cluster, pod_set.key)
            layouts = {value: self._alone({pod_set: value}, form) for value in values}
            return {value: layout for value, layout in layouts.items() if layout}

        question = (pod_set, self.pod_sets[pod_set], self.demands, self.spread, form, running)
        return planner.cluster.cached((*question, planner.settings), work_out)

    def find(
        self,
        pod_sets: Sequence[PodSet],
        form: Form = (),
        *,
        beside: Choice | None = None,
        needs_room: bool = False,
        retries_failed: bool = False,
    ) -> Option | None:
        """The best domains for these pod sets, `beside` those that others already have."""
        ranked = {
            each: self._ranked(each, form, needs_room=needs_room, retries_failed=retries_failed)
            for each in pod_sets
        }
        if not all(ranked.values()):
            return None
        steps = iter(range(_MAX_STEPS))

        def fits(layout: Layout | None) -> bool:
            return layout is not None and (not needs_room or self.has_room(layout))

        def extend(choice: Choice, rest: Sequence[PodSet]) -> Iterator[Choice]:
            if not rest:
                yield choice
                return
            for value, _ in zip(self._nearest(rest[0], ranked[rest[0]], choice), steps):  # noqa: B905
                more = {**choice, rest[0]: value}
                if not choice or fits(self._alone(more, ())):
                    yield from extend(more, rest[1:])

        choices = islice(extend(beside or {}, pod_sets), _MAX_CHOICES)
        options = (self.option(choice, form) for choice in choices)
        return next((each for each in options if each and fits(each.layout)), None)

    def diagnose(self, pod_sets: Sequence[PodSet]) -> Unschedulable:
        """Why `find` has nothing for these pod sets."""
        for pod_set in (each for each in pod_sets if not self.holders(each)):
            sizes, running = self._places_by_domain(pod_set), self.state.running.get(pod_set)
            value = running or max(sizes, key=sizes.__getitem__, default="")
            demands = self._own_demands({pod_set: value})
            cause = diagnose(self.planner, demands, self._spread_of(demands))
            if running:
                return topology.RunningElsewhere(pod_set, running, cause)
            return topology.NoDomainFits(pod_set, len(sizes), value, cause)
        first = {each: min(self.holders(each)) for each in pod_sets}
        cause = diagnose(self.planner, self._confined(first), self.spread)
        return topology.DomainsDoNotFitTogether(tuple(pod_sets), cause)

    def _confined(self, choice: Choice) -> list[Demand]:
        demands = list(self.demands)
        for pod_set, value in choice.items():
            for at in self.pod_sets[pod_set]:
                demands[at] = replace(demands[at], domain=(pod_set.key, value))
        return demands

    def _own_demands(self, choice: Choice) -> list[Demand]:
        return [each for each in self._confined(choice) if each.domain]

    def _spread_of(self, demands: Sequence[Demand]) -> NodeRange:
        """min-nodes is of the whole gang."""
        whole = len(demands) == len(self.demands)
        return self.spread if whole else replace(self.spread, least=None)

    def _nodes(self, pod_set: PodSet, value: str) -> list[str]:
        return nodes_by_domain(self.planner.cluster, pod_set.key).get(value, [])

    def _alone(self, choice: Choice, form: Form) -> Layout | None:
        """These pod sets without the rest of the gang. It looks only at their domains' nodes."""
        names = chain.from_iterable(self._nodes(*pair) for pair in choice.items())
        planner = replace(self.planner, cluster=self.planner.cluster.only(names))
        demands = self._own_demands(choice)
        return planner.choose(demands, self._spread_of(demands), form)

    def _ranked(
        self, pod_set: PodSet, form: Form, *, needs_room: bool, retries_failed: bool
    ) -> list[str]:
        """With room, the fullest first, which keeps the empty ones for larger gangs.

        Without, one that is up, then the one that the fewest gangs wait for, then the emptiest.
        """
        state, ranks = self.state, {}
        for value, layout in self.holders(pod_set, form).items():
            if (pod_set.key, value) in state.failed and not retries_failed:
                continue
            free = [state.free[name] for name in self._nodes(pod_set, value) if name in state.free]
            gpus, cpus = sum(each.gpus for each in free), sum(each.cpus for each in free)
            if not needs_room:
                queued = state.queued.get((pod_set.key, value), 0)
                ranks[value] = (not self.is_up(layout), queued, -gpus, -cpus)
            elif self.has_room(layout):
                ranks[value] = (False, 0, gpus, cpus)
        return sorted(ranks, key=ranks.__getitem__)

    def _nearest(self, pod_set: PodSet, values: list[str], choice: Choice) -> list[str]:
        """First those that share nodes with the chosen domains, as an ordinary job needs."""
        chosen = {name for pair in choice.items() for name in self._nodes(*pair)}
        return sorted(values, key=lambda value: chosen.isdisjoint(self._nodes(pod_set, value)))

    def _places_by_domain(self, pod_set: PodSet) -> dict[str, int]:
        """Of the domains in which some node passes the filters."""
        planner, places = self.planner, dict[str, int]()
        for demand in (self.demands[at] for at in self.pod_sets[pod_set]):
            usable = {each.name: each for each in planner.candidates(demand).machines}
            for value, names in nodes_by_domain(planner.cluster, pod_set.key).items():
                if count := sum(planner.places(demand, usable[n]) for n in names if n in usable):
                    places[value] = places.get(value, 0) + count
        return places

"""How to put a group to Slurm, so that whatever nodes it grants can hold every member.

There are three forms. *Packed* asks for one task a member, and leaves the rest to Slurm. *Even*
asks for so many nodes with the same size on each; it serves where Slurm cannot see what limits a
node, and for members of several sizes. *Heterogeneous* gives each role a component of its own.
"""

from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import islice
from operator import or_

from bridge.model.gres import SHARD
from bridge.model.inventory import Machine
from bridge.model.job import Component
from bridge.model.pod import Needs
from bridge.model.reasons.base import Rejection
from bridge.model.resources import Gres, Size
from bridge.model.role import Demand, NodeRange
from bridge.placement import spare_room
from bridge.placement.cluster import Candidates, ClusterSnapshot
from bridge.placement.distribution import MemberCounts, distributions, load
from bridge.placement.domains import domain_rejection


@dataclass(frozen=True, slots=True)
class ComponentPlan:
    """What to ask for in one component of a job."""

    partition: str
    constraints: str | None
    size: Size  # for each node; if `packed`, for each member
    gres: tuple[Gres, ...]
    members: int
    packed: bool
    nodes: int  # if `packed`, the fewest that would do
    places: Mapping[str, int]  # on each node that it may use: members if `packed`, else 1
    excluded: frozenset[str]

    @property
    def wanted(self) -> int:
        return self.members if self.packed else self.nodes

    @property
    def total(self) -> Size:
        return self.size * self.wanted


Layout = tuple[ComponentPlan, ...]
Form = tuple[Component, ...]  # what no update of a pending job can change


def form_of(layout: Layout) -> Form:
    return tuple(Component(p.size, p.members, p.packed, 1 if p.packed else p.nodes) for p in layout)


def _fewest(names: Sequence[str], places: Mapping[str, int], wanted: int) -> list[str] | None:
    """The first of these nodes that have enough places between them."""
    for count, name in enumerate(names, 1):
        wanted -= places[name]
        if wanted <= 0:
            return list(names[:count])
    return None


def _as_a_task(size: Size, machines: Sequence[Machine]) -> Size:
    """Memory is charged by the CPU, and CPUs are granted by the core."""
    threads = max((machine.threads for machine in machines), default=1)
    cpus = -(-size.cpus // threads) * threads
    return replace(size, cpus=cpus, memory_mib=-(-size.memory_mib // cpus) * cpus)


def _gres(demands: Sequence[Demand], per_node: Sequence[MemberCounts]) -> tuple[Gres, ...]:
    most: Counter[tuple[str, str | None]] = Counter()
    for on_node in per_node:
        counts: Counter[tuple[str, str | None]] = Counter()
        for demand, members in zip(demands, on_node, strict=True):
            for item in demand.gres:
                counts[item.name, item.type] += item.count * members
        most |= counts
    return tuple(Gres(name, kind, count) for (name, kind), count in most.items())


def _constraints(demands: Sequence[Demand]) -> str | None:
    return next(filter(None, (demand.constraints for demand in demands)), None)


def _can_share_nodes(demands: Sequence[Demand]) -> bool:
    gpu_types = {
        frozenset(item.type for item in demand.gres if item.name == "gpu") for demand in demands
    }
    names = {item.name for demand in demands for item in demand.gres}
    return (
        not {"gpu", SHARD} <= names  # Slurm refuses a job with both
        and len({demand.partition for demand in demands}) == 1
        and len({demand.constraints for demand in demands} - {None}) <= 1
        and len(gpu_types - {frozenset()}) <= 1
    )


@dataclass(frozen=True)
class LayoutPlanner:
    cluster: ClusterSnapshot
    avoided: Mapping[str, Rejection]  # nodes to exclude though they pass the filters
    whole_nodes: bool
    heterogeneous: bool
    trusts_foreign_jobs: bool = False  # to tell Slurm what other schedulers' pods take

    @property
    def settings(self) -> Hashable:
        """All that a layout depends on, apart from the cluster and the group."""
        return frozenset(self.avoided), self.whole_nodes, self.trusts_foreign_jobs

    def candidates(self, demand: Demand) -> Candidates:
        """The nodes that could take one member."""
        found = self.cluster.candidates(demand.role.needs, demand.size, demand.partition)
        if demand.domain:
            reasons = ((m.name, domain_rejection(self.cluster, demand, m)) for m in found.machines)
            found = found.without({name: reason for name, reason in reasons if reason})
        return found.without(self.avoided)

    def places(self, demand: Demand, machine: Machine) -> int:
        room = self.cluster.room(machine.name)
        return min(demand.size.places(machine.size), room.places(demand.role.needs))

    def layouts(self, demands: Sequence[Demand], spread: NodeRange) -> Iterator[Layout]:
        """Those that idle nodes could hold, the best first."""
        if spread.room:
            yield from ((part,) for part in self._with_spare_room(demands, spread, spread.room))
            return
        if len(demands) == 1:
            yield from ((part,) for part in self._one_role(demands[0], spread))
            return
        even = self._even(demands, spread)
        best, split = next(even, None), self._heterogeneous(demands, spread)
        found = [layout for layout in ((best,) if best else None, split) if layout]
        # On a tie the ordinary job wins: it starts without waiting for the backfill scheduler.
        yield from sorted(found, key=self._cost)
        yield from ((part,) for part in even)

    def choose(self, demands: Sequence[Demand], spread: NodeRange, current: Form) -> Layout | None:
        """A pending job keeps its form while that can work, and so its place in the queue."""
        best = None
        for layout in self.layouts(demands, spread):
            if not current or form_of(layout) == current:
                return layout
            best = best or layout
        return best

    def _cost(self, layout: Layout) -> tuple[int, ...]:
        if self.whole_nodes:
            return (sum(part.nodes for part in layout),)
        total = sum((part.total for part in layout), Size())
        return total.gpus, total.cpus, total.memory_mib

    def _one_role(self, demand: Demand, spread: NodeRange) -> Iterator[ComponentPlan]:
        packs = demand.role.count > 1 and spread == NodeRange()
        if packs and (part := self._packed(demand, demand.size.cpus, exact=True)):
            yield part
        yield from self._even([demand], spread)
        trusts = packs and self.trusts_foreign_jobs and not self.whole_nodes
        if trusts and (
            part := self._packed(demand, demand.size.cpus, exact=True, with_foreign_jobs=True)
        ):
            yield part
        if packs:
            # Nodes of several sizes, where Slurm would put more members on some than kubelet
            # takes. Exclude those, or else ask for so many CPUs that Slurm counts as kubelet does.
            machines = self.candidates(demand).machines
            padded = {each.size.cpus // (self.places(demand, each) + 1) + 1 for each in machines}
            counts = sorted({max(cpus, demand.size.cpus) for cpus in (0, *padded)})
            yield from filter(None, (self._packed(demand, cpus, exact=False) for cpus in counts))

    def _packed(
        self, demand: Demand, cpus: int, *, exact: bool, with_foreign_jobs: bool = False
    ) -> ComponentPlan | None:
        candidates, count = self.candidates(demand), demand.role.count
        if self.whole_nodes:  # Slurm then places tasks by their CPUs and GPUs alone
            size = replace(demand.size, cpus=cpus)
            counted = replace(size, memory_mib=0)
        else:
            size = counted = _as_a_task(replace(demand.size, cpus=cpus), candidates.machines)
        places = {each.name: min(count, counted.places(each.size)) for each in candidates.machines}
        crowded = []
        for machine in candidates.machines:
            if places[machine.name] > (real := self.places(demand, machine)):
                left = (
                    counted.places(self.cluster.room_in_slurm(machine)) if with_foreign_jobs else 0
                )
                if 0 < left <= real:
                    places[machine.name] = left
                else:
                    crowded.append(machine.name)
        if crowded and exact:
            return None
        for name in crowded:
            del places[name]
        if (fewest := _fewest(sorted(places, key=lambda n: -places[n]), places, count)) is None:
            return None
        return ComponentPlan(
            demand.partition, demand.constraints, size, demand.gres, count, packed=True,
            nodes=len(fewest), places=places, excluded=frozenset((*candidates.rejected, *crowded)),
        )  # fmt: skip

    def _even(self, demands: Sequence[Demand], spread: NodeRange) -> Iterator[ComponentPlan]:
        if not _can_share_nodes(demands):
            return
        common = self.candidates(demands[0])
        for demand in demands[1:]:
            common = common.without(self.candidates(demand).rejected)
        roles, sizes = [each.role for each in demands], [each.size for each in demands]
        members = sum(role.count for role in roles)
        constraints = _constraints(demands)
        counts = self._node_counts(demands, common, spread)
        for nodes, distribution in ((n, each) for n in counts for each in distributions(roles, n)):
            per_node = list(dict.fromkeys(distribution))
            size = reduce(or_, (load(on_node, sizes) for on_node in per_node))
            needs = Needs.most(
                Needs.together(zip((role.needs for role in roles), on_node, strict=True))
                for on_node in per_node
            )
            places = {
                each.name: 1
                for each in common.machines
                if size.fits(each.size) and not self.cluster.room(each.name).shortage(needs)
            }
            if len(places) >= nodes:
                unfit = (each.name for each in common.machines if each.name not in places)
                yield ComponentPlan(
                    demands[0].partition, constraints, size, _gres(demands, per_node), members,
                    packed=False, nodes=nodes, places=places,
                    excluded=frozenset((*common.rejected, *unfit)),
                )  # fmt: skip

    def _with_spare_room(
        self, demands: Sequence[Demand], spread: NodeRange, room: Size
    ) -> Iterator[ComponentPlan]:
        """An even job that holds `room` in all, on the fewest nodes first."""
        machines = self.candidates(demands[0]).machines
        least = max(spread.least or 1, sum(d.role.count for d in demands) * spread.one_a_node)
        most = min(spread.most or len(machines), len(machines))
        for nodes in spare_room.node_counts(room, machines, least, most):
            for part in islice(self._even(demands, NodeRange(nodes, nodes)), 1):
                size, names = spare_room.share_of(room, nodes, part.size, part.places, self.cluster)
                if len(names) >= nodes:
                    yield replace(
                        part,
                        size=size,
                        gres=spare_room.with_gpus(part.gres, size.gpus),
                        places=dict.fromkeys(names, 1),
                        excluded=part.excluded | (part.places.keys() - {*names}),
                    )

    def even_on(
        self, demands: Sequence[Demand], per_node: Mapping[str, MemberCounts]
    ) -> ComponentPlan | None:
        """An even job for these very nodes, each with its own members."""
        machines, sizes = self.cluster.inventory.machines, [each.size for each in demands]
        size = reduce(or_, (load(on_node, sizes) for on_node in per_node.values()))
        for name, on_node in per_node.items():
            needs = Needs.together(zip((each.role.needs for each in demands), on_node, strict=True))
            if not size.fits(machines[name].size) or self.cluster.room(name).shortage(needs):
                return None
        if not _can_share_nodes(demands):
            return None
        others = (m.name for m in machines.values() if m.serves(demands[0].partition.split(",")))
        return ComponentPlan(
            demands[0].partition, _constraints(demands), size, _gres(demands, [*per_node.values()]),
            sum(each.role.count for each in demands), packed=False, nodes=len(per_node),
            places=dict.fromkeys(per_node, 1), excluded=frozenset(others).difference(per_node),
        )  # fmt: skip

    def packed_on(self, demand: Demand, counts: Mapping[str, int]) -> ComponentPlan | None:
        """A packed job for these very nodes, with so many members on each."""
        machines = [self.cluster.inventory.machines[name] for name in counts]
        size = _as_a_task(demand.size, machines)
        if any(counts[each.name] > size.places(each.size) for each in machines):
            return None
        return ComponentPlan(
            demand.partition, demand.constraints, size, demand.gres, demand.role.count,
            packed=True, nodes=len(counts), places=counts, excluded=frozenset(),
        )  # fmt: skip

    def _node_counts(
        self, demands: Sequence[Demand], common: Candidates, spread: NodeRange
    ) -> Iterator[int]:
        if not common.machines:
            return
        members = sum(demand.role.count for demand in demands)
        least = max(
            spread.least or 1,
            members if spread.one_a_node else 1,
            *(
                -(-demand.role.count // max(self.places(demand, m) for m in common.machines))
                for demand in demands
            ),
        )
        most = min(spread.most or members + least, max(members, least), len(common.machines))
        nodes = least
        while nodes <= most:
            yield nodes
            if len(demands) > 1:  # in growing steps, so that a gang that cannot fit costs little
                nodes = min(nodes + 1 + (nodes - least) // 4, max(most, nodes + 1))
            elif (each := -(-members // nodes)) > 1:  # the next count that puts fewer on a node
                nodes = -(-members // (each - 1))
            else:
                return

    def _heterogeneous(self, demands: Sequence[Demand], spread: NodeRange) -> Layout | None:
        """The backfill scheduler starts a job only if each component has nodes to itself."""
        if not self.heterogeneous or spread.least or spread.most:
            return None
        parts = [part for each in demands if (part := next(self._one_role(each, spread), None))]
        if len(parts) < len(demands):
            return None
        competitors = Counter(name for part in parts for name in part.places)
        kept: dict[str, ComponentPlan] = {}
        for part in sorted(parts, key=lambda part: len(part.places) - part.nodes):
            free = [name for name in part.places if name not in kept]
            free.sort(key=lambda name: (competitors[name], -part.places[name], name))
            if (chosen := _fewest(free, part.places, part.wanted)) is None:
                return None
            kept |= dict.fromkeys(chosen, part)
        return tuple(_excluding_others(part, kept) for part in parts)


def _excluding_others(part: ComponentPlan, kept: Mapping[str, ComponentPlan]) -> ComponentPlan:
    """Slurm would as soon give a head the one node that its workers can use, and wait for ever."""
    taken = {
        name
        for name, other in kept.items()
        if name in part.places
        and other is not part
        and not part.places.keys() <= other.places.keys()
    }
    return replace(part, excluded=part.excluded | taken)

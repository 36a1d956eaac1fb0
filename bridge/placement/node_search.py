"""Chooses the nodes of a gang that has required rules among its members.

The job is an even one for exactly those nodes. While it is pending, it moves to other nodes if
they free first, as a job in a topology domain does.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, reduce
from itertools import groupby
from operator import or_

from bridge.model.inventory import Machine
from bridge.model.job import Job
from bridge.model.node import Node
from bridge.model.pod import Needs, Pod
from bridge.model.pod_rules import domain
from bridge.model.policy import Policy
from bridge.model.reasons import rejections, topology, unschedulable
from bridge.model.reasons.base import Rejection
from bridge.model.reasons.unschedulable import TooFewNodes, Unschedulable
from bridge.model.resources import Size
from bridge.model.role import Demand, NodeRange
from bridge.model.topology import (
    NODES,
    DomainState,
    PodSet,
    could_start_elsewhere,
    nodes_in,
    nodes_of,
)
from bridge.placement.domains import domain_rejection, room_taken
from bridge.placement.layout import ComponentPlan, Form, LayoutPlanner, form_of
from bridge.placement.local_volumes import Pins
from bridge.placement.member_rules import MemberRules

_MAX_CHECKS = 500_000  # of one pod against one node, in one search; that takes under a second
_MAX_STARTS = 8  # domains that are tried for the first of some members that must stay together

Rooms = Mapping[str, Size]  # what the gang may take of each node, in the order to try them


@dataclass(frozen=True, kw_only=True)
class NodeSearch:
    planner: LayoutPlanner
    policy: Policy
    members: Sequence[Pod]  # in rank order
    demands: Sequence[Demand]
    spread: NodeRange
    pod_sets: Mapping[str, PodSet]  # the required ones, by the pods' UIDs
    pins: Pins  # of members whose volumes allow one node
    state: DomainState
    checks: Iterator[int] = field(default_factory=lambda: iter(range(_MAX_CHECKS)))

    def plan(self, job: Job | None) -> ComponentPlan | Unschedulable:
        """`job` is the pending one, if there is one."""
        state, form = self.state, tuple(job.meta.components) if job else ()
        failed = {name for key, value in state.failed if key == NODES for name in nodes_in(value)}
        idle = {m.name: m.size for each in self.demands for m in self.usable(each)}
        others = {name: size for name, size in idle.items() if name not in failed}
        free = {name: state.free[name] for name in others if self._is_free(name, idle[name])}
        machines = self.planner.cluster.inventory.machines
        up = {name: size for name, size in others.items() if not machines[name].unusable}
        if job and (current := self._even_on(nodes_of(job.meta.spec), form[0].size, form)):
            if any(machines[name].unusable for name in current.places):
                return self._find(free, form) or self._find(up, form) or current
            stays = self._has_room(current) and not failed.issuperset(current.places)
            if stays or not (state.may_move and could_start_elsewhere(job)):
                return current
            return self._find(free, form) or current
        # Only a job that keeps its form keeps its place in the queue.
        choices = [rooms for rooms, _ in groupby((free, up, others, idle))]
        plans = (self._find(rooms, each) for each in dict.fromkeys((form, ())) for rooms in choices)
        return next(filter(None, plans), None) or self._diagnose(idle)

    def assign(self, names: Sequence[str], size: Size) -> Pins | None:
        """Each member's node, in a job that has this much of each of these."""
        trial = _Trial(self, dict.fromkeys(sorted(names), size), len(self.members))
        return None if trial.run() else trial.nodes

    @cached_property
    def demand_of(self) -> Mapping[str, Demand]:
        return {pod.uid: each for each in self.demands for pod in each.role.pods}

    @cached_property
    def rejected(self) -> Mapping[Demand, Mapping[str, Rejection]]:
        """The nodes of its partition that each role cannot use, whatever the others do."""
        found = {}
        for demand in self.demands:
            candidates, cluster = self.planner.candidates(demand), self.planner.cluster
            reasons = ((m.name, domain_rejection(cluster, demand, m)) for m in candidates.machines)
            found[demand] = {**candidates.rejected, **{n: why for n, why in reasons if why}}
        return found

    def usable(self, demand: Demand) -> Iterator[Machine]:
        rejected = self.rejected[demand]
        return (m for m in self.planner.candidates(demand).machines if m.name not in rejected)

    def _is_free(self, name: str, size: Size) -> bool:
        free = self.state.free.get(name)
        return free is not None and free.cpus >= (size.cpus if self.planner.whole_nodes else 1)

    def _has_room(self, plan: ComponentPlan) -> bool:
        machines, whole = self.planner.cluster.inventory.machines, self.planner.whole_nodes
        wanted = [(form_of((plan,))[0], plan.places)]
        return room_taken(wanted, self.state.free, machines, whole_nodes=whole) is not None

    def _find(self, rooms: Rooms, form: Form) -> ComponentPlan | None:
        """The job on the fewest nodes, with its members shared out as evenly as they can be."""
        if not Size.total(d.size * d.role.count for d in self.demands).fits(
            Size.total(rooms.values())
        ):
            return None
        for start in self._starts(rooms):
            best, fullest = None, len(self.members) + 1
            for most in self._limits(start):
                if most >= fullest:  # the last trial kept to this limit too
                    continue
                trial = _Trial(self, start, most)
                if trial.run():
                    break
                if best and len(trial.used) > best.nodes:
                    break
                fullest = max(Counter(trial.nodes.values()).values())
                plan = self._even_on([*trial.used], trial.largest, form)
                if plan and all(plan.size.fits(rooms[name]) for name in plan.places):
                    best = plan
            if best:
                return best
        return None

    def _limits(self, rooms: Rooms) -> Iterator[int]:
        """The most members to put on one node, in falling order."""
        count, nodes = len(self.members), 1
        room = max(d.size.places(size) for d in self.demands for size in {*rooms.values()})
        most = 1 if self.spread.one_a_node else min(room, count)
        while most:
            yield most
            nodes = max(nodes + 1, -(-count // most) + 1, -(-count // max(most - 1, 1)))
            most = min(most - 1, -(-count // nodes))

    def _starts(self, rooms: Rooms) -> Iterator[Rooms]:
        """The first member's node decides the domain of those that must be beside it."""
        keys = {term.topology for pod in self.members for term in pod.needs.pod_affinity}
        keys |= {each.key for each in self.pod_sets.values()}
        domains: dict[tuple[str | None, ...], dict[str, Size]] = defaultdict(dict)
        for name in sorted(rooms, key=lambda n: (-rooms[n].gpus, -rooms[n].cpus, n)):
            node = self.planner.cluster.info(name).node
            domains[tuple(domain(node, key) for key in sorted(keys))][name] = rooms[name]
        largest = sorted(domains.values(), key=lambda each: -Size.total(each.values()).cpus)
        everything = {name: size for each in largest for name, size in each.items()}
        return ({**first, **everything} for first in largest[:_MAX_STARTS])

    def _even_on(self, names: Sequence[str], size: Size, form: Form) -> ComponentPlan | None:
        """It places the members as the bind will, so that a job that starts can be used."""
        if not names or (pins := self.assign(names, size)) is None:
            return None
        counts = [Counter(pins[pod.uid] for pod in each.role.pods) for each in self.demands]
        per_node = {name: tuple(each[name] for each in counts) for name in sorted({*pins.values()})}
        if not (self.spread.least or 1) <= len(per_node) <= (self.spread.most or len(per_node)):
            return None
        plan = self.planner.even_on(self.demands, per_node)
        return plan if plan and form in ((), form_of((plan,))) else None

    def _diagnose(self, idle: Rooms) -> Unschedulable:
        if next(self.checks, None) is None:
            return unschedulable.SearchTooLong()
        most = 1 if self.spread.one_a_node else len(self.members)
        trial = _Trial(self, next(self._starts(idle), {}), most)
        if not (left := trial.run()):
            return unschedulable.MemberNodesDiffer()
        demand = self.demand_of[left[0].uid]
        reasons = {m.name: trial.rejection(left[0], m.name) for m in self.usable(demand)}
        rejected = {**self.rejected[demand], **{n: why for n, why in reasons.items() if why}}
        nodes = TooFewNodes(demand.partition, 0, rejected)
        return unschedulable.MemberDoesNotFit(
            left[0].name, len(trial.nodes), len(self.members), nodes
        )


class _Trial:
    """Gives each member the first node that it may use, with at most `most` members on a node."""

    def __init__(self, search: NodeSearch, rooms: Rooms, most: int) -> None:
        self._search, self._rooms, self._most = search, rooms, most
        self._cluster = search.planner.cluster
        self._rules = MemberRules(search.members, self._cluster, search.policy)
        self._open: dict[Demand, dict[str, Node]] = {}  # the nodes that may have room for one more
        self._stuck: set[object] = set()  # the kinds that have found no node since the last did
        self._domains = dict(search.state.running)
        self._demands: dict[str, Counter[Demand]] = defaultdict(Counter)
        self.nodes: dict[str, str] = {}  # by the pods' UIDs
        self.used: dict[str, Size] = {}

    @property
    def largest(self) -> Size:
        return reduce(or_, self.used.values())

    def run(self) -> list[Pod]:
        """Returns the members that found no node."""
        for demand in self._search.demands:
            usable = {each.name for each in self._search.usable(demand)}
            names = (name for name in self._rooms if name in usable)
            self._open[demand] = {name: self._cluster.info(name).node for name in names}
        return self._rules.place_in_turn(self._search.members, self._place)

    def rejection(self, pod: Pod, name: str) -> Rejection | None:
        demand, node = self._search.demand_of[pod.uid], self._cluster.info(name).node
        if self._search.pins.get(pod.uid, name) != name:
            return rejections.VolumeAffinityMismatch()
        reason = self._rules.of(pod).rejection(node) or self._outside_pod_set(pod, node)
        return reason or (None if self._has_room(demand, name) else rejections.FilledByGang())

    def _place(self, pod: Pod) -> Node | None:
        search, rules = self._search, self._rules.of(pod)
        demand, pin = search.demand_of[pod.uid], search.pins.get(pod.uid)
        kind, nodes = (rules, demand, pin, search.pod_sets.get(pod.uid)), self._open[demand]
        if kind in self._stuck:
            return None
        for name, _ in zip([pin] if pin else [*nodes], search.checks, strict=False):
            node = nodes.get(name)
            if node is None or rules.rejection(node) or self._outside_pod_set(pod, node):
                continue
            if self._has_room(demand, name):
                self._take(pod, demand, name, node)
                return node
            del nodes[name]
        self._stuck.add(kind)
        return None

    def _outside_pod_set(self, pod: Pod, node: Node) -> Rejection | None:
        if (pod_set := self._search.pod_sets.get(pod.uid)) is None:
            return None
        if not (own := node.labels.get(pod_set.key)):
            return topology.NoTopologyLabel(pod_set.key)
        return None if self._domains.get(pod_set, own) == own else topology.OtherDomain(pod_set.key)

    def _has_room(self, demand: Demand, name: str) -> bool:
        demands = self._demands[name] + Counter([demand])
        needs = Needs.together((each.role.needs, count) for each, count in demands.items())
        return (
            demands.total() <= self._most
            and (self.used.get(name, Size()) + demand.size).fits(self._rooms[name])
            and not self._cluster.room(name).shortage(needs)
        )

    def _take(self, pod: Pod, demand: Demand, name: str, node: Node) -> None:
        self.nodes[pod.uid] = name
        self.used[name] = self.used.get(name, Size()) + demand.size
        self._demands[name][demand] += 1
        self._stuck.clear()
        if pod_set := self._search.pod_sets.get(pod.uid):
            self._domains[pod_set] = node.labels[pod_set.key]

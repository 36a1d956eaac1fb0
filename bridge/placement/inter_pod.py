"""Required pod affinity, anti-affinity and topology spread, by kube-scheduler's rules.

Nodes go by their names in Kubernetes here, and those that Slurm lacks count too.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from types import MappingProxyType

from bridge.model.node import Node
from bridge.model.pod import Needs, Pod
from bridge.model.pod_rules import Counts, PodQuery, PodTerm, SpreadConstraint, domain
from bridge.model.policy import Policy
from bridge.model.reasons import rejections
from bridge.model.reasons.base import Rejection
from bridge.model.selector import HOSTNAME, admits

_NONE: Counts = MappingProxyType({})
_LABEL_MISSING, _SKEWED = rejections.SpreadLabelMissing(), rejections.SpreadExceeded()
_AFFINITY_UNMET, _ANTI_AFFINITY = rejections.PodAffinityUnmet(), rejections.AntiAffinity()


def term_query(term: PodTerm) -> PodQuery:
    return PodQuery(frozenset({term}))


def anti_affinity_query(term: PodTerm) -> PodQuery:
    """On its own node, a bind waits for a pod of ours to stop, so its job can be requested now."""
    return PodQuery(frozenset({term}), "foreign" if term.topology == HOSTNAME else "all")


def spread_query(constraint: SpreadConstraint) -> PodQuery:
    """kube-scheduler counts no pod for an empty selector."""
    term = constraint.term
    counted = term if term.selector else PodTerm(term.selector, frozenset(), term.topology)
    return PodQuery(frozenset({counted}), "none")


def required_queries(needs: Needs) -> Iterator[PodQuery]:
    yield from map(anti_affinity_query, needs.anti_affinity)
    yield from map(spread_query, needs.spread)
    if needs.pod_affinity:
        yield PodQuery(needs.pod_affinity)


def by_domain(counts: Mapping[str, int], nodes: Collection[Node], topology: str) -> Counter[str]:
    """Every domain of these nodes is a key, even if it has no such pod."""
    found: Counter[str] = Counter()
    for node in nodes:
        if (value := domain(node, topology)) is not None:
            found[value] += counts.get(node.name, 0)
    return found


def spread_nodes(
    constraint: SpreadConstraint,
    constraints: Sequence[SpreadConstraint],
    needs: Needs,
    nodes: Collection[Node],
    policy: Policy,
) -> list[Node]:
    """Those whose domains and pods count for one of a pod's constraints."""

    def is_selected(node: Node) -> bool:
        labelled = all(node.labels.get(key) == value for key, value in needs.node_selector)
        return labelled and admits(needs.affinity, node)

    def is_tolerated(node: Node) -> bool:
        hard = (each for each in node.taints if each.effect != "PreferNoSchedule")
        return all(policy.reserves(taint) or needs.tolerates(taint) for taint in hard)

    return [
        node
        for node in nodes
        if all(domain(node, each.term.topology) is not None for each in constraints)
        if not constraint.honors_affinity or is_selected(node)
        if not constraint.honors_taints or is_tolerated(node)
    ]


class PodRules:
    """One pod's own rules, and the counts that they depend on.

    With `expected`, a node is allowed only if it would be whether or not those pods are bound
    first.
    """

    def __init__(
        self,
        pod: Pod,
        nodes: Collection[Node],
        policy: Policy,
        bound: Counts,
        expected: Counts = _NONE,
    ) -> None:
        needs = pod.needs
        self._rules: list[_Spread | _Affinity | _AntiAffinity] = [
            *(_Spread(each, pod, nodes, policy, bound, expected) for each in needs.spread),
            *([_Affinity(pod, nodes, bound, expected)] if needs.pod_affinity else []),
            _AntiAffinity(pod, nodes, bound, expected),
        ]

    def rejection(self, node: Node) -> Rejection | None:
        """kube-scheduler's first reason against the node."""
        for rule in self._rules:
            if reason := rule.rejection(node):
                return reason
        return None

    def add(self, other: Pod, node: Node) -> None:
        """Count another pod as bound there."""
        for rule in self._rules:
            rule.add(other, node)


def ruled_out(
    pod: Pod, nodes: Collection[Node], policy: Policy, bound: Counts, expected: Counts = _NONE
) -> dict[str, Rejection]:
    rules = PodRules(pod, nodes, policy, bound, expected)
    return {node.name: reason for node in nodes if (reason := rules.rejection(node))}


def ordering_queries(pod: Pod, bound: Counts) -> list[PodQuery]:
    """Those of the pod's rules under which each replica that is bound changes the next one's nodes.

    Anti-affinity on the hostname is not among them, since a replica then rules out only one node.
    """
    needs = pod.needs
    queries = [spread_query(each) for each in needs.spread]
    queries += [anti_affinity_query(t) for t in needs.anti_affinity if t.topology != HOSTNAME]
    if needs.pod_affinity and not bound[PodQuery(needs.pod_affinity)]:
        queries.append(PodQuery(needs.pod_affinity))
    return [query for query in queries if query.matches(pod)]


class _Spread:
    def __init__(
        self,
        constraint: SpreadConstraint,
        pod: Pod,
        nodes: Collection[Node],
        policy: Policy,
        bound: Counts,
        expected: Counts,
    ) -> None:
        self._query, self._topology = spread_query(constraint), constraint.term.topology
        counted = spread_nodes(constraint, pod.needs.spread, pod.needs, nodes, policy)
        self._counted = {node.name for node in counted}
        self._counts = by_domain(bound[self._query], counted, self._topology)
        self._has_enough_domains = len(self._counts) >= constraint.min_domains
        self._least = self._fewest()
        self._counts.update(by_domain(expected.get(self._query, {}), counted, self._topology))
        self._allowance = constraint.max_skew - constraint.term.matches(pod.namespace, pod.labels)

    def _fewest(self) -> int:
        return min(self._counts.values()) if self._has_enough_domains else 0

    def rejection(self, node: Node) -> Rejection | None:
        if (value := domain(node, self._topology)) is None:
            return _LABEL_MISSING
        return _SKEWED if self._counts[value] - self._least > self._allowance else None

    def add(self, other: Pod, node: Node) -> None:
        if node.name in self._counted and self._query.matches(other):
            self._counts[domain(node, self._topology) or ""] += 1
            self._least = self._fewest()


class _Affinity:
    def __init__(self, pod: Pod, nodes: Collection[Node], bound: Counts, expected: Counts) -> None:
        self._query = query = PodQuery(pod.needs.pod_affinity)

        def domains(counts: Mapping[str, int]) -> dict[str, set[str]]:
            return {t.topology: {*+by_domain(counts, nodes, t.topology)} for t in query.terms}

        self._domains = domains(bound[query])
        # So that a set of replicas can start:
        self._is_first = not any(self._domains.values()) and query.matches(pod)
        if self._is_first and expected.get(query):
            self._domains, self._is_first = domains(expected[query]), False

    def rejection(self, node: Node) -> Rejection | None:
        for key, values in self._domains.items():
            if (value := domain(node, key)) is None or not (self._is_first or value in values):
                return _AFFINITY_UNMET
        return None

    def add(self, other: Pod, node: Node) -> None:
        for key, values in self._domains.items() if self._query.matches(other) else ():
            if (value := domain(node, key)) is not None:
                values.add(value)
                self._is_first = False


class _AntiAffinity:
    """The terms of the pods that were bound earlier are the caller's to apply."""

    def __init__(self, pod: Pod, nodes: Collection[Node], bound: Counts, expected: Counts) -> None:
        self._pod = pod
        self._taken: dict[str, set[str | None]] = defaultdict(set)  # domains, by topology key
        for term in pod.needs.anti_affinity:
            query = anti_affinity_query(term)
            hosts = {*bound[query], *expected.get(query, ())}
            taken = (domain(node, term.topology) for node in nodes if node.name in hosts)
            self._taken[term.topology].update(taken if hosts else ())

    def rejection(self, node: Node) -> Rejection | None:
        for key, values in self._taken.items():
            if (value := domain(node, key)) is not None and value in values:
                return _ANTI_AFFINITY
        return None

    def add(self, other: Pod, node: Node) -> None:
        for one, another in ((self._pod, other), (other, self._pod)):
            for term in one.needs.anti_affinity:
                if term.matches(another.namespace, another.labels):
                    self._taken[term.topology].add(domain(node, term.topology))


def same_domains(hosts: Collection[str], nodes: Collection[Node], topology: str) -> Collection[str]:
    """The nodes that share a domain with one of these."""
    if topology == HOSTNAME or not hosts:
        return hosts
    values = {domain(node, topology) for node in nodes if node.name in hosts} - {None}
    return [node.name for node in nodes if domain(node, topology) in values]

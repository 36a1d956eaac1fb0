"""Required pod affinity, anti-affinity and topology spread, by kube-scheduler's rules.

Nodes go by their names in Kubernetes here, and those that Slurm lacks count too.
"""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import Literal

from bridge.model.node import Node
from bridge.model.pod import Needs, Pod
from bridge.model.pod_rules import PodTerm, SpreadConstraint, domain
from bridge.model.policy import Policy
from bridge.model.reasons import rejections
from bridge.model.reasons.base import Rejection
from bridge.model.selector import HOSTNAME, admits


@dataclass(frozen=True, slots=True)
class PodQuery:
    """The pods that one rule counts: those that match all of these terms."""

    terms: frozenset[PodTerm]
    terminating: Literal["all", "foreign", "none"] = "all"  # the terminating pods that count

    def matches(self, pod: Pod) -> bool:
        return all(term.matches(pod.namespace, pod.labels) for term in self.terms)


Counts = Mapping[PodQuery, Mapping[str, int]]  # how many such pods each node has
_NONE: Counts = MappingProxyType({})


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


def ruled_out(
    pod: Pod, nodes: Collection[Node], policy: Policy, bound: Counts, expected: Counts = _NONE
) -> dict[str, Rejection]:
    """The nodes that the pod's own rules forbid, with kube-scheduler's first reason for each.

    With `expected`, a node is allowed only if it would be whether or not those pods are bound
    first.
    """
    found: dict[str, Rejection] = {}
    for name, reason in (
        *_by_spread(pod, nodes, policy, bound, expected),
        *_by_affinity(pod, nodes, bound, expected),
        *_by_anti_affinity(pod, nodes, bound, expected),
    ):
        found.setdefault(name, reason)
    return found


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


def _by_spread(
    pod: Pod, nodes: Collection[Node], policy: Policy, bound: Counts, expected: Counts
) -> Iterator[tuple[str, Rejection]]:
    for constraint in pod.needs.spread:
        query, topology = spread_query(constraint), constraint.term.topology
        counted = spread_nodes(constraint, pod.needs.spread, pod.needs, nodes, policy)
        counts = by_domain(bound[query], counted, topology)
        least = min(counts.values()) if len(counts) >= constraint.min_domains else 0
        counts.update(by_domain(expected.get(query, {}), counted, topology))
        itself = constraint.term.matches(pod.namespace, pod.labels)
        for node in nodes:
            if (value := domain(node, topology)) is None:
                yield node.name, rejections.SpreadLabelMissing()
            elif counts[value] + itself - least > constraint.max_skew:
                yield node.name, rejections.SpreadExceeded()


def _by_affinity(
    pod: Pod, nodes: Collection[Node], bound: Counts, expected: Counts
) -> Iterator[tuple[str, Rejection]]:
    if not pod.needs.pod_affinity:
        return
    query = PodQuery(pod.needs.pod_affinity)
    topologies = {term.topology for term in query.terms}
    domains = {key: +by_domain(bound[query], nodes, key) for key in topologies}
    is_first = not any(domains.values()) and query.matches(pod)  # so that a set of replicas starts
    if is_first and expected.get(query):
        domains = {key: +by_domain(expected[query], nodes, key) for key in topologies}
        is_first = False
    for node in nodes:
        values = {key: domain(node, key) for key in topologies}
        beside = all(value in domains[key] for key, value in values.items())
        if None in values.values() or not (beside or is_first):
            yield node.name, rejections.PodAffinityUnmet()


def _by_anti_affinity(
    pod: Pod, nodes: Collection[Node], bound: Counts, expected: Counts
) -> Iterator[tuple[str, Rejection]]:
    for term in pod.needs.anti_affinity:
        query = anti_affinity_query(term)
        hosts = {*bound[query], *expected.get(query, ())}
        for name in same_domains(hosts, nodes, term.topology):
            yield name, rejections.AntiAffinity()


def same_domains(hosts: Collection[str], nodes: Collection[Node], topology: str) -> Collection[str]:
    """The nodes that share a domain with one of these."""
    if topology == HOSTNAME or not hosts:
        return hosts
    values = {domain(node, topology) for node in nodes if node.name in hosts} - {None}
    return [node.name for node in nodes if domain(node, topology) in values]

"""Ranks nodes by a pod's preferences, with kube-scheduler's scores and default weights."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence

from bridge.model.node import Node
from bridge.model.pod import Pod
from bridge.model.pod_rules import Counts, PodQuery, domain
from bridge.model.policy import Policy
from bridge.model.selector import admits
from bridge.placement.inter_pod import by_domain, spread_nodes, spread_query, term_query

Scores = Mapping[str, float]  # from 0 to 1, by Kubernetes' name for the node


def preferred_queries(pod: Pod) -> Iterator[PodQuery]:
    if preferences := pod.preferences:
        yield from (term_query(term) for _, term in preferences.pods)
        yield from map(spread_query, preferences.spread)


def ranked(
    pod: Pod, candidates: Sequence[Node], nodes: Collection[Node], policy: Policy, counts: Counts
) -> list[list[Node]]:
    """The candidates in tiers of equal score, the best first. `nodes` are all that there are."""
    weighted = (
        (3, _by_taints(pod, candidates)),
        (2, _by_node_affinity(pod, candidates)),
        (2, _by_pod_affinity(pod, candidates, nodes, counts)),
        (2, _by_spread(pod, candidates, nodes, policy, counts)),
    )
    tiers: dict[float, list[Node]] = defaultdict(list)
    for node in candidates:
        total = sum(weight * scores.get(node.name, 0) for weight, scores in weighted)
        tiers[round(total, 9)].append(node)
    return [tiers[total] for total in sorted(tiers, reverse=True)]


def _of_the_most(values: Scores) -> Scores:
    most = max(values.values(), default=0)
    return {name: value / most for name, value in values.items()} if most else {}


def _by_taints(pod: Pod, candidates: Sequence[Node]) -> Scores:
    counts = {
        node.name: sum(
            taint.effect == "PreferNoSchedule" and not pod.needs.tolerates(taint)
            for taint in node.taints
        )
        for node in candidates
    }
    return {name: 1 - share for name, share in _of_the_most(counts).items()}


def _by_node_affinity(pod: Pod, candidates: Sequence[Node]) -> Scores:
    terms = pod.preferences.nodes if pod.preferences else ()
    return _of_the_most(
        {n.name: sum(weight for weight, term in terms if admits((term,), n)) for n in candidates}
    )


def _by_pod_affinity(
    pod: Pod, candidates: Sequence[Node], nodes: Collection[Node], counts: Counts
) -> Scores:
    sums: dict[str, float] = dict.fromkeys((node.name for node in candidates), 0)
    for weight, term in pod.preferences.pods if pod.preferences else ():
        found = by_domain(counts[term_query(term)], nodes, term.topology)
        for node in candidates:
            value = domain(node, term.topology)
            sums[node.name] += 0 if value is None else weight * found[value]
    least = min(sums.values(), default=0)
    return _of_the_most({name: value - least for name, value in sums.items()})


def _by_spread(
    pod: Pod, candidates: Sequence[Node], nodes: Collection[Node], policy: Policy, counts: Counts
) -> Scores:
    """A node that lacks one of the labels scores nothing."""
    if not (constraints := pod.preferences.spread if pod.preferences else ()):
        return {}
    topologies = [each.term.topology for each in constraints]
    labelled = [n for n in candidates if all(domain(n, key) is not None for key in topologies)]
    crowding: dict[str, float] = dict.fromkeys((node.name for node in labelled), 0)
    for constraint, key in zip(constraints, topologies, strict=True):
        counted = spread_nodes(constraint, constraints, pod.needs, nodes, policy)
        found = by_domain(counts[spread_query(constraint)], counted, key)
        weight = math.log(len({domain(node, key) for node in labelled}) + 2)
        for node in labelled:
            crowding[node.name] += found[domain(node, key) or ""] * weight + constraint.max_skew - 1
    least, most = min(crowding.values(), default=0), max(crowding.values(), default=0)
    return {name: (most + least - each) / most if most else 1 for name, each in crowding.items()}

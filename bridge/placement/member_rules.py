"""The required rules among a gang's own members, such as a spread over zones.

Each member that is placed changes the nodes that the next may use, which no Slurm job can express.
So the members are placed one after another, as kube-scheduler would place them.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import replace

from bridge.model.node import Node
from bridge.model.pod import Needs, Pod
from bridge.model.pod_rules import PodTerm
from bridge.model.policy import Policy
from bridge.model.reasons import rejections
from bridge.model.reasons.base import Rejection
from bridge.model.selector import HOSTNAME
from bridge.placement.cluster import ClusterSnapshot
from bridge.placement.inter_pod import PodRules

# Another member can cure these, unlike a conflict with a bound pod's anti-affinity.
_ORDER_DEPENDENT = (rejections.SpreadExceeded(), rejections.PodAffinityUnmet())


def _terms(needs: Needs) -> Iterator[PodTerm]:
    yield from needs.pod_affinity
    yield from needs.anti_affinity
    yield from (each.term for each in needs.spread)


def _ordering_terms(needs: Needs) -> Iterator[PodTerm]:
    """The layouts of a job can keep members on different nodes, so that rule is left to them."""
    yield from needs.pod_affinity
    yield from (each for each in needs.anti_affinity if each.topology != HOSTNAME)
    yield from (each.term for each in needs.spread)


def topology_keys(needs: Needs) -> frozenset[str]:
    return frozenset(term.topology for term in _terms(needs))


def have_member_rules(members: Sequence[Pod]) -> bool:
    """Some member's required rule selects another."""
    owners: dict[PodTerm, set[str]] = defaultdict(set)
    for pod in members:
        for term in _ordering_terms(pod.needs) if pod.counts else ():
            owners[term].add(pod.uid)
    return any(
        uids != {pod.uid} and term.matches(pod.namespace, pod.labels)
        for term, uids in owners.items()
        for pod in members
    )


def without_order(pods: Sequence[Pod]) -> list[Pod]:
    """The pods as the filters should see them, if `place_in_turn` applies their rules."""
    relaxed = {
        needs: replace(
            needs, conflicts=frozenset(c for c in needs.conflicts if c[1] not in _ORDER_DEPENDENT)
        )
        for needs in {pod.needs for pod in pods if pod.counts}
    }
    return [replace(pod, needs=relaxed[pod.needs]) if pod.counts else pod for pod in pods]


def without_anti_affinity(pod: Pod) -> Pod:
    """The pod as the filters should see it while its predecessor, which may repel it, stops."""
    kept = frozenset(each for each in pod.needs.conflicts if each[1] != rejections.AntiAffinity())
    return replace(pod, needs=replace(pod.needs, conflicts=kept))


class MemberRules:
    """The rules of each member, as those that have been placed leave them."""

    def __init__(self, members: Sequence[Pod], cluster: ClusterSnapshot, policy: Policy) -> None:
        terms = {term for pod in members for term in _terms(pod.needs)}
        self._kinds: dict[Hashable, PodRules] = {}
        self._rules: dict[str, PodRules] = {}
        for pod in members:
            matched = frozenset(t for t in terms if t.matches(pod.namespace, pod.labels))
            needs = pod.needs
            rules = (needs.spread, needs.pod_affinity, needs.anti_affinity)
            where = (needs.node_selector, needs.affinity, needs.tolerations)
            if (kind := (rules, where, matched)) not in self._kinds:
                self._kinds[kind] = PodRules(pod, cluster.nodes, policy, pod.counts or {})
            self._rules[pod.uid] = self._kinds[kind]

    def of(self, pod: Pod) -> PodRules:
        return self._rules[pod.uid]

    def place_in_turn(
        self, members: Sequence[Pod], choose: Callable[[Pod], Node | None]
    ) -> list[Pod]:
        """Returns those for which `choose` finds no node, even after all the others."""
        waiting = list(members)
        while True:
            left = []
            for pod in waiting:
                if node := choose(pod):
                    for rules in self._kinds.values():
                        rules.add(pod, node)
                else:
                    left.append(pod)
            if len(left) in (0, len(waiting)):
                return left
            waiting = left


def broken_rules(
    members: Sequence[Pod], nodes: Mapping[str, str], cluster: ClusterSnapshot, policy: Policy
) -> dict[str, Rejection]:
    """The nodes on which members could not be bound in turn. `nodes` are by the pods' UIDs."""
    if not any(pod.counts for pod in members):
        return {}
    rules = MemberRules(members, cluster, policy)

    def rejection(pod: Pod) -> Rejection | None:
        return rules.of(pod).rejection(cluster.info(nodes[pod.uid]).node)

    def choose(pod: Pod) -> Node | None:
        return None if rejection(pod) else cluster.info(nodes[pod.uid]).node

    left = rules.place_in_turn(members, choose)
    return {nodes[pod.uid]: reason for pod in left if (reason := rejection(pod))}

"""Sorts a group's members into roles."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from operator import or_

from bridge.formats.names import TAINT
from bridge.model.pod import Needs, Pod
from bridge.model.pod_rules import PodTerm
from bridge.model.role import Role
from bridge.workloads.annotations import member_settings
from bridge.workloads.pod_sets import required_pod_set

MAX_ROLES = 32


def roles_of(members: Sequence[Pod]) -> list[Role]:
    """`members` is in rank order, and so are the roles. It works on bad annotations too."""
    if len(members) == 1:
        return [Role((members[0],), 1, members[0].size.granted, members[0].needs)]
    terms = {term for pod in members for term in pod.needs.anti_affinity}
    if len(terms) > MAX_ROLES**2:  # it has too many roles anyway
        terms.clear()
    named = Counter(name for pod in members for name in pod.unbound_claims)
    shared = {name for name, count in named.items() if count > 1}
    by_role: dict[tuple[frozenset[PodTerm], object], list[Pod]] = {}
    for pod in members:
        needs = pod.needs
        # We add the toleration of our own taint pod by pod, which must not split a role.
        tolerations = frozenset(each for each in needs.tolerations if each.key != TAINT)
        rules = (needs.pod_affinity, needs.spread)
        where = (needs.node_selector, needs.affinity, tolerations, needs.volumes, rules)
        resources = frozenset(name for name, _ in needs.requests) - {"cpu", "memory"}
        devices = (pod.gres, resources, needs.device_claims)
        what = (pod.size.granted, devices, member_settings(pod), required_pod_set(pod))
        matched_terms = frozenset(term for term in terms if term.matches(pod.namespace, pod.labels))
        by_role.setdefault(
            (matched_terms, (what, where, needs.anti_affinity, needs.volume_requests)), []
        ).append(pod)
    return [_role(pods, matched_terms, shared) for (matched_terms, _), pods in by_role.items()]


def _role(pods: list[Pod], matched_terms: frozenset[PodTerm], shared: set[str]) -> Role:
    volume_requests = [*zip(pods[0].unbound_claims, pods[0].needs.volume_requests, strict=True)]
    distinct = {pod.needs: None for pod in pods}
    largest = Needs.most(distinct)
    needs = replace(
        pods[0].needs,
        requests=largest.requests,
        host_ports=largest.host_ports,
        volume_requests=tuple(request for name, request in volume_requests if name not in shared),
        shared_volume_requests=tuple(
            request for name, request in volume_requests if name in shared
        ),
        matched_terms=matched_terms,
        conflicts=reduce(or_, {each.conflicts for each in distinct}),
    )
    return Role(tuple(pods), len(pods), pods[0].size.granted, needs)

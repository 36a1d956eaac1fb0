"""Sorts a group's members into roles."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from operator import or_

from bridge.formats.names import TAINT
from bridge.model.pod import Needs, Pod
from bridge.model.role import Role
from bridge.model.selector import Repulsion
from bridge.workloads.annotations import member_settings

MAX_ROLES = 32


def roles_of(team: Sequence[Pod]) -> list[Role]:
    """`team` is in rank order, and so are the roles. It works on bad annotations too."""
    if len(team) == 1:
        return [Role((team[0],), 1, team[0].size.granted, team[0].needs)]
    terms = {term for pod in team for term in pod.needs.repels}
    if len(terms) > MAX_ROLES**2:  # it has too many roles anyway
        terms.clear()
    named = Counter(name for pod in team for name in pod.unbound_claims)
    shared = {name for name, count in named.items() if count > 1}
    alike: dict[tuple[frozenset[Repulsion], object], list[Pod]] = {}
    for pod in team:
        needs = pod.needs
        # We add the toleration of our own taint pod by pod, which must not split a role.
        tolerations = frozenset(each for each in needs.tolerations if each.key != TAINT)
        where = (needs.node_selector, needs.affinity, tolerations, needs.volumes)
        resources = frozenset(name for name, _ in needs.requests) - {"cpu", "memory"}
        what = (pod.size.granted, pod.gres, resources, member_settings(pod))
        repelled_by = frozenset(term for term in terms if term.matches(pod.namespace, pod.labels))
        alike.setdefault((repelled_by, (what, where, needs.repels, needs.wants)), []).append(pod)
    return [_role(pods, repelled_by, shared) for (repelled_by, _), pods in alike.items()]


def _role(pods: list[Pod], repelled_by: frozenset[Repulsion], shared: set[str]) -> Role:
    wants = [*zip(pods[0].unbound_claims, pods[0].needs.wants, strict=True)]
    distinct = {pod.needs: None for pod in pods}
    room = Needs.most(distinct)
    needs = replace(
        pods[0].needs,
        requests=room.requests,
        host_ports=room.host_ports,
        wants=tuple(want for name, want in wants if name not in shared),
        shared_wants=tuple(want for name, want in wants if name in shared),
        repelled_by=repelled_by,
        barred=reduce(or_, {each.barred for each in distinct}),
    )
    return Role(tuple(pods), len(pods), pods[0].size.granted, needs)

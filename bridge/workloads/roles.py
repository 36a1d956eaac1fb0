"""Sorts a group's members into roles."""

from collections.abc import Sequence
from dataclasses import replace

from bridge.model.pod import Needs, Pod
from bridge.model.role import Role
from bridge.workloads.annotations import member_settings


def roles_of(team: Sequence[Pod]) -> list[Role]:
    """`team` is in rank order, and so are the roles. It works on bad annotations too."""
    alike: dict[object, list[Pod]] = {}
    for pod in team:
        needs = pod.needs
        where = (needs.node_selector, needs.affinity, frozenset(needs.tolerations))
        resources = frozenset(name for name, _ in needs.requests) - {"cpu", "memory"}
        alike.setdefault((pod.size.granted, where, resources, member_settings(pod)), []).append(pod)
    return [_role(pods) for pods in alike.values()]


def _role(pods: list[Pod]) -> Role:
    room = Needs.most({pod.needs: None for pod in pods})
    needs = replace(pods[0].needs, requests=room.requests, host_ports=room.host_ports)
    return Role(tuple(pods), len(pods), pods[0].size.granted, needs)

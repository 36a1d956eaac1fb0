"""Keeps a waiting member of a gang that is spread off the nodes of those that run."""

import contextlib
from collections.abc import Callable
from dataclasses import replace

from bridge.model.errors import InvalidRequestError
from bridge.model.pod import Pod
from bridge.model.reasons.base import Rejection
from bridge.model.reasons.gangs import HasMemberOfGang
from bridge.reconcile.groups.caches.group_index import Entry, GroupIndex
from bridge.workloads.annotations import options_of

_Conflicts = frozenset[tuple[str, Rejection]]


class SpreadGangs:
    def __init__(self, groups: GroupIndex, on_change: Callable[[], None]) -> None:
        self._groups = groups
        self._on_change = on_change
        self._conflicts: dict[str, _Conflicts] = {}  # by the gang's key, until a member changes
        groups.subscribe(self._on_entry)

    def _on_entry(self, entry: Entry) -> None:
        earlier = self._conflicts.pop(entry.gang_key, None) if entry.gang_key else None
        if earlier is not None and entry.pod.node:
            self._on_change()

    def _of(self, key: str) -> _Conflicts:
        if key not in self._conflicts:
            nodes = (pod.node for pod in self._groups.declaring(key) if pod.active)
            self._conflicts[key] = frozenset((node, HasMemberOfGang()) for node in nodes if node)
        return self._conflicts[key]

    def resolve(self, pod: Pod) -> Pod:
        if (gang := pod.workload.gang) and not gang.basic and pod.unbound:
            with contextlib.suppress(InvalidRequestError):  # its request says what is wrong
                if options_of(pod).spread and (nodes := self._of(gang.key)):
                    needs = replace(pod.needs, conflicts=pod.needs.conflicts | nodes)
                    return replace(pod, needs=needs)
        return pod

"""Damps nodes that flap: each change of a node's exclusion is an update of every pending job."""

import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

from bridge.formats.nodes import CORDONED, NOT_READY
from bridge.model.backend_nodes import BackendNodes
from bridge.model.node import Node
from bridge.placement.node_health import Fault, History, faults_of

_HOLDS = (5, 20, 80, 300)  # seconds, after a fault's first end, its second, and so on
_FORGET_SECONDS = 600


@dataclass
class _Flap:
    count: int = 0
    ended_at: float | None = None

    @property
    def held_until(self) -> float:
        hold = _HOLDS[min(self.count, len(_HOLDS)) - 1]
        return 0 if self.ended_at is None else self.ended_at + hold


class NodeHistory:
    """A fault that we saw begin is held against its node for a while after it has ended."""

    def __init__(self, nodes: BackendNodes, expire_after: Callable[[float], None]) -> None:
        self._nodes = nodes
        self._expire_after = expire_after
        self._flaps: dict[tuple[str, Fault], _Flap] = {}
        self._asleep: set[str] = set()
        self._woke_at: dict[str, float] = {}

    def note_node(self, before: Node | None, after: Node | None) -> None:
        if before is None:
            return
        now, earlier = time.monotonic(), faults_of(before)
        later = faults_of(after) if after else set()
        for fault in later - earlier:
            flap = self._flaps.setdefault((before.name, fault), _Flap())
            stale = flap.ended_at is not None and now - flap.ended_at > _FORGET_SECONDS
            flap.count, flap.ended_at = 1 if stale else flap.count + 1, None
        for fault in earlier - later:
            if ended := self._flaps.get((before.name, fault)):
                ended.ended_at = now
                self._expire_after(ended.held_until - now)

    def note_inventory(self) -> None:
        now, inventory = time.monotonic(), self._nodes.inventory
        machines = inventory.machines.values() if inventory else ()
        asleep = {machine.name for machine in machines if machine.sleeping}
        recent = {name: at for name, at in self._woke_at.items() if now - at < _FORGET_SECONDS}
        self._woke_at = recent | dict.fromkeys(self._asleep - asleep, now)
        self._asleep = asleep

    def _drained_for_health(self) -> frozenset[str]:
        machines = self._nodes.inventory.machines.values() if self._nodes.inventory else ()
        statuses = ((each.name, self._nodes.status(each.name)) for each in machines if each.drained)
        return frozenset(n for n, s in statuses if s and s.our_cause in (CORDONED, NOT_READY))

    def current(self) -> History:
        """Valid until the next expiry, which this asks for."""
        now, held = time.monotonic(), defaultdict(list)
        for (name, fault), flap in list(self._flaps.items()):
            if now < flap.held_until:
                held[name].append(fault)
                self._expire_after(flap.held_until - now)
            elif flap.ended_at is not None and now - flap.ended_at > _FORGET_SECONDS:
                del self._flaps[name, fault]
        return History(dict(held), self._woke_at, self._drained_for_health())

"""Slurm's BackendNodes: the cache of nodes, and the calls that create, drain and delete them."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import replace

from bridge.formats.nodes import CORDONED, NOT_READY, SHRINKING, encode_drain
from bridge.model.errors import BackendError, NotSentError, OutcomeUnknownError, UnreadableError
from bridge.model.inventory import Inventory, Machine, MachineStatus, Maintenance, NodeDefinition
from bridge.model.resources import Size
from bridge.slurmrest.api import wire
from bridge.slurmrest.api.connection import Connection
from bridge.slurmrest.api.errors import UNKNOWN_NODE, SlurmRefusedError
from bridge.slurmrest.nodes import node_mapping, snapshot
from bridge.slurmrest.nodes.maintenance import read_maintenance
from bridge.slurmrest.nodes.partitions import PartitionCache

_NOTHING = Size()
_MAINTENANCE_SECONDS = 30
_BOUNCE_SECONDS = 15  # well within the time for which the node reconciler leaves the drain alone
# A reservation may replace a node that goes down, and a resume would undo a drain or a reboot.
_STATES_TO_BOUNCE = frozenset({"allocated", "mixed", "planned"})
_RESUME = {"state": ["RESUME"]}


def _may_bounce(status: MachineStatus) -> bool:
    """Our own drain for a node's health is no obstacle, since the node reconciler restores it."""
    states, reason = {*status.state.split("+")}, status.reason
    if status.our_cause in (CORDONED, NOT_READY):
        states, reason = states - {"drain"}, ""
    return states <= _STATES_TO_BOUNCE and not reason and status.native == _NOTHING


class SlurmNodes:
    def __init__(
        self,
        slurm: Connection,
        mark: str,
        our_usage: Callable[[], Mapping[str, Size]],
        catch_up: Callable[[], Awaitable[bool]],
        *,
        fast_path: bool,
    ) -> None:
        """`catch_up` makes `our_usage` current, and returns whether it could."""
        self._slurm = slurm
        self._mark = mark
        self._our_usage = our_usage
        self._catch_up = catch_up
        self._fast_path = fast_path
        self._statuses: dict[str, MachineStatus] = {}
        self._maintenance: Mapping[str, Maintenance] = {}
        self._maintenance_due = float("-inf")
        self._partitions = PartitionCache()
        self._reading = asyncio.Lock()  # or a slow list could overwrite a later answer
        self._machine_listeners: list[Callable[[str], None]] = []
        self.listeners: list[Callable[[], None]] = []  # of the inventory
        self.latest: snapshot.NodeSnapshot | None = None
        self.our_usage_at_read: Mapping[str, Size] = {}

    @property
    def inventory(self) -> Inventory | None:
        return self.latest.inventory if self.latest else None

    @property
    def read_at(self) -> float:
        return self.inventory.read_at if self.inventory else 0

    def status(self, name: str) -> MachineStatus | None:
        status, maintenance = self._statuses.get(name), self._maintenance.get(name)
        return replace(status, maintenance=maintenance) if status and maintenance else status

    async def read_maintenance_if_due(self) -> None:
        """Apart from the nodes, so that it delays nothing if it is slow."""
        if time.monotonic() < self._maintenance_due:
            return
        self._maintenance_due = time.monotonic() + _MAINTENANCE_SECONDS
        before = self._maintenance
        try:
            self._maintenance = await read_maintenance(self._slurm)
        except BackendError:  # no job depends on it
            now = time.time()
            self._maintenance = {n: m for n, m in before.items() if m.end is None or m.end > now}
        for name in {name for name, _ in before.items() ^ self._maintenance.items()}:
            for listener in self._machine_listeners:
                listener(name)

    def on_machine(self, listener: Callable[[str], None]) -> None:
        self._machine_listeners.append(listener)

    def _native(self, name: str) -> Size:
        return self._statuses[name].native if name in self._statuses else _NOTHING

    def _store(
        self,
        latest: snapshot.NodeSnapshot,
        statuses: Mapping[str, MachineStatus],
        names: Iterable[str],
    ) -> None:
        """`names` are the nodes that were asked about."""
        before, self.latest = self.inventory, latest
        earlier: Mapping[str, Machine] = before.machines if before else {}
        changed = []
        for name in names:
            was = earlier.get(name), self._statuses.pop(name, None)
            if name in statuses:
                self._statuses[name] = statuses[name]
            if was != (latest.inventory.machines.get(name), statuses.get(name)):
                changed.append(name)
        for announce in self.listeners if latest.inventory != before else ():
            announce()
        for name in changed:
            for listener in self._machine_listeners:
                listener(name)

    def set_memory(self, name: str, memory_mib: int) -> None:
        """Slurm has its own figure."""

    async def refresh(self) -> None:
        asked_at = time.monotonic()
        async with self._reading:
            if self.inventory and self.inventory.read_at >= asked_at:
                return
            earlier = self._our_usage()
            latest, nodes = await snapshot.read_nodes(
                self._slurm,
                self._mark,
                fast_path=self._fast_path,
                cache=self._partitions,
                earlier=self.inventory,
            )
            current = await self._catch_up()
            ours = self._our_usage()
            # What the list surely counts, so that native jobs never seem to use less than they do.
            self.our_usage_at_read = {
                name: ours[name] & earlier[name] for name in ours.keys() & earlier.keys()
            }
            statuses = {name: self._statuses[name] for name in latest.skipped}
            for node in nodes:
                # If a job of ours came or went meanwhile, the list may or may not count it.
                steady = current and earlier.get(node.name) == ours.get(node.name)
                native = (node_mapping.used(node) - ours.get(node.name, _NOTHING)) | _NOTHING
                statuses[node.name] = node_mapping.status(
                    node, self._mark, native if steady else self._native(node.name)
                )
            self._store(latest, statuses, {*statuses, *self._statuses})

    async def _get(self, name: str) -> wire.Node | None:
        try:
            reply = await self._slurm.call("GET", "node/", wire.Nodes, item=name)
        except SlurmRefusedError as error:
            if error.code in (0, UNKNOWN_NODE):  # "no such node" is a 200 with error 0
                return None
            raise
        if reply.skipped:
            raise UnreadableError(f"cannot decode node {name}")
        if not reply.nodes:
            raise OutcomeUnknownError(f"slurmrestd sent an empty reply for node {name}")
        return reply.nodes[0]

    async def read(self, name: str) -> None:
        async with self._reading:
            node = await self._get(name)
            if (latest := self.latest) is None:
                return
            known, statuses = dict(latest.inventory.machines), {}
            known.pop(name, None)
            if node:
                known[name] = node_mapping.machine(node, self._mark)
                statuses[name] = node_mapping.status(node, self._mark, self._native(name))
            used = {**latest.used, name: latest.used.get(name, _NOTHING)}
            if not (node and snapshot.is_usable(node)):
                del used[name]
            inventory = replace(latest.inventory, machines=known)
            self._store(replace(latest, inventory=inventory, used=used), statuses, [name])

    def _require_accounting(self) -> None:
        """slurmctld tells slurmdbd of a new or deleted node, and can stall while it waits."""
        if self._slurm.slurmdbd.hangs:
            raise NotSentError("no node is created or deleted while slurmdbd hangs")

    async def create(self, definition: NodeDefinition) -> None:
        self._require_accounting()
        body = {"node_conf": node_mapping.node_conf(definition, self._mark)}
        await self._slurm.call("POST", "new/node/", wire.Updated, body=body)
        await self.read(definition.name)

    async def _update(self, name: str, body: Mapping[str, object]) -> None:
        await self._slurm.call("POST", "node/", wire.Updated, item=name, body=body)
        await self.read(name)

    async def update_address(self, definition: NodeDefinition) -> None:
        body = {"address": [definition.address], "topology_str": definition.topology}
        await self._update(definition.name, body)

    async def update_features(self, name: str, features: frozenset[str]) -> None:
        listed = [*sorted(features), self._mark]
        await self._update(name, {"features": listed, "features_act": listed})

    async def adopt(self, machine: Machine) -> None:
        await self.update_features(machine.name, machine.features)

    async def drain(self, name: str, cause: str | None) -> None:
        if cause is None and (status := self.status(name)) and status.our_cause == SHRINKING:
            await self._update(name, _RESUME)  # if it is down, that was our doing
            return
        # Never RESUME: that would also bring back a node that has gone down meanwhile.
        drain = {"state": ["DRAIN"], "reason": encode_drain(self._mark, cause or "")}
        # Slurm returns a node to service only if "Not responding" is all of its reason.
        down_for = self._statuses[name].down_for if name in self._statuses else ""
        undrain = {"state": ["UNDRAIN"], **({"reason": down_for} if down_for else {})}
        await self._update(name, drain if cause else undrain)

    def is_exclusive_partition(self, name: str) -> bool:
        found = self._partitions.listed.get(name)
        return found is not None and found.partition.exclusive in ("NODE", "TOPO")

    def seems_free_to_bounce(self, name: str) -> bool:
        """By the cache: it has no native job, and no state that must be kept."""
        status = self.status(name)
        return status is not None and _may_bounce(status)

    async def bounce(self, name: str, share: Size, is_held: Callable[[], Awaitable[bool]]) -> bool:
        """Set a node of ours DOWN and resume it, if it has just one job. Returns whether it did.

        `is_held` must read that job, and confirm that it has `share` of the node. After an error
        the drain stays, since DOWN may still arrive and must find no other job there.
        """
        reason = encode_drain(self._mark, SHRINKING)

        def has_one_job(node: wire.Node) -> bool:
            return node_mapping.machine(node, self._mark).ours and node_mapping.used(node).fits(
                share
            )

        async def set_state(state: str, **more: object) -> None:
            body = {"state": [state], "reason": reason, **more}
            await self._slurm.call("POST", "node/", wire.Updated, item=name, body=body)

        node = await self._get(name)
        status = node and node_mapping.status(node, self._mark, _NOTHING)
        if not (node and status and _may_bounce(status) and has_one_job(node)):
            return False
        try:
            async with asyncio.timeout(_BOUNCE_SECONDS):
                await set_state("DRAIN")
                node = await self._get(name)
                if node is None or node.reason != reason or "DRAIN" not in node.state:
                    return False
                # The job is read after the node, so that the node's usage surely counts it.
                if alone := has_one_job(node) and await self._catch_up() and await is_held():
                    # If we die now, Slurm resumes the node by itself, within 30 seconds.
                    await set_state("DOWN", resume_after={"set": True, "number": 1})
        except TimeoutError:
            raise OutcomeUnknownError(f"no answer from slurmrestd in {_BOUNCE_SECONDS} s") from None
        with contextlib.suppress(SlurmRefusedError):  # Slurm has resumed it already
            await self._slurm.call("POST", "node/", wire.Updated, item=name, body=_RESUME)
        await self.read(name)
        return alone

    async def delete(self, name: str) -> None:
        self._require_accounting()
        await self._slurm.call("DELETE", "node/", wire.Updated, item=name)
        await self.read(name)

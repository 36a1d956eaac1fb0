"""Flux's BackendNodes: its nodes and queues, what native jobs hold there, and our drains."""

import asyncio
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from dataclasses import replace

from bridge.flux import wire
from bridge.flux.connection import Connection
from bridge.flux.eventlog import DEFAULT_QUEUE
from bridge.flux.sets import read_ids
from bridge.formats.nodes import decode_drain, encode_drain
from bridge.model.errors import RefusedError, UnreadableError
from bridge.model.inventory import Capabilities, Inventory, Machine, MachineStatus, NodeDefinition
from bridge.model.resources import Gres, Size

CAPABILITIES = Capabilities(
    registration=False,
    recreates_nodes=False,
    group_names=True,
    has_journal=True,
    allocates_at_once=False,  # its ingest and its eventlog each gather writes for 10 ms
)
_MAX_JOBS = 200_000  # Flux sets no limit, and this bounds our own cache
_NOTHING = Size()


def _queues(config: wire.Config, properties: frozenset[str]) -> frozenset[str]:
    def admits(queue: wire.Queue) -> bool:
        required = config.queues.get(queue.parent or "", queue).requires
        return all(
            (each.removeprefix("^") in properties) != each.startswith("^") for each in required
        )

    found = frozenset(name for name, queue in config.queues.items() if admits(queue))
    return found if config.queues else frozenset({DEFAULT_QUEUE})


def read_machines(
    status: wire.ResourceStatus, config: wire.Config, mark: str
) -> dict[int, tuple[Machine, MachineStatus]]:
    """By rank. Ranks that share a host's name are left out. Raises ValueError."""
    hosts, properties = status.r.hosts(), defaultdict(set)
    for name, ranks in status.r.execution.properties.items():
        for rank in read_ids(ranks):
            properties[rank].add(name)
    drains = {rank: each.reason for ranks, each in status.drain.items() for rank in read_ids(ranks)}
    up = {*read_ids(status.online)}.difference(read_ids(status.torpid))
    excluded, counts = {*read_ids(status.exclude)}, Counter(host.name for host in hosts)
    found = {}
    for host in (each for each in hosts if counts[each.name] == 1 and each.rank not in excluded):
        reason, is_up = drains.get(host.rank), host.rank in up
        ours, features = decode_drain(mark, reason or ""), frozenset(properties[host.rank])
        machine = Machine(
            host.name,
            _queues(config, features),
            Size(len(host.cores), 0, len(host.gpus)),
            external=False,
            shareable=not host.gpus,
            gres=(Gres("gpu", None, len(host.gpus)),) if host.gpus else (),
            features=features,
            drained=reason is not None,
            unusable=reason is not None or not is_up,
        )
        found[host.rank] = (
            machine,
            MachineStatus(
                state="+".join(("up" if is_up else "down", *["drain"] * machine.drained)),
                reason=reason or "",
                our_cause=ours[0] if ours else None,
                taken_out=machine.drained and not ours,
            ),
        )
    return found


class FluxNodes:
    def __init__(self, flux: Connection, mark: str, usage: Mapping[str, Size]) -> None:
        """`usage` is that of our own jobs."""
        self.inventory: Inventory | None = None
        self.ranks: dict[str, int] = {}
        self.listeners: list[Callable[[], None]] = []  # of the inventory
        self._flux, self._mark, self._usage = flux, mark, usage
        self._statuses: dict[str, MachineStatus] = {}
        self._native: dict[str, Size] = {}
        self._memory: dict[str, int] = {}
        self._memory_is_new = False
        self._machine_listeners: list[Callable[[str], None]] = []

    def status(self, name: str) -> MachineStatus | None:
        if (status := self._statuses.get(name)) is None:
            return None
        native = self._native.get(name, _NOTHING)
        return replace(status, native=native, busy=bool(native.cpus) or name in self._usage)

    def on_machine(self, listener: Callable[[str], None]) -> None:
        self._machine_listeners.append(listener)

    def _tell(self, name: str) -> None:
        for listener in self._machine_listeners:
            listener(name)

    def count_native(self, shares: Mapping[str, Size], step: int) -> None:
        for name, share in shares.items():
            self._native[name] = self._native.get(name, _NOTHING) + share * step
            self._tell(name)

    def set_memory(self, name: str, memory_mib: int) -> None:
        if self._memory.get(name, 0) != memory_mib:
            self._memory[name] = memory_mib
            if not self._memory_is_new:  # thousands come at once
                self._memory_is_new = True
                asyncio.get_running_loop().call_soon(self._apply_memory)

    def _apply_memory(self) -> None:
        self._memory_is_new = False
        if self.inventory:
            self._publish(self.inventory, self._statuses)

    def _publish(self, inventory: Inventory, statuses: dict[str, MachineStatus]) -> None:
        machines = {
            name: replace(each, size=replace(each.size, memory_mib=self._memory.get(name, 0)))
            for name, each in inventory.machines.items()
        }
        earlier, self.inventory = self.inventory, replace(inventory, machines=machines)
        before, self._statuses = self._statuses, statuses
        old = earlier.machines if earlier else {}
        for listener in self.listeners if earlier != self.inventory else ():
            listener()
        for name in sorted(old.keys() | machines.keys()):
            if (old.get(name), before.get(name)) != (machines.get(name), statuses.get(name)):
                self._tell(name)

    async def refresh(self) -> None:
        began = time.monotonic()
        config = await self._flux.read("config.get", {}, wire.Config)
        status = await self._flux.read("resource.status", {}, wire.ResourceStatus)
        try:
            found = read_machines(status, config, self._mark)
        except ValueError as error:
            raise UnreadableError(f"the broker's resources cannot be read: {error}") from None
        self.ranks = {machine.name: rank for rank, (machine, _) in found.items()}
        inventory = Inventory(
            {machine.name: machine for machine, _ in found.values()},
            frozenset(config.queues or (DEFAULT_QUEUE,)),
            default_partition=config.default_queue if config.queues else DEFAULT_QUEUE,
            mcs=False,
            gres_names=frozenset({"gpu"}),
            gres_names_are_all=True,
            max_jobs=_MAX_JOBS,
            capabilities=CAPABILITIES,
            read_at=max(began, self.inventory.read_at if self.inventory else 0),
        )
        self._publish(inventory, {machine.name: status for machine, status in found.values()})

    async def read(self, name: str) -> None:  # noqa: ARG002
        await self.refresh()  # Flux has no call for one node

    async def drain(self, name: str, cause: str | None) -> None:
        """Unless it is to overwrite one of ours, Flux refuses to drain a node that is drained."""
        if (status := self._statuses.get(name)) is None:
            raise RefusedError(f"Flux has no node {name}")
        target = {"targets": str(self.ranks[name])}
        if cause:
            mode = {"mode": "overwrite"} if status.our_cause else {}
            reason = encode_drain(self._mark, cause)
            await self._flux.write("resource.drain", {**target, **mode, "reason": reason})
        else:
            await self._flux.write("resource.undrain", target)
        await self.refresh()

    # The size of a Flux instance is fixed, as its capabilities say.

    async def create(self, definition: NodeDefinition) -> None:
        raise _fixed(definition.name)

    async def update_address(self, definition: NodeDefinition) -> None:
        raise _fixed(definition.name)

    async def update_features(self, name: str, features: frozenset[str]) -> None:  # noqa: ARG002
        raise _fixed(name)

    async def adopt(self, machine: Machine) -> None:
        raise _fixed(machine.name)

    async def delete(self, name: str) -> None:
        raise _fixed(name)


def _fixed(name: str) -> RefusedError:
    return RefusedError(f"only Flux's own configuration can add, change or remove {name}")

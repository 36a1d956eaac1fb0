"""All that the reconcilers know of Slurm's nodes."""

from collections.abc import Callable
from typing import Protocol

from bridge.model.inventory import Inventory, Machine, MachineStatus, NodeDefinition


class BackendNodes(Protocol):
    """Its coroutines raise BackendError, and leave `inventory` and `status` up to date."""

    @property
    def inventory(self) -> Inventory | None:
        """The nodes and partitions, once they have been read."""

    def status(self, name: str) -> MachineStatus | None: ...

    def on_machine(self, listener: Callable[[str], None]) -> None:
        """Hear of each change in one node, its status included."""

    async def refresh(self) -> None:
        """Read them all now."""

    async def read(self, name: str) -> None:
        """Read one now. If it is then missing, that is a positive answer."""

    async def create(self, definition: NodeDefinition) -> None: ...

    async def update_address(self, definition: NodeDefinition) -> None:
        """Apply its address and topology, which can change in place."""

    async def adopt(self, machine: Machine) -> None:
        """Mark it as registered by us."""

    async def drain(self, name: str, cause: str | None) -> None:
        """With no cause, undo the drain."""

    async def delete(self, name: str) -> None: ...

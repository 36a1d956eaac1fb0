"""The contract of a back end's nodes. It is part of the one in backend.py, whose rules apply."""

from collections.abc import Callable
from typing import Protocol

from bridge.model.inventory import Inventory, Machine, MachineStatus, NodeDefinition


class BackendNodes(Protocol):
    """Names are the back end's own. `Backend.run` keeps the cache up to date.

    The caller checks that a node or a drain is ours before it changes one. It calls `create`,
    the updates, `adopt` and `delete` only where the capability `registration` is set.
    """

    @property
    def inventory(self) -> Inventory | None:
        """The nodes, partitions and capabilities. None until they have first been read.

        A change replaces the value, and never alters one that a caller holds.
        """

    def status(self, name: str) -> MachineStatus | None:
        """None if the inventory has no such node."""

    def on_machine(self, listener: Callable[[str], None]) -> None:
        """Call `listener` with a node's name after each change of its Machine or its status."""

    def set_memory(self, name: str, memory_mib: int) -> None:
        """What kubelet has for pods there. A back end that counts memory itself ignores this."""

    async def refresh(self) -> None:
        """Read all nodes now. On return, `inventory.read_at` is no earlier than the call."""

    async def read(self, name: str) -> None:
        """Read one node now. If the inventory then lacks it, that is a positive answer."""

    async def drain(self, name: str, cause: str | None) -> None:
        """Start no more jobs on the node, and leave those that run. With no cause, undo that.

        The drain is marked as ours, so that `status` gives its cause as `our_cause`, in a later
        process too. Undoing it must not bring back a node that has gone down meanwhile.
        """

    async def create(self, definition: NodeDefinition) -> None:
        """Register an external node. Its Machine is then `ours`."""

    async def update_address(self, definition: NodeDefinition) -> None:
        """Give a node of ours this address and topology, and leave its jobs running."""

    async def update_features(self, name: str, features: frozenset[str]) -> None:
        """Give a node of ours just these features, and leave its jobs running."""

    async def adopt(self, machine: Machine) -> None:
        """Mark an external node that someone else has registered as `ours`."""

    async def delete(self, name: str) -> None:
        """Remove a node of ours that has no job."""

"""All that placement may know of volumes and devices."""

from collections.abc import Mapping, Sequence
from typing import Protocol

from bridge.model.devices import Device, DeviceClaim, DeviceClass
from bridge.model.storage import StorageClass, Volume, VolumeClaim


class Stock(Protocol):
    def unreadable(self, *, devices: bool) -> str | None:
        """Why the objects about devices, or else those about volumes, cannot all be read."""

    def volume_claim(self, namespace: str, name: str) -> VolumeClaim | None: ...

    def volume(self, name: str) -> Volume | None: ...

    def available_volumes(self) -> Sequence[Volume]: ...

    def attach_limits(self, node: str) -> Mapping[str, int]: ...

    def has_volume_kept(self, claim: VolumeClaim) -> bool: ...

    def is_mounted(self, claim: VolumeClaim) -> bool:
        """Does a pod that has a node, and has not stopped, name it?"""

    def storage_class(self, name: str) -> StorageClass | None: ...

    def device_claim(self, namespace: str, name: str) -> DeviceClaim | None: ...

    def device_class(self, name: str) -> DeviceClass | None: ...

    def devices(self, node: str) -> dict[str, list[Device]]:
        """A node's devices by class, each list in the order of their names."""

    def holders(self, device: Device) -> Sequence[DeviceClaim]: ...

    def is_taken_by_a_stranger(self, device: Device) -> bool:
        """Does a pod of another scheduler have it?"""

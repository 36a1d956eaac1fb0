"""A cache of volumes and devices. It is a Stock.

A cluster may not serve these kinds, or may not let us read them. Only the pods that need them wait.
"""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from bridge.k8s import devices, storage
from bridge.k8s.api import Api, NoRouteError, NotFoundError, RejectedError
from bridge.k8s.informer import Informer
from bridge.k8s.store import Store
from bridge.model.devices import Device, DeviceClaim, DeviceClass, Slice
from bridge.model.pod import Pod
from bridge.model.storage import AttachLimits, StorageClass, Volume, VolumeClaim
from bridge.model.text import natural

_RETRY_SECONDS = 60

T = TypeVar("T")


def _only(found: list[T]) -> T | None:
    return found[0] if found else None


def _mounts(pod: Pod) -> list[str]:
    placed = pod.node is not None and not pod.stopped
    return [f"{pod.namespace}/{name}" for name, _ in pod.volume_claims if placed]


class Stockroom:
    def __init__(self, api: Api, pods: Store[Pod], foreign_pods: Store[Pod]) -> None:
        self.volume_claims: Store[VolumeClaim] = Store("persistentvolumeclaims")
        self.volumes: Store[Volume] = Store("persistentvolumes")
        self.storage_classes: Store[StorageClass] = Store("storageclasses")
        self.csi_nodes: Store[AttachLimits] = Store("csinodes")
        self.device_claims: Store[DeviceClaim] = Store("resourceclaims")
        self.slices: Store[Slice] = Store("resourceslices")
        self.device_classes: Store[DeviceClass] = Store("deviceclasses")
        self.listeners: list[Callable[[], None]] = []  # of changes in what is unreadable
        self._foreign_pods = foreign_pods
        self._mounting = [store.multi_index(_mounts) for store in (pods, foreign_pods)]
        self._volume_claim = self.volume_claims.index(lambda c: f"{c.namespace}/{c.name}")
        self._volume = self.volumes.index(lambda each: each.name)
        self._available = self.volumes.index(lambda each: "" if each.available else None)
        self._limits = self.csi_nodes.index(lambda each: each.name)
        self._kept = self.volumes.index(lambda each: each.kept_for or None)
        self._storage_class = self.storage_classes.index(lambda each: each.name)
        self._device_claim = self.device_claims.index(lambda c: f"{c.namespace}/{c.name}")
        self._holding = self.device_claims.multi_index(lambda each: map(str, each.devices or ()))
        self._device_class = self.device_classes.index(lambda each: each.name)
        self._slices_on = self.slices.index(lambda each: each.node)
        self._devices: dict[str, dict[str, list[Device]]] = {}
        self.slices.subscribe(self._on_slice)
        self.device_classes.subscribe(lambda *_: self._devices.clear())
        core, classes, dra = "/api/v1", "/apis/storage.k8s.io/v1", devices.PREFIX
        kinds: tuple[tuple[str, Any, Store[Any]], ...] = (
            (core, storage.volume_claim, self.volume_claims),
            (core, storage.volume, self.volumes),
            (classes, storage.storage_class, self.storage_classes),
            (classes, storage.attach_limits, self.csi_nodes),
            (dra, devices.device_claim, self.device_claims),
            (dra, devices.resource_slice, self.slices),
            (dra, devices.device_class, self.device_classes),
        )
        self._informers = {
            (prefix, store.kind): Informer(
                api, store.kind, "", read, store, prefix=prefix, optional=True
            )
            for prefix, read, store in kinds
        }
        self._refusals: dict[tuple[str, str], str] = {}

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for kind in self._informers:
                tasks.create_task(self._follow(kind))

    async def synced(self) -> None:
        """Wait until each kind has been listed, or refused."""
        for informer in self._informers.values():
            await informer.synced.wait()

    async def _follow(self, kind: tuple[str, str]) -> None:
        informer = self._informers[kind]
        informer.on_listed = lambda: self._note(kind, None)
        while True:
            try:
                await informer.run()
            except (NoRouteError, NotFoundError):
                self._note(kind, f"this cluster does not serve {kind[0].removeprefix('/apis/')}")
            except RejectedError:
                self._note(kind, f"slurm-bridge may not list and watch {kind[1]}")
            informer.synced.set()
            await asyncio.sleep(_RETRY_SECONDS)

    def _note(self, kind: tuple[str, str], refusal: str | None) -> None:
        before = self._refusals.pop(kind, None)
        if refusal:
            self._refusals[kind] = refusal
        for listener in self.listeners if refusal != before else ():
            listener()

    def _on_slice(self, *slices: Slice | None) -> None:
        for each in filter(None, slices):
            self._devices.pop(each.node or "", None)

    def unreadable(self, *, devices: bool) -> str | None:
        found = (why for (api, _), why in self._refusals.items() if ("resource" in api) == devices)
        return max(found, default=None)

    def volume_claim(self, namespace: str, name: str) -> VolumeClaim | None:
        return _only(self._volume_claim(f"{namespace}/{name}"))

    def volume(self, name: str) -> Volume | None:
        return _only(self._volume(name))

    def available_volumes(self) -> list[Volume]:
        return self._available("")

    def attach_limits(self, node: str) -> Mapping[str, int]:
        return next((each.by_driver for each in self._limits(node)), {})

    def has_volume_kept(self, claim: VolumeClaim) -> bool:
        return bool(self._kept(f"{claim.namespace}/{claim.name}"))

    def is_mounted(self, claim: VolumeClaim) -> bool:
        return any(pods(f"{claim.namespace}/{claim.name}") for pods in self._mounting)

    def storage_class(self, name: str) -> StorageClass | None:
        return _only(self._storage_class(name))

    def device_claim(self, namespace: str, name: str) -> DeviceClaim | None:
        return _only(self._device_claim(f"{namespace}/{name}"))

    def device_class(self, name: str) -> DeviceClass | None:
        return _only(self._device_class(name))

    def devices(self, node: str) -> dict[str, list[Device]]:
        if node not in self._devices and (slices := self._slices_on(node)):
            latest: dict[tuple[str, str], int] = defaultdict(int)
            for each in slices:
                latest[each.pool] = max(latest[each.pool], each.generation)
            present = [d for s in slices if s.generation == latest[s.pool] for d in s.devices]
            present.sort(key=lambda device: natural(str(device)))
            classes = ((c.name, [*filter(c.has, present)]) for c in self.device_classes.all)
            self._devices[node] = {name: found for name, found in sorted(classes) if found}
        return self._devices.get(node, {})

    def holders(self, device: Device) -> list[DeviceClaim]:
        return self._holding(str(device))

    def is_taken_by_a_stranger(self, device: Device) -> bool:
        users = (uid for claim in self.holders(device) for uid in claim.reserved_for)
        return any(map(self._foreign_pods.get, users))

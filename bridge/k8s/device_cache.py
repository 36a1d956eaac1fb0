"""A cache of DRA devices, their claims and their classes."""

from collections import defaultdict

from bridge.k8s import devices
from bridge.k8s.api import Api
from bridge.k8s.optional_informers import OptionalInformers
from bridge.k8s.store import Store
from bridge.model.devices import Device, DeviceClaim, DeviceClass, Devices, Slice
from bridge.model.frozen_index import Index
from bridge.model.text import natural


class DeviceCache:
    def __init__(self, api: Api) -> None:
        self.claims: Store[DeviceClaim] = Store("resourceclaims")
        self.slices: Store[Slice] = Store("resourceslices")
        self.classes: Store[DeviceClass] = Store("deviceclasses")
        self.informers = OptionalInformers(
            api,
            (
                (devices.PREFIX, devices.device_claim, self.claims),
                (devices.PREFIX, devices.resource_slice, self.slices),
                (devices.PREFIX, devices.device_class, self.classes),
            ),
        )
        self._claims = self.claims.frozen_index(lambda each: [f"{each.namespace}/{each.name}"])
        self._holding = self.claims.frozen_index(lambda each: map(str, each.devices or ()))
        self._classes = self.classes.frozen_index(lambda each: [each.name])
        self._slices_on = self.slices.index(lambda each: each.node)
        self._by_node: dict[str, Index[Device]] = {}
        self._outdated: set[str] = set()  # the nodes whose entry there must be made again
        self.slices.subscribe(self._on_slice)
        self.classes.subscribe(lambda *_: self._on_slice(*self.slices.all))

    def _on_slice(self, *slices: Slice | None) -> None:
        self._outdated.update(each.node for each in slices if each and each.node)

    def _by_class(self, node: str) -> Index[Device]:
        """Only the latest generation of each pool counts."""
        slices, latest = self._slices_on(node), defaultdict[tuple[str, str], int](int)
        for each in slices:
            latest[each.pool] = max(latest[each.pool], each.generation)
        present = [d for s in slices if s.generation == latest[s.pool] for d in s.devices]
        present.sort(key=lambda device: natural(str(device)))
        classes = ((each.name, [*filter(each.has, present)]) for each in self.classes.all)
        return {name: found for name, found in sorted(classes) if found}

    def snapshot(self) -> Devices:
        if self._outdated:
            by_node = self._by_node | {node: self._by_class(node) for node in self._outdated}
            self._by_node = {node: found for node, found in by_node.items() if found}
            self._outdated.clear()
        return Devices(
            claims=self._claims(),
            holding=self._holding(),
            classes=self._classes(),
            by_node=self._by_node,
            error=self.informers.error,
        )

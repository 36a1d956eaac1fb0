"""A cache of DRA devices, their claims and their classes.

A change of a slice or a class shows only once the selectors have been evaluated for it, so no
reader ever finds that a node's devices are in no class.
"""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from typing import TypeVar

import structlog

from bridge.formats.names import DEVICE_CLASS_PREFIX
from bridge.k8s import devices
from bridge.k8s.api import Api
from bridge.k8s.cel_process import CLASSES, Evaluator, EvaluatorError
from bridge.k8s.optional_informers import OptionalInformers
from bridge.k8s.store import Store
from bridge.model.device_profiles import DeviceProfile
from bridge.model.devices import (
    Device,
    DeviceClaim,
    DeviceClass,
    Devices,
    Selection,
    Selectors,
    Slice,
)
from bridge.model.frozen_index import Index
from bridge.model.gres import GresTable
from bridge.model.text import natural

log = structlog.get_logger()

_RETRY_SECONDS = 10

T = TypeVar("T", Slice, DeviceClass)


def _synonyms(classes: Collection[DeviceClass], table: GresTable) -> dict[str, str]:
    """For each class that counts as a device profile, or as a mapped class, that one's name."""
    ruled = {each.name for each in classes if table.has_rule(DEVICE_CLASS_PREFIX + each.name)}
    mapped = [each for each in classes if table.find(DEVICE_CLASS_PREFIX + each.name)]
    alike = {c.selectors: c.name for c in sorted(mapped, key=lambda c: c.name, reverse=True)}
    profiles: dict[Selectors, DeviceProfile] = {(each.selector,): each for each in table.profiles}
    found = {}
    for each in classes:
        profile = profiles.get(each.selectors)
        if profile and not profile.built_in:
            found[each.name] = profile.device_class
        elif each.name not in ruled and each.selectors in alike:
            found[each.name] = alike[each.selectors]
        elif each.name not in ruled and profile:
            found[each.name] = profile.device_class
    return found


def _by_resource(classes: Collection[DeviceClass]) -> dict[str, str]:
    """As in Kubernetes, the newest class wins, and then the first by name."""
    ordered = sorted(classes, key=lambda each: (-each.created, each.name), reverse=True)
    return {each.extended_resource: each.name for each in ordered if each.extended_resource}


def _copy(items: Collection[T], store: Store[T]) -> None:
    for uid in {each.uid for each in store.all} - {each.uid for each in items}:
        store.set(uid, None)
    for each in items:
        if store.get(each.uid) is not each:
            store.set(each.uid, each)


class DeviceCache:
    def __init__(self, api: Api, table: GresTable) -> None:
        self.claims: Store[DeviceClaim] = Store("resourceclaims")
        self.slices: Store[Slice] = Store("resourceslices")
        self.classes: Store[DeviceClass] = Store("deviceclasses")
        self.watched_slices: Store[Slice] = Store("resourceslices")
        self.watched_classes: Store[DeviceClass] = Store("deviceclasses")
        self.informers = OptionalInformers(
            api,
            (
                (devices.PREFIX, devices.device_claim, self.claims),
                (devices.PREFIX, devices.resource_slice, self.watched_slices),
                (devices.PREFIX, devices.device_class, self.watched_classes),
            ),
        )
        self.error: str | None = None
        self.error_listeners: list[Callable[[], None]] = []
        self.selection_listeners: list[Callable[[], None]] = []  # of newly evaluated selectors
        self._table = table
        self._claims = self.claims.frozen_index(lambda each: [f"{each.namespace}/{each.name}"])
        self._holding = self.claims.frozen_index(lambda each: map(str, each.devices or ()))
        self._classes = self.classes.frozen_index(lambda each: [each.name])
        self._slices_on = self.slices.index(lambda each: each.node)
        self._evaluator = Evaluator()
        self._selections: Mapping[Selectors, Selection] = {}
        self._synonyms: Mapping[str, str] = {}
        self._by_resource: Mapping[str, str] = {}
        self._by_node: dict[str, Index[Device]] = {}
        self._cpu_groups = 0
        self._outdated: set[str] = set()  # the nodes whose entry there must be made again
        self._changed, self._synced = asyncio.Event(), asyncio.Event()
        self.slices.subscribe(self._on_slice)
        self.classes.subscribe(lambda *_: self._on_slice(*self.slices.all))
        self.claims.subscribe(lambda _, claim: self._on_claim(claim))
        self.watched_slices.subscribe(lambda *_: self._changed.set())
        self.watched_classes.subscribe(lambda *_: self._changed.set())
        self.informers.listeners.append(self._changed.set)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self.informers.run())
            await self.informers.synced()
            while True:
                self._changed.clear()
                try:
                    await self.evaluate()
                except EvaluatorError as error:
                    log.warning("cannot evaluate CEL selectors", cause=str(error))
                    self._set_error(f"the process that evaluates CEL has failed ({error})")
                    self._synced.set()
                    await asyncio.sleep(_RETRY_SECONDS)
                else:
                    self._synced.set()
                    await self._changed.wait()

    async def synced(self) -> None:
        await self._synced.wait()

    async def evaluate(self) -> None:
        """One round: evaluates the selectors for what has been watched so far, and shows that."""
        slices, classes = [*self.watched_slices.all], [*self.watched_classes.all]
        error, before = self.informers.error, self._selections
        wanted = defaultdict(list, {CLASSES: [c.selectors for c in classes if c.selectors]})
        for claim in self.claims.all:
            wanted[claim.namespace] += (each.selectors for each in claim.requests if each.selectors)
        present = frozenset(device.properties for each in slices for device in each.devices)
        self._selections = await self._evaluator.select(wanted, present)
        self._synonyms, self._by_resource = _synonyms(classes, self._table), _by_resource(classes)
        _copy(classes, self.classes)
        _copy(slices, self.slices)
        self._set_error(error)
        for listener in self.selection_listeners if self._selections != before else ():
            listener()
        for claim in self.claims.all:
            self._on_claim(claim)

    def _on_claim(self, claim: DeviceClaim | None) -> None:
        requests = claim.requests if claim else ()
        if any(each.selectors and each.selectors not in self._selections for each in requests):
            self._changed.set()

    def _set_error(self, error: str | None) -> None:
        before, self.error = self.error, error
        for listener in self.error_listeners if error != before else ():
            listener()

    def _on_slice(self, *slices: Slice | None) -> None:
        self._outdated.update(each.node for each in slices if each and each.node)

    def _members(self, device_class: DeviceClass, present: list[Device]) -> list[Device]:
        """`present` is in natural order."""
        name, order = self._synonyms.get(device_class.name), self._table.device_order
        profile = next((each for each in self._table.profiles if each.device_class == name), None)
        selection = self._selections.get(device_class.selectors)
        found = [
            each
            for each in present
            if (selection is None or each.properties in selection.matches)
            and (profile is None or each.driver == profile.driver)
        ]
        if order == "string" or (order == "auto" and profile):
            found.sort(key=lambda each: (each.driver, each.pool, each.name))
        return found

    def _by_class(self, node: str) -> Index[Device]:
        """Only the latest generation of each pool counts."""
        slices, latest = self._slices_on(node), defaultdict[tuple[str, str], int](int)
        for each in slices:
            latest[each.pool] = max(latest[each.pool], each.generation)
        present = [d for s in slices if s.generation == latest[s.pool] for d in s.devices]
        present.sort(key=lambda device: natural(str(device)))
        classes = {self._synonyms.get(each.name, each.name): each for each in self.classes.all}
        members = ((name, self._members(classes[name], present)) for name in sorted(classes))
        return {name: found for name, found in members if found}

    def snapshot(self) -> Devices:
        if self._outdated:
            by_node = self._by_node | {node: self._by_class(node) for node in self._outdated}
            self._by_node = {node: found for node, found in by_node.items() if found}
            self._outdated.clear()
            lists = (each for found in self._by_node.values() for each in found.values())
            groups = (len({d.name for d in each}) for each in lists if each[0].cpu is not None)
            self._cpu_groups = max(groups, default=0)
        return Devices(
            claims=self._claims(),
            holding=self._holding(),
            classes=self._classes(),
            by_node=self._by_node,
            selections=self._selections,
            synonyms=self._synonyms,
            by_resource=self._by_resource,
            cpu_groups=self._cpu_groups,
            error=self.error,
        )

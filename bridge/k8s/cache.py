"""Our view of the cluster: our pods, the live pods of other schedulers, nodes and the rest."""

import asyncio
import copy
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from bridge.k8s import creators, decode
from bridge.k8s.api import Api, Json
from bridge.k8s.device_cache import DeviceCache
from bridge.k8s.informer import Informer
from bridge.k8s.namespace_cache import NamespaceCache
from bridge.k8s.owner_cache import OwnerCache
from bridge.k8s.provisional_records import ProvisionalRecords
from bridge.k8s.store import Store
from bridge.k8s.volume_cache import VolumeCache
from bridge.model.gres import GresTable
from bridge.model.node import Node
from bridge.model.pod import Pod


def _partial_node(raw: Json, known: Node | None) -> Node:
    """Decodes what it can of a bad node, which would otherwise look deleted and leave Slurm.

    The node keeps the size that it had. If it had none, it counts as not Ready.
    """
    if known is None:
        return decode.node({**raw, "status": {}})
    node = decode.node({**raw, "status": {**raw["status"], "allocatable": {}}})
    return replace(node, allocatable=known.allocatable)


class Cache:
    def __init__(
        self,
        api: Api,
        scheduler_names: Sequence[str],
        table: GresTable,
        signing_key: bytes | None = None,
    ) -> None:
        self._table = table
        self.provisional = ProvisionalRecords(signing_key)
        self.on_decode: Callable[[Pod], Pod] = lambda pod: pod
        self._make_stores()
        self.parents = OwnerCache(api)
        self.volumes = VolumeCache(api, self.pods, self.foreign_pods)
        self.devices = DeviceCache(api, table)
        self.namespaces = NamespaceCache(api)
        foreign = [f"spec.schedulerName!={name}" for name in scheduler_names]
        foreign += ["spec.nodeName!=", "status.phase!=Succeeded", "status.phase!=Failed"]
        self._informers: list[Informer[Any]] = [
            # Our finished pods are watched too: one that left the selection would look as if it
            # had vanished while running.
            *(
                Informer(api, "pods", f"spec.schedulerName={name}", self.decode_pod, self.pods)
                for name in scheduler_names
            ),
            Informer(api, "pods", ",".join(foreign), decode.foreign_pod, self.foreign_pods),
            Informer(api, "nodes", "", decode.node, self.nodes, fallback=_partial_node),
        ]

    def _make_stores(self) -> None:
        self.pods: Store[Pod] = Store("pods")
        self.foreign_pods: Store[Pod] = Store("pods")
        self.nodes: Store[Node] = Store("nodes")
        self.pods_on = self.pods.index(lambda pod: None if pod.stopped else pod.node)
        self.foreign_pods_on = self.foreign_pods.index(lambda pod: pod.node)
        self.foreign_pods_by_node = self.foreign_pods.frozen_index(lambda pod: [pod.node or ""])

    def view(self) -> "Cache":
        """With empty stores of pods and nodes, for the caller to fill. All else is shared."""
        view = copy.copy(self)
        view._make_stores()
        return view

    def decode_pod(self, raw: Json) -> Pod:
        pod = creators.verified(decode.pod(raw, self._table), self.provisional.key)
        return self.on_decode(self.provisional.fill_in(pod, raw))

    @property
    def error(self) -> str | None:
        return next((each.error for each in self._informers if each.error), None)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self.parents.run())
            tasks.create_task(self.volumes.informers.run())
            tasks.create_task(self.devices.run())
            tasks.create_task(self.namespaces.informers.run())
            for informer in self._informers:
                tasks.create_task(informer.run())

    async def synced(self) -> None:
        for informer in self._informers:
            await informer.synced.wait()
        await self.volumes.informers.synced()
        await self.devices.synced()
        await self.namespaces.informers.synced()

"""A cache of persistent volumes, their claims and their classes."""

from collections import Counter

from bridge.k8s import storage
from bridge.k8s.api import Api
from bridge.k8s.optional_informers import OptionalInformers
from bridge.k8s.store import Store
from bridge.model.pod import Pod
from bridge.model.storage import AttachLimits, Storage, StorageClass, Volume, VolumeClaim

_CORE, _STORAGE = "/api/v1", "/apis/storage.k8s.io/v1"


def _mounted_claims(pod: Pod) -> list[str]:
    placed = pod.node is not None and not pod.stopped
    return [f"{pod.namespace}/{name}" for name, _ in pod.volume_claims if placed]


class VolumeCache:
    def __init__(self, api: Api, *pods: Store[Pod]) -> None:
        self.claims: Store[VolumeClaim] = Store("persistentvolumeclaims")
        self.volumes: Store[Volume] = Store("persistentvolumes")
        self.classes: Store[StorageClass] = Store("storageclasses")
        self.csi_nodes: Store[AttachLimits] = Store("csinodes")
        self.informers = OptionalInformers(
            api,
            (
                (_CORE, storage.volume_claim, self.claims),
                (_CORE, storage.volume, self.volumes),
                (_STORAGE, storage.storage_class, self.classes),
                (_STORAGE, storage.attach_limits, self.csi_nodes),
            ),
        )
        self._claims = self.claims.frozen_index(lambda each: [f"{each.namespace}/{each.name}"])
        self._volumes = self.volumes.frozen_index(lambda each: [each.name])
        self._available = self.volumes.frozen_index(lambda v: [v.name] if v.available else [])
        self._reserved = self.volumes.frozen_index(lambda v: [v.kept_for] if v.kept_for else [])
        self._classes = self.classes.frozen_index(lambda each: [each.name])
        self._limits = self.csi_nodes.frozen_index(lambda each: [each.name])
        self._mounts: Counter[str] = Counter()  # pods, by claim; thousands may share one
        self._mounted: frozenset[str] | None = None
        for store in pods:
            store.subscribe(self._on_pod)

    def _on_pod(self, before: Pod | None, after: Pod | None) -> None:
        for pod, step in ((after, 1), (before, -1)):
            for claim in _mounted_claims(pod) if pod and pod.volume_claims else ():
                self._mounts[claim] += step
                if self._mounts[claim] in (0, step):
                    self._mounted = None
                if not self._mounts[claim]:
                    del self._mounts[claim]

    def snapshot(self) -> Storage:
        if self._mounted is None:
            self._mounted = frozenset(self._mounts)
        return Storage(
            claims=self._claims(),
            volumes=self._volumes(),
            available=self._available(),
            reserved=self._reserved(),
            classes=self._classes(),
            limits=self._limits(),
            mounted=self._mounted,
            error=self.informers.error,
        )

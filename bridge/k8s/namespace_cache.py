"""A cache of the namespaces: their labels, for a pod's affinity, and the pools that they name."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from cachetools import LRUCache

from bridge.formats.names import POOL_ANNOTATION
from bridge.k8s import wire
from bridge.k8s.api import Api, Json
from bridge.k8s.optional_informers import OptionalInformers
from bridge.k8s.store import Store
from bridge.model.selector import Requirement, selects

_MAX_ANSWERS = 256

Selector = tuple[Requirement, ...]


@dataclass(frozen=True, slots=True)
class Namespace:
    name: str
    uid: str
    version: int = field(compare=False)
    labels: Mapping[str, str]
    pool: str = ""  # the annotation, unchecked


def namespace(raw: Json) -> Namespace:
    meta = wire.Metadata.model_validate(raw.get("metadata"))
    pools = (v for key, v in sorted(meta.annotations.items()) if key.lower() == POOL_ANNOTATION)
    return Namespace(meta.name, meta.uid, meta.resource_version, meta.labels, next(pools, ""))


class NamespaceCache:
    def __init__(self, api: Api) -> None:
        self.store: Store[Namespace] = Store("namespaces")
        self.informers = OptionalInformers(api, [("/api/v1", namespace, self.store)])
        self.listeners: list[Callable[[], None]] = self.informers.listeners  # of any change
        self._named = self.store.index(lambda each: each.name)
        self._answers: LRUCache[Selector, frozenset[str]] = LRUCache(_MAX_ANSWERS)
        self.store.subscribe(self._on_namespace)

    @property
    def error(self) -> str | None:
        return self.informers.error

    def labels_of(self, name: str) -> Mapping[str, str] | None:
        """None if they are not known."""
        return next((each.labels for each in self._named(name) if not self.error), None)

    def pool_of(self, name: str) -> str:
        return next((each.pool for each in self._named(name)), "")

    def selected_by(self, selector: Selector | None) -> frozenset[str]:
        if selector is None:
            return frozenset()
        if selector not in self._answers:
            found = (each.name for each in self.store.all if selects(selector, each.labels))
            self._answers[selector] = frozenset(found)
        return self._answers[selector]

    def _on_namespace(self, before: Namespace | None, after: Namespace | None) -> None:
        if before != after:
            self._answers.clear()
            for listener in self.listeners:
                listener()

"""A node as Kubernetes knows it."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from bridge.model.names import NODE_NAME_LABEL
from bridge.model.resources import Amounts


@dataclass(frozen=True, slots=True)
class Taint:
    key: str
    value: str
    effect: str
    time_added: str | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Node:
    name: str
    uid: str
    version: int = field(default=0, compare=False)
    labels: Mapping[str, str] = field(default_factory=dict)
    taints: tuple[Taint, ...] = ()
    tainted_by: str | None = None  # the instance that set our taint
    allocatable: Amounts = field(default_factory=dict)
    ready: bool = True
    cordoned: bool = False

    @property
    def slurm_name(self) -> str:
        return self.labels.get(NODE_NAME_LABEL) or self.name

"""A node as Kubernetes knows it."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from bridge.formats.names import EXTERNAL_NODE_LABEL, NODE_NAME_LABEL
from bridge.model.reasons.base import Rejection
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
    tainted_for: str | None = None  # the name of the cluster that it did so for, if that has one
    claimed_by: tuple[str, ...] = ()  # the clusters that were last seen to dispute it
    allocatable: Amounts = field(default_factory=dict)
    ready: bool = True
    cordoned: bool = False
    pressure: str | None = None  # a condition under which kubelet refuses every pod
    address: str = ""
    partitions: str = ""  # the annotations for registration, unchecked
    topology: str = ""
    features: str = ""
    report: Mapping[str, str] = field(default_factory=dict, compare=False)  # what we wrote of Slurm
    # As one of several clusters sees it:
    is_elsewhere: bool = False  # it is not this cluster's, whatever its name in Slurm
    dispute: Rejection | None = None  # this cluster knows it, and must neither use nor change it

    @property
    def wants_registration(self) -> bool:
        return self.labels.get(EXTERNAL_NODE_LABEL, "no").lower() not in ("false", "no", "off", "0")

    @property
    def slurm_name(self) -> str:
        if self.is_elsewhere:
            return f"/{self.name}"  # no node in Slurm has such a name
        return self.labels.get(NODE_NAME_LABEL) or self.name

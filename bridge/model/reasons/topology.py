"""Why a node or a whole cluster does not suit a gang that must run in one topology domain."""

from dataclasses import dataclass

from bridge.formats.names import KUEUE_REQUIRED_TOPOLOGY
from bridge.model.reasons.base import Rejection
from bridge.model.reasons.unschedulable import Unschedulable

_RULE = f"The annotation {KUEUE_REQUIRED_TOPOLOGY} asks for one"


@dataclass(frozen=True)
class NoTopologyLabel(Rejection):
    key: str
    template = "without the label {key}"


@dataclass(frozen=True)
class OtherDomain(Rejection):
    key: str
    template = "in another {key}"


class LacksFeatures(Rejection):
    template = "outside the pod's constraints"


@dataclass(frozen=True)
class LacksGres(Rejection):
    name: str
    template = "short of the {name} that the pod asks Slurm for"


@dataclass(frozen=True)
class NoDomainFits(Unschedulable):
    key: str
    domains: int
    largest: str
    cause: Unschedulable  # why the largest cannot hold the pods

    def __str__(self) -> str:
        if not self.domains:
            found = "no node that suits the pods has that label"
        elif self.domains == 1:
            found = f"the only one, {self.largest}, cannot hold the pods"
        else:
            found = f"none of the {self.domains} can hold the pods. The largest is {self.largest}"
        return f"{_RULE} {self.key}, and {found}. {self.cause}"


@dataclass(frozen=True)
class RunningElsewhere(Unschedulable):
    key: str
    value: str
    cause: Unschedulable
    template = _RULE + " {key}, and other members run in {value}. {cause}"


@dataclass(frozen=True)
class DomainsDoNotFitTogether(Unschedulable):
    keys: str
    cause: Unschedulable
    template = (
        _RULE + " {keys}. Each pod set fits in one, but not beside the rest of the gang. {cause}"
    )


@dataclass(frozen=True)
class VolumesOutsideDomain(Unschedulable):
    key: str
    node: str
    rejection: Rejection
    template = _RULE + " {key}, and the gang has a volume on {node}, which is {rejection}."

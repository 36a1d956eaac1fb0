"""Why a node or a whole cluster does not suit a gang that must run in one topology domain."""

from dataclasses import dataclass

from bridge.formats.names import KUEUE_REQUIRED_TOPOLOGY
from bridge.model.reasons.base import Rejection
from bridge.model.reasons.unschedulable import Unschedulable
from bridge.model.topology import PodSet


def _rule(*pod_sets: PodSet) -> str:
    annotation = f"annotation {KUEUE_REQUIRED_TOPOLOGY}"
    sources = [*dict.fromkeys(each.name if each.of_group else annotation for each in pod_sets)]
    keys = " and one ".join(dict.fromkeys(each.key for each in pod_sets))
    return f"The {' and the '.join(sources)} {'ask' if sources[1:] else 'asks'} for one {keys}"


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
    pod_set: PodSet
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
        return f"{_rule(self.pod_set)}, and {found}. {self.cause}"


@dataclass(frozen=True)
class RunningElsewhere(Unschedulable):
    pod_set: PodSet
    value: str
    cause: Unschedulable

    def __str__(self) -> str:
        return f"{_rule(self.pod_set)}, and other members run in {self.value}. {self.cause}"


@dataclass(frozen=True)
class DomainsDoNotFitTogether(Unschedulable):
    pod_sets: tuple[PodSet, ...]
    cause: Unschedulable

    def __str__(self) -> str:
        found = "Each pod set fits in one, but not beside the rest of the gang"
        return f"{_rule(*self.pod_sets)}. {found}. {self.cause}"


@dataclass(frozen=True)
class VolumesOutsideDomain(Unschedulable):
    pod_set: PodSet
    node: str
    rejection: Rejection

    def __str__(self) -> str:
        found = f"the gang has a volume on {self.node}, which is {self.rejection}"
        return f"{_rule(self.pod_set)}, and {found}."

"""Why no nodes could take a group, even if they were idle."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum

from bridge.model.reasons.base import Code, Reason, Rejection, WaitReason
from bridge.model.role import Demand
from bridge.model.text import counted

_MAX_CAUSES = 6
_MAX_ROLES = 4


class Unschedulable(WaitReason):
    default_code = Code.UNSCHEDULABLE


# What the nodes that pass the filters still lack


@dataclass(frozen=True)
class BelowMinNodes(Reason):
    least: int
    template = "min-nodes is {least}"


class OnePerNode(Reason):
    template = "each pod is to have a node to itself"


class OnePerNodeByAntiAffinity(Reason):
    template = "the pods' anti-affinity allows one on each"


@dataclass(frozen=True)
class TooLittleRoom(Reason):
    places: int
    template = "even when idle they have room for only {places}"


@dataclass(frozen=True)
class TooLittleRoomInMaxNodes(Reason):
    most: int
    places: int
    template = "max-nodes ({most}) of them have room for {places}"


@dataclass(frozen=True)
class TooFewNodes(Unschedulable):
    """Counts the nodes by cause, as kube-scheduler does."""

    partition: str
    feasible: int
    rejected: Mapping[str, Rejection]
    remark: Reason | None = None

    def __str__(self) -> str:
        if not (total := self.feasible + len(self.rejected)):
            return f"The partition {self.partition} has no nodes."
        text = f"{self.feasible} of {counted(total, 'node')} in {self.partition} can take it"
        text += f", and {self.remark}" if self.remark else ""
        causes = Counter(sorted(map(str, self.rejected.values()))).most_common(_MAX_CAUSES)
        counts = "; ".join(f"{n} {'is' if n == 1 else 'are'} {cause}" for cause, n in causes)
        return f"{text}: {counts}." if counts else f"{text}."


def _pods(demand: Demand) -> str:
    size = demand.size
    parts = [counted(size.cpus, "CPU"), f"{size.memory_mib} MiB"]
    parts += [counted(size.gpus, "GPU")] if size.gpus else []
    return f"{counted(demand.role.count, 'pod')} of {', '.join(parts)}"


@dataclass(frozen=True)
class RoleDoesNotFit(Unschedulable):
    demand: Demand
    nodes: TooFewNodes

    def __str__(self) -> str:
        sample = self.demand.role.pods[0].name
        return f"The gang cannot fit its {_pods(self.demand)}, such as {sample}. {self.nodes}"


@dataclass(frozen=True)
class NoEvenDistribution(Unschedulable):
    demand: Demand

    def __str__(self) -> str:
        return (
            f"The gang cannot fit: it has {_pods(self.demand)}, and the nodes of "
            f"{self.demand.partition} cannot share them out evenly."
        )


class SameNodes(Enum):
    """Why a gang's roles cannot each have nodes of their own."""

    NODE_RANGE = "With min-nodes or max-nodes"
    NO_HETEROGENEOUS_JOBS = "Without heterogeneous jobs"


@dataclass(frozen=True)
class RolesDoNotFitTogether(Unschedulable):
    demands: tuple[Demand, ...]
    same_nodes: SameNodes | None = None

    def __str__(self) -> str:
        text = (
            f"The gang cannot fit: it has {' and '.join(map(_pods, self.demands[:_MAX_ROLES]))}. "
            "Each size fits the nodes, but not all of them at once."
        )
        if self.same_nodes:
            return f"{text} {self.same_nodes.value}, all must suit the same nodes."
        return text


@dataclass(frozen=True)
class VolumeNodeRejected(Unschedulable):
    node: str
    rejection: Rejection
    template = "The gang has a volume on {node}, which is {rejection}."


class VolumeNodesDiffer(Unschedulable):
    template = (
        "The gang's volumes fix its nodes. One job must ask the same of each, and some are too "
        "small for the largest share, or differ in partition or constraints."
    )


@dataclass(frozen=True)
class MemberDoesNotFit(Unschedulable):
    pod: str
    placed: int
    members: int
    nodes: TooFewNodes
    template = "With {placed} of the gang's {members} pods placed, {pod} has no node. {nodes}"


class MemberNodesDiffer(Unschedulable):
    template = (
        "The rules among the gang's pods need a job for particular nodes, with the same share of "
        "each. Some are too small for the largest share, or differ in partition or constraints, "
        "or their number is outside min-nodes and max-nodes."
    )


class SearchTooLong(Unschedulable):
    template = (
        "No nodes were found, within the limit of the search, that meet the rules among the gang's "
        "pods. Give the pods a nodeSelector for fewer nodes, or make the rules preferences."
    )

"""Why a node cannot take a pod. Each text completes "The node is ..."."""

from collections.abc import Mapping
from dataclasses import dataclass

from bridge.model.node import Taint
from bridge.model.reasons.base import ClaimProblem, Rejection
from bridge.model.text import counted

_MAX_LISTED = 3


def listed(rejections: Mapping[str, Rejection]) -> str:
    """Takes the reasons by node."""
    return "; ".join(f"{name} is {why}" for name, why in list(rejections.items())[:_MAX_LISTED])


# The node's own state


class UnknownToKubernetes(Rejection):
    template = "unknown to Kubernetes"


class AmbiguousName(Rejection):
    template = "matched by more than one Kubernetes node"


class OtherInstance(Rejection):
    template = "reserved for another slurm-bridge"


class Cordoned(Rejection):
    template = "cordoned"


class NotReady(Rejection):
    template = "not Ready"


@dataclass(frozen=True)
class UnderPressure(Rejection):
    condition: str
    template = "under {condition}"


@dataclass(frozen=True)
class Recently(Rejection):
    earlier: Rejection
    template = "left out for a while, after being {earlier}"


class NoSlurmd(Rejection):
    template = "without the slurmd that a batch placeholder needs"


@dataclass(frozen=True)
class OutsidePartition(Rejection):
    partition: str
    template = "not in {partition}"


class SharedWithNativeJobs(Rejection):
    template = "open to native jobs"


# The pod's constraints


class NodeSelectorMismatch(Rejection):
    template = "outside the pod's nodeSelector"


class NodeAffinityMismatch(Rejection):
    template = "outside the pod's node affinity"


@dataclass(frozen=True)
class Tainted(Rejection):
    taint: Taint

    def __str__(self) -> str:
        value = f"={self.taint.value}" if self.taint.value else ""
        return f"tainted {self.taint.key}{value}:{self.taint.effect}"


class AntiAffinity(Rejection):
    template = "ruled out by pod anti-affinity"


class PodAffinityUnmet(Rejection):
    template = "ruled out by pod affinity"


class FilledByGang(Rejection):
    template = "filled by other pods of the gang"


class SpreadExceeded(Rejection):
    template = "ruled out by a topology spread constraint"


class SpreadLabelMissing(Rejection):
    template = "without the label that a topology spread constraint needs"


class HostPortConflict(Rejection):
    template = "using one of the pod's host ports"


@dataclass(frozen=True)
class HostPortInUse(Rejection):
    port: int
    template = "using host port {port}"


# Resources


@dataclass(frozen=True)
class TooSmall(Rejection):
    unit: str  # in the plural
    present: int
    wanted: int

    def __str__(self) -> str:
        unit = self.unit.removesuffix("s") if self.present == 1 else self.unit
        return f"too small, with {self.present} {unit} where it needs {self.wanted}"


@dataclass(frozen=True)
class Insufficient(Rejection):
    resource: str
    template = "short of {resource} in Kubernetes"


class TooManyPods(Rejection):
    template = "at kubelet's maxPods"


class NeededForRecovery(Rejection):
    template = "needed by running pods whose job was lost"


@dataclass(frozen=True)
class StillInUse(Rejection):
    pods: int

    def __str__(self) -> str:
        return f"still in use by {counted(self.pods, 'other pod')}"


# Volumes


@dataclass(frozen=True)
class ClaimsUnusable(Rejection):
    problems: tuple[ClaimProblem, ...]

    def __str__(self) -> str:
        problems = " ".join(map(str, self.problems)).rstrip(".")
        return f"not usable by the pod at present ({problems})"


class VolumeAffinityMismatch(Rejection):
    template = "out of reach of the pod's volumes"


class TooFewVolumes(Rejection):
    template = "unable to give each of the pod's claims a volume"


class NoVolumeLeft(Rejection):
    template = "short of a volume for one of the pod's claims"


@dataclass(frozen=True)
class ProvisionerRefused(Rejection):
    claim: str
    template = "refused by the provisioner of {claim}"


@dataclass(frozen=True)
class VolumeOverdue(Rejection):
    claim: str
    template = "still without a volume for {claim}"


@dataclass(frozen=True)
class AttachLimitReached(Rejection):
    driver: str
    limit: int
    template = "at its limit of {limit} {driver} volumes"


# Devices


class MixedGpuTypes(Rejection):
    template = "left out, since one request cannot name every type of whole GPU"


@dataclass(frozen=True)
class InsufficientGres(Rejection):
    gres: str
    template = "short of the GRES {gres} in Slurm"


@dataclass(frozen=True)
class CpuCountMismatch(Rejection):
    published: int
    known: int
    template = "inconsistent, with {published} CPU devices and {known} CPUs in Slurm"


@dataclass(frozen=True)
class DeviceCountMismatch(Rejection):
    gres: str
    published: int
    known: int
    template = "inconsistent, with {published} devices and {known} of the GRES {gres} in Slurm"


@dataclass(frozen=True)
class DevicesOfferedTwice(Rejection):
    resource: str
    template = "offering its DRA devices as {resource} too"


class GroupedCpus(Rejection):
    template = "publishing CPUs in groups, without the attributes cpuIDs and smtLayout"


class GroupedCpusInClaim(Rejection):
    template = "publishing CPUs in groups, which a pod can ask for only as an extended resource"


@dataclass(frozen=True)
class TooManySingleCpus(Rejection):
    most: int
    template = "publishing CPUs one by one, and a claim holds at most {most} devices"


class NoMatchingDevices(Rejection):
    template = "short of devices that satisfy the claim's selectors and constraints"


@dataclass(frozen=True)
class SelectorFailed(Rejection):
    request: str
    error: str
    template = "publishing a device on which the selector of {request} fails ({error})"


@dataclass(frozen=True)
class DeviceSearchTooLong(Rejection):
    steps: int
    template = "left out, since {steps} tries found no devices for the claim's constraints"


class SlurmMayPickOtherDevices(Rejection):
    template = (
        "left out, since Slurm could pick devices there that do not satisfy the claim "
        "(set the annotation `exclusive` to use such a node)"
    )


class TooFewMatchingDevices(Rejection):
    template = (
        "short of matching devices for all the members that Slurm could put there "
        "(the annotation slurm-bridge/spread puts one on each node)"
    )


class DevicesHeldByForeignPod(Rejection):
    template = "using DRA devices for another scheduler's pod"


class UnusableDevice(Rejection):
    template = "publishing a DRA device that is tainted, partitionable or not attached"


@dataclass(frozen=True)
class NoDeviceIndex(Rejection):
    device_class: str
    template = "without an index in Slurm for its {device_class} devices, which need files"


@dataclass(frozen=True)
class TooFewFreeDevices(Rejection):
    device_class: str
    template = "short of free {device_class} devices among those that Slurm chose"


@dataclass(frozen=True)
class ClaimUnsupported(Rejection):
    what: str
    template = "not usable by the pod, since slurm-bridge cannot honour {what}"


# The bind


@dataclass(frozen=True)
class BindRefused(Rejection):
    error: str
    template = "refused by the API server ({error})"


@dataclass(frozen=True)
class BindFailed(Rejection):
    error: str
    template = "not bound to, since the API server failed ({error})"

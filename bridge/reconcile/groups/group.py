"""The Group: the pods that are to share one job."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from bridge.formats.group_keys import LONE
from bridge.formats.names import DEPENDENCY_GATE, WAITING_FOR_ANNOTATION
from bridge.model.job import JobRef
from bridge.model.pod import Pod
from bridge.model.reasons.base import WaitReason
from bridge.model.reasons.dependencies import Deferred
from bridge.model.reasons.waiting import Gated, OwnerGone


def gate(pod: Pod) -> WaitReason | None:
    """Why a pod may have no job, whatever it asks for."""
    if pod.gates:
        text = DEPENDENCY_GATE in pod.gates and pod.annotations.get(WAITING_FOR_ANNOTATION)
        return Deferred(pod.gates, text) if text else Gated(pod.gates)
    return OwnerGone(pod.workload.lost_owner) if pod.workload.lost_owner else None


@dataclass(frozen=True, slots=True)
class Group:
    """What is wanted. A pod that is in no gang is a group of one."""

    key: str
    pods: tuple[Pod, ...]
    unbound: tuple[Pod, ...]  # those of them that wait for a node
    ready: tuple[Pod, ...]  # those of the unbound that may have a job
    late_members: tuple[Pod, ...]  # they declare this gang, but are each a group of their own

    @classmethod
    def of(cls, key: str, pods: tuple[Pod, ...], late_members: tuple[Pod, ...] = ()) -> Self:
        unbound = tuple(pod for pod in pods if pod.unbound)
        return cls(key, pods, unbound, tuple(p for p in unbound if not gate(p)), late_members)

    @property
    def is_gang(self) -> bool:
        return not self.key.startswith(LONE)

    @property
    def namespace(self) -> str:
        return self.pods[0].namespace if self.pods else ""

    @property
    def can_rejoin(self) -> list[Pod]:
        """The late members that the gang could still take back."""
        return [p for p in self.late_members if p.unbound and not gate(p) and p.stage != "granted"]

    def job_ref(self, pod: Pod) -> JobRef | None:
        """None also for a pod that has just changed groups, and still names the other's job."""
        own = self.key if self.is_gang else ""
        return pod.job_ref if pod.job_ref and pod.job_ref.gang == own else None

    def name_of(self, members: Sequence[Pod]) -> str:
        """For people, and for the job: namespace/name."""
        gangs = (pod.workload.gang for pod in members)
        return next((g.name for g in gangs if g and g.key == self.key), members[0].path)

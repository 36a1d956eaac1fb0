"""A job, and the pods that name it as theirs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from bridge.model.job import Job, Phase, Slot
from bridge.model.pod import Pod, Waiting
from bridge.reconcile.groups import words
from bridge.reconcile.groups.observed import Neighbour, Observed


def stage_of(pod: Pod) -> str | None:
    return pod.job_ref.stage if pod.job_ref else None


def slot_of(pod: Pod) -> Slot | None:
    return pod.job_ref.slot if pod.job_ref else None


def names(pod: Pod, job: Job) -> bool:
    return pod.job_ref is not None and pod.job_ref.names(job)


def gate(pod: Pod) -> Waiting | None:
    """Why a pod may have no job, whatever it asks for."""
    if pod.gates:
        message = f"No Slurm job until these scheduling gates are gone: {', '.join(pod.gates)}."
        return Waiting(words.GATED, message)
    if owner := pod.workload.lost_owner:
        return Waiting(words.UNREAD, f"The {owner} is gone, so Kubernetes will delete this pod.")
    return None


def recallable(seen: Observed) -> list[Pod]:
    """The latecomers that their gang could still take back."""
    return [p for p in seen.latecomers if p.unbound and not gate(p) and stage_of(p) != "granted"]


@dataclass(frozen=True)
class Crew:
    job: Job
    placed: Sequence[Pod]  # bound by us; stopped ones too
    unbound: Sequence[Pod]
    departed: Sequence[Neighbour]
    returned: bool  # we are giving the job back
    closing: bool  # the job is about to end

    @classmethod
    def of(cls, seen: Observed, job: Job) -> Self:
        pods = [seen.equip(pod) for pod in seen.census.recording(job.meta.nonce) if names(pod, job)]
        return cls(
            job,
            placed=[pod for pod in pods if pod.node and stage_of(pod) == "granted"],
            unbound=[pod for pod in pods if pod.unbound],
            departed=seen.census.departed(job.meta.nonce),
            returned=any(stage_of(pod) == "returned" for pod in pods),
            closing=seen.wall >= job.stop_at,
        )

    @property
    def active(self) -> list[Pod]:
        return [pod for pod in self.placed if pod.active]

    @property
    def started(self) -> bool:
        return bool(self.placed) or any(
            each.pod.node and stage_of(each.pod) == "granted" for each in self.departed
        )

    @property
    def under_way(self) -> bool:
        """It has started, and its job can still take members."""
        return (
            self.started and self.job.phase is Phase.RUNNING and not (self.returned or self.closing)
        )

    @property
    def vacancies(self) -> int:
        """The seats whose member has failed or been deleted, or has yet to be bound."""
        return self.job.meta.slots - sum(pod.active or pod.finished for pod in self.placed)

"""Short runs of actions that several stages of a group's life share."""

from bridge.model.job import Job, Placeholder
from bridge.model.pod import Pod, Waiting
from bridge.model.policy import Policy
from bridge.reconcile.groups.actions import Action, Notify, Publish, ReadJob, Tolerate

_FRESH_SECONDS = 2


def confirm(job: Job, now: float) -> list[Action]:
    """Read the job again, unless that was just done. Comes before whatever is hard to undo."""
    return [ReadJob(job.id, job.claim.nonce)] if now - job.read_at > _FRESH_SECONDS else []


def explain(pod: Pod, waiting: Waiting, placeholder: Placeholder | None = None) -> list[Action]:
    """Say why a pod waits, unless it says so already."""
    placeholder = placeholder or pod.placeholder
    if (pod.waiting, pod.placeholder) == (waiting, placeholder):
        return []
    return [Publish(pod, placeholder, waiting)]


def give_back(pod: Pod, job: Job, why: str) -> list[Action]:
    """Record the intent first: to Slurm, our cancel looks like a user's, which deletes the pod."""
    return [
        Publish(pod, Placeholder.of(job, "returned"), pod.waiting),
        Notify(pod, "SlurmJobReturned", f"Gave back Slurm job {job.id}: {why}.", warning=False),
    ]


def tolerate(pod: Pod, policy: Policy) -> list[Action]:
    """Only NoExecute matters: neither a bind nor kubelet looks at NoSchedule."""
    needed = policy.taint_effect == "NoExecute" and not pod.needs.tolerates(policy.taint)
    return [Tolerate(pod)] if needed else []

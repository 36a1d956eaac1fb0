"""Jobs that no pod waits on: release them. And pods whose job was cancelled in the queue."""

from bridge.model.pod import Pod
from bridge.placement.cluster import ClusterSnapshot
from bridge.reconcile.groups import words
from bridge.reconcile.groups.actions import Action, Evict, Notify, ReadInventory, Release, Wait
from bridge.reconcile.groups.crew import Crew, stage_of
from bridge.reconcile.groups.observed import Observed
from bridge.reconcile.groups.steps import await_departed, mark_returned


def _hold(seen: Observed, crew: Crew, now: float) -> list[Action]:
    """A controller may be about to replace the members that failed or were deleted."""
    last_exit = seen.census.last_exit(crew.job.meta.nonce)
    if last_exit is None or not (crew.under_way and crew.vacancies and crew.job.meta.owner):
        return []
    left = last_exit + seen.policy.gang_hold - now
    return [Wait(left)] if left > 0 else []


def _until_abandoned(seen: Observed, pod: Pod) -> float:
    """On a dead node a pod never stops. Its job can go once no other could get the node."""
    left = (pod.stop_by or seen.wall + pod.grace) + seen.policy.dead_node - seen.wall
    machine = seen.cluster.machine_at(pod.node) if seen.cluster else None
    return left if left > 0 else 0 if machine and machine.drained else 1


def wind_up(seen: Observed, crew: Crew, now: float) -> list[Action]:
    """Release a job once each of its pods is known to have stopped."""
    job = crew.job
    running = [pod for pod in crew.placed if not pod.stopped]
    if not job.live or not all(pod.terminating for pod in running):
        return []
    if wait := max((_until_abandoned(seen, pod) for pod in running), default=0):
        return [Wait(wait)]
    message = f"The pod does not stop. Its node is drained in Slurm, and job {job.id} is released."
    notices = [Notify(pod, "PodDoesNotStop", message) for pod in running]
    listed = {member.uid for member in job.meta.members}
    spare = not crew.started and any(pod.uid in listed and not pod.done for pod in seen.pods)
    return (
        await_departed(seen, crew, now)
        or _hold(seen, crew, now)
        or mark_returned([pod for pod in crew.unbound if stage_of(pod) != "returned"], job)
        or [
            *notices,
            Release(job, "returned" if crew.returned else "duplicate" if spare else "finished"),
        ]
    )


def cancelled_in_queue(cluster: ClusterSnapshot, crew: Crew) -> list[Action]:
    """That is a person's wish. But a job that had nodes may have failed its prolog instead."""
    job = crew.job
    if job.live or job.state != "CANCELLED" or job.shares or crew.returned or not crew.unbound:
        return []
    if cluster.inventory.read_at < job.read_at:
        return [ReadInventory()]
    if cluster.inventory.partitions >= {*job.partition.split(",")}:
        return [Evict(pod, job.id, job.state, words.ending(job)) for pod in crew.unbound]
    return mark_returned(crew.unbound, job)  # or they would be deleted if the partition came back

"""A group's life, as a series of early exits. Pure: it reads `Observed`, and returns actions."""

from bridge.model.job import Job, Phase, Placeholder
from bridge.model.pod import Pod, Waiting
from bridge.placement.floor import Floor
from bridge.reconcile.groups import words
from bridge.reconcile.groups.actions import (
    Action,
    Evict,
    Notify,
    Publish,
    ReadInventory,
    ReadJob,
    ReadPod,
    Release,
    Wait,
)
from bridge.reconcile.groups.binding import place
from bridge.reconcile.groups.observed import Observed
from bridge.reconcile.groups.requesting import await_job, request_job
from bridge.reconcile.groups.steps import confirm, explain, give_back, tolerate
from bridge.workloads.annotations import misspellings


def decide(seen: Observed, now: float) -> list[Action]:
    pod = next((pod for pod in seen.pods if not pod.done), None)
    if pod is None:
        return [action for job in seen.jobs if job.live for action in _wind_up(seen, job, now)]
    if pod.gates:
        message = f"No Slurm job until these scheduling gates are gone: {', '.join(pod.gates)}."
        return explain(pod, Waiting(words.GATED, message))
    record = pod.placeholder
    recorded = next((job for job in seen.jobs if record and record.names(job)), None)
    if seen.floor is None or seen.slurm_trouble:
        # The last word on a queued job stays, so that an outage is not a write to every pod.
        settled = pod.node or (recorded.live if recorded else record and record.stage != "returned")
        return [] if settled else explain(pod, words.unavailable(seen.slurm_trouble))
    if record and not recorded and seen.memory.lost != record.nonce:
        return [ReadJob(record.job_id, record.nonce)]
    if pod.node:
        return _bound(seen, seen.floor, pod, recorded, now)
    warnings = [Notify(pod, "AnnotationIgnored", text) for text in misspellings(pod.annotations)]
    return [*warnings, *_unbound(seen, seen.floor, pod, recorded, now)]


def _wind_up(seen: Observed, job: Job, now: float) -> list[Action]:
    """No pod is left to run. Release the job once each is known to have stopped."""
    present = {pod.uid for pod in seen.pods}
    for member in job.claim.members:
        if member.uid in present:
            continue
        if (gone_by := seen.gone_by(member.uid)) is None:
            return [ReadPod(member)]
        if gone_by > now and job.phase is not Phase.PENDING:
            return [Wait(gone_by - now)]
    return [Release(job, "finished")]


def _duplicates(seen: Observed, kept: Job | None) -> list[Action]:
    return [Release(job, "duplicate") for job in seen.jobs if job.live and job is not kept]


def _bound(seen: Observed, floor: Floor, pod: Pod, job: Job | None, now: float) -> list[Action]:
    record = pod.placeholder
    if record is None or record.stage != "granted":
        return _bound_by_another(seen, floor, pod, now)
    if job is None:
        message = f"Slurm no longer knows job {record.job_id}. The pod is left running."
        return [*_duplicates(seen, None), Notify(pod, "SlurmJobUnknown", message)]
    if duplicates := _duplicates(seen, job):
        return duplicates
    if pod.terminating:
        return []
    if job.phase not in (Phase.RUNNING, Phase.STARTING):
        return confirm(job, now) or [Evict(pod, job)]
    current = Placeholder.of(job, "granted")  # an admin may have changed the time limit
    return tolerate(pod, seen.policy) or (
        [Publish(pod, current, None)] if current != record else []
    )


def _bound_by_another(seen: Observed, floor: Floor, pod: Pod, now: float) -> list[Action]:
    """We did not put it there, so we never delete it. A job that covers it is worth keeping."""
    returned = pod.placeholder if pod.placeholder and pod.placeholder.stage == "returned" else None
    for job in seen.jobs:
        covers = any(node and node.name == pod.node for node in map(floor.twin, job.shares))
        if job.phase is Phase.RUNNING and covers and not (returned and returned.names(job)):
            return confirm(job, now) or [Publish(pod, Placeholder.of(job, "granted"), None)]
    message = "The pod was put on its node without slurm-bridge, and has no Slurm job."
    return [*_duplicates(seen, None), Notify(pod, "NoSlurmJob", message)]


def _unbound(
    seen: Observed, floor: Floor, pod: Pod, recorded: Job | None, now: float
) -> list[Action]:
    if recorded and pod.placeholder and pod.placeholder.stage == "returned":
        if recorded.live:
            return [Release(recorded, "returned")]
    elif recorded and (deletion := _cancelled_in_queue(floor, pod, recorded)):
        return deletion
    live = [job for job in seen.jobs if job.live]
    if not live:
        return request_job(seen, floor, pod, recorded, now)
    job = min(live, key=lambda job: (job is not recorded, job.phase is not Phase.RUNNING, job.id))
    if job is not recorded and (reading := confirm(job, now)):  # a list may have shown the past
        return reading
    if duplicates := _duplicates(seen, job):
        return duplicates
    if job.phase is Phase.SUSPENDED:
        return give_back(pod, job, "it was suspended")
    if job.phase is Phase.RUNNING:
        return place(seen, floor, pod, job, now)
    return await_job(seen, floor, pod, job, now)


def _cancelled_in_queue(floor: Floor, pod: Pod, job: Job) -> list[Action]:
    """That is a person's wish. But a job that had nodes may have failed its prolog instead."""
    if job.state != "CANCELLED" or job.shares:
        return []
    if floor.inventory.read_at < job.read_at:
        return [ReadInventory()]
    return [Evict(pod, job)] if floor.inventory.partitions >= {*job.partition.split(",")} else []

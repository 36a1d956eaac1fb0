"""Tells which of a group's jobs Slurm has lost, or may have. Pure."""

from bridge.formats.group_keys import ADOPTED
from bridge.model.job import Job, JobRef, Phase
from bridge.model.pod import Pod
from bridge.reconcile.groups.allocation import Allocation
from bridge.reconcile.groups.snapshot import Snapshot


def needs_recovery(snapshot: Snapshot) -> bool:
    return bool(undone_start(snapshot) or unknown_jobs(snapshot) or orphans(snapshot))


def has_moved(snapshot: Snapshot, allocation: Allocation) -> bool:
    """The job runs on other nodes than its pods do."""
    cluster, shares = snapshot.cluster, allocation.job.shares
    if not shares or not all(map(cluster.kube_node, shares)):
        return False
    machines = map(cluster.machine_at, {pod.node for pod in allocation.active})
    return any(machine and machine.name not in shares for machine in machines)


def undone_start(snapshot: Snapshot) -> Allocation | None:
    """A slurmctld that crashes forgets its last seconds, and so can undo a job's start."""
    for each in snapshot.allocations:
        job = each.job
        if not (each.active and job.live) or job.requeued or each.returned:
            continue
        moved = not job.resized and has_moved(snapshot, each)
        if job.phase is Phase.PENDING or each.partly_marked_lost or moved:
            return each
    return None


def unknown_jobs(snapshot: Snapshot) -> list[JobRef]:
    """Those that a pod names and the cache lacks, and that Slurm has yet to be asked about."""
    group, jobs = snapshot.group, snapshot.jobs
    refs = {
        ref.nonce: ref
        for pod in group.pods
        if not pod.done and (ref := group.job_ref(pod)) and not any(map(ref.refers_to, jobs))
    }
    return [ref for nonce, ref in refs.items() if nonce not in snapshot.retries.lost_jobs]


def orphans(snapshot: Snapshot) -> list[Pod]:
    """The running pods of one job that Slurm has said it does not have."""
    lost = snapshot.retries.lost_jobs
    found = [
        (pod.job_ref.nonce, pod)
        for pod in (snapshot.group.pods if lost else ())
        if pod.job_ref and pod.job_ref.nonce in lost and pod.active and pod.stage == "granted"
        if not any(map(pod.refers_to, snapshot.jobs))
    ]
    # A job that we are still taking over is not lost.
    nonces = (each for each, _ in found if not (snapshot.taking_over and each.startswith(ADOPTED)))
    first = min(nonces, default=None)
    return [pod for nonce, pod in found if nonce == first]


def replacement_job(snapshot: Snapshot) -> Job | None:
    """The job that we requested for the orphans, in the lost one's place."""
    nonces = {pod.job_ref.nonce for pod in orphans(snapshot) if pod.job_ref}
    jobs = (job for job in snapshot.jobs if job.live and job.meta.recovers in nonces)
    return min(jobs, key=lambda job: (job.phase is not Phase.RUNNING, job.id), default=None)

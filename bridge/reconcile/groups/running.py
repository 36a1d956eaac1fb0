"""Pods that have a node: keep their record true, and stop them when their job is over."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from bridge.formats.keys import UNDONE
from bridge.model.job import JobRef, Phase
from bridge.model.pod import Pod
from bridge.model.resources import Size
from bridge.placement.cluster import ClusterSnapshot
from bridge.reconcile.groups import words
from bridge.reconcile.groups.actions import Action, Evict, Notify, Publish, Wait
from bridge.reconcile.groups.crew import Crew, slot_of, stage_of
from bridge.reconcile.groups.observed import Observed
from bridge.reconcile.groups.steps import confirm, tolerate

_PRESET_SECONDS = 3  # or its controller would make another as fast as we delete them


def _overgrown(seen: Observed, crew: Crew) -> list[Action]:
    """A pod can be resized in place, and its job cannot."""
    job, on_node = crew.job, defaultdict(list)
    for pod in crew.active:
        slot = slot_of(pod)
        on_node[slot.node if slot else next(iter(job.shares), "")].append(pod)
    crowd = [
        pod
        for node, pods in on_node.items()
        if job.meta.sharing != "node"
        and node in job.shares
        and not sum((pod.size for pod in pods), Size()).fits(job.shares[node])
        for pod in pods
    ]
    if grown := [pod for pod in crowd if seen.trespassing(pod.uid)]:
        latest = max(grown, key=lambda pod: seen.trespassing(pod.uid) or 0)
        why = f"It was resized to more than Slurm job {job.id} was granted"
        return [Evict(latest, job.id, "OUTGROWN", why)]
    message = f"The pods of Slurm job {job.id} now ask for more of this node than it was granted."
    return [Notify(pod, "LargerThanSlurmJob", message) for pod in crowd]


def _has_moved(seen: Observed, crew: Crew) -> bool:
    cluster, shares = seen.cluster, crew.job.shares
    if cluster is None or not shares or not all(map(cluster.kube_node, shares)):
        return False
    machines = (cluster.machine_at(pod.node) for pod in crew.active)
    return any(machine and machine.name not in shares for machine in machines)


def disown(seen: Observed, crew: Crew, now: float) -> list[Action]:
    """A slurmctld that crashes forgets its last seconds, and so can undo a job's start.

    Nobody asked for the pods to stop. With a nonce that no job has, theirs counts as lost.
    """
    job = crew.job
    if not (crew.active and job.live) or job.requeued or crew.returned:
        return []
    nonce = job.meta.nonce + UNDONE
    begun = any(pod.active for pod in seen.census.recording(nonce))  # no gang stays half on it
    if not (job.phase is Phase.PENDING or begun or _has_moved(seen, crew)):
        return []
    return confirm(job, now) or [
        Publish(pod, replace(pod.job_ref, nonce=nonce), None) for pod in crew.active if pod.job_ref
    ]


def watch_over(seen: Observed, crew: Crew, now: float) -> list[Action]:
    job, active = crew.job, crew.active
    if not active:
        return []
    if job.phase not in (Phase.RUNNING, Phase.STARTING):
        return confirm(job, now) or [
            Evict(pod, job.id, job.state, words.ending(job)) for pod in active
        ]
    if _has_moved(seen, crew):  # it was requeued, and ran again before we saw that
        why = f"Slurm job {job.id} now runs on other nodes"
        return confirm(job, now) or [Evict(pod, job.id, "REQUEUED", why) for pod in active]
    if crew.returned:  # no part of a gang runs alone
        return [Evict(pod, job.id, "RETURNED", words.stranded(job)) for pod in active]
    if crew.closing:  # Slurm frees the nodes the moment the job ends
        state, why = "PREEMPTED" if job.preempted else "TIMEOUT", words.near_its_end(job)
        return confirm(job, now) or [Evict(pod, job.id, state, why) for pod in active]
    # An admin may have changed the time limit.
    records = ((pod, JobRef.of(job, "granted", slot_of(pod))) for pod in active)
    return (
        [action for pod in active for action in tolerate(pod, seen.policy)]
        or [Publish(pod, record, None) for pod, record in records if record != pod.job_ref]
        or [*_overgrown(seen, crew), *([Wait(job.stop_at - seen.wall)] if job.end_time else [])]
    )


def _covers(cluster: ClusterSnapshot, crew: Crew, pod: Pod) -> bool:
    job = crew.job
    on_it = any(node and node.name == pod.node for node in map(cluster.kube_node, job.shares))
    return job.phase is Phase.RUNNING and job.meta.slots == 1 and on_it and not crew.returned


def bound_by_another(
    seen: Observed, cluster: ClusterSnapshot, crews: Sequence[Crew], now: float
) -> list[Action]:
    """It is deleted only if we saw it created there. A job that covers it is worth keeping."""
    actions: list[Action] = []
    for pod in seen.pods:
        if pod.node is None or pod.stopped or stage_of(pod) == "granted":
            continue
        if job := next((crew.job for crew in crews if _covers(cluster, crew, pod)), None):
            return confirm(job, now) or [Publish(pod, JobRef.of(job, "granted"), None)]
        message = "The pod was put on its node without slurm-bridge, and has no Slurm job."
        actions.append(Notify(pod, "NoSlurmJob", message))
        if pod.active and (since := seen.trespassing(pod.uid)) is not None:
            why = "It bypasses Slurm by setting nodeName, where a nodeSelector would not"
            left = since + _PRESET_SECONDS - now
            actions.append(Wait(left) if left > 0 else Evict(pod, 0, "BYPASSED", why))
    return actions

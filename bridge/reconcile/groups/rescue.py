"""Pods run, and Slurm does not know their job. Find out how it ended, or win the nodes back."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace

from bridge.formats.keys import ADOPTED
from bridge.model.errors import InvalidRequestError
from bridge.model.inventory import Machine
from bridge.model.job import TOP_PRIORITY, Job, JobRef, Phase, Request
from bridge.model.pod import Pod
from bridge.model.resources import Size
from bridge.placement.cluster import ClusterSnapshot
from bridge.placement.gres_types import with_gres_types
from bridge.placement.layout import Planner
from bridge.reconcile.groups import words
from bridge.reconcile.groups.actions import (
    Action,
    Evict,
    Notify,
    Publish,
    ReadAccounts,
    ReadInventory,
    Release,
    Submit,
    Wait,
)
from bridge.reconcile.groups.crew import slot_of, stage_of
from bridge.reconcile.groups.observed import Fate, Observed
from bridge.reconcile.groups.requesting import pause
from bridge.reconcile.groups.steps import confirm
from bridge.reconcile.groups.wanting import component
from bridge.workloads.request import read_group_spec, sharing

_BRAKING_SECONDS = 5  # for other losses to show, before a pod is deleted for this one
_ACCOUNTS_SECONDS = 20  # of no answer, before we go on without them
_RIVAL_SECONDS = 15
_AGAIN = 2


def orphans(seen: Observed) -> list[Pod]:
    """The running pods of one job that Slurm has said it does not have."""
    found = [
        (pod.job_ref.nonce, pod)
        for pod in seen.pods
        if pod.job_ref and pod.active and stage_of(pod) == "granted"
        if pod.job_ref.nonce in seen.memory.lost
        if not any(map(pod.job_ref.names, seen.jobs))
    ]
    # A job that we are still taking over is not lost.
    nonces = (each for each, _ in found if not (seen.taking_over and each.startswith(ADOPTED)))
    first = min(nonces, default=None)
    return [pod for nonce, pod in found if nonce == first]


def rescuer(seen: Observed, pods: Sequence[Pod]) -> Job | None:
    """The job that we requested in the lost one's place."""
    nonces = {pod.job_ref.nonce for pod in pods if pod.job_ref}
    jobs = (job for job in seen.jobs if job.live and job.meta.spec.get("rescues") in nonces)
    return min(jobs, key=lambda job: (job.phase is not Phase.RUNNING, job.id), default=None)


def _request(
    seen: Observed, cluster: ClusterSnapshot, pods: Sequence[Pod], lost: JobRef
) -> Request | str:
    """For the same nodes, ahead of every other job. Text says why there can be none yet."""
    policy, inventory, gang = seen.policy, cluster.inventory, pods[0].workload.gang
    machines = {pod.uid: cluster.machine_at(pod.node) for pod in pods}
    nodes = {uid: machine.name for uid, machine in machines.items() if machine}
    if len(nodes) < len(pods):
        return "Slurm does not have all of its nodes"
    try:
        order = read_group_spec(
            pods, gang.name if gang and lost.gang else pods[0].path, policy, inventory, running=True
        )
    except InvalidRequestError as error:
        return str(error).rstrip(".")
    demands = [with_gres_types(demand, cluster, policy.gres) for demand in order.demands]
    counts = [Counter(nodes[pod.uid] for pod in demand.role.pods) for demand in demands]
    hands = {name: tuple(each[name] for each in counts) for name in nodes.values()}
    used = [inventory.machines[name] for name in hands]
    # Slurm may choose other devices this time, and give a native job the pod's.
    picky = any(pod.uses_devices for pod in pods) and not all(each.external for each in used)
    left = lost.end_time and max(1, -int((seen.wall - lost.end_time) // 60))
    base = replace(
        order.request,
        sharing="node" if picky else sharing(order.options, policy, inventory, used),
        priority=TOP_PRIORITY,
        time_limit=left or order.request.time_limit,
        recovers=lost.nonce,
    )
    planner = Planner(cluster, {}, False, False)
    # An even job asks for the largest share on every node, and a smaller node may not have that.
    uneven = len(demands) == 1 and len({*hands.values()}) > 1 and base.sharing != "node"
    if uneven and (part := planner.listed(demands[0], counts[0])):
        return replace(component(base, part, cluster), required=tuple(sorted(nodes.values())))
    if (part := planner.exactly(demands, hands)) is None:
        return "no one job can ask for what its pods have on each node"
    return component(base, part, cluster)


def _is_displaced(seen: Observed, cluster: ClusterSnapshot, pods: Sequence[Pod], job: Job) -> bool:
    """By what the pods have on each node, which may be less than an even job asks for."""
    sizes: dict[Machine | None, Size] = defaultdict(Size)
    for pod in pods:
        sizes[cluster.machine_at(pod.node)] += pod.size.granted
    for machine, size in ((machine, size) for machine, size in sizes.items() if machine):
        theirs = seen.native_use(machine.name)
        crowded = not (theirs + seen.our_use(machine.name) + size).fits(machine.size)
        if theirs.cpus and (job.meta.sharing == "node" or crowded):
            return True
    return False


def _follow(
    seen: Observed, cluster: ClusterSnapshot, pods: Sequence[Pod], job: Job, now: float
) -> list[Action]:
    if job.phase is Phase.RUNNING:
        machines = (cluster.machine_at(pod.node) for pod in pods)
        if not all(machine and machine.name in job.shares for machine in machines):
            return [Release(job, "returned")]  # exclusions are advisory
        message = f"Slurm job {job.id} now holds the pod's node, in place of the job that was lost."
        return confirm(job, now) or [
            *(Publish(pod, JobRef.of(job, "granted", slot_of(pod)), None) for pod in pods),
            *(Notify(pod, "SlurmJobRestored", message, warning=False) for pod in pods),
        ]
    settled = seen.memory.fate is not None and now - seen.memory.fate.at > _RIVAL_SECONDS
    if (
        job.phase is Phase.PENDING
        and settled
        and not seen.braked
        and _is_displaced(seen, cluster, pods, job)
    ):
        if now - cluster.inventory.read_at > _AGAIN:
            return [ReadInventory()]
        why = "Slurm lost the pod's job, and has given its place to another"
        return confirm(job, now) or [Evict(pod, job.id, "DISPLACED", why) for pod in pods]
    return [Wait(_AGAIN)]


def _ask(
    seen: Observed, cluster: ClusterSnapshot, pods: Sequence[Pod], lost: JobRef, now: float
) -> list[Action]:
    request, attempt = _request(seen, cluster, pods, lost), seen.memory.attempt
    if isinstance(request, str):
        why, seconds = request, float(_AGAIN)
    elif attempt and (seconds := pause(seen, attempt, request, now)) > 0:
        why = str(attempt.error or "the last one ended")
    else:
        count = attempt.count + 1 if attempt else 1
        owner = pods[0].workload.owner if lost.gang else ""
        return [Submit(request, tuple(pod.member for pod in pods), count, owner)]
    message = f"No job can take the place of Slurm job {lost.job_id} yet: {why}."
    return [*(Notify(pod, "SlurmJobUnknown", message) for pod in pods), Wait(seconds)]


def _by_evidence(
    seen: Observed, pods: Sequence[Pod], lost: JobRef, fate: Fate, now: float
) -> list[Action]:
    """Nothing, if there is none that the job has ended."""
    if fate.failed_at is not None and fate.failed_at < fate.at + _ACCOUNTS_SECONDS:
        left = fate.failed_at + _AGAIN - now
        return [Wait(left) if left > 0 else ReadAccounts(lost.job_id, lost.nonce)]
    if (state := fate.state) is None:
        if seen.braked or lost.end_time is None or seen.wall <= lost.end_time:
            return []
        if (left := fate.at + _BRAKING_SECONDS - now) > 0:
            return [Wait(left)]
        state = "TIMEOUT"
    return [Evict(pod, lost.job_id, state, words.ended(lost.job_id, state)) for pod in pods]


def rescue(seen: Observed, cluster: ClusterSnapshot, now: float) -> list[Action]:
    if not (pods := orphans(seen)) or (lost := pods[0].job_ref) is None:
        return []
    if (fate := seen.memory.fate) is None or fate.nonce != lost.nonce:
        return [ReadAccounts(lost.job_id, lost.nonce)]
    if verdict := _by_evidence(seen, pods, lost, fate, now):
        return verdict
    message = f"Slurm no longer knows job {lost.job_id}. The pod runs on; a new job is sought."
    job = rescuer(seen, pods)
    return [
        *(Notify(pod, "SlurmJobUnknown", message) for pod in pods),
        *(_follow(seen, cluster, pods, job, now) if job else _ask(seen, cluster, pods, lost, now)),
    ]

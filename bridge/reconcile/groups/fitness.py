"""Whether a node can take some pods now. Slurm's grant is not enough."""

from collections.abc import Sequence

from bridge.model.errors import InvalidRequestError
from bridge.model.job import Job
from bridge.model.pod import Pod
from bridge.placement.cluster import ClusterSnapshot, in_use
from bridge.reconcile.groups.crew import names
from bridge.reconcile.groups.observed import Neighbour, Observed
from bridge.workloads.annotations import Options, options_of
from bridge.workloads.request import sharing

_OVERDUE = 30  # past its grace period, a pod is stuck and no longer worth waiting for


def worth_waiting_for(neighbour: Neighbour, now: float) -> bool:
    return neighbour.stops_by is not None and now <= neighbour.stops_by + _OVERDUE


def obstacle(
    seen: Observed,
    cluster: ClusterSnapshot,
    pods: Sequence[Pod],
    name: str,
    job: Job | None = None,
    at: float | None = None,
) -> str | None:
    """Why the pods cannot go on this node. With `at`, pods that are stopping then do not count."""
    if hindrance := next(filter(None, (pod.hindrance for pod in pods)), None):
        return f"of no use to the pod at present ({hindrance.rstrip('.')})"
    objections = (cluster.objection(needs, name) for needs in {pod.needs for pod in pods})
    if (reason := min(filter(None, objections), default=None)) or not (
        node := cluster.kube_node(name)
    ):
        return reason
    present = [
        each
        for each in seen.census.neighbours(node.name)
        if at is None or not worth_waiting_for(each, at)
    ]
    machine = cluster.inventory.machines.get(name)
    # Beside native jobs we cannot count the room, so whatever Slurm has freed must be empty.
    shared = machine is not None and not machine.external
    # Slurm may have granted its very devices again, and a deleted pod's claim goes at once.
    picky = any(pod.uses_devices for pod in pods)
    alone = job is not None and job.meta.sharing == "node"
    rivals = [
        each.pod
        for each in present
        if alone
        or (each.jobless and each.stops_by and (shared or (picky and each.pod.uses_devices)))
        if job and not names(each.pod, job)
    ]
    return (
        in_use(rivals) if rivals else cluster.crowding(pods, name, [each.pod for each in present])
    )


def unguarded(
    seen: Observed, cluster: ClusterSnapshot, pods: Sequence[Pod], name: str, job: Job
) -> str | None:
    """Exclusions are advisory: a job meant for external nodes can land on a new hybrid one."""
    machine = cluster.inventory.machines.get(name)
    if machine is None or job.meta.sharing != "any":
        return None
    if sharing(Options(), seen.policy, cluster.inventory, [machine]) == "any":
        return None
    try:
        chosen = any(options_of(pod).exclusive is not None for pod in (*pods, *seen.pods))
    except InvalidRequestError:
        return None
    return None if chosen else "open to native jobs"

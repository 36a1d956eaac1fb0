"""Adopts the jobs of SchedMD's slurm-bridge, so that a site can switch without restarting a pod."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

import structlog

from bridge.formats.group_keys import gang_key
from bridge.formats.job_spec import JobSpec
from bridge.formats.names import JOB_ID_LABEL, SCHEDMD_DOMAIN
from bridge.k8s.cache import Cache
from bridge.k8s.writes import Writer
from bridge.model.backend import Backend
from bridge.model.errors import BridgeError
from bridge.model.job import Job, JobMeta, JobRef, Phase, Slot
from bridge.model.pod import Pod
from bridge.reconcile.parallel import in_parallel
from bridge.workloads.group_key import lone_key
from bridge.workloads.ranks import in_rank_order

log = structlog.get_logger()


def _gates(pod: Pod) -> list[str]:
    """From v1.3 its webhook gates each pod until there is a job. Nothing else would lift that."""
    return [
        gate for gate in pod.gates if f".{gate.partition('/')[0]}".endswith(f".{SCHEDMD_DOMAIN}")
    ]


def _pods_of(job: Job, keys: list[str], by_path: Mapping[str, Pod]) -> list[Pod]:
    """The job may be another cluster's. So it must name the pod's UID, or the pod must name it."""
    ids, found = {str(each) for each in (job.id, *job.components)}, []
    for key in dict.fromkeys(keys):
        if (pod := by_path.get("/".join(key.split("/")[:2]))) is None:
            continue
        if key == f"{pod.path}/{pod.uid}" or (
            key == pod.path and pod.labels.get(JOB_ID_LABEL) in ids
        ):
            found.append(pod)
    return found


def _spec(job: Job, nodes: list[str]) -> JobSpec:
    """`nodes` has each member's. Those of a heterogeneous job are counted by component."""
    parts = [*job.components.values()] or [job.shares]
    counts = Counter(next(at for at, part in enumerate(parts) if node in part) for node in nodes)
    members = {f"{at}.members" if at else "members": max(1, counts[at]) for at in range(len(parts))}
    return {"sharing": "node", **members}


async def _adopt(job: Job, pods: list[Pod], backend: Backend, cache: Cache, writer: Writer) -> None:
    """A job with no running pod is adopted with no member, and so is released."""
    names = {node.name: node.slurm_name for node in cache.nodes.all}
    nodes = {pod.uid: names.get(pod.node or "", "") for pod in pods}
    running = job.phase is not Phase.PENDING
    members = in_rank_order(
        [p for p in pods if running and not p.stopped and nodes[p.uid] in job.shares]
    )
    gang = gang_key("adopted", pods[0].namespace, str(job.id))
    group = lone_key(members[0]) if len(members) == 1 else gang
    spec = _spec(job, [nodes[pod.uid] for pod in members])
    meta = JobMeta(group, job.meta.nonce, tuple(pod.member for pod in members), spec)
    job = replace(job, meta=meta)
    # The pods first. If this is cut short, the job is still there to be found.
    for rank, pod in enumerate(members):
        await writer.set_status(pod, JobRef.of(job, "granted", Slot(nodes[pod.uid], rank)), None)
    await backend.adopt(job)
    log.info("took over a job", job=job.id, pods=len(members))


async def take_over(backend: Backend, cache: Cache, writer: Writer) -> None:
    """It can be run again after a fault. One failure stops no other; then it raises BridgeError."""
    adoptable = await backend.adoptable_jobs()
    by_path = {pod.path: pod for pod in cache.pods.all}
    failures, unfinished = [], set[str]()
    for job, keys in adoptable:
        pods = _pods_of(job, keys, by_path)
        try:
            if pods:
                await _adopt(job, pods, backend, cache, writer)
        except BridgeError as error:
            failures.append(f"job {job.id}: {error}")
            unfinished.update(pod.uid for pod in pods)
    ours = [pod for pod in cache.pods.all if pod.uid not in unfinished]
    await in_parallel(lambda pod: writer.drop_gates(pod, _gates(pod)), [*filter(_gates, ours)])
    await in_parallel(writer.drop_finalizer, [pod for pod in ours if pod.has_schedmd_finalizer])
    if failures:
        raise BridgeError("; ".join(failures[:5]))

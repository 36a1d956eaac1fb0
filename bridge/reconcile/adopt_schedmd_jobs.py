"""Adopts the jobs of SchedMD's slurm-bridge, so that a site can switch without restarting a pod."""

from dataclasses import replace

import structlog

from bridge.formats.group_keys import gang_key
from bridge.formats.names import JOB_ID_LABEL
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
    spec: dict[str, str | int] = {"sharing": "node", "members": max(1, len(members))}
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
    for job, paths in adoptable:
        # The job may be another cluster's, so both sides must name each other.
        found = (by_path[path] for path in paths if path in by_path)
        pods = [pod for pod in found if pod.labels.get(JOB_ID_LABEL) == str(job.id)]
        try:
            if pods:
                await _adopt(job, pods, backend, cache, writer)
        except BridgeError as error:
            failures.append(f"job {job.id}: {error}")
            unfinished.update(paths)
    held = [
        pod for pod in cache.pods.all if pod.has_schedmd_finalizer and pod.path not in unfinished
    ]
    await in_parallel(writer.drop_finalizer, held)
    if failures:
        raise BridgeError("; ".join(failures[:5]))

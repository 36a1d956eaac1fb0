"""The jobs of pools, and how full each is."""

import contextlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from bridge.client.access import Access
from bridge.client.lookup import our_pods
from bridge.formats.group_keys import pool_name
from bridge.k8s import reads
from bridge.model.errors import BackendError, BridgeError
from bridge.model.job import DEFAULT_CLUSTER, Job, JobRef, Phase
from bridge.model.pod import Pod
from bridge.model.policy import Policy
from bridge.model.pool import booked_for
from bridge.model.resources import Footprint, Size
from bridge.model.text import natural

_NOT_ENDED = "status.phase!=Succeeded,status.phase!=Failed"


@dataclass(frozen=True, kw_only=True)
class PoolJobRow:
    namespace: str
    pool: str
    job_id: int
    state: str  # Slurm's word
    node: str | None
    used: Footprint
    booked: Size  # no memory means all of the node's
    end_time: int | None  # Unix time
    cluster: str = DEFAULT_CLUSTER
    job: Job | None = None  # set if the back end has listed it
    backend: str = ""

    @property
    def reason(self) -> str | None:
        return (self.job.reason or None) if self.job and self.job.phase is Phase.PENDING else None


def _from_pods(ref: JobRef, pods: Sequence[Pod], policy: Policy) -> PoolJobRow:
    return PoolJobRow(
        namespace=pods[0].namespace,
        pool=pool_name(ref.gang) or "",
        job_id=ref.job_id,
        state="RUNNING",
        node=next((pod.node for pod in pods if pod.node), ref.slot.node if ref.slot else None),
        used=Footprint.total(booked_for(pod, policy) for pod in pods),
        booked=ref.pool_size or Size(),
        end_time=ref.end_time,
        cluster=ref.cluster,
        backend=ref.backend,
    )


def _from_backend(job: Job, known: PoolJobRow | None) -> PoolJobRow:
    if known:
        cluster = job.cluster or known.cluster
        return replace(known, state=job.state, end_time=job.end_time, cluster=cluster, job=job)
    node, share = next(iter(job.shares.items()), (None, job.meta.components[0].size))
    return PoolJobRow(
        namespace=job.meta.members[0].namespace,
        pool=pool_name(job.meta.group) or "",
        job_id=job.id,
        state=job.state,
        node=node,
        used=Footprint(),
        booked=share,
        end_time=job.end_time,
        cluster=job.cluster,
        job=job,
        backend=job.backend,
    )


def pool_job_rows(
    pods: Iterable[Pod],
    jobs: Iterable[Job],
    policy: Policy,
    by_cluster: Mapping[str, Policy] | None = None,
) -> list[PoolJobRow]:
    """The jobs that have pods, and those of `jobs` that are pending or empty."""
    by_nonce: dict[str, list[Pod]] = defaultdict(list)
    refs: dict[str, JobRef] = {}
    for pod in pods:
        if (ref := pod.job_ref) and pod.in_pool and ref.stage == "granted" and not pod.done:
            by_nonce[ref.nonce].append(pod)
            refs[ref.nonce] = ref
    rows = {
        nonce: _from_pods(ref, by_nonce[nonce], (by_cluster or {}).get(ref.cluster, policy))
        for nonce, ref in refs.items()
    }
    for job in jobs:
        if (known := rows.get(job.meta.nonce)) or job.live:
            rows[job.meta.nonce] = _from_backend(job, known)
    return sorted(
        rows.values(), key=lambda row: (row.namespace, natural(row.pool), row.cluster, row.job_id)
    )


async def _listed_jobs(
    access: Access, namespace: str | None, on_note: Callable[[str], None]
) -> list[Job]:
    """The pools' jobs that the back ends show to this user, in one namespace or in all."""
    if not any(each.queries for each in access.clusters.values()):
        return []
    cluster, instance = None, access.policy.instance
    with contextlib.suppress(BridgeError):  # few users may read it
        cluster = await reads.cluster_id(access.api)
    try:
        found = await access.ask(lambda _, queries: queries.pool_jobs(instance, cluster))
    except BackendError as error:
        on_note(f"The pending and empty jobs of pools are not shown: {str(error).rstrip('.')}.")
        return []
    jobs = (job for each in found.values() for job in each)
    return [job for job in jobs if namespace in (None, job.meta.members[0].namespace)]


async def pool_jobs(
    access: Access, pods: Iterable[Pod], namespace: str | None, on_note: Callable[[str], None]
) -> list[PoolJobRow]:
    """Of all pools, in the clusters that the target covers."""
    jobs = await _listed_jobs(access, namespace, on_note)
    rows = pool_job_rows(pods, jobs, access.policy, access.policies)
    return [row for row in rows if access.target.covers(row.cluster)]


async def live_pods(access: Access, namespace: str) -> list[Pod]:
    """A pool may have left thousands of pods that have ended."""
    return await our_pods(access, namespace, _NOT_ENDED)


async def jobs_of_pool(
    access: Access, namespace: str, pool: str, on_note: Callable[[str], None]
) -> list[PoolJobRow]:
    rows = await pool_jobs(access, await live_pods(access, namespace), namespace, on_note)
    return [row for row in rows if row.pool == pool]

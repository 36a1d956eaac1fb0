"""Finds the pods whose logs a user asks for."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from bridge.client.access import Access
from bridge.client.job_ids import JobId, by_name_or_id, pods_of_job
from bridge.client.pod_names import only_covered, pods_by_name
from bridge.client.pool_jobs import jobs_of_pool, live_pods, pool_job_rows
from bridge.client.pool_members import parse_pool, pods_of_pool
from bridge.client.pool_text import fullness
from bridge.k8s import decode
from bridge.k8s.api import Json
from bridge.model.text import quoted


@dataclass(frozen=True)
class LogSources:
    pods: Sequence[Json]
    come_and_go: bool  # they are all of a pool, or of one of its jobs


async def log_sources(access: Access, text: str, on_note: Callable[[str], None]) -> LogSources:
    """`text` is a job's id, `pool/NAME`, or the name of a pod or a Job."""
    if pool := parse_pool(text):
        members = await pods_of_pool(access, pool)
        found = await only_covered(access, [raw for _, raw in members], f"The pool {pool}")
        for row in await jobs_of_pool(access, members[0][0].namespace, pool, on_note):
            on_note(fullness(row))
        return LogSources(found, come_and_go=True)

    async def by_name() -> tuple[list[Json], bool]:
        return await pods_by_name(access, text), False

    async def by_id(job_id: JobId) -> tuple[list[Json], bool]:
        return await pods_of_job(access, job_id), True

    found, is_job = await by_name_or_id(access, text, by_name, by_id)
    found = await only_covered(access, found, quoted(text))
    pooled = [pod for pod in map(decode.pod, found) if pod.in_pool]
    if jobs := {(pod.job_ref.cluster, pod.job_ref.job_id) for pod in pooled if pod.job_ref}:
        neighbours = await live_pods(access, pooled[0].namespace)
        for row in pool_job_rows(neighbours, (), access.policy, access.policies):
            if (row.cluster, row.job_id) in jobs:
                on_note(fullness(row))
    return LogSources(found, come_and_go=bool(pooled) and is_job)

"""Finds the pods whose logs a user asks for."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from bridge.client.access import Access
from bridge.client.lookup import parse_job_id, pods_named, pods_of_job
from bridge.client.pool_jobs import jobs_of_pool, live_pods, pool_job_rows
from bridge.client.pool_members import parse_pool, pods_of_pool
from bridge.client.pool_text import fullness
from bridge.k8s import decode
from bridge.k8s.api import Json


@dataclass(frozen=True)
class LogSources:
    pods: Sequence[Json]
    come_and_go: bool  # they are all of a pool, or of one of its jobs


async def log_sources(access: Access, text: str, on_note: Callable[[str], None]) -> LogSources:
    """`text` is a Slurm job's id, `pool/NAME`, or the name of a pod or a Job."""
    if pool := parse_pool(text):
        members = await pods_of_pool(access, pool)
        for row in await jobs_of_pool(access, members[0][0].namespace, pool, on_note):
            on_note(fullness(row))
        return LogSources([raw for _, raw in members], come_and_go=True)
    job_id = parse_job_id(text)
    found = await (pods_named(access, text) if job_id is None else pods_of_job(access, job_id))
    pooled = [pod for pod in map(decode.pod, found) if pod.in_pool]
    if job_ids := {pod.job_ref.job_id for pod in pooled if pod.job_ref}:
        neighbours = await live_pods(access, pooled[0].namespace)
        for row in pool_job_rows(neighbours, (), access.policy):
            if row.job_id in job_ids:
                on_note(fullness(row))
    return LogSources(found, come_and_go=bool(pooled) and job_id is not None)

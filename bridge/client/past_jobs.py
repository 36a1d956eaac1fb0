"""Reads this bridge's jobs from a cluster's accounting."""

import contextlib
from collections.abc import Callable

from bridge.client.access import Access
from bridge.formats import admin_comment
from bridge.k8s import reads
from bridge.model.command_queries import CommandQueries
from bridge.model.errors import BridgeError
from bridge.model.job import JobMeta
from bridge.model.ownership import Owner
from bridge.model.past_jobs import PastJob, PastJobQuery


async def read_past_jobs(
    access: Access,
    queries: CommandQueries,
    query: PastJobQuery,
    take: Callable[[PastJob, JobMeta], None],
) -> None:
    """`access` is one cluster's. The jobs that stand for other schedulers' pods are left out."""
    kubernetes, policy = None, access.policy
    with contextlib.suppress(BridgeError):  # few users may read it
        kubernetes = await reads.cluster_id(access.api)

    def visit(job: PastJob) -> None:
        stored = admin_comment.decode(job.record)
        cluster = kubernetes or (stored and stored.cluster) or ""
        meta = Owner(policy.instance, cluster, access.cluster, policy.clusters).read(job.record)
        if meta and meta.members:
            take(job, meta)

    await queries.past_jobs(query, visit)

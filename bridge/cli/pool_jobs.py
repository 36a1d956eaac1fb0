"""The table of pools' jobs, which `queue` and `explain` print."""

from collections.abc import Sequence

from bridge.cli.output import show_table
from bridge.client.pool_jobs import PoolJobRow
from bridge.client.pool_text import cpus_used, memory_used
from bridge.client.terms import job_name

_HEADERS = ("POOL", "JOB", "STATE", "PODS", "CPUS", "MEMORY", "NODE(REASON)")


def show_pool_jobs(rows: Sequence[PoolJobRow], *, all_namespaces: bool = False) -> None:
    cells = [
        (
            f"{row.namespace}/{row.pool}" if all_namespaces else row.pool,
            job_name(row.cluster, row.job_id, row.backend),
            row.state,
            row.used.pods,
            cpus_used(row),
            memory_used(row),
            f"({row.reason})" if row.reason else row.node,
        )
        for row in rows
    ]
    show_table(_HEADERS, cells)

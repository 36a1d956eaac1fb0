"""When a pool's job stops taking pods. It is released once those that it has have stopped. Pure."""

from collections.abc import Iterable

from bridge.model.job import Phase
from bridge.model.policy import Policy
from bridge.reconcile.groups.pools.packing import PoolJob

WANTED_SECONDS = 2  # an empty job is kept so long though others wait, for a workflow's next pod
_SURPLUS_SECONDS = 5
_UNNEEDED_SECONDS = 10  # a pending job is kept so long, or each pod that waits would cost a record


def is_unfit(each: PoolJob, unix_time: float) -> bool:
    """Slurm has ended the job or is about to, or has forgotten that it started."""
    job = each.job
    if job.meta.recovers or job.requeued or unix_time >= job.stop_at:
        return True
    return job.phase is not Phase.RUNNING and bool(each.used.pods or job.phase is Phase.SUSPENDED)


def is_surplus(empty: PoolJob, others: Iterable[PoolJob], idle_for: float) -> bool:
    """The jobs that are in use have half of its room to spare, so the pool stays warm."""
    spare = (each.free.millicores for each in others if each.used.pods)
    return idle_for >= _SURPLUS_SECONDS and 2 * sum(spare) >= empty.room.millicores


def seconds_left(each: PoolJob, idle_for: float | None, policy: Policy, unix_time: float) -> float:
    """For how much longer it stays open, if no other job wants its node.

    `idle_for` is None unless it is empty, and no pod waits for it.
    """
    job = each.job
    if job.phase is Phase.PENDING:
        return min(policy.pool_idle, _UNNEEDED_SECONDS) - (idle_for or 0)
    closes_at = min(job.stop_at, (job.start_time or unix_time) + policy.pool_max_age)
    if job.phase is Phase.STARTING:  # its node may take long to boot
        closes_at = job.stop_at
    return min(
        closes_at - unix_time, float("inf") if idle_for is None else policy.pool_idle - idle_for
    )

"""The row that describes one pod or gang, in each cluster where it runs or waits."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from bridge.client.pod_clusters import clusters_of, has_withdrawn, in_cluster
from bridge.client.pool_members import full_pool, pool_joined, row_key
from bridge.formats.group_keys import LONE
from bridge.model.command_queries import Listing
from bridge.model.job import DEFAULT_CLUSTER, JobRef
from bridge.model.limits import NO_CHARGE
from bridge.model.outcome import Outcome
from bridge.model.pod import Pod
from bridge.model.pod_end import outcome_of_pods
from bridge.model.reasons.base import Code
from bridge.model.reasons.queued import queue_status
from bridge.model.text import natural, timestamp

WITHDRAWN, GONE = "WITHDRAWN", "GONE"
_POOL_FULL = "PoolFull"


@dataclass(frozen=True, kw_only=True)
class Row:
    """Times are in RFC 3339."""

    namespace: str
    name: str
    pods: tuple[str, ...]
    size: int  # how many pods it is to have
    job_id: int | None
    state: str
    reason: str | None
    message: str | None
    expected_start: str | None
    end_time: str | None
    nodes: tuple[str, ...]
    pool: str | None = None
    nonce: str | None = None  # of its job
    cluster: str | None = None  # the one that the other fields describe
    clusters: tuple["Row", ...] = ()  # its row in each cluster that has a name
    backend: str = ""  # of its job
    outcome: Outcome | None = None  # once all of its pods have stopped
    deleted: bool = False  # its pods have gone
    never_starts: bool = False  # its job is over a limit by itself
    account: str | None = None
    qos: str | None = None
    user: str | None = None
    # These are set only if the back end is reachable:
    slurm_state: str | None = None
    partition: str | None = None


def _state(pods: Sequence[Pod], job: JobRef | None) -> str:
    live = [pod for pod in pods if not pod.done]
    if not live:
        return "COMPLETED" if all(pod.succeeded for pod in pods) else "FAILED"
    if all(pod.terminating for pod in live):
        return "STOPPING"
    if any(pod.node for pod in live):
        return "RUNNING" if all(pod.running for pod in live) else "STARTING"
    if job is None:
        return "WAITING"
    return "STARTING" if job.stage == "granted" else "PENDING"


def _job(pods: Sequence[Pod]) -> JobRef | None:
    refs = (pod.job_ref for pod in sorted(pods, key=lambda pod: (pod.done, -pod.created)))
    return next((each for each in refs if each and each.stage != "returned"), None)


def _row_in_one_cluster(pods: Sequence[Pod]) -> Row:
    first, job = pods[0], _job(pods)
    gang = None if row_key(first).startswith(LONE) else first.workload.gang
    waiting_pod = next((pod for pod in pods if pod.unbound and pod.waiting), None)
    waiting = waiting_pod.waiting if waiting_pod else None
    queue = queue_status(waiting_pod) if waiting_pod else None
    code = (queue and (queue.detail or queue.reason)) or (waiting.reason if waiting else None)
    if full_pool(first) and code in (Code.UNSCHEDULABLE, Code.WAITING_FOR_SLURM):
        code = _POOL_FULL
    start = queue.expected_start if queue else None
    charge = (job and job.charge) or NO_CHARGE
    return Row(
        namespace=first.namespace,
        name=gang.name.partition("/")[2] if gang else first.name,
        pods=tuple(sorted((pod.name for pod in pods), key=natural)),
        size=max(len(pods), gang.size or 0) if gang else len(pods),
        job_id=job.job_id if job else None,
        state=_state(pods, job),
        reason=code,
        message=waiting.message if waiting else None,
        expected_start=timestamp(start) if start else None,
        end_time=timestamp(job.ends_at) if job and job.ends_at else None,
        nodes=tuple(sorted({pod.node for pod in pods if pod.node}, key=natural)),
        pool=pool_joined(first),
        nonce=job.nonce if job else None,
        backend=job.backend if job else "",
        never_starts=bool(queue and queue.never),
        account=charge.account or None,
        qos=charge.qos or None,
        user=charge.user or None,
        outcome=outcome_of_pods(pods),
    )


def _row_in(cluster: str, pods: Sequence[Pod]) -> Row:
    row = _row_in_one_cluster([in_cluster(cluster, pod) for pod in pods])
    if row.state == "WAITING" and has_withdrawn(cluster, pods):
        row = replace(row, state=WITHDRAWN, reason=None)
    return replace(row, cluster=cluster)


def row_of(pods: Sequence[Pod], covers: Callable[[str], bool] = lambda _: True) -> Row:
    """`pods` have one `row_key`. The row's own fields are of the first cluster that has a job."""
    whole = _row_in_one_cluster(pods)
    if not (rows := [_row_in(name, pods) for name in clusters_of(pods) if covers(name)]):
        return whole
    main = min(rows, key=lambda row: (row.job_id is None, row.state == WITHDRAWN))
    return replace(main, message=whole.message, clusters=(*rows,))


def jobs_in(row: Row) -> Iterator[JobRef]:
    for each in row.clusters or (row,):
        if each.job_id and each.nonce:
            cluster = each.cluster or DEFAULT_CLUSTER
            yield JobRef(each.job_id, each.nonce, cluster=cluster, backend=each.backend)


def with_listings(row: Row, listings: Mapping[tuple[str, str], Listing]) -> Row:
    """Adds what the back end shows. `listings` are by cluster and nonce."""
    row = replace(row, clusters=tuple(with_listings(each, listings) for each in row.clusters))
    return _with_listing(row, listings.get((row.cluster or DEFAULT_CLUSTER, row.nonce or "")))


def _with_listing(row: Row, job: Listing | None) -> Row:
    if job is None:
        return row
    if job.reason is not None:
        start = timestamp(job.expected_start) if job.expected_start else None
        row = replace(row, reason=job.reason, expected_start=None if row.never_starts else start)
    return replace(
        row,
        slurm_state=job.state,
        partition=job.partition,
        account=job.account or None,
        qos=job.qos or None,
        user=job.user or None,
    )

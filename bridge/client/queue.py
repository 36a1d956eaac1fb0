"""Lists pods and gangs with their Slurm jobs."""

import asyncio
import functools
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from dataclasses import dataclass, replace

from bridge.client.access import Access
from bridge.client.lookup import our_pods, with_workloads
from bridge.client.namespace_pools import NamespacePools
from bridge.client.pool_jobs import PoolJobRow, listed_jobs, pool_job_rows
from bridge.client.pool_members import full_pool, pool_joined, row_key
from bridge.formats.group_keys import LONE
from bridge.k8s import decode
from bridge.k8s.informer import Informer
from bridge.k8s.owner_cache import OwnerCache
from bridge.k8s.store import Store
from bridge.model.job import JobRef
from bridge.model.pod import Pod
from bridge.model.reasons.base import Code
from bridge.model.reasons.queued import queue_status
from bridge.model.text import natural, timestamp
from bridge.reconcile.parallel import in_parallel
from bridge.slurmrest import command_queries

GONE = "GONE"
_ENDED = ("COMPLETED", "FAILED")
_BATCH_SECONDS = 0.2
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
    # These are set only if Slurm is reachable:
    slurm_state: str | None = None
    partition: str | None = None
    account: str | None = None
    qos: str | None = None
    user: str | None = None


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


def row_of(pods: Sequence[Pod]) -> Row:
    """`pods` have one `row_key`."""
    first, job = pods[0], _job(pods)
    gang = None if row_key(first).startswith(LONE) else first.workload.gang
    waiting_pod = next((pod for pod in pods if pod.unbound and pod.waiting), None)
    waiting = waiting_pod.waiting if waiting_pod else None
    queue = queue_status(waiting_pod) if waiting_pod else None
    code = (queue and (queue.detail or queue.reason)) or (waiting.reason if waiting else None)
    if full_pool(first) and code in (Code.UNSCHEDULABLE, Code.WAITING_FOR_SLURM):
        code = _POOL_FULL
    start = queue.expected_start if queue else None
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
    )


async def with_slurm(access: Access, row: Row, pods: Sequence[Pod]) -> Row:
    if not (access.slurm and (job_ref := _job(pods))):
        return row
    return _with_listing(row, await command_queries.listing_of(access.slurm, job_ref))


def _with_listing(row: Row, job: command_queries.Listing | None) -> Row:
    if job is None:
        return row
    if "PENDING" in job.job_state and job.state_reason != "None":
        start = timestamp(job.expected_start) if job.expected_start else None
        row = replace(row, reason=job.state_reason, expected_start=start)
    return replace(
        row,
        slurm_state="+".join(job.job_state),
        partition=job.partition,
        account=job.account or None,
        qos=job.qos or None,
        user=job.user_name or None,
    )


class Queue:
    def __init__(self, access: Access, *, ended: bool) -> None:
        """With `ended`, groups whose pods have all stopped are shown too."""
        self._access = access
        self._ended = ended
        self._owner_cache = OwnerCache(access.api)
        self._namespace_pools = NamespacePools(access)
        # By `row_key`, the last row without Slurm's details and with them.
        self._shown: dict[str, tuple[Row, Row]] = {}

    async def _listings(self, refs: Iterable[JobRef]) -> dict[str, command_queries.Listing | None]:
        """By nonce. Each job is read once, though hundreds of a pool's pods may name it."""
        slurm, found = self._access.slurm, {}

        async def read(ref: JobRef) -> None:
            found[ref.nonce] = await command_queries.listing_of(slurm, ref) if slurm else None

        await in_parallel(read, [*{ref.nonce: ref for ref in refs}.values()])
        return found

    async def _changes(self, pods: Iterable[Pod]) -> list[Row]:
        groups: dict[str, list[Pod]] = defaultdict(list)
        described = await with_workloads(self._access, self._owner_cache, pods)
        undecided = (pod.namespace for pod in described if not (pod.node or pod.job_ref))
        for pod in await self._namespace_pools.apply(described, undecided):
            groups[row_key(pod)].append(pod)
        gone = [self._shown.pop(key)[1] for key in self._shown.keys() - groups.keys()]
        found = [replace(row, state=GONE, reason=None, expected_start=None) for row in gone]
        changed = {
            key: row
            for key, row in zip(groups, map(row_of, groups.values()), strict=True)
            if self._ended or key in self._shown or row.state not in _ENDED
            if row != self._shown.get(key, (None,))[0]
        }
        refs = {key: ref for key in changed if (ref := _job(groups[key]))}
        listings = await self._listings(refs.values())
        for key, row in changed.items():
            listing = listings.get(refs[key].nonce) if key in refs else None
            self._shown[key] = row, _with_listing(row, listing)
            found.append(self._shown[key][1])
        return sorted(
            found, key=lambda r: (r.job_id is None, r.job_id, r.namespace, natural(r.name))
        )

    async def rows(self, on_note: Callable[[str], None]) -> tuple[list[Row], list[PoolJobRow]]:
        access, pods = self._access, await our_pods(self._access)
        namespace = None if access.target.all_namespaces else access.namespace
        jobs = await listed_jobs(access, namespace, on_note)
        return await self._changes(pods), pool_job_rows(pods, jobs, access.policy)

    async def changes(self, on_note: Callable[[str], None]) -> AsyncIterator[list[Row]]:
        """Yields all rows first, and then each batch of rows that have changed."""
        access, store, changed = self._access, Store[Pod](), asyncio.Event()
        yield await self._changes(await our_pods(access))
        store.subscribe(lambda *_: changed.set())
        read = functools.partial(decode.pod, table=access.policy.gres)
        scope = access.path("").rstrip("/")
        informers = [
            Informer(access.api, "pods", selector, read, store, prefix=scope, optional=True)
            for selector in (f"spec.schedulerName={name}" for name in access.policy.scheduler_names)
        ]
        tasks = [asyncio.create_task(informer.run()) for informer in informers]
        try:
            changed.set()
            warned: object = None
            while not (failed := [task for task in tasks if task.done()]):
                error = informers[0].error
                if error and not warned and error.startswith("cannot"):
                    on_note(f"This view may be out of date: {error}.")
                warned = error and error.startswith("cannot")
                if changed.is_set() and all(each.synced.is_set() for each in informers):
                    changed.clear()
                    yield await self._changes(list(store.all))
                await asyncio.sleep(_BATCH_SECONDS)
            await failed[0]
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

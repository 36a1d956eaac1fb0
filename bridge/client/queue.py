"""Lists pods and gangs with their Slurm jobs."""

import asyncio
import functools
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from dataclasses import replace

from bridge.client.access import Access
from bridge.client.deleted_pods import with_deleted
from bridge.client.lookup import our_pods, with_workloads
from bridge.client.namespace_pools import NamespacePools
from bridge.client.pod_clusters import StrayRecords, listings
from bridge.client.pool_jobs import PoolJobRow, pool_jobs
from bridge.client.pool_members import row_key
from bridge.client.queue_rows import GONE, Row, jobs_in, row_of, with_listings
from bridge.k8s import decode
from bridge.k8s.informer import Informer
from bridge.k8s.owner_cache import OwnerCache
from bridge.k8s.store import Store
from bridge.model.pod import Pod
from bridge.model.text import natural

LEFT = "LEFT"
_ENDED = ("COMPLETED", "FAILED")
_BATCH_SECONDS = 0.2


def _departed(row: Row, state: str) -> Row:
    clusters = tuple(_departed(each, state) for each in row.clusters)
    return replace(row, state=state, reason=None, expected_start=None, clusters=clusters)


def _order(row: Row) -> tuple[object, ...]:
    return row.job_id is None, row.cluster or "", row.job_id, row.namespace, natural(row.name)


class Queue:
    def __init__(self, access: Access, *, ended: bool, since: int | None = None) -> None:
        """With `ended`, groups whose pods have all stopped are shown too.

        So are those that have been deleted, if they ended after the Unix time `since`.
        """
        self._since = since
        self._access = access
        self._ended = ended
        self._owner_cache = OwnerCache(access.api)
        self._namespace_pools = NamespacePools(access)
        self._strays = StrayRecords(access)
        # By `row_key`, the last row without Slurm's details and with them.
        self._shown: dict[str, tuple[Row, Row]] = {}

    async def _changes(self, pods: Iterable[Pod]) -> list[Row]:
        groups: dict[str, list[Pod]] = defaultdict(list)
        target, pods = self._access.target, await self._strays.corrected([*pods])
        described = await with_workloads(self._access, self._owner_cache, pods)
        undecided = (pod.namespace for pod in described if not (pod.node or pod.job_ref))
        for pod in await self._namespace_pools.apply(described, undecided):
            groups[row_key(pod)].append(pod)
        current = {key: row_of(each, target.covers) for key, each in groups.items()}
        current = {key: row for key, row in current.items() if target.covers(row.cluster)}
        found = [
            _departed(self._shown.pop(key)[1], LEFT if key in groups else GONE)
            for key in self._shown.keys() - current.keys()
        ]
        changed = {
            key: row
            for key, row in current.items()
            if self._ended or key in self._shown or row.state not in _ENDED
            if row != self._shown.get(key, (None,))[0]
        }
        listed = await listings(self._access, (r for row in changed.values() for r in jobs_in(row)))
        for key, row in changed.items():
            self._shown[key] = row, with_listings(row, listed)
            found.append(self._shown[key][1])
        return sorted(found, key=_order)

    async def _first_rows(self, pods: Sequence[Pod], on_note: Callable[[str], None]) -> list[Row]:
        rows = await self._changes(pods)
        if self._ended:
            uids = {pod.uid for pod in pods}
            rows = await with_deleted(self._access, rows, uids, self._since, on_note)
        return sorted(rows, key=_order)

    async def rows(self, on_note: Callable[[str], None]) -> tuple[list[Row], list[PoolJobRow]]:
        access, pods = self._access, await our_pods(self._access)
        namespace = None if access.target.all_namespaces else access.namespace
        jobs = await pool_jobs(access, pods, namespace, on_note)
        return await self._first_rows(pods, on_note), jobs

    async def changes(self, on_note: Callable[[str], None]) -> AsyncIterator[list[Row]]:
        """Yields all rows first, and then each batch of rows that have changed."""
        access, store, changed = self._access, Store[Pod](), asyncio.Event()
        yield await self._first_rows(await our_pods(access), on_note)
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

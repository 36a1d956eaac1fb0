"""Makes the SlurmJob objects agree with the jobs, by one write at a time within the budget."""

import asyncio
import contextlib
import time
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

import structlog

from bridge.formats.slurm_jobs import API_PATH, RESOURCE
from bridge.k8s import slurm_jobs
from bridge.k8s.api import Api, ConflictError, KubeError, NotFoundError
from bridge.k8s.optional_informers import OptionalInformers
from bridge.k8s.slurm_jobs import SlurmJob
from bridge.k8s.store import Store
from bridge.model.native_job import NativeJob
from bridge.observe import metrics
from bridge.reconcile.mirror.budget import Budget
from bridge.reconcile.mirror.retries import Retries

log = structlog.get_logger()

_CONFLICT_SECONDS = 60
_WATCH_SECONDS = 30  # within which the watch must show what a write has returned

# For an object's name: its job and namespace, if it is to exist, and whether that is known yet.
Wanted = Callable[[str], tuple[tuple[NativeJob, str] | None, bool]]


class Objects:
    def __init__(self, api: Api, instance: str, budget: Budget, wanted: Wanted) -> None:
        self._api, self._instance, self._budget, self._wanted = api, instance, budget, wanted
        self._store = store = Store[SlurmJob](RESOURCE)
        store.subscribe(self._on_object)
        self.informers = OptionalInformers(api, [(API_PATH, slurm_jobs.slurm_job, store)])
        # By name and namespace. A write's reply counts until the watch shows something later.
        self._known: dict[str, dict[str, SlurmJob]] = defaultdict(dict)
        self._deleted: set[str] = set()  # UIDs of which the watch may still show older events
        self._queue = OrderedDict[str, None]()
        self._work = asyncio.Event()
        self.informers.listeners.append(self._work.set)
        self._retries: dict[tuple[str, str], Retries] = {}  # by namespace and verb

    @property
    def ours(self) -> Iterator[SlurmJob]:
        found = (each for copies in self._known.values() for each in copies.values())
        return (each for each in found if each.instance == self._instance)

    def check(self, names: Iterable[str]) -> None:
        self._queue |= dict.fromkeys(names)
        if self._queue:
            self._work.set()

    def _on_object(self, before: SlurmJob | None, after: SlurmJob | None) -> None:
        if after and after.uid not in self._deleted:
            known = self._known[after.name].get(after.namespace)
            if known is None or after.version > known.version:
                self._known[after.name][after.namespace] = after
                self.check([after.name])
        elif before and not after:
            self._forget(before)
            self.check([before.name])

    def _forget(self, gone: SlurmJob) -> None:
        copies = self._known[gone.name]
        if (known := copies.get(gone.namespace)) and known.uid == gone.uid:
            del copies[gone.namespace]
        if not copies:
            del self._known[gone.name]

    async def run(self) -> None:
        while await self._work.wait():
            self._work.clear()
            while self._queue and not self.informers.error:
                await self._budget.give_way()
                await self._reconcile(self._queue.popitem(last=False)[0])
                await asyncio.sleep(0)

    async def _reconcile(self, name: str) -> None:
        wanted, is_known = self._wanted(name)
        if not is_known:
            return
        job, namespace = wanted or (None, None)
        for copy in [*self._known.get(name, {}).values()]:
            if copy.instance == self._instance and copy.namespace != namespace:
                await self._write(name, copy.namespace, copy, None)
        if job and namespace:
            known = self._known.get(name, {}).get(namespace)
            if known and known.instance not in (self._instance, None):
                return  # another instance shows a job under this name
            goal = (self._instance, job.cluster, slurm_jobs.digest_of(slurm_jobs.status_of(job)))
            if not known or (known.instance, known.cluster, known.digest) != goal:
                await self._write(name, namespace, known, job)

    async def _write(
        self, name: str, namespace: str, known: SlurmJob | None, job: NativeJob | None
    ) -> None:
        """A quota that refuses new objects holds up no other namespace, and no other verb."""
        key = namespace, "delete" if job is None else "patch" if known else "create"
        retries = self._retries.get(key) or Retries(self.check)
        if retries.holds(name):
            return
        began = time.monotonic()
        try:
            await self._send(namespace, known, job)
        except KubeError as error:
            metrics.RECONCILE_ERRORS.labels("mirror").inc()
            if isinstance(error, ConflictError):  # the watch will show the object that is there
                asyncio.get_running_loop().call_later(_CONFLICT_SECONDS, self.check, [name])
            else:
                if not retries.failures:
                    log.warning("cannot write a SlurmJob", namespace=namespace, error=str(error))
                self._retries[key] = retries
                retries.note_failure(name)
        else:
            if not retries.is_waiting:
                self._retries.pop(key, None)
        await self._budget.rest(time.monotonic() - began)

    async def _send(self, namespace: str, known: SlurmJob | None, job: NativeJob | None) -> None:
        if job is None:
            if known:
                await self._delete(known)
            return
        if known:
            written = await slurm_jobs.update(self._api, known, self._instance, job)
        else:
            written = await slurm_jobs.create(self._api, namespace, self._instance, job)
        # What was sent counts, or a field that an older CRD drops would be written for ever.
        digest = slurm_jobs.digest_of(slurm_jobs.status_of(job))
        latest = self._known[written.name].get(namespace)
        if latest is None or latest.version <= written.version:
            self._known[written.name][namespace] = replace(written, digest=digest)
            asyncio.get_running_loop().call_later(_WATCH_SECONDS, self._confirm, written)

    def _confirm(self, written: SlurmJob) -> None:
        """An object that came and went during a gap in the watch shows in no event or list."""
        if self._store.get(written.uid) is None:
            self._forget(written)
            self.check([written.name])

    async def _delete(self, known: SlurmJob) -> None:
        with contextlib.suppress(NotFoundError, ConflictError):
            await slurm_jobs.delete(self._api, known)
        self._deleted.add(known.uid)
        self._forget(known)
        asyncio.get_running_loop().call_later(_WATCH_SECONDS, self._deleted.discard, known.uid)

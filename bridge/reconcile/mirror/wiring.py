"""Joins the parts of the mirror, and says how many jobs it shows and leaves out."""

import asyncio
import contextlib
import functools
import secrets
import time
from collections.abc import Callable, Mapping

import structlog

from bridge.formats import slurm_jobs
from bridge.k8s.api import Api, KubeError
from bridge.k8s.namespace_cache import NamespaceCache
from bridge.model.backend import Backend
from bridge.model.mirror import MirrorPolicy
from bridge.model.native_job import NativeJob
from bridge.model.text import counted, timestamp
from bridge.observe import metrics
from bridge.observe.by_cluster import working_for
from bridge.reconcile.mirror.budget import Budget
from bridge.reconcile.mirror.namespaces import Owners
from bridge.reconcile.mirror.objects import Objects
from bridge.reconcile.mirror.reader import Reader
from bridge.reconcile.mirror.selection import Key, Selection

log = structlog.get_logger()

_TICK = 1.0
_RESTART_SECONDS = 60
_EVENT_SECONDS = 600  # between two events on one namespace


class Mirror:
    def __init__(
        self,
        policy: MirrorPolicy,
        api: Api,
        backends: Mapping[str, Backend],
        namespaces: NamespaceCache,
        pods_wait: Callable[[], bool],
    ) -> None:
        self._policy, self._api, self._namespaces = policy, api, namespaces
        self._budget = budget = Budget(policy.rate, policy.list_share, pods_wait)
        self._readers = {
            name: Reader(backends[name].native_jobs(), budget, policy.ended_seconds)
            for name in policy.clusters
        }
        self._objects = Objects(api, policy.instance, budget, self._wanted)
        self._selection = Selection(policy.max_jobs)
        self._owners: dict[str, Owners] = {}
        self._names: frozenset[str] | None = None  # of the namespaces that `_owners` knows
        self._placed: dict[Key, str | None] = {}
        self._told: dict[str, tuple[int, float]] = {}  # by namespace: how many, and when
        self._was_capped = False
        for name, reader in self._readers.items():
            reader.on_job = functools.partial(self._place, name)
            reader.is_shown = functools.partial(self._is_shown, name)

    def _is_shown(self, cluster: str, job_id: int) -> bool:
        return self._selection.namespace_of((cluster, job_id)) is not None

    def _namespace_of(self, job: NativeJob) -> str | None:
        return self._owners[job.cluster].of(job) or self._policy.clusters[job.cluster].namespace

    def _place(self, cluster: str, job_id: int) -> None:
        job, key = self._readers[cluster].jobs.get(job_id), (cluster, job_id)
        self._selection.set(key, job, namespace := self._namespace_of(job) if job else None)
        if job:
            self._placed[key] = namespace
        else:
            self._placed.pop(key, None)

    def _wanted(self, name: str) -> tuple[tuple[NativeJob, str] | None, bool]:
        job_id = slurm_jobs.job_id_in(name)
        for cluster, reader in self._readers.items():
            if job_id is not None and slurm_jobs.object_name(cluster, job_id) == name:
                if reader.is_unknown(job_id) or self._selection.is_unsettled((cluster, job_id)):
                    return None, False
                namespace = self._selection.namespace_of((cluster, job_id))
                return (reader.jobs[job_id], namespace) if namespace else None, True
        return None, True

    def _follow_namespaces(self) -> None:
        """Without the right to list namespaces, only those that `tenants` names are known."""
        tenancies = {name: each.tenancy for name, each in self._policy.clusters.items()}
        named = (t.pattern for each in tenancies.values() for t in each.tenants)
        listed = (each.name for each in self._namespaces.store.all)
        names = frozenset((n for n in named if "*" not in n) if self._namespaces.error else listed)
        if names == self._names:
            return
        self._names = names
        self._told = {name: each for name, each in self._told.items() if name in names}
        self._owners = {name: Owners(each, name, names) for name, each in tenancies.items()}
        for (cluster, job_id), namespace in [*self._placed.items()]:
            if self._namespace_of(self._readers[cluster].jobs[job_id]) != namespace:
                self._place(cluster, job_id)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._objects.informers.run())
            await self._wait_for_objects()
            self._follow_namespaces()
            for name, reader in self._readers.items():
                ours = (each.name for each in self._objects.ours if each.cluster == name)
                reader.inherit(filter(None, map(slurm_jobs.job_id_in, ours)))
                with working_for(name):
                    tasks.create_task(reader.run())
            tasks.create_task(self._objects.run())
            log.info("mirroring native jobs")
            if not any(e.namespace or e.tenancy.tenants for e in self._policy.clusters.values()):
                log.warning("no native job has a namespace", mend="set mirrorNamespace or tenants")
            while True:
                await self._tick()
                await asyncio.sleep(_TICK)

    async def _wait_for_objects(self) -> None:
        informers = self._objects.informers

        def report() -> None:
            if informers.error:
                fix = "apply manifests/crds and manifests/rbac.yaml, or upgrade the chart"
                log.warning("native jobs are not mirrored", cause=informers.error, mend=fix)

        informers.listeners.append(report)
        await informers.synced()
        while informers.error:  # noqa: ASYNC110
            await asyncio.sleep(_TICK)

    async def _tick(self) -> None:
        await self._budget.give_way()
        self._follow_namespaces()
        changed = self._selection.settle()
        self._objects.check(slurm_jobs.object_name(*key) for key in changed)
        for cluster in {key[0] for key in changed if self._is_shown(*key)}:
            self._readers[cluster].refresh.note_shown()
        left_out = self._selection.left_out
        hidden, placed = sum(left_out.values()), len(self._selection)
        metrics.MIRROR_JOBS.labels("shown").set(placed - hidden)
        metrics.MIRROR_JOBS.labels("over_cap").set(hidden)
        metrics.MIRROR_JOBS.labels("no_namespace").set(len(self._placed) - placed)
        if hidden and not self._was_capped:
            log.warning("the mirror has reached mirrorMaxJobs", cap=self._policy.max_jobs)
        self._was_capped = bool(hidden)
        for namespace, count in left_out.items():
            await self._tell(namespace, count)

    async def _tell(self, namespace: str, count: int) -> None:
        """Those who list the objects must be able to learn that some are missing."""
        told, at = self._told.get(namespace, (0, float("-inf")))
        if count == told or (began := time.monotonic()) < at + _EVENT_SECONDS:
            return
        self._told[namespace], now = (count, began), timestamp(time.time())
        event = {
            "metadata": {"name": f"{namespace}.{secrets.token_hex(8)}"},
            "involvedObject": {
                "apiVersion": "v1", "kind": "Namespace", "name": namespace, "namespace": namespace,
            },
            "type": "Warning",
            "reason": "MirrorFull",
            "message": (
                f"The SlurmJobs here leave out {counted(count, 'native job')}, because the bridge "
                f"shows at most {self._policy.max_jobs} in all. The admin can raise mirrorMaxJobs."
            ),
            "source": {"component": self._policy.instance},
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        }  # fmt: skip
        with contextlib.suppress(KubeError):
            await self._api.call("POST", f"/api/v1/namespaces/{namespace}/events", event)
        await self._budget.rest(time.monotonic() - began)


async def keep_mirror(make: Callable[[], Mirror]) -> None:
    """No fault of the mirror's may stop the scheduling."""
    while True:
        try:
            await make().run()
        except Exception:
            log.exception("the mirror has failed; will start it again")
            await asyncio.sleep(_RESTART_SECONDS)

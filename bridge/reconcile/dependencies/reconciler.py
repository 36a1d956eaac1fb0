"""Removes the scheduling gate of each pod whose Job's dependency is met.

Slurm cannot do this, since a placeholder job may be replaced, and always ends as CANCELLED. A
pod gets no job while it has the gate. The queue's key is a namespace.
"""

import asyncio
import contextlib
import math
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence

import structlog
from cachetools import TTLCache

from bridge.formats.dependency_record import Condition, Record, Result
from bridge.formats.names import DEPENDENCY_GATE, WAITING_FOR_ANNOTATION
from bridge.formats.versions import Unreadable
from bridge.k8s import batch_jobs
from bridge.k8s.api import Api, ConflictError, NotFoundError, RejectedError
from bridge.k8s.batch_jobs import BatchJob
from bridge.k8s.cache import Cache
from bridge.k8s.informer import Informer
from bridge.k8s.store import Store
from bridge.k8s.writes import Writer
from bridge.model.backend import Backend
from bridge.model.job_progress import JobProgress
from bridge.model.pod import Pod
from bridge.model.reasons.base import Reason
from bridge.model.reasons.dependencies import DependencyUnreadable, NeverSatisfied
from bridge.reconcile.dependencies.namespace_jobs import NamespaceJobs
from bridge.reconcile.dependencies.native_jobs import NativeJobs
from bridge.reconcile.parallel import in_parallel
from bridge.reconcile.queue import WorkQueue
from bridge.workloads.dependencies import Dependency

log = structlog.get_logger()

_WORKERS = 4
_POD_SECONDS = 1  # between looks at pods that are about to start or stop
_RETRY_SECONDS = 5
_DELETED_SECONDS = 3600
_DELETED_UNSEEN = Result(unknown="that job was deleted before the bridge saw how it ended")


def _is_waiting(job: BatchJob) -> bool:
    return bool(job.record_text) and not job.state.has_ended


def _open_conditions(record: Record) -> list[Condition]:
    if record.any_of and record.met and min(record.met.values()) <= time.time():
        return []
    return [each for at, each in enumerate(record.conditions) if at not in record.met]


class DependencyReconciler:
    def __init__(self, api: Api, cache: Cache, backends: Mapping[str, Backend]) -> None:
        """Create it before the cache runs."""
        self._api, self._pods, self._writer = api, cache.pods, Writer(api, cache)
        self._queue = WorkQueue("dependency", self._reconcile)
        self._natives = {name: NativeJobs(each, self._queue.add) for name, each in backends.items()}
        self._jobs: Store[BatchJob] = Store("jobs")
        self._jobs_in = self._jobs.index(lambda job: job.namespace)
        self._informer = Informer(
            api, "jobs", "", batch_jobs.batch_job, self._jobs, prefix=batch_jobs.PREFIX
        )
        self._deleted = TTLCache[str, BatchJob](math.inf, _DELETED_SECONDS, time.monotonic)
        self._gated: dict[str, set[str]] = {}  # the UIDs of pods, by that of their Job
        self._waiting: set[str] = set()  # the namespaces in which some condition is open
        self._unrecorded = TTLCache[str, Record](math.inf, _DELETED_SECONDS, time.monotonic)
        self._is_needed = asyncio.Event()
        self._jobs.subscribe(self._on_job)
        cache.pods.subscribe(self._on_pod)

    async def run(self) -> None:
        """Jobs are watched only once some pod has had the gate."""
        await self._is_needed.wait()
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._informer.run())
            for each in self._natives.values():
                tasks.create_task(each.run())
            await self._informer.synced.wait()
            await self._queue.run(_WORKERS)

    def _on_pod(self, before: Pod | None, after: Pod | None) -> None:
        if before and before.gates and before.controller:
            self._gated.get(uid := before.controller.uid, set()).discard(before.uid)
            if not self._gated.get(uid, True):
                del self._gated[uid]
        if after and DEPENDENCY_GATE in after.gates and after.controller and not after.done:
            self._gated.setdefault(after.controller.uid, set()).add(after.uid)
            self._is_needed.set()
            if before is None:
                self._queue.add(after.namespace)

    def _on_job(self, before: BatchJob | None, after: BatchJob | None) -> None:
        if (job := after or before) is None:
            return
        if job.namespace in self._waiting or _is_waiting(job):
            self._queue.add(job.namespace)
        # A new list shows that a Job has gone, but not how far it had got by then.
        if after is None and (job.state.has_ended or not self._informer.is_listing):
            self._deleted[job.uid] = job

    async def _reconcile(self, namespace: str) -> float | None:
        self._waiting.add(namespace)  # so that no change during this turn is missed
        jobs = self._jobs_in(namespace)
        view, times = NamespaceJobs(namespace, jobs, self._pods.all), [math.inf]
        conditions: list[Condition] = []
        for job in filter(_is_waiting, jobs):
            if isinstance(job.record, Record):
                conditions += _open_conditions(job.record)
            try:
                times.append(await self._advance(job, view))
            except (ConflictError, NotFoundError):  # the cache was behind
                times.append(time.time() + _POD_SECONDS)
            except Exception as error:  # noqa: BLE001 - one bad Job must not stop the others
                self._jobs.failures.report(job.uid, f"{namespace}/{job.name}", "dependency", error)
                times.append(time.time() + _RETRY_SECONDS)
        self._poll(namespace, conditions)
        if not conditions:
            self._waiting.discard(namespace)
        seconds = min(min(times) - time.time(), _POD_SECONDS if view.waits_on_pods else math.inf)
        return max(seconds, 0) if seconds < math.inf else None

    def _cluster_of(self, condition: Condition) -> str:
        """With only one cluster, an id needs no name."""
        [first, *others] = self._natives
        return condition.cluster or ("" if others else first)

    def _poll(self, namespace: str, conditions: Sequence[Condition]) -> None:
        job_ids = defaultdict(set)
        for each in (each for each in conditions if each.job_id):
            job_ids[self._cluster_of(each)].add(each.job_id)
        for name, natives in self._natives.items():
            natives.want(namespace, job_ids[name])

    async def _advance(self, job: BatchJob, view: NamespaceJobs) -> float:
        """Returns the Unix time at which to look again, even if nothing has changed by then."""
        if isinstance(job.record, Unreadable):
            await self._explain(self._gated_pods(job), DependencyUnreadable(job.record))
        if not isinstance(record := self._unrecorded.get(job.uid, job.record), Record):
            return math.inf
        conditions = _open_conditions(record)
        # Of several conditions on one job, `after` asks the most, and so comes last.
        named = sorted((c for c in conditions if c.kind != "singleton"), key=lambda c: c.kind)
        by_job = {each.key: each for each in reversed(named)}
        dependency = Dependency(
            record,
            {key: await self._progress(each, record, view) for key, each in by_job.items()},
            is_alone=len(named) < len(conditions) and view.is_alone(job),
            now=int(time.time()),
        )
        if (updated := dependency.updated_record()) != record:
            await self._record(job, updated)
        return await self._release(job, dependency)

    async def _progress(
        self, condition: Condition, record: Record, view: NamespaceJobs
    ) -> JobProgress | None:
        result = record.results.get(condition.key)
        if not condition.uid:
            return JobProgress.of(result) if result else self._native_progress(condition)
        if job := view.by_uid.get(condition.uid):
            return view.with_bound_pods(job) if condition.kind == "after" else job.progress
        if view.is_stopping(condition.uid):
            return None
        if (deleted := self._deleted.get(condition.uid)) and deleted.namespace == view.namespace:
            return JobProgress.of(deleted.progress.result)
        if result is None and await self._exists(view.namespace, condition):
            return None
        return JobProgress.of(result or _DELETED_UNSEEN)

    def _native_progress(self, condition: Condition) -> JobProgress | None:
        if natives := self._natives.get(self._cluster_of(condition)):
            return natives.known.get(condition.job_id)
        choices = " or ".join(f"{name}/{condition.job_id}".lstrip("/") for name in self._natives)
        return JobProgress.hidden(f"the bridge cannot tell that job's cluster; write {choices}")

    async def _exists(self, namespace: str, condition: Condition) -> bool:
        """Only a direct answer proves that a Job has gone."""
        with contextlib.suppress(NotFoundError):
            raw = await self._api.call("GET", batch_jobs.path(namespace, condition.name))
            return bool(raw["metadata"]["uid"] == condition.uid)
        return False

    async def _record(self, job: BatchJob, record: Record) -> None:
        try:
            self._jobs.advance(await batch_jobs.write_record(self._api, job, record))
            self._unrecorded.pop(job.uid, None)
        except (ConflictError, NotFoundError):
            raise
        except RejectedError as error:  # such as by the role of an earlier release
            self._unrecorded[job.uid] = record
            log.warning("a dependency may not survive a restart", job=job.name, error=str(error))

    def _gated_pods(self, job: BatchJob) -> list[Pod]:
        return [pod for uid in self._gated.get(job.uid, ()) if (pod := self._pods.get(uid))]

    async def _release(self, job: BatchJob, dependency: Dependency) -> float:
        by_task = any(each.kind == "aftercorr" for each in dependency.record.conditions)
        groups = defaultdict(list)
        for pod in self._gated_pods(job):
            groups[job.task_of(pod) if by_task else None].append(pod)
        due, later = list[Pod](), math.inf
        for task, pods in groups.items():
            verdict = dependency.due(task)
            if not isinstance(verdict, NeverSatisfied):
                due += pods if verdict <= dependency.now else ()
                later = min(later, verdict if verdict > dependency.now else math.inf)
            # A task that can never run would count towards the array's limit for ever.
            elif dependency.record.cancels or (by_task and job.is_throttled):
                await self._cancel(pods, verdict)
            else:
                await self._explain(pods, verdict)
        await in_parallel(lambda pod: self._writer.drop_gates(pod, [DEPENDENCY_GATE]), due)
        return later

    async def _explain(self, pods: Sequence[Pod], reason: Reason) -> None:
        text = str(reason)
        stale = [pod for pod in pods if pod.annotations.get(WAITING_FOR_ANNOTATION) != text]
        await in_parallel(
            lambda pod: self._writer.annotate(pod, WAITING_FOR_ANNOTATION, text), stale
        )

    async def _cancel(self, pods: Sequence[Pod], reason: NeverSatisfied) -> None:
        async def delete(pod: Pod) -> None:
            log.info("deleting a pod", pod=pod.path, cause=str(reason))
            await self._writer.evict(pod, "DependencyNeverSatisfied", str(reason))

        await in_parallel(delete, pods)

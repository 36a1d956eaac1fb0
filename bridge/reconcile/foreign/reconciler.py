"""Keeps one job on each node where Slurm would otherwise grant room that kubelet does not have.

Such a job also keeps exclusive jobs off its node. So it is made only when our pods could overfill
the node, and goes when they have left. Losing one costs a job that is given back, never safety.
"""

import asyncio
import contextlib
import secrets
import time
from collections.abc import Collection
from dataclasses import dataclass, replace

import structlog

from bridge.formats.keys import FOREIGN
from bridge.k8s.cache import Cache
from bridge.model.backend import Backend
from bridge.model.backoff import backoff
from bridge.model.errors import BackendError, RefusalCause, RefusedError
from bridge.model.job import TOP_PRIORITY, Job, JobMeta, Phase, Request, Sharing
from bridge.model.pod import Pod
from bridge.model.policy import Policy
from bridge.model.reasons.base import Code
from bridge.model.resources import Size
from bridge.observe import metrics
from bridge.placement.free_capacity import Task
from bridge.reconcile.foreign.index import RoomIndex
from bridge.reconcile.pod_jobs import jobs_of
from bridge.reconcile.queue import WorkQueue

log = structlog.get_logger()

_NOTHING = Size()
_WAIT_SECONDS = 5  # the longest that a pod's request waits for these jobs
_LOOK_SECONDS = 5
_RESIZE_SECONDS = 10  # each change of size leaves a job record
_PENDING_SECONDS = 30
_IDLE_SECONDS = 60  # alone on its node, while jobs of ours are queued that it may be in the way of
_LONGEST_PAUSE = 3600


@dataclass(frozen=True)
class _Cause:
    """The pods' job that a node's job is made for, which must be able to share the node with it."""

    partition: str
    sharing: Sharing
    mcs_label: str | None
    task: Task | None = None

    @classmethod
    def of(cls, meta: JobMeta, pod: Pod | None = None) -> "_Cause":
        asked, label = meta.components[0], meta.spec.get("mcs_label")
        pods = 1 if asked.packed else -(-asked.members // asked.nodes)
        task = Task.of(asked.size, pod, pods) if pod else None
        return cls(meta.partition, meta.sharing, str(label) if label else None, task)


@dataclass
class _Memory:
    """Of one node."""

    wanted: _Cause | None = None
    task: Task | None = None  # of the latest cause
    covered: bool = False  # its job stands for all that is unseen
    not_before: float = float("-inf")  # for a new job
    idle_until: float = float("-inf")  # for a new job, unless our pods are on the node
    requested_at: float = float("-inf")
    idle_since: float | None = None
    idle_spells: int = 0  # in a row
    failures: int = 0


class ForeignPodReconciler:
    def __init__(self, policy: Policy, slurm: Backend, cache: Cache) -> None:
        self._policy = policy
        self._slurm = slurm
        self._cache = cache
        self._rooms = RoomIndex(policy, slurm.nodes, cache, self._on_room)
        self._asked_at = float("-inf")  # when a pod last asked for a job
        self._memories: dict[str, _Memory] = {}
        self._placing: set[str] = set()
        self._placed = asyncio.Event()
        self._user: str | None = None  # the token's own
        self.queue = WorkQueue("foreign", self._reconcile)
        cache.pods.subscribe(self._on_pod)
        slurm.on_group(self._on_group)

    def _on_room(self, name: str) -> None:
        if name in self._memories:
            self._memories[name].covered = False
            self.queue.add(name)

    def _on_group(self, key: str) -> None:
        if key.startswith(FOREIGN):
            self.queue.add(key.removeprefix(FOREIGN))

    def _on_pod(self, before: Pod | None, after: Pod | None) -> None:
        """A pod that its job's node cannot take shows what all the queued ones would meet."""
        if not (after and after.unbound and after.waiting) or (
            before and before.waiting == after.waiting
        ):
            return
        for job in (
            jobs_of(after, self._slurm) if after.waiting.reason == Code.WAITING_FOR_NODE else ()
        ):
            cause = _Cause.of(job.meta, after)
            for name in filter(self._is_overfilled, job.shares):
                self._want(name, cause)
            self._cover(cause, ())

    def _is_overfilled(self, name: str) -> bool:
        """Whatever the mix of sizes on it, which the index does not know."""
        if (left := self._rooms.remainder(name)) is None:
            return False
        standing = Size.total(job.shares.get(name, _NOTHING) for job in self._jobs(name))
        ours = self._slurm.usage.get(name, _NOTHING) - standing
        return not (ours + left.unseen(self._rooms.our_pods(name))).fits(left.machine.size)

    async def before(self, request: Request, meta: JobMeta) -> None:
        """Comes before each request for a job, so that Slurm knows of the room by then."""
        pod = self._cache.pods.get(meta.members[0].uid) if meta.members else None
        if pod is None or request.recovers or request.priority == 0 or request.sharing == "node":
            return
        self._asked_at = time.monotonic()
        self._cover(_Cause.of(meta, pod), request.excluded, insist=request.packed)
        if self._placing:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_WAIT_SECONDS):
                    await self._placed.wait()

    def _cover(self, cause: _Cause, excluded: Collection[str], *, insist: bool = False) -> None:
        """Ask for a job on each node that our running and queued jobs could overfill.

        A packed gang insists, even where the last such job stood idle: it may fit in no other way.
        """
        if not (task := cause.task) or not (nodes := self._rooms.overstated(task, cause.partition)):
            return
        now, usage, due = time.monotonic(), self._slurm.usage, []
        coming = task.count_in(self._slurm.demand(cause.partition))
        for name, places, hides_much in nodes:
            memory, used = self._memories.get(name), usage.get(name)
            if memory and (memory.covered or now < memory.not_before):
                continue
            # Where little is unseen, a job or two that are given back cost less than a job here.
            paused = memory and now < memory.idle_until and not insist
            if used is None and (paused or not hides_much):
                continue
            if (native := self._native(name)).cpus:
                used = native + used if used else native
            if coming + (task.count_in(used) if used else 0) > places:
                due.append(name)
        for name in set(due).difference(excluded) if due else ():
            self._want(name, cause)

    def _native(self, name: str) -> Size:
        status = self._slurm.nodes.status(name)
        return status.native if status else _NOTHING

    def _want(self, name: str, cause: _Cause) -> None:
        # With a label it could not join native jobs, and might preempt them.
        shares = cause.sharing == "any" or (
            cause.sharing == "label" and not self._native(name).cpus
        )
        if not (shares and self._policy.foreign_pod_jobs) or name in self._placing:
            return
        memory = self._memories.setdefault(name, _Memory())
        if not memory.failures or time.monotonic() >= memory.not_before:
            memory.wanted, memory.task = cause, cause.task
            self._begin_placing(name)
            self.queue.add(name)

    def _begin_placing(self, name: str) -> None:
        self._placing.add(name)
        self._placed.clear()

    async def _reconcile(self, name: str) -> float | None:
        memory = self._memories.setdefault(name, _Memory())
        wanted, memory.wanted = memory.wanted, None
        try:
            if self._slurm.outage is None:
                await self._adjust(name, memory, wanted)
        finally:
            if memory.wanted is None:
                self._placing.discard(name)
            if not self._placing:
                self._placed.set()
        if self._jobs(name) or time.monotonic() < max(memory.not_before, memory.idle_until):
            return _LOOK_SECONDS
        if memory.wanted is None and not (memory.failures or memory.idle_spells):
            del self._memories[name]
        return None

    def _jobs(self, name: str) -> list[Job]:
        live = (job for job in self._slurm.jobs(FOREIGN + name) if job.live)
        return sorted(live, key=lambda job: (job.phase is not Phase.RUNNING, job.id))

    def _size(self, name: str, task: Task | None) -> tuple[Size | None, bool]:
        """Of the job that the node should have, and whether that stands for all that is unseen."""
        left, status = self._rooms.remainder(name), self._slurm.nodes.status(name)
        if left is None or status is None or not self._policy.foreign_pod_jobs:
            return None, False
        ours = self._rooms.our_pods(name)
        bound = {job.id: job for pod in ours for job in jobs_of(pod, self._slurm) if job.live}
        used = Size.total(job.shares.get(name, _NOTHING) for job in bound.values()) + status.native
        size = left.job_size(ours, left.machine.size - used, task)
        return size, size is not None and size == left.job_size(ours, left.machine.size, task)

    def _has_outlived_its_use(self, name: str, job: Job, memory: _Memory, now: float) -> bool:
        if job.phase is not Phase.RUNNING:
            memory.requested_at = now if memory.requested_at < 0 else memory.requested_at
            if overdue := now - memory.requested_at > _PENDING_SECONDS:
                self._fail(name, memory, f"it does not start ({job.reason or job.state})")
            return overdue
        share, left = job.shares.get(name, _NOTHING), self._rooms.remainder(name)
        if left and job.meta.components[0].size.cpus < left.machine.size.cpus <= share.cpus:
            self._fail(name, memory, "the partition gives each job all of a node", _LONGEST_PAUSE)
            return True
        memory.failures = 0
        if self._slurm.usage.get(name, _NOTHING) != share:
            memory.idle_since, memory.idle_spells = None, 0
            return False
        memory.idle_since = now if memory.idle_since is None else memory.idle_since
        busy = self._slurm.demand(job.partition).cpus or now - self._asked_at < _LOOK_SECONDS
        if not busy or left is None or left.machine.unusable:
            return now - memory.idle_since >= _LOOK_SECONDS
        if now - memory.idle_since < _IDLE_SECONDS:
            return False
        memory.idle_spells += 1
        memory.idle_until = now + backoff(memory.idle_spells, _IDLE_SECONDS, _LONGEST_PAUSE)
        return True

    async def _adjust(self, name: str, memory: _Memory, wanted: _Cause | None) -> None:
        now, (size, whole), jobs = time.monotonic(), self._size(name, memory.task), self._jobs(name)
        spare, job = jobs[1:], next(iter(jobs), None)
        if job and (size is None or self._has_outlived_its_use(name, job, memory, now)):
            spare, job, wanted = jobs, None, None
        elif job and size and now - memory.requested_at >= _RESIZE_SECONDS:
            held = job.meta.components[0].size
            if not held.fits(size) or (wanted and held != size):  # it grows only on demand
                spare, wanted, job = jobs, wanted or _Cause.of(job.meta), None
                self._begin_placing(name)
        for each in spare:
            await self._slurm.release(each)
            metrics.JOBS_RELEASED.labels("foreign").inc()
        if wanted:
            memory.not_before = max(memory.not_before, now + 1)
        if wanted and size and job is None:
            await self._request(name, memory, size, wanted)
        held = next((each.meta.components[0].size for each in self._jobs(name)), _NOTHING)
        memory.covered = whole and size is not None and size.fits(held)

    async def _request(self, name: str, memory: _Memory, size: Size, cause: _Cause) -> None:
        left, inventory = self._rooms.remainder(name), self._slurm.nodes.inventory
        partitions = left and left.machine.partitions.intersection(cause.partition.split(","))
        if not (partitions and inventory):
            return
        if self._slurm.foreign_records >= max(1, self._policy.record_cap(inventory) // 2):
            self._fail(
                name, memory, "such jobs have half as many records as `maxJobRecords` allows"
            )
            return
        request = Request(
            name=f"other-pods/{name}",
            partition=min(partitions),
            cpus=size.cpus,
            memory_mib=size.memory_mib,
            gpus=size.gpus,
            gres=f"gres/gpu:{size.gpus}" if size.gpus else None,
            sharing=cause.sharing,
            mcs_label=cause.mcs_label,
            priority=TOP_PRIORITY,  # the room is taken already, so no job is overtaken
            required=(name,),
        )
        memory.requested_at, memory.idle_since = time.monotonic(), None
        try:
            try:
                await self._submit(name, replace(request, user=self._user))
            except RefusedError as error:
                if error.cause is not RefusalCause.NO_ACCOUNT:
                    raise
                # Where accounts are enforced, SlurmUser may have none. root always has one.
                await self._submit(name, replace(request, user="root"))
                self._user = "root"
        except BackendError as error:
            self._fail(name, memory, str(error))

    async def _submit(self, name: str, request: Request) -> None:
        meta = JobMeta(FOREIGN + name, secrets.token_hex(8), (), request.spec)
        await self._slurm.request(request, meta)

    def _fail(self, name: str, memory: _Memory, why: str, pause: float = 0) -> None:
        memory.failures += 1
        memory.not_before = time.monotonic() + (
            pause or backoff(memory.failures, _LOOK_SECONDS, 600)
        )
        log.warning("Slurm cannot be told of other schedulers' pods", node=name, error=why)

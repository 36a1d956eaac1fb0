"""Follows the job manager's journal, and keeps the cache of our jobs and of what others hold.

A job's user can write its attributes, so a record there proves nothing by itself. A job is ours
only if the instance's owner submitted it, which its J shows and no user can change.

Flux fails each running job when its broker restarts after a crash. Nobody has asked for the pods to
stop, so such a job counts as one that Flux no longer knows, and they get a new one.
"""

import asyncio
import contextlib
import errno
import time
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import replace

import structlog

from bridge.flux import jobspec, wire
from bridge.flux.connection import Connection, FluxRefusedError, parse
from bridge.flux.eventlog import FluxJob, to_job
from bridge.flux.frames import Message, shallow
from bridge.flux.nodes import FluxNodes
from bridge.formats import flux_ids
from bridge.model.backoff import backoff
from bridge.model.errors import UnreadableError
from bridge.model.job import Job, JobMeta, UnreadableJob
from bridge.model.job_cache import JobCache
from bridge.model.ownership import Owner
from bridge.observe import metrics

log = structlog.get_logger()

_END_OF_BACKLOG = -1
_KEPT_SECONDS = 60  # an ended job stays in the cache so long
_STORE_TRIES = 12  # over about 12 s


class Journal:
    def __init__(self, flux: Connection, owner: Owner, cache: JobCache, nodes: FluxNodes) -> None:
        self._flux, self._owner, self._cache, self._nodes = flux, owner, cache, nodes
        self.instance_owner = 0  # the UID
        self.jobs: dict[int, FluxJob] = {}  # all that are active, and our own that have just ended
        self.unreadable: dict[int, UnreadableJob] = {}
        self.natives_waiting: Counter[str] = Counter()  # by queue
        self.in_flight: dict[str, tuple[int, JobMeta]] = {}  # our submits: by record, the user
        self.on_change: Callable[[FluxJob], None] = lambda _: None  # of a job of ours
        self.on_claim: Callable[[int], None] = lambda _: None  # of a job that must be verified
        self.on_new_queue: Callable[[], None] = lambda: None  # Flux announces none itself
        self._metas: dict[int, JobMeta] = {}
        self._backlog: dict[int, FluxJob] | None = None

    async def follow(self) -> None:
        """Returns once the cache is current. A job that has ended or gone meanwhile is read."""
        self._backlog, claims = {}, list[int]()
        on_claim, self.on_claim = self.on_claim, claims.append
        try:
            self._flux.follow("job-manager.events-journal", {"full": False}, self._on_message)
            await self.catch_up()
        finally:
            self.on_claim = on_claim
        missing = [each.id for each in self._cache.all if each.live and each.id not in self.jobs]
        for job_id in claims + missing:
            with contextlib.suppress(UnreadableError):  # a job's user can bring that about
                await self.read(job_id)

    async def catch_up(self) -> float:
        """The job manager answers in order. Returns a time at which the cache was current."""
        began = time.monotonic()
        await self._flux.read("job-manager.ping", {}, wire.Empty)
        return began

    async def foresee_start(self, job_id: int) -> None:
        """The test executor refuses only guests, and prologs begin along with the allocation."""
        job = self.jobs.get(job_id)
        if job and job.hosts and job.is_test and job.user == self.instance_owner and not job.runs:
            await self.catch_up()
            if self.jobs.get(job_id) is job and not job.prologs:
                job.will_start = True
                self._publish(job)

    def _on_message(self, message: Message) -> None:
        try:
            entry = parse(message, wire.JournalEntry)
            if entry.id == _END_OF_BACKLOG:
                self._replace_all()
            elif self._backlog is not None:
                self._backlog[entry.id] = _updated(FluxJob(entry.id), entry)
            elif (job := self.jobs.get(entry.id)) or entry.jobspec:
                self._change(job or FluxJob(entry.id), entry)
        except (UnreadableError, ValueError) as error:  # one job must not stop the others
            metrics.UNREADABLE.labels("jobs").inc()
            log.warning("cannot read an event of a job", error=str(error))

    def _replace_all(self) -> None:
        backlog, self._backlog = self._backlog or {}, None
        for job in self.jobs.values():
            self._count(job, -1)
        self.jobs = backlog
        for job_id in [each for each in self.unreadable if each not in backlog]:
            self._forget(job_id)
        for job in backlog.values():
            self._identify(job)
            self._count(job, 1)
            self._publish(job)

    def _change(self, job: FluxJob, entry: wire.JournalEntry) -> None:
        is_new, before = job.id not in self.jobs, replace(job)
        self.jobs[job.id] = _updated(job, entry)
        if is_new:
            self._identify(job)
            if self._nodes.inventory and job.queue not in self._nodes.inventory.partitions:
                self.on_new_queue()
        if (before.hosts, before.is_freed, before.waits_for_nodes, before.queue) != (
            job.hosts, job.is_freed, job.waits_for_nodes, job.queue,
        ):  # fmt: skip
            self._count(before, -1)
            self._count(job, 1)
        if is_new or job != before:  # half of a job's events change nothing that we keep
            self._publish(job)
        if job.is_clean and job.id not in self._metas:
            del self.jobs[job.id]
            self._forget(job.id)

    def _count(self, job: FluxJob, step: int) -> None:
        """What native jobs hold, and wait for."""
        if job.id not in self._metas:
            self.natives_waiting[job.queue] += step * job.waits_for_nodes
            self._nodes.count_native({} if job.is_freed else job.shares(), step)

    def _identify(self, job: FluxJob) -> None:
        if known := self._metas.get(job.id):
            if (stated := self._owner.read(job.record)) and stated.nonce == known.nonce:
                return
            self._disown(job.id)  # a Flux that has lost its state can use an id again
        if not job.record:
            return
        user, meta = self.in_flight.get(job.record, (None, None))
        if meta and user == job.user:  # nobody could have copied it yet
            del self.in_flight[job.record]
            self._metas[job.id] = meta
        elif self._owner.read(job.record) or self._owner.unreadable(job.record):
            self.on_claim(job.id)

    def _publish(self, job: FluxJob, read_at: float | None = None) -> Job | None:
        if (meta := self._metas.get(job.id)) is None:
            if known := self.unreadable.get(job.id):
                self._set_unreadable(job.id, replace(known, live=not job.ending))
            return None
        if self._is_lost(job):
            self._disown(job.id)
            self._count(job, 1)
            self.on_change(job)
            return None
        earlier = self._cache.get(job.id)
        read_at = time.monotonic() if read_at is None else read_at
        current = replace(to_job(job, meta, self._owner.backend_cluster), read_at=read_at)
        self._cache.set(job.id, current)
        if not current.live and (earlier is None or earlier.live):
            asyncio.get_running_loop().call_later(_KEPT_SECONDS, self._expire, job.id)
        self.on_change(job)
        return current

    def _is_lost(self, job: FluxJob) -> bool:
        """The job's user could raise the same exception, but not in the owner's name."""
        return job.dropped_by == self.instance_owner

    def _disown(self, job_id: int) -> None:
        del self._metas[job_id]
        self._cache.set(job_id, None)

    def _expire(self, job_id: int) -> None:
        if (job := self._cache.get(job_id)) and not job.live:  # a crash can undo an ending
            self._forget(job_id)

    def _forget(self, job_id: int) -> None:
        if job_id in self._metas:
            self.jobs.pop(job_id, None)
            self._disown(job_id)
        self._set_unreadable(job_id, None)

    def _set_unreadable(self, job_id: int, job: UnreadableJob | None) -> None:
        before = self.unreadable.pop(job_id, None)
        if job:
            self.unreadable[job_id] = job
        groups = {each.group for each in (before, job) if each and each.group and before != job}
        for listener in self._cache.listeners:
            for group in groups:
                listener(group)

    async def _look_up(self, job_id: int, keys: Iterable[str]) -> wire.Lookup | None:
        try:
            body = {"id": job_id, "keys": [*keys], "flags": 0}
            return await self._flux.read("job-info.lookup", body, wire.Lookup)
        except FluxRefusedError as error:
            if error.errno == errno.ENOENT:
                return None
            raise

    async def _from_store(self, job_id: int) -> tuple[FluxJob, bool] | None:
        """A job as Flux has stored it, and whether the instance's owner submitted it."""
        tries = 0
        while (found := await self._look_up(job_id, ("J", "eventlog"))) is None:
            # The journal tells of a new job a moment before Flux has stored it.
            if job_id not in self.jobs or (tries := tries + 1) > _STORE_TRIES:
                return None
            await asyncio.sleep(backoff(tries, 0.02, 2))
        try:
            text, is_owners = jobspec.unwrap(found.signed)
            job = FluxJob(job_id)
            job.describe(wire.Jobspec.model_validate_json(shallow(text)))
            for line in found.eventlog.split("\n"):
                job.apply(wire.Event.model_validate_json(shallow(line.encode()) or '{"name":""}'))
            if job.allocated_at and (more := await self._look_up(job_id, ("R",))):
                job.allocate(wire.R.model_validate_json(more.r))
        except ValueError:
            raise UnreadableError(
                f"Flux's record of job {flux_ids.write(job_id)} cannot be read"
            ) from None
        return job, is_owners

    async def read(self, job_id: int) -> Job | None:
        """None if no job of ours has the id."""
        read_at = await self.catch_up()
        if job_id in self._metas and job_id in self.jobs:
            return self._publish(self.jobs[job_id], read_at)
        stored, is_owners = await self._from_store(job_id) or (FluxJob(job_id), False)
        active = self.jobs.get(job_id)
        if job_id in self._metas and active:  # another read has come first
            return self._publish(active, read_at)
        job = active or stored
        record = stored.record if is_owners and not self._is_lost(job) else ""
        if (meta := self._owner.read(record)) is None:
            self._forget(job_id)
            self._note_unreadable(job, record)
            return None
        if active:
            self._count(active, -1)
        else:  # the job manager has no such active job, whatever was last stored of it
            job.ending, job.is_freed = job.ending or "FAILED", True
        self._metas[job_id], self.jobs[job_id] = meta, job
        return self._publish(job, read_at)

    def _note_unreadable(self, job: FluxJob, record: str) -> None:
        if comment := self._owner.unreadable(record):
            log.warning("leaving a job alone", job=job.id, why=f"its record {comment.why}")
            group = comment.group if self._owner.is_named_in(comment) else None
            live = job.id in self.jobs and not job.ending
            self._set_unreadable(job.id, UnreadableJob(job.id, group, comment.why, live, {}))


def _updated(job: FluxJob, entry: wire.JournalEntry) -> FluxJob:
    if entry.jobspec:
        job.describe(entry.jobspec)
    for event in entry.events:
        job.apply(event)
    if entry.r:
        job.allocate(entry.r)
    return job

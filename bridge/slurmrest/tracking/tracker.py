"""Keeps the job cache up to date by polling `jobs/state/`, which lists only ids and states.

That list can be stale, so it only tells which jobs to read. The cache takes in the direct reads.
"""

import asyncio
import contextlib
import math
import time
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import replace

import httpx
from cachetools import TTLCache

from bridge.model.errors import UnreadableError
from bridge.model.job import Job, Phase
from bridge.model.job_cache import JobCache, names_of
from bridge.model.ownership import Owner
from bridge.slurmrest.api import replies, wire
from bridge.slurmrest.api.connection import Connection
from bridge.slurmrest.jobs.job_mapping import phase, translate
from bridge.slurmrest.jobs.read import fetch_job
from bridge.slurmrest.tracking.in_flight import InFlightRequests
from bridge.slurmrest.tracking.refresh_schedule import RefreshSchedule
from bridge.slurmrest.tracking.unreadable_jobs import UnreadableJobs

_SEARCH_SECONDS = 300
_SEARCH_READS_PER_POLL = 10
_DISAGREEMENT_SECONDS = 5
_READS_AT_ONCE = 4
_LONG_PASS = 50  # starts. By default a pass stops after 100 jobs, and the next is a minute away
_PASS_SECONDS = 2
_MAX_NEWEST, _NEW_SECONDS = 20, 300

StateList = dict[str, tuple[str, ...]]


class Tracker:
    def __init__(self, slurm: Connection, owner: Owner) -> None:
        self._slurm = slurm
        self._owner = owner
        self.cache = JobCache()
        self.unreadable = UnreadableJobs(self.cache, slurm.cluster)
        self.in_flight = InFlightRequests()
        self._schedule = RefreshSchedule()
        self._asked_at: dict[int, float] = {}  # when the read that is in the cache was sent
        self._listed: StateList = {}
        self._last_reply: tuple[bytes, StateList] = (b"", {})
        self._unchecked: set[int] = set()  # jobs that no list has agreed with since their last read
        self._unknown_ids: dict[int, float] = {}  # live ids never read, by when first listed
        self._ended: set[str] = set()  # ids of ours that had ended when a sweep first saw them
        self._newest: deque[tuple[int, float]] = deque(maxlen=_MAX_NEWEST)
        self._search_from = self._search_until = 0.0
        self._polling = asyncio.Lock()
        self.searched_at = 0.0
        self.polled_at = 0.0
        self.queue_is_empty = False
        self.natives_changed_at = 0.0
        self.native_queued_at = float("-inf")
        self.on_long_pass: Callable[[], None] = lambda: None
        self.on_other_job: Callable[[wire.Job], None] = lambda _: None  # of a direct read
        self._starts = (0, 0.0)  # how many jobs the latest pass started, and when it was seen
        self._ignored: set[int] = set()
        # Jobs that could not be decoded a moment ago, and are not read again yet.
        self._undecodable = TTLCache[int, bool](math.inf, _DISAGREEMENT_SECONDS, time.monotonic)

    @property
    def all(self) -> Collection[Job]:
        return self.cache.all

    @property
    def records(self) -> int:
        return len(self.all) + len(self._ended)

    @property
    def listed(self) -> int:
        """Everyone's jobs."""
        return len(self._listed)

    @property
    def states(self) -> StateList:
        """Of everyone's jobs. A change replaces the value."""
        return self._listed

    def search(self, since: float) -> None:
        """For some minutes, read each job that is listed from `since` on: one may be ours."""
        now = time.monotonic()
        self._search_from = min(self._search_from, since) if now < self._search_until else since
        self._search_until = now + _SEARCH_SECONDS

    def store(self, job_id: int, job: Job | None, asked_at: float) -> None:
        """Put an answer in the cache, unless that holds the answer to a later read."""
        if asked_at < self._asked_at.get(job_id, 0):
            return
        if job and job.phase is Phase.PENDING and job_id not in self._asked_at and self.polled_at:
            self._newest.append((job_id, asked_at))
        changed = self.cache.set(job_id, job)
        if job:
            self._asked_at[job_id] = asked_at
            self._schedule.note(job, asked_at, changed=changed)
            self._unchecked.add(job_id)
        else:
            self._asked_at.pop(job_id, None)
            self._schedule.drop(job_id)
        self._unknown_ids.pop(job_id, None)
        self._ended.discard(str(job_id))

    def _ours(self, found: Iterable[wire.Job], job_id: int, asked_at: float) -> Job | None:
        """Raises UnreadableError for a job that may be ours, but whose record we cannot read."""
        components = [each for each in found if each.leader == job_id]
        components.sort(key=lambda each: each.het_job_offset.number)
        if not components or (job := components[0]).job_id != job_id or job_id in self._ignored:
            return None
        meta = self._owner.read(job.admin_comment)
        known = self.cache.get(job.job_id)
        unreadable = None if meta else self._owner.unreadable(job.admin_comment)
        names_us = self._owner.is_named_in(unreadable)
        later = names_us and unreadable is not None and unreadable.why.later
        if not (meta or later) and known and known.sluid and known.sluid == job.step_id.sluid:
            meta = known.meta  # some sites' scripts overwrite the comment
        if unreadable and not meta:
            self.unreadable.note(components, unreadable, names_us=names_us)
            self.store(job_id, None, asked_at)
            raise UnreadableError(f"the admin_comment of job {job_id} {unreadable.why}")
        return translate(components, meta, self._slurm.cluster) if meta else None

    @contextlib.contextmanager
    def ignoring(self, job_id: int) -> Iterator[None]:
        """Meanwhile, a job that we do not know yet is not taken for ours, whatever its comment."""
        if self.cache.get(job_id) is None:
            self._ignored.add(job_id)
        try:
            yield
        finally:
            self._ignored.discard(job_id)

    def store_read(self, job_id: int, job: Job | None, asked_at: float) -> Job | None:
        """Store a direct read, and return what the cache then holds."""
        self.store(job_id, job and replace(job, read_at=time.monotonic()), asked_at)
        return self.cache.get(job_id)

    async def read(self, job_id: int) -> Job | None:
        asked_at = time.monotonic()
        found = await fetch_job(self._slurm, job_id)
        if (job := self._ours(found, job_id, asked_at)) is None and found:
            self.on_other_job(found[0])
        self.unreadable.forget(job_id)
        return self.store_read(job_id, job, asked_at)

    async def reread(self, job: Job) -> Job | None:
        """None if it has gone, even if another job of ours now has its id."""
        current = await self.read(job.id)
        return current if current and current.meta.nonce == job.meta.nonce else None

    async def _read_if_decodable(self, job_id: int) -> None:
        """A job that cannot be decoded stays as it was last known, and holds up no other."""
        if job_id not in self._undecodable:
            try:
                await self.read(job_id)
            except UnreadableError:
                self._unknown_ids.pop(job_id, None)
                self._undecodable[job_id] = True

    async def _read_all(self, ids: Collection[int]) -> None:
        """A few at a time, so that thousands do not delay every other call."""
        queue, errors = iter(ids), list[Exception]()

        async def work() -> None:
            for job_id in queue:
                try:
                    await self._read_if_decodable(job_id)
                except Exception as error:  # noqa: BLE001 - one job's must not stop the others'
                    errors.append(error)

        if ids:
            await asyncio.gather(*(work() for _ in range(min(len(ids), _READS_AT_ONCE))))
        if errors:
            raise errors[0]

    async def sweep(self, visit: Callable[[wire.Job], None] = lambda _: None) -> None:
        """Read the full list, which is large, to find live jobs of ours that we do not know."""
        asked_at, listed = time.monotonic(), StateList()
        heterogeneous: dict[int, list[wire.Job]] = defaultdict(list)
        found: list[Job] = []
        reused: list[int] = []  # a Slurm that has lost its jobs gives their ids out again

        def consider(components: list[wire.Job], job_id: int) -> None:
            if (known := self.cache.get(job_id)) is None:
                with contextlib.suppress(UnreadableError):
                    found.extend(filter(None, [self._ours(components, job_id, asked_at)]))
                return
            comment = components[0].admin_comment
            meta = self._owner.read(comment)
            if meta.nonce != known.meta.nonce if meta else self._owner.unreadable(comment):
                reused.append(job_id)

        def take(each: wire.Job) -> None:
            visit(each)
            listed[str(each.job_id)] = each.job_state
            if each.het_job_id.value:
                heterogeneous[each.leader].append(each)
            else:
                consider([each], each.job_id)

        await self._slurm.get("jobs/", replies.each_job(take), timeout_factor=10)
        for job_id, components in heterogeneous.items():
            consider(components, job_id)
        for job in (each for each in found if self.cache.get(each.id) is None):
            self.unreadable.forget(job.id)
            if job.live:
                self.store(job.id, job, asked_at)
            else:
                self._ended.add(str(job.id))
        await self._read_all(reused)
        if not self.polled_at:
            self._listed = listed
            self.search(asked_at)  # our predecessor's last request may still be on its way

    async def poll(self) -> None:
        async with self._polling:
            await self._poll()

    async def _decode_states(self, response: httpx.Response) -> StateList:
        """Most polls find the list as it was, and comparing costs far less than decoding."""
        status, content = response.status_code, await response.aread()
        jobs, meta, tail = content.rpartition(b'"meta"')
        if b'"job_id"' in jobs[:64] and jobs == self._last_reply[0]:
            replies.decode(status, b"{" + meta + tail, wire.Reply)
        else:
            self._last_reply = jobs, replies.decode(status, content, wire.JobStates).by_name
        return self._last_reply[1]

    async def _poll(self) -> None:
        began = time.monotonic()
        listed = await self._slurm.get("jobs/state/", self._decode_states)
        if listed is not self._listed:
            await self.in_flight.await_ids()
        before, self._listed = self._listed, listed
        if listed is not before:
            self._note_changes(before)
        self.polled_at = began
        outdated = []
        for job in filter(None, map(self.cache.get, sorted(self._unchecked))):
            if not job.live and str(job.id) not in listed:
                self.store(job.id, None, began)
            elif self._may_have_changed(job, before, began):
                outdated.append(job.id)
            elif all(n in listed and phase(listed[n]) is job.phase for n in names_of(job)):
                self._unchecked.remove(job.id)
        self._unchecked = {each for each in self._unchecked if each in self._asked_at}
        await self._read_all([*outdated, *self.unreadable.outdated(listed)])
        await self._search(began)

    def _note_changes(self, before: StateList) -> None:
        now, listed, ours = time.monotonic(), self._listed, self.cache.by_name
        self.queue_is_empty = not any("PENDING" in state for state in set(listed.values()))
        self._ended &= listed.keys()
        self._unchecked.update(ours[name] for name in before.keys() - listed if name in ours)
        started = 0
        for name, state in listed.items() - before.items():
            started += "RUNNING" in state and "PENDING" in before.get(name, ())
            if name in ours:
                self._unchecked.add(ours[name])
                continue
            if name not in self.in_flight:
                self.natives_changed_at = now
                self.native_queued_at = now if "PENDING" in state else self.native_queued_at
            if name.isdecimal() and name not in before and phase(state) is not Phase.ENDED:
                self._unknown_ids[int(name)] = now
        self._unknown_ids = {
            job_id: listed_at
            for job_id, listed_at in self._unknown_ids.items()
            if now - listed_at < 2 * _SEARCH_SECONDS
        }
        if started:
            self._note_starts(started, now)

    def _note_starts(self, count: int, now: float) -> None:
        earlier, at = self._starts
        self._starts = (count + earlier, at) if now - at < _PASS_SECONDS else (count, now)
        if self._starts[0] >= _LONG_PASS:
            self.on_long_pass()

    def _may_have_changed(self, job: Job, before: StateList, now: float) -> bool:
        """Does the list suggest that the cached job is out of date?"""
        for name in names_of(job):
            state = self._listed.get(name)
            if state and phase(state) is job.phase:
                if job.phase is Phase.RUNNING and state != before.get(name, state):
                    return True
            elif (state and state != before.get(name)) or now - job.read_at > _DISAGREEMENT_SECONDS:
                return True
        return False

    async def _search(self, began: float) -> None:
        unread = []
        if began < self._search_until:
            new = (job_id for job_id, at in self._unknown_ids.items() if at >= self._search_from)
            unread = [job_id for job_id in new if job_id not in self.in_flight]
            await self._read_all(unread[:_SEARCH_READS_PER_POLL])
        if len(unread) <= _SEARCH_READS_PER_POLL:
            self.searched_at = began

    async def poll_newest(self) -> None:
        """Between two polls of a long list, ask for the states of only our newest queued jobs."""
        since = time.monotonic() - _NEW_SECONDS
        jobs = (self.cache.get(job_id) for job_id, at in self._newest if at > since)
        if ids := [job.id for job in jobs if job and job.phase is Phase.PENDING]:
            query = "&".join(f"job_id={each}" for each in ids)  # a comma list is an error
            states = (await self._slurm.call("GET", f"jobs/state/?{query}", wire.JobStates)).by_name
            await self._read_all([each for each in ids if "RUNNING" in states.get(str(each), ())])

    async def refresh_next(self) -> None:
        """Read the one job that is most overdue."""
        now = time.monotonic()
        if (job_id := self._schedule.next(now)) and (job := self.cache.get(job_id)):
            self._schedule.note(job, now)  # or a job that cannot be read would starve the rest
            await self._read_if_decodable(job_id)

"""Follows all of our jobs with one cheap poll.

Lists can lag, so a list only tells which job to read. What we believe comes from direct reads.
"""

import asyncio
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from dataclasses import replace

from bridge.model.errors import OutcomeUnknownError, RefusedError
from bridge.model.job import Job, Phase
from bridge.observe import metrics
from bridge.slurmrest import wire
from bridge.slurmrest.comment import Owner
from bridge.slurmrest.connection import Connection
from bridge.slurmrest.jobs import phase, translate

NO_SUCH_JOB = 2017

_SEARCH_SECONDS = 300
_SEARCH_READS_A_POLL = 10
_DISAGREEMENT_SECONDS = 5
_REREAD_PENDING = (1, 10)  # soon after a change, and then less often
_REREAD_RUNNING = 60
_REREAD_PREEMPTIBLE = 0.9

State = tuple[str, ...]


class Tracker:
    def __init__(self, slurm: Connection, owner: Owner) -> None:
        self._slurm = slurm
        self._owner = owner
        self.listeners: list[Callable[[str], None]] = []
        self._jobs: dict[int, Job] = {}
        self._groups: dict[str, dict[int, Job]] = defaultdict(dict)
        self._changed_at: dict[int, float] = {}
        self._asked_at: dict[int, float] = {}  # when the read that we believe was sent
        self._listed: dict[str, State] = {}
        self._strangers: dict[int, float] = {}  # live ids never read, by when first listed
        self._ended: set[str] = set()  # ids of ours that had ended when a sweep first saw them
        self._rereads = 0
        self._search_from = self._search_until = 0.0
        self._polling = asyncio.Lock()
        self.searched_at = 0.0
        self.polled_at = 0.0
        self.queue_is_empty = False
        self.natives_changed_at = 0.0

    @property
    def all(self) -> Collection[Job]:
        return self._jobs.values()

    @property
    def records(self) -> int:
        return len(self._jobs) + len(self._ended)

    def of(self, group: str) -> list[Job]:
        return list(self._groups.get(group, {}).values())

    def search(self, since: float) -> None:
        """For some minutes, read each job that is listed from `since` on: one may be ours."""
        now = time.monotonic()
        self._search_from = min(self._search_from, since) if now < self._search_until else since
        self._search_until = now + _SEARCH_SECONDS

    def believe(self, job_id: int, job: Job | None, asked_at: float) -> None:
        """Take in an answer, unless one to a later question has overtaken it."""
        if asked_at < self._asked_at.get(job_id, 0):
            return
        before = self._jobs.pop(job_id, None)
        if before:
            del self._groups[before.claim.group][job_id]
            if not self._groups[before.claim.group]:
                del self._groups[before.claim.group]
        if job:
            self._jobs[job_id] = self._groups[job.claim.group][job_id] = job
            self._asked_at[job_id] = asked_at
            if job != before:
                self._changed_at[job_id] = asked_at
        else:
            self._asked_at.pop(job_id, None)
            self._changed_at.pop(job_id, None)
        self._strangers.pop(job_id, None)
        self._ended.discard(str(job_id))
        if job != before:
            for group in {each.claim.group for each in (before, job) if each}:
                for listener in self.listeners:
                    listener(group)

    def _ours(self, found: Iterable[wire.Job], job_id: int) -> Job | None:
        components = [each for each in found if each.leader == job_id]
        components.sort(key=lambda each: each.het_job_offset.number)
        if not components or (job := components[0]).job_id != job_id:
            return None
        claim = self._owner.read(job.admin_comment)
        known = self._jobs.get(job.job_id)
        if not claim and known and known.sluid and known.sluid == job.step_id.sluid:
            claim = known.claim  # some sites' scripts overwrite the comment
        return translate(components, claim) if claim else None

    async def read(self, job_id: int) -> Job | None:
        asked_at = time.monotonic()
        try:
            found = (await self._slurm.call("GET", "job/", wire.Jobs, item=job_id)).jobs
        except RefusedError as error:
            if error.code != NO_SUCH_JOB:
                raise
            job = None
        else:
            if not found:
                raise OutcomeUnknownError(f"slurmrestd sent an empty reply for job {job_id}")
            job = self._ours(found, job_id)  # an array's id brings all of its tasks
        self.believe(job_id, job and replace(job, read_at=time.monotonic()), asked_at)
        return self._jobs.get(job_id)

    async def _read_all(self, ids: Iterable[int]) -> None:
        for result in await asyncio.gather(*map(self.read, ids), return_exceptions=True):
            if isinstance(result, BaseException):
                raise result

    async def sweep(self) -> None:
        """Read the full list, which is large, to find live jobs of ours that we do not know."""
        asked_at = time.monotonic()
        found = (await self._slurm.call("GET", "jobs/", wire.Jobs, patience=10)).jobs
        by_leader = defaultdict(list)
        for each in found:
            by_leader[each.leader].append(each)
        for job_id, components in by_leader.items():
            if job_id not in self._jobs and (job := self._ours(components, job_id)):
                if job.live:
                    self.believe(job.id, job, asked_at)
                else:
                    self._ended.add(str(job_id))
        if not self.polled_at:
            self._listed = {str(each.job_id): each.job_state for each in found}
            self.search(asked_at)  # our predecessor's last request may still be on its way

    async def poll(self) -> None:
        async with self._polling:
            await self._poll()

    async def _poll(self) -> None:
        began = time.monotonic()
        entries = (await self._slurm.call("GET", "jobs/state/", wire.JobStates)).jobs
        before, self._listed = self._listed, {entry.name: entry.state for entry in entries}
        self._note_others(before)
        self._ended &= self._listed.keys()
        self.queue_is_empty = not any("PENDING" in entry.state for entry in entries)
        self.polled_at = began
        for job in [j for j in self.all if not j.live and str(j.id) not in self._listed]:
            self.believe(job.id, None, began)
        await self._read_all([job.id for job in self.all if self._suspect(job, before, began)])
        await self._search(began)

    def _note_others(self, before: dict[str, State]) -> None:
        now = time.monotonic()
        for name, state in self._listed.items() - before.items():
            if name.isdecimal() and int(name) in self._jobs:
                continue
            self.natives_changed_at = now
            if name.isdecimal() and name not in before and phase(state) is not Phase.ENDED:
                self._strangers[int(name)] = now
        self._strangers = {
            job_id: listed_at
            for job_id, listed_at in self._strangers.items()
            if now - listed_at < 2 * _SEARCH_SECONDS
        }

    def _suspect(self, job: Job, before: dict[str, State], now: float) -> bool:
        """Does the list hint that this job is no longer as we believe?"""
        for name in map(str, job.components or (job.id,)):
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
            unread = [job_id for job_id, at in self._strangers.items() if at >= self._search_from]
            await self._read_all(unread[:_SEARCH_READS_A_POLL])
        if len(unread) <= _SEARCH_READS_A_POLL:
            self.searched_at = began

    async def reread(self) -> None:
        """Read the one job that is most overdue: the list shows no reason, start or end time."""
        now = time.monotonic()

        def due(job: Job) -> float:
            last = self._asked_at[job.id]
            if job.phase is Phase.RUNNING:
                return last + _REREAD_RUNNING
            soonest, latest = _REREAD_PENDING
            return last + min(latest, max(soonest, last - self._changed_at[job.id]))

        # A preemption shows in no list, so the jobs that it could hit get four reads in five.
        self._rereads += 1
        exposed = [job for job in self.all if job.phase is Phase.RUNNING and job.preemptible]
        oldest = min(exposed, key=lambda job: self._asked_at[job.id], default=None)
        age = now - self._asked_at[oldest.id] if oldest else 0
        metrics.PREEMPTION_ROUND.set(age)
        job = min((job for job in self.all if job.live), key=due, default=None)
        if job and due(job) > now:
            job = None
        if age >= _REREAD_PREEMPTIBLE and (self._rereads % 5 or job is None):
            job = oldest
        if job:
            self._asked_at[job.id] = now  # or a job that cannot be read would starve the rest
            await self.read(job.id)

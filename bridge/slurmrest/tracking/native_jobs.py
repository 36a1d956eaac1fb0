"""Slurm's NativeJobs. It compares the state lists that the tracker polls anyway."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Collection

from bridge.model.job import Phase
from bridge.model.native_job import NativeJob
from bridge.slurmrest.api.connection import Connection
from bridge.slurmrest.jobs import native_mapping
from bridge.slurmrest.jobs.job_mapping import phase
from bridge.slurmrest.jobs.native_mapping import Record, own_id
from bridge.slurmrest.tracking.native_edits import NativeEdits
from bridge.slurmrest.tracking.tracker import StateList, Tracker

_TICK = 1.0
_SHARE_OF_A_LIMIT = 0.16  # the searches for edits take a quarter as much, which makes a fifth


class SlurmNativeJobs:
    reports_every_change = False

    def __init__(self, slurm: Connection, tracker: Tracker) -> None:
        self._slurm, self._tracker = slurm, tracker
        self._listed: StateList = {}
        self._counts = Counter[int]()
        # Of arrays and heterogeneous jobs. A task that has ended stays, though Slurm forgets it.
        self._records: dict[int, dict[int, Record]] = defaultdict(dict)
        self._whole_ids: dict[int, int] = {}
        self._read_as_over: set[int] = set()  # since the last tick
        self._edits = NativeEdits(slurm)

    @property
    def read_gap(self) -> float:
        return self._slurm.seconds_per_job_read / _SHARE_OF_A_LIMIT

    async def changes(self) -> AsyncIterator[Collection[int]]:
        while not self._tracker.polled_at:  # noqa: ASYNC110
            await asyncio.sleep(_TICK)
        yield self._compare()
        while True:
            await asyncio.sleep(_TICK)
            changed = self._compare() if self._tracker.states is not self._listed else []
            # A job can end and be requeued between two lists, which then do not differ.
            over, self._read_as_over = self._read_as_over, set()
            states = ((each, self._listed.get(str(each))) for each in sorted(over))
            changed += [each for each, state in states if state and phase(state) is not Phase.ENDED]
            if changed:
                yield changed

    async def find_edits(self) -> Collection[int] | None:
        """Where several records of one job differ, a read of the whole gets them all."""
        if (edited := await self._edits.find()) is None:
            return None
        found: dict[int, int] = {}
        for job_id in edited:
            whole_id = self._whole_ids.get(job_id, job_id)
            found[whole_id] = whole_id if whole_id in found else job_id
        return found.values()

    def _compare(self) -> list[int]:
        before, listed, ours = self._listed, self._tracker.states, self._tracker.cache.by_name
        changed = [n for n, state in listed.items() if before.get(n) != state and n not in ours]
        gone = [name for name in before if name not in listed]
        self._listed = listed
        if any("_" in name for name in (*changed, *gone)):
            self._counts = native_mapping.task_counts(listed)
        ended = {name for name in gone if phase(before[name]) is Phase.ENDED}
        for whole_id in filter(None, map(own_id, ended)):
            self._forget(whole_id)
        started = {name.partition("_")[2] for name in changed if "_" in name}
        # To read an array's own id is to read every task. The read of the one that has started
        # brings the counts up to date.
        lost = (n for n in gone if n not in ended and n.partition("_")[2] not in started)
        return [*dict.fromkeys(filter(None, map(own_id, (*changed, *lost))))]

    def _forget(self, whole_id: int) -> tuple[int, None]:
        for each in self._records.pop(whole_id, ()):
            self._whole_ids.pop(each, None)
            self._edits.forget(each)
        self._edits.forget(whole_id)
        return whole_id, None

    async def read(self, job_id: int) -> tuple[int, NativeJob | None]:
        if self._tracker.cache.get(job_id) or job_id in self._tracker.in_flight:
            return self._forget(job_id)
        found = await native_mapping.fetch(self._slurm, job_id)
        records = [native_mapping.record_of(each, self._slurm.cluster) for each in found]
        if not any(each.job.live for each in records):
            self._read_as_over.add(job_id)
        if not records:
            return self._without(job_id)
        whole_id = records[0].job.id
        if any(each.job.for_pods for each in records):
            return self._forget(whole_id)
        if not (records[0].in_array or found[0].het_job_id.value):
            self._forget(whole_id)
            self._edits.note_read(found[0])
            return whole_id, records[0].job
        earlier = next(iter(self._records.get(whole_id, {}).values()), records[0])
        if earlier.job.uid != records[0].job.uid:  # a Slurm that lost its jobs reuses their ids
            self._forget(whole_id)
        if whole_id not in (job_id, *(e.own_id for e in records)) and whole_id not in self._records:
            return await self.read(whole_id)  # one task would pass for all of them
        self._records[whole_id] |= {each.own_id: each for each in records}
        self._whole_ids |= {each.own_id: whole_id for each in records}
        for each in found:
            self._edits.note_read(each)
        return whole_id, native_mapping.combined(self._records[whole_id].values(), self._counts)

    def _without(self, job_id: int) -> tuple[int, NativeJob | None]:
        """Slurm no longer has this record. It keeps an array's own id until the last task goes."""
        if (whole_id := self._whole_ids.get(job_id, job_id)) == job_id:
            return self._forget(job_id)
        records = self._records[whole_id]
        if records[job_id].job.live and len(records) > 1:  # its end was never seen
            del records[job_id], self._whole_ids[job_id]
            self._edits.forget(job_id)
        return whole_id, native_mapping.combined(records.values(), self._counts)

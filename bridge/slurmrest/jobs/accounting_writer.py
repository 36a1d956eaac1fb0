"""Sets the derived exit code and the comment of ended jobs in slurmdbd, in the background.

A write by id would reach that id in every cluster of the slurmdbd, and the later job of a reused
id. So each goes by the sluid of a record that has been read, and that has the job's nonce.
"""

import asyncio
import signal
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice

import structlog

from bridge.model.backoff import backoff
from bridge.model.errors import BackendError, RefusedError
from bridge.model.job import Phase
from bridge.model.outcome import Outcome
from bridge.model.ownership import Owner, outcome_in
from bridge.observe import metrics
from bridge.slurmrest.api import wire
from bridge.slurmrest.api.connection import Connection
from bridge.slurmrest.api.replies import NoRouteError
from bridge.slurmrest.jobs import accounting_records
from bridge.slurmrest.jobs.accounting_records import Record
from bridge.slurmrest.jobs.job_mapping import phase

log = structlog.get_logger()

_LAG_SECONDS = 2  # slurmctld takes up to 5 s to pass on a job's end
_BATCH = 100
_BUSY_SHARE = 0.1  # of the time, in which a call may be in flight
_MAX_WAITING = 50_000
_MAX_READS = 20  # of a job whose end does not arrive; they span 10 minutes
_CALL_SECONDS = 3  # for which a call that hangs may keep one of our connections


def wait_status(outcome: Outcome) -> int:
    """Never 0 for a failure. Slurm shows a job that was stopped as ended by SIGTERM, 0:15."""
    if outcome.succeeded:
        return 0
    return (outcome.exit_code % 256 or 1) << 8 if outcome.exit_code else int(signal.SIGTERM)


@dataclass(slots=True)
class _Entry:
    sluid: str
    nonce: str
    outcome: Outcome
    due_at: float
    reads: int = 0


class AccountingWriter:
    def __init__(self, slurm: Connection, owner: Owner) -> None:
        self._slurm = slurm
        self._owner = owner
        self._waiting: dict[str, _Entry] = {}  # by nonce, the oldest first
        self._has_work = asyncio.Event()
        self._has_warned = False

    def add(self, sluid: str, nonce: str, outcome: Outcome) -> None:
        if not (sluid and self._slurm.can.writes_by_sluid):
            return
        self._waiting[nonce] = _Entry(sluid, nonce, outcome, time.monotonic() + _LAG_SECONDS)
        if len(self._waiting) > _MAX_WAITING:
            self._remove(next(iter(self._waiting.values())), "dropped")
        self._has_work.set()

    def resume(self, job: wire.Job) -> None:
        """Take a listed job that an earlier process may have released, and left at that."""
        if phase(job.job_state) is Phase.ENDED and job.job_id == job.leader:
            meta = self._owner.read(job.admin_comment)
            if meta and (outcome := outcome_in(job.admin_comment)):
                self.add(job.step_id.sluid, meta.nonce, outcome)

    async def run(self) -> None:
        failures = 0
        while True:
            await self._has_work.wait()
            began = time.monotonic()
            due = (each for each in self._waiting.values() if each.due_at <= began)
            batch = [*islice(due, _BATCH)]
            try:
                await self._write_batch(batch)
                failures = 0
            except (NoRouteError, RefusedError) as error:  # no slurmdbd, or no right to write
                self._give_up(batch, error)
            except BackendError as error:
                if (failures := failures + 1) == 1:
                    log.warning("cannot write outcomes to slurmdbd yet", error=str(error))
            if not self._waiting:
                self._has_work.clear()
            elif failures or len(batch) < _BATCH:
                await asyncio.sleep(backoff(failures + 1, 1, 30))
            else:
                await asyncio.sleep((time.monotonic() - began) * (1 / _BUSY_SHARE - 1))

    def _remove(self, entry: _Entry, result: str | None) -> None:
        if self._waiting.get(entry.nonce) is entry:
            del self._waiting[entry.nonce]
            if result:
                metrics.OUTCOMES.labels(result).inc()

    def _give_up(self, batch: Sequence[_Entry], error: BackendError) -> None:
        refused = isinstance(error, RefusedError)
        if refused and not self._has_warned:
            self._has_warned = True
            log.warning("slurmdbd refuses the outcomes of jobs", error=str(error))
        for entry in batch:
            self._remove(entry, "dropped" if refused else None)

    async def _write_batch(self, batch: Sequence[_Entry]) -> None:
        if not batch:
            return
        records = await self._final_records(batch)
        alike: dict[tuple[Outcome, str], list[tuple[_Entry, str]]] = defaultdict(list)
        for entry in batch:
            if (record := records.get(entry.nonce)) is None:
                self._read_later(entry)
                continue
            stored = outcome_in(record.admin_comment)
            if stored and record.comment == str(stored):
                self._remove(entry, None)
                continue
            # A job that had ended took no update, and so its record lacks the outcome.
            meta = None if stored else self._owner.read(record.admin_comment)
            comment = self._owner.write(meta, entry.outcome) if meta else ""
            alike[stored or entry.outcome, comment].append((entry, record.sluid or entry.sluid))
        for (outcome, comment), found in alike.items():
            await self._write([sluid for _, sluid in found], outcome, comment)
            for entry, _ in found:
                self._remove(entry, "written")

    def _read_later(self, entry: _Entry) -> None:
        entry.reads += 1
        entry.due_at = time.monotonic() + backoff(entry.reads, 1, 40)
        if entry.reads >= _MAX_READS:
            self._remove(entry, "dropped")

    async def _final_records(self, batch: Sequence[_Entry]) -> dict[str, Record]:
        """By nonce. slurmdbd gets the `admin_comment` only with the job's end."""
        found: dict[str, Record] = {}

        def take(record: Record) -> None:
            meta = self._owner.read(record.admin_comment)
            if meta and phase(record.state) is Phase.ENDED and record.job_id == record.leader:
                found[meta.nonce] = record

        query = {"step": [each.sluid for each in batch]}
        await accounting_records.read(self._slurm, query, take, _CALL_SECONDS)
        return found

    async def _write(self, sluids: Sequence[str], outcome: Outcome, admin_comment: str) -> None:
        comments = {"job": str(outcome)} | (
            {"administrator": admin_comment} if admin_comment else {}
        )
        change = {"derived_exit_code": wait_status(outcome), "comment": comments}
        await self._slurm.call(
            "POST",
            "jobs/",
            wire.Updated,
            body={"job_id_list": sluids, "job_rec": change},
            service="slurmdb",
            timeout_factor=_CALL_SECONDS / self._slurm.timeout,
        )

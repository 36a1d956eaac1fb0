"""What sacct would show, for the commands."""

import functools
from collections.abc import Callable, Mapping

from bridge.model.errors import NoAccountingError
from bridge.model.job import Phase
from bridge.model.ownership import has_record, outcome_in
from bridge.model.past_jobs import PastJob, PastJobQuery
from bridge.model.resources import Size
from bridge.slurmrest.api import replies, wire
from bridge.slurmrest.api.connection import Connection
from bridge.slurmrest.jobs import accounting_records
from bridge.slurmrest.jobs.accounting_records import Record
from bridge.slurmrest.jobs.job_mapping import phase

_DAY = 86400
_MIN_SPAN, _MAX_SPAN = 3600, 31 * _DAY
_RECORDS_A_CALL = 10_000  # slurmdbd and slurmrestd each hold a whole reply in memory
_MAX_JOB_ID = 2**32 - 16


def _size(record: Record) -> Size:
    counts = {(each.type, each.name): max(each.count, 0) for each in record.allocated}
    return Size(*(counts.get(key, 0) for key in (("cpu", ""), ("mem", ""), ("gres", "gpu"))))


def _past_job(record: Record, comment: str) -> PastJob:
    return PastJob(
        id=record.leader,
        name=record.name,
        record=comment,
        state=record.state[0] if record.state else "",
        ended=phase(record.state) is Phase.ENDED,
        start=record.start,
        end=record.end or None,
        outcome=outcome_in(comment),
        component=record.het_job_offset.value or 0,
        size=_size(record),
        partition=record.partition,
        account=record.account,
        qos=record.qos,
        user=record.user,
    )


async def _live_records(slurm: Connection) -> dict[int, tuple[int, str]]:
    """The submit time and the `admin_comment`, by id. slurmdbd gets the second only at the end."""
    found = {}

    def take(job: wire.Job) -> None:
        if has_record(job.admin_comment):
            found[job.job_id] = job.submit_time.number, job.admin_comment

    await slurm.get("jobs/", replies.each_job(take), timeout_factor=10)
    return found


def _comment(record: Record, live: Mapping[int, tuple[int, str]]) -> str:
    if record.end or record.job_id not in live:
        return record.admin_comment
    submitted, comment = live[record.job_id]
    return comment if record.submitted >= submitted else ""  # or the id has been used again


async def read(slurm: Connection, query: PastJobQuery, take: Callable[[PastJob], None]) -> None:
    live = await _live_records(slurm) if query.running else {}
    count = 0

    def visit(first_seen_from: int, last_seen_by: int, record: Record) -> None:
        """A record comes with each span that it overlaps, and counts in the one of its start."""
        nonlocal count
        count += 1
        comment = _comment(record, live)
        if record.allocated and comment and first_seen_from <= record.start < last_seen_by:
            take(_past_job(record, comment))

    async def call(fields: Mapping[str, object], first: int, last: int) -> None:
        try:
            each = functools.partial(visit, first, last)
            await accounting_records.read(slurm, fields, each, query.seconds)
        except replies.NoRouteError:
            raise NoAccountingError("slurmrestd has no routes for slurmdbd") from None

    if query.job_id is not None:
        if 0 < query.job_id < _MAX_JOB_ID:
            await call({"step": query.job_id}, 1, query.until)
        return
    named = {"job_name": query.name} if query.name else {}
    start, span = query.since, _MAX_SPAN if named else _DAY
    while start < query.until:
        end, count = min(start + span, query.until), 0
        first = 1 if start == query.since else start
        await call({"start_time": start, "end_time": end, **named}, first, end)
        span = 2 * span if count < _RECORDS_A_CALL else span // 2
        start, span = end, min(max(span, _MIN_SPAN), _MAX_SPAN)

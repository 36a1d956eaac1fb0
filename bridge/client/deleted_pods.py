"""The rows of pods and gangs that have been deleted, from their events and from accounting.

Events need no access to Slurm, and have each pod of a pool, but expire. Accounting lasts.
"""

import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace

from bridge.client.access import Access
from bridge.client.past_jobs import read_past_jobs
from bridge.client.pod_events import PodEvent, end_in, pod_events
from bridge.client.queue_rows import GONE, Row
from bridge.formats import ended_event
from bridge.formats.ended_event import EndedV1
from bridge.formats.group_keys import LONE, POOL, pool_name
from bridge.k8s.api import KubeError
from bridge.model.command_queries import CommandQueries
from bridge.model.errors import BackendError, NoAccountingError
from bridge.model.job import JobMeta
from bridge.model.outcome import Outcome, outcome_of_job
from bridge.model.past_jobs import PastJob, PastJobQuery
from bridge.model.reasons.endings import disruption_reason
from bridge.model.text import natural, timestamp

DEFAULT_SECONDS = 3600  # as long as Kubernetes keeps events by default

OnNote = Callable[[str], None]


@dataclass(frozen=True)
class Deleted:
    row: Row
    uids: frozenset[str]
    at: int  # the Unix time of its end
    controllers: frozenset[str] = frozenset()  # each as kind/name, in lower case


def _state(outcome: Outcome | None) -> str:
    if outcome is None:
        return GONE
    return "COMPLETED" if outcome.succeeded else "FAILED"


def deleted_row(namespace: str, name: str, pods: Iterable[str], outcome: Outcome | None) -> Row:
    names = tuple(sorted({*pods}, key=natural))
    return Row(
        namespace=namespace, name=name, pods=names, size=len(names), job_id=None,
        state=_state(outcome), reason=None, message=None, expected_start=None, end_time=None,
        nodes=(), outcome=outcome, deleted=True,
    )  # fmt: skip


def _name(group: str, pod: str) -> str:
    """A gang's key has its name after its source and its namespace."""
    is_gang = not group.startswith((LONE, POOL)) and group.count("/") > 1
    return group.split("/")[2] if is_gang else pod


def _key(row: Row) -> tuple[str | None, ...]:
    return row.namespace, row.nonce, row.name if row.pool else None


def _from_events(events: Sequence[tuple[PodEvent, EndedV1]]) -> Deleted:
    (first, job), ends = events[0], [end_in(*each) for each in events]
    row = deleted_row(
        first.namespace,
        _name(job.gang, first.pod),
        (each.name for each in ends),
        outcome_of_job(ends, len(ends)),
    )
    row = replace(
        row,
        job_id=job.job_id,
        nonce=job.nonce,
        backend=job.backend,
        cluster=job.backend_cluster or None,
        pool=pool_name(job.gang) if "/" in job.gang.removeprefix(POOL) else None,
        nodes=tuple(sorted({ended.node for _, ended in events}, key=natural)),
    )
    return Deleted(
        row,
        frozenset(event.uid for event, _ in events),
        max(ended.at for _, ended in events),
        frozenset(ended.controller for _, ended in events),
    )


def _from_accounting(own: Access, job: PastJob, meta: JobMeta) -> Deleted:
    ended_by_cluster = job.state not in ("CANCELLED", "COMPLETED", "FAILED")
    outcome = job.outcome or (Outcome(disruption_reason(job.state)) if ended_by_cluster else None)
    first = meta.members[0]
    row = deleted_row(
        first.namespace, _name(meta.group, first.name), (m.name for m in meta.members), outcome
    )
    row = replace(
        row, size=max(meta.slots, row.size), job_id=job.id, nonce=meta.nonce, backend=own.backend,
        cluster=own.cluster or None, slurm_state=job.state, partition=job.partition or None,
        account=job.account or None, qos=job.qos or None, user=job.user or None,
    )  # fmt: skip
    return Deleted(row, frozenset(each.uid for each in meta.members), job.end or job.start)


async def in_events(access: Access, on_note: OnNote) -> list[Deleted]:
    groups = defaultdict(list)
    try:
        events = await pod_events(access, f"reason={ended_event.REASON}")
    except KubeError as error:
        on_note(f"The events of deleted pods cannot be read: {str(error).rstrip('.')}.")
        return []
    for event in events:
        if (ended := event.ended) and access.target.covers(ended.backend_cluster):
            alone = event.uid if ended.gang.startswith(POOL) else ""
            groups[event.namespace, ended.nonce, alone].append((event, ended))
    return [*map(_from_events, groups.values())]


async def in_accounting(access: Access, query: PastJobQuery, on_note: OnNote) -> list[Deleted]:
    """Of any namespace, and whether or not the pods are still there."""
    found: list[Deleted] = []

    async def read(own: Access, queries: CommandQueries) -> None:
        def take(job: PastJob, meta: JobMeta) -> None:
            if job.ended and not (job.component or meta.is_pool):
                found.append(_from_accounting(own, job, meta))

        try:
            await read_past_jobs(own, queries, query, take)
        except NoAccountingError:
            pass
        except BackendError as error:
            whose = own.cluster or own.terms.name
            on_note(f"The accounting of {whose} cannot be read: {str(error).rstrip('.')}.")

    await access.ask(read)
    return found


def _joined(accounted: Deleted, told: Deleted) -> Deleted:
    """The job's own outcome counts, since it knows of all the pods, and of retries."""
    outcome = accounted.row.outcome or told.row.outcome
    pods = tuple(sorted({*accounted.row.pods, *told.row.pods}, key=natural))
    row = replace(
        accounted.row, pods=pods, size=max(accounted.row.size, len(pods)), nodes=told.row.nodes,
        outcome=outcome, state=_state(outcome),
    )  # fmt: skip
    return Deleted(row, accounted.uids | told.uids, accounted.at, told.controllers)


def merged(told: Iterable[Deleted], accounted: Iterable[Deleted]) -> list[Deleted]:
    """One for each job, or pod of a pool, the latest first."""
    by_job = {_key(each.row): each for each in told}
    for each in accounted:
        key = _key(each.row)
        by_job[key] = _joined(each, by_job[key]) if key in by_job else each
    found: list[Deleted] = []
    seen: set[str] = set()
    for each in sorted(by_job.values(), key=lambda e: (bool(e.row.outcome), e.at), reverse=True):
        if each.row.outcome or seen.isdisjoint(each.uids):  # or its pods went on to another job
            seen |= each.uids
            row = replace(each.row, end_time=timestamp(each.at))
            found.append(replace(each, row=replace(row, clusters=(row,)) if row.cluster else row))
    return sorted(found, key=lambda each: (each.at, each.row.job_id), reverse=True)


async def with_deleted(
    access: Access, rows: Sequence[Row], uids: Collection[str], since: int | None, on_note: OnNote
) -> list[Row]:
    """`rows` and `uids` are of the pods that are still there."""
    now = int(time.time())
    query = PastJobQuery(since=since or now - DEFAULT_SECONDS, until=now + 1)
    told = [each for each in await in_events(access, on_note) if each.at >= (since or 0)]
    accounted = await in_accounting(access, query, on_note)
    present, added = {_key(row): at for at, row in enumerate(rows)}, list[Row]()
    found = [*rows]
    for each in merged(told, accounted):
        if not (access.target.all_namespaces or each.row.namespace == access.namespace):
            continue
        if (at := present.get(_key(each.row))) is not None:
            if found[at].outcome and each.row.state == "FAILED":  # in a member that has gone
                found[at] = replace(found[at], state=each.row.state, outcome=each.row.outcome)
        elif not any(uid in uids for uid in each.uids):
            added.append(each.row)
    return found + added

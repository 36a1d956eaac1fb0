"""Finds what became of a pod, a Job or a job id that no pod has any longer."""

import contextlib
import time
from dataclasses import replace

from bridge.client.access import Access
from bridge.client.deleted_pods import (
    Deleted,
    OnNote,
    deleted_row,
    in_accounting,
    in_events,
    merged,
)
from bridge.client.job_ids import JobId, NoSuchPodError, parse_job_id
from bridge.client.lookup import list_objects, parse_object_name
from bridge.client.pod_events import PodEvent, pod_events
from bridge.client.queue_rows import Row
from bridge.client.terms import job_name, job_title
from bridge.formats import names
from bridge.k8s import decode
from bridge.k8s.api import KubeError
from bridge.model.errors import BridgeError, InputError
from bridge.model.past_jobs import PastJobQuery
from bridge.model.reasons.outcomes import described

_BY_NAME_SECONDS = 7 * 86400
_DISRUPTION = "SlurmJob"  # begins the reason of each event that tells why we deleted a pod


def _query(*, job_id: int | None = None, name: str | None = None) -> PastJobQuery:
    now = int(time.time())
    return PastJobQuery(since=now - _BY_NAME_SECONDS, until=now + 1, job_id=job_id, name=name)


def _has_id(row: Row, job_id: JobId) -> bool:
    is_same = row.job_id == job_id.number and job_id.suits(row.backend)
    return is_same and job_id.cluster in (None, row.cluster)


def _has_name(found: Deleted, kind: str, name: str) -> bool:
    is_pod = kind in ("", "pod") and name in found.row.pods
    is_gang = kind != "pod" and name == found.row.name and name not in found.row.pods
    return is_pod or is_gang or f"{kind or 'job'}/{name}" in found.controllers


async def _by_name(
    access: Access, kind: str, name: str, told: list[Deleted], on_note: OnNote
) -> Row | None:
    if told := [each for each in merged(told, ()) if _has_name(each, kind, name)]:
        if len({each.row.namespace for each in told}) > 1:
            raise BridgeError(f"Several namespaces had a {name}; choose one with -n.")
        accounted = await in_accounting(access, _query(job_id=told[0].row.job_id), on_note)
        same = (each for each in accounted if each.row.nonce == told[0].row.nonce)
        return merged(told[:1], same)[0].row
    accounted = await in_accounting(access, _query(name=f"{access.namespace}/{name}"), on_note)
    local = (each for each in merged((), accounted) if each.row.namespace == access.namespace)
    return next((each.row for each in local if _has_name(each, kind, name)), None)


async def _by_id(access: Access, job_id: JobId, told: list[Deleted], on_note: OnNote) -> Row | None:
    accounted = await in_accounting(access, _query(job_id=job_id.number), on_note)
    rows = [
        each.row
        for each in merged(told, accounted)
        if _has_id(each.row, job_id) and access.target.namespace in (None, each.row.namespace)
    ]
    if len(choices := {job_name(row.cluster, job_id.number, row.backend) for row in rows}) > 1:
        raise InputError(f"Several clusters had that job. Write {' or '.join(sorted(choices))}.")
    return rows[0] if rows else None


async def _events_of(access: Access, pod: str, namespace: str | None) -> list[PodEvent]:
    """Of the latest pod with that name."""
    events = []
    with contextlib.suppress(KubeError, InputError):  # `in_events` has reported the first
        selector = f"involvedObject.name={parse_object_name(pod)}"
        events = await pod_events(access, selector, namespace)
    return [each for each in events if each.uid == events[-1].uid]


async def _has_no_pods(access: Access, row: Row) -> bool:
    """Accounting has a job whether or not its pods are there, perhaps hidden from this user."""
    label = f"{names.JOB_ID_LABEL}={row.job_id}"
    try:
        pods = await list_objects(access, access.path("pods", row.namespace), labelSelector=label)
    except KubeError:
        return False
    refs = map(decode.job_ref, pods)
    return bool(row.pool) or not any(ref and ref.nonce == row.nonce for ref in refs)


async def _with_story(access: Access, row: Row) -> Row:
    sentences = ["Its pods have been deleted." if row.size > 1 else "The pod has been deleted."]
    if row.outcome is None:
        return replace(row, message=f"{sentences[0]} It ended at {row.end_time}, with no result.")
    sentences.append(f"It had ended by {row.end_time}: {described(row.outcome)}.")
    if row.outcome.reason.startswith(_DISRUPTION):
        events = await _events_of(access, row.outcome.pod or row.pods[0], row.namespace)
        sentences += [each.message for each in events if each.reason == row.outcome.reason][-1:]
    return replace(row, message=" ".join(sentences))


async def _find(access: Access, text: str, on_note: OnNote) -> Row | None:
    told, (kind, _, name) = await in_events(access, on_note), text.strip().lower().rpartition("/")
    job_id = parse_job_id(text)
    row = await _by_id(access, job_id, told, on_note) if job_id else None
    if row := row or await _by_name(access, kind, name, told, on_note):
        return await _with_story(access, row) if await _has_no_pods(access, row) else None
    # It never ran, or the bridge did not see it go.
    if kind in ("", "pod") and (events := await _events_of(access, name, None)):
        message = f"The pod has been deleted. Its last event was: {events[-1].message}"
        return replace(deleted_row(events[-1].namespace, name, [name], None), message=message)
    return None


async def find_deleted(access: Access, text: str, error: NoSuchPodError) -> tuple[Row, list[str]]:
    """The latest that matches, with notes. Its `message` tells what became of it.

    If there is none, it raises `error`, with whatever could not be searched.
    """
    notes: list[str] = []
    row = await _find(access, text, notes.append)
    notes = [*dict.fromkeys(notes)]
    if row is None:
        raise type(error)("\n".join([str(error), *notes]))
    return row, notes


async def no_logs(access: Access, text: str, error: NoSuchPodError) -> BridgeError:
    row, _ = await find_deleted(access, text, error)
    job = f", of {job_title(row.cluster, row.job_id, row.backend)}," if row.job_id else ""
    return BridgeError(
        f"{row.namespace}/{row.name}{job} has no logs, since kubelet deletes them with a pod.\n"
        f"{row.message}"
    )

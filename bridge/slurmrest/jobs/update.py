"""Changes a pending job in place."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import replace

import structlog

from bridge.formats.job_spec import JobSpec
from bridge.model.backend import UpdateResult
from bridge.model.job import Job, Request
from bridge.model.ownership import Owner
from bridge.slurmrest.api import wire
from bridge.slurmrest.api.connection import Connection
from bridge.slurmrest.api.errors import (
    ALREADY_DONE,
    JOB_FINISHED,
    JOB_NOT_PENDING,
    NO_SUCH_JOB,
    SlurmRefusedError,
)
from bridge.slurmrest.jobs import job_mapping
from bridge.slurmrest.tracking.tracker import Tracker

log = structlog.get_logger()

# These lift no limit, and a user may not set a priority. Every other field is the user's to change.
_AS_ADMINISTRATOR = ("excluded_nodes", "priority")
_ADMINISTRATOR_KEYS = ("excluded", "priority", "edition")

Update = tuple[int, Mapping[str, object]]


def _with_changes_blank(before: JobSpec, after: JobSpec) -> JobSpec:
    """No request has an empty value, so one that a crash leaves blank is always set again."""
    changed = (key for key, value in after.items() if before.get(key) != value)
    return {**before, **{t: "" for t in changed if t.rpartition(".")[2] not in _ADMINISTRATOR_KEYS}}


def _updates(
    owner: Owner, job: Job, request: Request, changes: Sequence[Mapping[str, object]]
) -> list[Update]:
    """Slurm holds an update to its limits only if it is the user's, who cannot write our record."""

    def record(spec: JobSpec) -> dict[str, object]:
        return {"admin_comment": owner.write(replace(job.meta, spec=spec))}

    users: list[Update] = []
    ours: list[Update] = []
    # An update reaches one component. The leader's comment is the record, so it goes last.
    for job_id, fields in [*zip(job.components or (job.id,), changes, strict=False)][::-1]:
        own = {k: v for k, v in fields.items() if k in _AS_ADMINISTRATOR or not request.user}
        if theirs := {key: value for key, value in fields.items() if key not in own}:
            users.append((job_id, {**theirs, "user_id": request.user}))
        ours.append((job_id, {**own, **record(request.spec)}))
    if users:
        users.insert(0, (job.id, record(_with_changes_blank(job.meta.spec, request.spec))))
    return users + ours


async def update_job(
    slurm: Connection, tracker: Tracker, owner: Owner, job: Job, request: Request
) -> UpdateResult:
    changes = job_mapping.amendments(job.meta.spec, request)
    if changes is None:
        return "impossible"
    # An update takes no sluid, and by a reused id our record would land on another's job.
    if (current := await tracker.reread(job)) is None:
        return "too late"
    sent_at = time.monotonic()
    try:
        for job_id, body in _updates(owner, job, request, changes):
            await slurm.call("POST", "job/", wire.Updated, item=job_id, body=body)
    except SlurmRefusedError as error:
        # A refused update may be half applied, and one that names a deleted node loses all
        # of its exclusions.
        if error.code not in (JOB_NOT_PENDING, JOB_FINISHED, ALREADY_DONE, NO_SUCH_JOB):
            log.info("Slurm refused an update", job=job.id, error=str(error))
            return "impossible"
        await tracker.read(job.id)
        return "too late"
    if any(fields.keys() - {"excluded_nodes"} for fields in changes):
        await tracker.read(job.id)
    else:  # a Job does not show these, and one change of a node can update every queued job
        tracker.store(job.id, replace(current, meta=replace(job.meta, spec=request.spec)), sent_at)
    return "done"

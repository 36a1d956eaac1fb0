"""The fast path for a tenant's job, and the clean-up of one that a crash left half made.

`job/allocate` makes the job for its caller, so we call it as the tenant, who may not write
`admin_comment`. A second call claims the job by adding our record. Until then, a signature shows
that the job is ours. An unclaimed job is only ever cancelled, never adopted, because no pod may be
bound on the evidence of a field that users can write.
"""

import time
from collections.abc import Callable, Iterable, Mapping
from urllib.parse import urlencode

import structlog
from pydantic import AliasPath, BaseModel, Field

from bridge.formats.signature import Signature, Signer
from bridge.model.errors import BackendError, OutcomeUnknownError
from bridge.model.job import Job, JobMeta, Phase
from bridge.model.ownership import Owner
from bridge.observe import metrics
from bridge.slurmrest.api import wire
from bridge.slurmrest.api.connection import Connection
from bridge.slurmrest.api.errors import SlurmRefusedError
from bridge.slurmrest.jobs import job_mapping
from bridge.slurmrest.jobs.cancel import Canceller
from bridge.slurmrest.jobs.read import fetch_job
from bridge.slurmrest.submit.creator import MIN_JOB_AGE, DiscardedError
from bridge.slurmrest.tracking.tracker import Tracker

log = structlog.get_logger()

# The job's plain comment, which the second call clears. So a job whose admin_comment a site's
# script has overwritten later is not taken for one that never had it.
UNCLAIMED = "slurm-bridge is about to claim this job"

_ADMIN_FIELDS = ("admin_comment", "user_id")
_CLOCK_SKEW = 600  # seconds by which ours and slurmctld's may differ; munge allows half of that


class _Records(wire.Reply):
    class Record(BaseModel):
        job_id: int
        working_directory: str = ""
        submitted: int = Field(0, validation_alias=AliasPath("time", "submission"))

    jobs: list[Record]


class TenantJobs:
    def __init__(
        self, slurm: Connection, tracker: Tracker, owner: Owner, canceller: Canceller
    ) -> None:
        self.signer: Signer | None = None
        self.on_release: Callable[[], None] = lambda: None
        self.in_flight: set[str] = set()  # nonces
        self._slurm = slurm
        self._tracker = tracker
        self._owner = owner
        self._canceller = canceller

    def signed(self, body: Mapping[str, object], meta: JobMeta) -> dict[str, object]:
        text = self.signer.sign(int(time.time()), meta.nonce).text if self.signer else ""
        # slurmdbd keeps the directory, and not the command.
        marks = {"argv": [text], "current_working_directory": text, "comment": UNCLAIMED}
        return {key: value for key, value in body.items() if key not in _ADMIN_FIELDS} | marks

    def signature_of(self, job: wire.Job) -> Signature | None:
        return self.signer.read(job.command) if self.signer and job.command else None

    async def claim(self, job_id: int, user: str, meta: JobMeta) -> Job | None:
        """None if it lacks our signature. Raises DiscardedError if Slurm won't let it be ours."""
        asked_at = time.monotonic()
        found = await fetch_job(self._slurm, job_id)
        signature = self.signature_of(found[0]) if found else None
        if signature is None or signature.nonce != meta.nonce:
            return None
        job = found[0]
        try:
            # Slurm takes the name of a user that it does not know for `nobody`.
            if user not in (job.user_name, str(job.user_id)):
                raise SlurmRefusedError(f"Slurm made the job for another user than {user}")
            body = {"admin_comment": self._owner.write(meta), "comment": ""}
            await self._slurm.call("POST", "job/", wire.Updated, item=job_id, body=body)
        except SlurmRefusedError as refusal:
            try:
                await self._canceller.cancel_as_read(job)
            except BackendError as error:
                raise OutcomeUnknownError(f"cannot cancel job {job_id}: {error}") from None
            raise DiscardedError(str(refusal), refusal.code) from None
        return self._tracker.store_read(
            job_id, job_mapping.translate(found, meta, self._slurm.cluster), asked_at
        )

    def is_unclaimed(self, job: wire.Job) -> bool:
        return (
            UNCLAIMED in job.comment
            and job_mapping.phase(job.job_state) is not Phase.ENDED
            and (signature := self.signature_of(job)) is not None
            and signature.nonce not in self.in_flight
            and self._owner.read(job.admin_comment) is None
            and not self._owner.is_named_in(self._owner.unreadable(job.admin_comment))
        )

    async def cancel_unclaimed(self, signed: Iterable[wire.Job], min_job_age: int) -> bool:
        """Takes the jobs of one full list that have a signature. False if a cancel failed."""
        firsts: dict[str, wire.Job] = {}
        for job in sorted(signed, key=lambda job: (job.submit_time.number, job.job_id)):
            firsts.setdefault(job.command, job)  # a copy can only have come after the original
        done = True
        for job in filter(self.is_unclaimed, firsts.values()):
            original = False
            try:
                if original := await self._is_original(job, min_job_age or MIN_JOB_AGE):
                    await self._cancel(job)
            except BackendError as error:
                done &= not original
                log.warning(
                    "a job seems to be left from a crash of the bridge; the next sweep tries again",
                    job=job.job_id,
                    error=str(error),
                )
        return done

    async def _is_original(self, job: wire.Job, min_job_age: int) -> bool:
        """An earlier job with its signature would be in the accounting, or else still be listed."""
        if (signature := self.signature_of(job)) is None:
            return False
        young = time.time() - signature.at < min_job_age
        span = {"start_time": signature.at - _CLOCK_SKEW, "end_time": signature.at + _CLOCK_SKEW}
        route = f"jobs/?{urlencode({**span, 'skip_steps': 'true', 'show_duplicates': 'true'})}"
        try:
            found = await self._slurm.call("GET", route, _Records, service="slurmdb")
        except BackendError:
            if young:
                return True
            raise
        own = (job.submit_time.number, job.job_id)
        signed = [
            (r.submitted, r.job_id) for r in found.jobs if r.working_directory == signature.text
        ]
        return min([*signed, own] if young else signed, default=None) == own

    async def _cancel(self, listed: wire.Job) -> None:
        # The second call may land at any moment, and no pod must then be bound on the job.
        with self._tracker.ignoring(listed.job_id):
            found = await fetch_job(self._slurm, listed.job_id)
            if self._tracker.cache.get(listed.job_id) or not found:
                return
            if found[0].command != listed.command or not self.is_unclaimed(found[0]):
                return
            if not await self._canceller.cancel_as_read(found[0]):
                return
        self.on_release()
        metrics.JOBS_RELEASED.labels("unclaimed").inc()
        log.info("released a job", job=listed.job_id, cause="unclaimed")

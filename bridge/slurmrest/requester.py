"""Turns one request into a job: by the fast path if that may work, and else by the queue."""

import asyncio
import contextlib
import functools
import time
from collections.abc import Awaitable, Callable, Mapping

from bridge.model.errors import RefusedError, SlurmError
from bridge.model.job import Job, JobMeta, Phase, Request
from bridge.slurmrest import jobs
from bridge.slurmrest.as_tenant import TenantJobs
from bridge.slurmrest.cancels import FIRST_FEDERATED_ID, Canceller
from bridge.slurmrest.comment import Owner
from bridge.slurmrest.connection import Connection
from bridge.slurmrest.creation import Bodies, Creator, DiscardedError
from bridge.slurmrest.fastpath import FastPath
from bridge.slurmrest.nodes import UNKNOWN_NODE, SlurmNodes
from bridge.slurmrest.tracker import Tracker

ACCESS_DENIED = 2002
_UNKNOWN_GROUP = 2164

_FEDERATED = "this cluster is in a federation, whose jobs slurmrestd cannot read"
_FEDERATED_SECONDS = 600
_SURVEY_SOON = 0.25


class Requester:
    def __init__(
        self,
        slurm: Connection,
        owner: Owner,
        tracker: Tracker,
        fleet: SlurmNodes,
        creator: Creator,
        tenants: TenantJobs,
        canceller: Canceller,
        poll_if_due: Callable[[], Awaitable[None]],
        *,
        fast_path: bool,
    ) -> None:
        self._slurm, self._owner, self._tracker, self._fleet = slurm, owner, tracker, fleet
        self._creator, self._tenants, self._canceller = creator, tenants, canceller
        self._poll_if_due = poll_if_due
        self._fast_path = fast_path
        self._fast = FastPath(tracker, fleet)
        self._federated_until = 0.0
        self.job_queued = asyncio.Event()

    async def _refresh(self) -> None:
        await self._poll_if_due()
        if self._fast.wants_a_survey and time.monotonic() - self._fleet.surveyed_at > _SURVEY_SOON:
            await self._fleet.survey()

    async def request(self, request: Request, meta: JobMeta) -> None:
        comment = self._owner.write(meta)
        external = self._slurm.can.external_jobs
        bodies = [jobs.describe(each, comment, external=external) for each in request.components]
        if not await self._allocate(request, meta, bodies[0]):
            with self._fast.queueing(request):
                await self._submit(request, bodies)

    async def _allocate(self, request: Request, meta: JobMeta, body: Mapping[str, object]) -> bool:
        possible = self._fast_path and self._slurm.can.external_jobs
        as_user = self._tenants.signer and self._slurm.acts_for_others is not False
        if not possible or (request.user and not as_user) or self._slurm.is_throttled(request.user):
            return False
        body = {**body, "immediate": True}  # or the call would block until the job starts
        if user := request.user:
            allocate = functools.partial(self._allocate_as, user, meta, body)
        else:
            allocate = functools.partial(self._create, "allocate", [body])
        return await self._fast.attempt(request, self._refresh, allocate)

    async def _allocate_as(
        self, user: str, meta: JobMeta, body: Mapping[str, object], wanted: Callable[[], bool]
    ) -> Phase:
        def still_wanted() -> bool:  # a call that waits for its user's turn holds up everyone's
            return wanted() and not self._slurm.is_throttled(user)

        read = functools.partial(self._tenants.meta, user=user, meta=meta)
        self._tenants.in_flight.add(meta.nonce)
        try:
            return await self._create(
                "allocate", [self._tenants.signed(body, meta)], still_wanted, read, user
            )
        finally:
            self._tenants.in_flight.remove(meta.nonce)

    async def _submit(self, request: Request, bodies: Bodies) -> Phase:
        named = request.user and not request.user.isdecimal() and self._slurm.can.group_names
        try:
            # A job with no group gets SlurmUser's. Most users have a group of their own name.
            if named and not request.group:
                try:
                    grouped = [{**body, "group_id": request.user} for body in bodies]
                    return await self._create("submit", grouped)
                except RefusedError as error:
                    if error.code != _UNKNOWN_GROUP:
                        raise
            return await self._create("submit", bodies)
        except RefusedError as error:
            if error.code == UNKNOWN_NODE:  # one that we exclude has just been deleted
                with contextlib.suppress(SlurmError):
                    await self._fleet.survey()
            if error.code == ACCESS_DENIED:
                hint = "is the bridge's token that of SlurmUser or root?"
                raise RefusedError(f"{error} ({hint})", error.code) from None
            raise

    async def _create(
        self,
        path: str,
        bodies: Bodies,
        wanted: Callable[[], bool] = lambda: True,
        read: Callable[[int], Awaitable[Job | None]] | None = None,
        user: str | None = None,
    ) -> Phase:
        async def read_or_cancel(job_id: int) -> Job:
            if job_id >= FIRST_FEDERATED_ID:
                self._federated_until, why = time.monotonic() + _FEDERATED_SECONDS, _FEDERATED
            elif found := await (read or self._tracker.read)(job_id):
                return found
            else:
                why = "Slurm dropped the job's admin_comment; see its job_submit plugin"
            await self._canceller.cancel(job_id)  # we could never find it again
            raise DiscardedError(why, 0)

        if time.monotonic() < self._federated_until:
            raise RefusedError(_FEDERATED, 0)
        job = await self._creator.create(path, bodies, wanted, read_or_cancel, user)
        if job.phase is Phase.PENDING:
            self.job_queued.set()
        return job.phase

"""Turns one Request into a job: by the fast path if that may work, and else by `job/submit`."""

import asyncio
import contextlib
import functools
import time
from collections.abc import Awaitable, Callable, Mapping

from bridge.model.errors import BackendError, UnreadableError
from bridge.model.job import Job, JobMeta, Phase, Request
from bridge.model.ownership import Owner
from bridge.slurmrest.api.connection import Connection
from bridge.slurmrest.api.errors import (
    ACCESS_DENIED,
    UNKNOWN_GROUP,
    UNKNOWN_NODE,
    SlurmRefusedError,
)
from bridge.slurmrest.jobs import job_mapping
from bridge.slurmrest.jobs.cancel import FIRST_FEDERATED_ID, Canceller
from bridge.slurmrest.nodes.slurm_nodes import SlurmNodes
from bridge.slurmrest.submit.creator import Bodies, JobCreator
from bridge.slurmrest.submit.discarder import Discarder, with_nonce
from bridge.slurmrest.submit.fast_path import FastPath
from bridge.slurmrest.submit.tenant_jobs import TenantJobs
from bridge.slurmrest.tracking.tracker import Tracker

_MIN_NODE_READ_GAP = 0.25


class Requester:
    def __init__(
        self,
        slurm: Connection,
        owner: Owner,
        tracker: Tracker,
        nodes: SlurmNodes,
        creator: JobCreator,
        tenants: TenantJobs,
        canceller: Canceller,
        poll_if_due: Callable[[], Awaitable[None]],
        *,
        fast_path: bool,
    ) -> None:
        self._slurm, self._owner, self._tracker, self._nodes = slurm, owner, tracker, nodes
        self._creator, self._tenants = creator, tenants
        self._discarder = Discarder(slurm, tracker, canceller)
        self._poll_if_due = poll_if_due
        self._fast_path = fast_path
        self._fast = FastPath(tracker, nodes)
        self.job_queued = asyncio.Event()

    async def _refresh(self) -> None:
        await self._poll_if_due()
        if (
            self._fast.nodes_are_stale
            and time.monotonic() - self._nodes.read_at > _MIN_NODE_READ_GAP
        ):
            await self._nodes.refresh()

    async def request(self, request: Request, meta: JobMeta) -> None:
        self._discarder.refuse_if_paused(meta)
        comment = self._owner.write(meta)
        external = self._slurm.can.external_jobs
        bodies = [
            with_nonce(
                job_mapping.describe(each, comment, external=external, no_kill=meta.no_kill), meta
            )
            for each in request.components
        ]
        if not await self._allocate(request, meta, bodies[0]):
            with self._fast.queueing(request):
                await self._submit(request, meta, bodies)

    async def _allocate(self, request: Request, meta: JobMeta, body: Mapping[str, object]) -> bool:
        possible = self._fast_path and self._slurm.can.external_jobs
        as_user = self._tenants.signer and self._slurm.acts_for_others is not False
        if not possible or (request.user and not as_user) or self._slurm.is_throttled(request.user):
            return False
        body = {**body, "immediate": True}  # or the call would block until the job starts
        if user := request.user:
            allocate = functools.partial(self._allocate_as, user, meta, body)
        else:
            allocate = functools.partial(self._create, meta, "allocate", [body])
        return await self._fast.attempt(request, self._refresh, allocate)

    async def _allocate_as(
        self, user: str, meta: JobMeta, body: Mapping[str, object], wanted: Callable[[], bool]
    ) -> Phase:
        def still_wanted() -> bool:  # a call that waits for its user's turn holds up everyone's
            return wanted() and not self._slurm.is_throttled(user)

        read = functools.partial(self._tenants.claim, user=user, meta=meta)
        self._tenants.in_flight.add(meta.nonce)
        try:
            return await self._create(
                meta, "allocate", [self._tenants.signed(body, meta)], still_wanted, read, user
            )
        finally:
            self._tenants.in_flight.remove(meta.nonce)

    async def _submit(self, request: Request, meta: JobMeta, bodies: Bodies) -> Phase:
        named = request.user and not request.user.isdecimal() and self._slurm.can.group_names
        try:
            # A job with no group gets SlurmUser's. Most users have a group of their own name.
            if named and not request.group:
                try:
                    grouped = [{**body, "group_id": request.user} for body in bodies]
                    return await self._create(meta, "submit", grouped)
                except SlurmRefusedError as error:
                    if error.code != UNKNOWN_GROUP:
                        raise
            return await self._create(meta, "submit", bodies)
        except SlurmRefusedError as error:
            if error.code == UNKNOWN_NODE:  # one that we exclude has just been deleted
                with contextlib.suppress(BackendError):
                    await self._nodes.refresh()
            if error.code == ACCESS_DENIED:
                hint = "is the bridge's token that of SlurmUser or root?"
                raise SlurmRefusedError(f"{error} ({hint})", error.code) from None
            raise

    async def _create(
        self,
        meta: JobMeta,
        path: str,
        bodies: Bodies,
        wanted: Callable[[], bool] = lambda: True,
        read: Callable[[int], Awaitable[Job | None]] | None = None,
        user: str | None = None,
    ) -> Phase:
        sent_at = 0.0

        def may_send() -> bool:
            nonlocal sent_at
            self._discarder.refuse_if_paused(meta)  # at its turn, since many may be waiting
            sent_at = time.monotonic()
            return wanted()

        async def read_or_discard(job_id: int) -> Job:
            if job_id >= FIRST_FEDERATED_ID:
                await self._discarder.discard_federated(job_id, bodies[0], meta)
            with contextlib.suppress(UnreadableError):
                job = await (read or self._tracker.read)(job_id)
                if job and job.meta.nonce == meta.nonce:
                    return job
            return await self._discarder.discard_unrecorded(job_id, bodies[0], meta, sent_at)

        job = await self._creator.create(path, bodies, may_send, read_or_discard, user)
        if job.phase is Phase.PENDING:
            self.job_queued.set()
        return job.phase

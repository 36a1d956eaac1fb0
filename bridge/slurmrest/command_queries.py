"""What sinfo and squeue would show, for the commands. The scheduler does not use it."""

from collections.abc import Callable, Collection
from dataclasses import replace

from pydantic import AliasPath, BaseModel, Field

from bridge.model.command_queries import Listing, Occupancy, Overview, Partition, pool_meta
from bridge.model.errors import BackendError
from bridge.model.inventory import Inventory
from bridge.model.job import Job, JobRef, Phase, Request
from bridge.model.limits import Limits
from bridge.model.native_job import JobOutput, NativeJob, Which
from bridge.model.past_jobs import PastJob, PastJobQuery
from bridge.model.resources import Size
from bridge.slurmrest import gres, native_queries, past_jobs
from bridge.slurmrest.api import replies, wire
from bridge.slurmrest.api.connection import Connection
from bridge.slurmrest.api.errors import NO_SUCH_JOB, SlurmRefusedError
from bridge.slurmrest.api.slurmdbd_guard import OverdueError
from bridge.slurmrest.jobs.job_mapping import expected_start, phase, translate
from bridge.slurmrest.limits import read_limits
from bridge.slurmrest.nodes import node_mapping, snapshot
from bridge.slurmrest.nodes.maintenance import read_maintenance


class _Partition(BaseModel):
    name: str
    states: list[str] = Field([], validation_alias=AliasPath("partition", "state"))
    tier: int = Field(0, validation_alias=AliasPath("priority", "tier"))
    max_minutes: wire.Number = Field(wire.Number(), validation_alias=AliasPath("maximums", "time"))
    grace_time: int = 0
    preempt_mode: list[str] = []  # from v0.0.45

    def read(self) -> Partition:
        minutes = self.max_minutes.value
        return Partition(
            self.name, self.states, minutes, self.tier, self.grace_time, self.preempt_mode
        )


class _Partitions(wire.PartitionReply):
    partitions: list[_Partition]


class _Job(wire.Job):
    def read(self) -> Listing:
        has_reason = "PENDING" in self.job_state and self.state_reason != "None"
        return Listing(
            state="+".join(self.job_state),
            partition=self.partition,
            live=phase(self.job_state) is not Phase.ENDED,
            reason=self.state_reason if has_reason else None,
            expected_start=expected_start(self) if has_reason else None,
            account=self.account,
            qos=self.qos,
            user=self.user_name,
            record=self.admin_comment,
        )


class _Jobs(wire.Reply):
    jobs: list[_Job]


class SlurmQueries:
    """Slurm's CommandQueries."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection

    async def check_controller(self) -> None:
        """slurmrestd answers a ping even if slurmctld is down. Raises BackendError."""
        await self.connection.call("GET", "jobs/state/?job_id=1", wire.JobStates)

    async def overview(self) -> Overview:
        found, nodes = await snapshot.read_nodes(self.connection, mark="", fast_path=False)
        try:
            planned = await read_maintenance(self.connection)
        except BackendError:  # all else can be shown without them
            planned = {}
        occupancies = {
            node.name: Occupancy(
                found.inventory.machines[node.name],
                replace(node_mapping.status(node, "", Size()), maintenance=planned.get(node.name)),
                snapshot.is_usable_or_planned(node),
                node_mapping.used(node),
                gres.parse(node.gres_used),
            )
            for node in nodes
        }
        try:
            partitions = (await self.connection.call("GET", "partitions/", _Partitions)).partitions
        except OverdueError:
            partitions = []
        return Overview(found.inventory, occupancies, {p.name: p.read() for p in partitions})

    async def limits(self, users: Collection[str]) -> Limits:
        return await read_limits(self.connection, users)

    async def listing(self, job_id: int) -> Listing | None:
        try:
            found = (await self.connection.call("GET", "job/", _Jobs, item=job_id)).jobs
        except SlurmRefusedError as error:
            if error.code != NO_SUCH_JOB:
                raise
            return None
        return next((each.read() for each in found if each.job_id == job_id), None)

    async def listing_of(self, job_ref: JobRef) -> Listing | None:
        found = await self.listing(job_ref.job_id)
        return found if found and job_ref.nonce in (found.record or "") else None

    async def pool_jobs(self, instance: str, cluster: str | None) -> list[Job]:
        found = []

        def take(job: wire.Job) -> None:
            if meta := pool_meta(job.admin_comment, instance, cluster):
                found.append(translate([job], meta, self.connection.cluster))

        await self.connection.get("jobs/", replies.each_job(take), timeout_factor=10)
        return found

    async def jobs(self, which: Which) -> list[NativeJob]:
        return await native_queries.all_jobs(self.connection, which)

    async def native_output(self, job_id: int, task: int | None) -> JobOutput | None:
        return await native_queries.native_output(self.connection, job_id, task)

    async def past_jobs(self, query: PastJobQuery, take: Callable[[PastJob], None]) -> None:
        await past_jobs.read(self.connection, query, take)

    def refusal(self, request: Request, inventory: Inventory) -> str | None:  # noqa: ARG002
        """Only slurmctld can tell."""
        return None

"""What sinfo and squeue would show, for the commands. The scheduler does not use it."""

from collections.abc import Mapping
from dataclasses import dataclass

from pydantic import AliasPath, BaseModel, Field

from bridge.formats import admin_comment
from bridge.formats.group_keys import pool_name
from bridge.model.errors import BackendError
from bridge.model.inventory import Inventory, Machine, MachineStatus
from bridge.model.job import Job, JobRef
from bridge.model.ownership import Owner, namespace_in
from bridge.model.resources import Gres, Size
from bridge.slurmrest import gres
from bridge.slurmrest.api import replies, wire
from bridge.slurmrest.api.connection import Connection
from bridge.slurmrest.api.errors import NO_SUCH_JOB, SlurmRefusedError
from bridge.slurmrest.api.slurmdbd_guard import OverdueError
from bridge.slurmrest.jobs.job_mapping import expected_start, translate
from bridge.slurmrest.nodes import node_mapping, snapshot


@dataclass(frozen=True)
class Occupancy:
    machine: Machine
    status: MachineStatus
    usable: bool  # a job could start on it now
    used: Size
    gres_used: tuple[Gres, ...]

    @property
    def free(self) -> Size:
        return self.machine.size - self.used if self.usable else Size()

    def free_gres(self, name: str, kind: str | None) -> int:
        """With no `kind`, of every type."""
        present, used = (
            sum(each.count for each in items if each.name == name and kind in (None, each.type))
            for items in (self.machine.gres, self.gres_used)
        )
        return present - used if self.usable else 0


class Partition(BaseModel):
    name: str
    states: list[str] = Field([], validation_alias=AliasPath("partition", "state"))
    tier: int = Field(0, validation_alias=AliasPath("priority", "tier"))
    max_minutes: wire.Number = Field(wire.Number(), validation_alias=AliasPath("maximums", "time"))
    grace_time: int = 0
    preempt_mode: list[str] = []  # from v0.0.45


class _Partitions(wire.PartitionReply):
    partitions: list[Partition]


@dataclass(frozen=True)
class Overview:
    inventory: Inventory
    nodes: Mapping[str, Occupancy]
    partitions: Mapping[str, Partition]  # none while slurmdbd hangs


async def check_controller(slurm: Connection) -> None:
    """slurmrestd answers a ping even if slurmctld is down. Raises BackendError."""
    await slurm.call("GET", "jobs/state/?job_id=1", wire.JobStates)


async def overview(slurm: Connection) -> Overview:
    found, nodes = await snapshot.read_nodes(slurm, mark="", fast_path=False)
    occupancies = {
        node.name: Occupancy(
            found.inventory.machines[node.name],
            node_mapping.status(node, "", Size()),
            node.name in found.used or "PLANNED" in node.state,
            node_mapping.used(node),
            gres.parse(node.gres_used),
        )
        for node in nodes
    }
    try:
        partitions = (await slurm.call("GET", "partitions/", _Partitions)).partitions
    except OverdueError:
        partitions = []
    return Overview(found.inventory, occupancies, {each.name: each for each in partitions})


class Listing(wire.Job):
    """A job as squeue would show it."""

    account: str = ""
    qos: str = ""

    @property
    def expected_start(self) -> int | None:
        return expected_start(self)

    @property
    def namespace(self) -> str | None:
        """Of its pods, if it is the job of any."""
        return namespace_in(self.admin_comment)

    @property
    def pool(self) -> str | None:
        record = admin_comment.decode(self.admin_comment)
        return pool_name(record.group or "") if record else None


class _Listings(wire.Reply):
    jobs: list[Listing]


async def listing(slurm: Connection, job_id: int) -> Listing | None:
    """Raises BackendError."""
    try:
        found = (await slurm.call("GET", "job/", _Listings, item=job_id)).jobs
    except SlurmRefusedError as error:
        if error.code != NO_SUCH_JOB:
            raise
        return None
    return next((each for each in found if each.job_id == job_id), None)


async def listing_of(slurm: Connection, job_ref: JobRef) -> Listing | None:
    """None too if Slurm does not answer, or the id has gone to another job."""
    try:
        found = await listing(slurm, job_ref.job_id)
    except BackendError:
        return None
    return found if found and job_ref.nonce in found.admin_comment else None


async def pool_jobs(slurm: Connection, instance: str, cluster: str | None) -> list[Job]:
    """Those of one instance; with no `cluster`, in any Kubernetes cluster. Raises BackendError."""
    found = []

    def take(job: wire.Job) -> None:
        record = admin_comment.decode(job.admin_comment)
        owner = Owner(instance, cluster or (record and record.cluster) or "")
        if (meta := owner.read(job.admin_comment)) and meta.is_pool and meta.members:
            found.append(translate([job], meta, slurm.cluster))

    await slurm.get("jobs/", replies.each_job(take), timeout_factor=10)
    return found

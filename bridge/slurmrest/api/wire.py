"""The fields that we read from slurmrestd's replies, in versions v0.0.42 to v0.0.45.

A reply's main list is required, so that a proxy's `{}` is an error and never "none".
"""

from typing import ClassVar

from pydantic import BaseModel, Field
from typing_extensions import TypedDict  # pydantic needs this one before Python 3.12


class Number(BaseModel, frozen=True):  # or pydantic would copy each default
    set: bool = False
    infinite: bool = False
    number: int = 0

    @property
    def value(self) -> int | None:
        return self.number if self.set and not self.infinite else None


class Problem(BaseModel):
    error_number: int = 0
    error: str = ""
    description: str = ""
    source: str = ""  # the function that failed


class Reply(BaseModel, defer_build=True):
    errors: list[Problem] = []


class ListReply(Reply):
    """An entry that cannot be decoded is left out of its list."""

    kind: ClassVar[str]  # of the entries. The list's key is its plural
    skipped: list[str | None] = []  # their names, as far as those can be read

    def may_have_skipped(self, name: str) -> bool:
        """Could this be one of the entries that were left out?"""
        return name in self.skipped or None in self.skipped


class Ping(Reply):
    class Meta(BaseModel):
        class Slurm(BaseModel):
            release: str = ""

        slurm: Slurm = Slurm()

    meta: Meta


class Created(Reply):
    job_id: int = Field(gt=0)


class Updated(Reply):
    meta: dict[str, object]


class Cancelled(Updated):
    class Status(BaseModel):
        class Error(BaseModel):
            code: int = 0
            message: str = ""

        error: Error = Error()

    status: list[Status] = []


class JobStates(ListReply):
    kind = "job"

    class Entry(TypedDict):  # there can be tens of thousands
        job_id: str  # such as 66_1 or 68+1
        state: tuple[str, ...]

    jobs: list[Entry]

    @property
    def by_name(self) -> dict[str, tuple[str, ...]]:
        """A component of a heterogeneous job is listed as its own id, and then its offset."""
        return {each["job_id"].partition("+")[0]: each["state"] for each in self.jobs}


class Share(BaseModel):
    class Cpus(BaseModel):
        count: int = 0

    class Memory(BaseModel):
        allocated: int = 0

    class Socket(BaseModel):
        class Core(TypedDict, total=False):
            status: tuple[str, ...]

        cores: list[Core] = []

    name: str
    sockets: list[Socket] = []
    cpus: Cpus = Cpus()
    memory: Memory = Memory()


class JobResources(BaseModel):
    class Nodes(BaseModel):
        allocation: list[Share] = []

    nodes: Nodes = Nodes()


class JobId(BaseModel):
    job_id: int
    het_job_id: Number = Number()

    @property
    def leader(self) -> int:
        """The id that stands for all components of a heterogeneous job."""
        return self.het_job_id.value or self.job_id


class Job(JobId):
    class StepId(BaseModel):
        sluid: str = ""

    job_state: tuple[str, ...]
    name: str = ""
    current_working_directory: str = ""
    admin_comment: str = ""
    step_id: StepId = StepId()  # from v0.0.44
    state_reason: str = ""
    state_description: str = ""
    partition: str = ""
    user_id: int = 0
    user_name: str = ""
    account: str = ""
    qos: str = ""
    command: str = ""
    comment: str = ""
    job_resources: JobResources | None = None
    required_nodes: str = ""
    shared: tuple[str, ...] = ()  # empty from v0.0.45
    batch_flag: bool = False
    batch_host: str = ""
    restart_cnt: int = 0
    resize_time: Number = Number()
    submit_time: Number = Number()
    preempt_time: Number = Number()
    preemptable_time: Number = Number()
    start_time: Number = Number()
    end_time: Number = Number()
    time_limit: Number = Number()
    gres_detail: list[str] = []  # one for each node
    array_job_id: Number = Number()
    het_job_offset: Number = Number()


class Jobs(Reply):
    jobs: list[Job]
    last_update: Number = Number()  # when the list was made, or 0 if `update_time` has spared it


class Node(BaseModel):
    name: str
    state: list[str] = []
    partitions: list[str] = []
    features: list[str] = []
    reason: str = ""
    address: str = ""
    topology: str = ""  # from v0.0.43
    cpus: int = 0
    effective_cpus: int = 0
    threads: int = 1
    sockets: int = 1
    real_memory: int = 0
    specialized_memory: int = 0
    gres: str = ""
    gres_used: str = ""
    alloc_cpus: int = 0
    alloc_memory: int = 0


class Nodes(ListReply):
    kind = "node"
    nodes: list[Node]


class Partition(BaseModel):
    class Priority(BaseModel):
        tier: int = 0

    class Status(BaseModel):
        state: list[str] = []
        exclusive: str = ""  # from v0.0.45

    class Defaults(BaseModel):
        partition_memory_per_cpu: Number = Number()
        partition_memory_per_node: Number = Number()
        job: str = ""  # such as DefMemPerGPU=1024

    name: str
    flags: list[str] = []  # from v0.0.45
    defaults: Defaults = Defaults()
    priority: Priority = Priority()
    partition: Status = Status()


class PartitionReply(ListReply):
    """It is whole even if it lists errors of slurmdbd, which slurmrestd asks for nothing we use."""

    kind = "partition"


class Partitions(PartitionReply):
    partitions: list[Partition]


class Conf(Reply):  # from v0.0.45
    class Values(BaseModel):
        class JobDefault(BaseModel):
            type: list[str] = []
            value: int = 0

        memory_per_cpu: Number = Field(Number(), alias="DefMemPerCPU")
        job_defaults: list[JobDefault] = Field([], alias="JobDefaults")
        preempt_type: str = Field("", alias="PreemptType")
        preempt_mode: list[str] = Field([], alias="PreemptMode")
        scheduler_type: str = Field("sched/backfill", alias="SchedulerType")
        max_jobs: int = Field(0, alias="MaxJobCount")
        min_job_age: int = Field(0, alias="MinJobAge")
        gres_types: list[str] = Field([], alias="GresTypes")
        mcs_plugin: str = Field("", alias="MCSPlugin")
        accounting_enforce: list[str] = Field([], alias="AccountingStorageEnforce")
        scheduler_parameters: list[str] = Field([], alias="SchedulerParameters")
        slurmctld_parameters: list[str] = Field([], alias="SlurmctldParameters")

        @property
        def defers(self) -> bool:
            """Then no immediate allocation succeeds. `defer_batch` overrides `defer`."""
            text = ",".join(self.scheduler_parameters).lower()
            return "defer" in text and "defer_batch" not in text

        @property
        def forbids_shrinking(self) -> bool:
            return "disable_job_shrink" in ",".join(self.scheduler_parameters).lower()

    slurm_conf: Values


class Qos(BaseModel):
    class Preempt(BaseModel):
        preempts: list[str] = Field([], alias="list")
        mode: list[str] = []

    name: str
    preempt: Preempt


class QosList(Reply):
    qos: list[Qos]


class AccountingJob(BaseModel):
    class Comment(BaseModel):
        administrator: str = ""

    class State(BaseModel):
        current: tuple[str, ...] = ()

    comment: Comment = Comment()
    state: State = State()


class AccountingJobs(Reply):
    jobs: list[AccountingJob]

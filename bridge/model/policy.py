"""The admin's choices, in the form that the pure layers take them."""

from dataclasses import dataclass, field

from bridge.formats.names import TAINT
from bridge.model.gres import DEFAULT_TABLE, GresTable
from bridge.model.inventory import Inventory
from bridge.model.job import DEFAULT_CLUSTER
from bridge.model.node import Taint
from bridge.model.tenancy import Tenancy
from bridge.model.workload import Precedence

_CUSTOMARY_PARTITION = "slurm-bridge"
_MAX_JOB_COUNT = 10_000  # Slurm's default


def record_cap(inventory: Inventory | None) -> int:
    """The default of `maxJobRecords`."""
    return ((inventory and inventory.max_jobs) or _MAX_JOB_COUNT) // 2


@dataclass(frozen=True, slots=True, kw_only=True)
class Policy:
    instance: str = "slurm-bridge"
    scheduler_names: tuple[str, ...] = ("slurm-bridge",)
    cluster: str = DEFAULT_CLUSTER  # the one that this policy is for
    clusters: tuple[str, ...] = ()  # all, in order of preference; empty if the one has no name
    failover: float = 60
    partition: str | None = None
    allowed_partitions: tuple[str, ...] = ()  # empty for all
    exclusive: bool | None = None
    mcs_label: str | None = None
    default_memory_mib: int = 1024
    taint_effect: str = "NoSchedule"
    gang_hold: float = 15
    pool_idle: float = 30
    pool_max_age: float = 3600
    shrink_gangs: bool = True
    restart_gangs: bool | None = None
    record_outcomes: bool = True
    heterogeneous_jobs: bool = True
    foreign_pod_jobs: bool = True
    gres: GresTable = DEFAULT_TABLE
    drain_nodes: bool = True
    node_settle: float = 120
    topology_labels: tuple[str, ...] = ()  # keys, whose values become features of our nodes
    dead_node: float = 300
    breaker_jobs: int = 10
    max_job_records: int | None = None
    take_over: bool = False
    precedence: Precedence = "owner"
    tenancy: Tenancy = field(default_factory=Tenancy)

    @property
    def taint(self) -> Taint:
        return Taint(TAINT, self.scheduler_names[0], self.taint_effect)

    def default_partition(self, inventory: Inventory) -> str | None:
        usable = inventory.partitions.intersection(self.allowed_partitions or inventory.partitions)
        only = min(usable) if len(usable) == 1 else None
        guesses = (inventory.default_partition, _CUSTOMARY_PARTITION, only)
        return self.partition or next((name for name in guesses if name in usable), None)

    def record_cap(self, inventory: Inventory | None) -> int:
        return self.max_job_records or record_cap(inventory)

    def reserves(self, taint: Taint) -> bool:
        """Does this taint keep a node for our pods, whoever set it?"""
        return taint.key == TAINT and taint.value in self.scheduler_names

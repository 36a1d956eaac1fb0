"""A back end's nodes, partitions and capabilities."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from bridge.model.default_memory import DefaultMemory
from bridge.model.resources import Gres, Size
from bridge.model.text import minute


@dataclass(frozen=True, slots=True)
class Machine:
    """A node as Slurm knows it."""

    name: str
    partitions: frozenset[str]
    size: Size
    external: bool  # no slurmd runs there
    shareable: bool = False  # by default, pods may run beside native jobs there
    threads: int = 1  # in a core
    sockets: int = 1
    gres: tuple[Gres, ...] = ()  # in the order of their devices' indexes
    spare: Size = field(default_factory=Size)  # kept for the system, and no part of `size`
    features: frozenset[str] = frozenset()
    address: str = ""
    topology: str = ""
    ours: bool = False  # this instance registered it
    marked: bool = False  # some instance did
    drained: bool = False
    unusable: bool = False  # drained, down or failing, so that Slurm starts no job there
    sleeping: bool = False  # powered down, powering down or powering up; a job wakes it

    def serves(self, partitions: Collection[str]) -> bool:
        """Is it in one of these partitions? An empty collection stands for all."""
        return not self.partitions.isdisjoint(partitions or self.partitions)


@dataclass(frozen=True, slots=True)
class Maintenance:
    """A reservation with the MAINT flag. Times are Unix times."""

    name: str
    start: int
    end: int | None = None

    def __str__(self) -> str:
        end = f" to {minute(self.end)}" if self.end else ""
        return f"{self.name} from {minute(self.start)}{end}"


@dataclass(frozen=True, slots=True, kw_only=True)
class MachineStatus:
    """What changes too often to be part of a Machine."""

    state: str  # such as mixed+drain
    reason: str = ""
    our_cause: str | None = None  # set if the drain is this instance's
    taken_out: bool = False  # someone else has drained it, it is down, or it is to reboot
    down_for: str = ""  # Slurm's own reason, if it went down under our drain
    not_responding: bool = False  # an external node that a signal has left not responding
    busy: bool = False
    native: Size = field(default_factory=Size)  # what jobs other than ours hold
    maintenance: Maintenance | None = None  # the one under way, or else the next


@dataclass(frozen=True, slots=True, kw_only=True)
class NodeDefinition:
    """An external node to be created. Each text in it has been checked."""

    name: str
    address: str
    cpus: int
    threads: int = 1
    sockets: int = 1
    cpus_left_out: int = 0  # so that its sockets are alike
    memory_mib: int
    gres: tuple[Gres, ...] = ()
    device_sockets: tuple[tuple[Gres, tuple[int | None, ...]], ...] = ()  # by the devices' indexes
    indexed: frozenset[str] = frozenset()  # the names of the GRES whose devices need indexes
    features: frozenset[str] = frozenset()  # those that put it in its partitions
    other_features: frozenset[str] = frozenset()
    topology: str = ""

    @property
    def all_features(self) -> frozenset[str]:
        return self.features | self.other_features


@dataclass(frozen=True, slots=True, kw_only=True)
class Capabilities:
    """What a back end can do. The rest of the bridge asks this, and never its kind or version."""

    external_jobs: bool = True  # a job can hold a node that runs none of the back end's daemons
    heterogeneous: bool = False  # a job can have several components, each of its own size
    group_names: bool = True  # a job's Unix group can be given by name, and not only by number
    registration: bool = True  # nodes can be created, changed and deleted
    undrains_external: bool = True  # else an undrain leaves an external node not responding
    recreates_nodes: bool = True  # else one made after a deletion takes no job until a reconfigure
    shrinks: bool = False  # a running job can release those of its nodes that are `removable`
    has_journal: bool = False  # it tells us of each change, so no job need be read ahead of time
    allocates_at_once: bool = True  # else even a job that has room waits for a timer


@dataclass(frozen=True, slots=True)
class Inventory:
    """A cluster's nodes, partitions and settings, as read at one time."""

    machines: Mapping[str, Machine]
    partitions: frozenset[str]
    partitions_are_known: bool = True  # false until the back end has listed them
    default_partition: str | None = None  # None also where the API does not tell
    default_memory: Mapping[str, DefaultMemory] = field(default_factory=dict)  # by partition
    mcs: bool | None = None  # whether an MCS plugin is on; None where the API does not tell
    gres_names: frozenset[str] = frozenset()  # those that Slurm is known to have
    gres_names_are_all: bool = False
    max_jobs: int = 0  # 0 where the API does not tell
    min_job_age: int = 0  # seconds for which an ended job stays listed; likewise
    capabilities: Capabilities = field(default_factory=Capabilities)
    read_at: float = field(default=0, compare=False)  # monotonic; when the reading began

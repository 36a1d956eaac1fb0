"""The members of a group that are alike, and so can take each other's places."""

from dataclasses import dataclass, field

from bridge.model.pod import Needs, Pod
from bridge.model.resources import Gres, Size


@dataclass(frozen=True, slots=True)
class Role:
    """What the pods themselves say. Roles of equal value fit the same nodes."""

    pods: tuple[Pod, ...] = field(compare=False)  # in rank order
    count: int
    size: Size
    needs: Needs  # enough for any one of them


@dataclass(frozen=True, slots=True)
class Demand:
    """What each member of a role asks of Slurm, with its annotations and the defaults."""

    role: Role
    size: Size
    gres: tuple[Gres, ...]
    partition: str
    constraints: str | None
    domain: tuple[str, str] | None = None  # a label that its nodes must have, as a key and a value


@dataclass(frozen=True, slots=True)
class NodeRange:
    """How many nodes the user wants."""

    least: int | None = None
    most: int | None = None
    one_a_node: bool = False
    room: Size | None = None  # what they must hold in all, if that is more than the members need

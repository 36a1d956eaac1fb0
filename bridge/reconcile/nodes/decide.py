"""What Slurm should be told about one node. Pure; times are monotonic."""

import math
from dataclasses import dataclass, field, replace

from bridge.formats.nodes import CHANGING, CORDONED, LEAVING, NOT_READY, STUCK
from bridge.model.inventory import Inventory, Machine, MachineStatus, NodeDefinition
from bridge.model.node import Node
from bridge.model.policy import Policy
from bridge.placement.external_nodes import is_resized
from bridge.reconcile.nodes.flaps import Flaps

_GLANCE = 0.5
_EXCLUSIONS_SECONDS = 30
_BOOT_SECONDS = 120  # for kubelet to become Ready, once Slurm has woken its node


@dataclass(frozen=True)
class Create:
    definition: NodeDefinition


@dataclass(frozen=True)
class Readdress:
    definition: NodeDefinition


@dataclass(frozen=True)
class Adopt:
    machine: Machine


@dataclass(frozen=True)
class Drain:
    cause: str | None  # None undoes ours


@dataclass(frozen=True)
class Delete:
    successor: NodeDefinition | None = None


Write = Create | Readdress | Adopt | Drain | Delete


@dataclass(frozen=True)
class Memory:
    """Losing it in a restart costs time, and never safety."""

    resized_since: float | None = None
    emptied_at: float | None = None
    made_from: NodeDefinition | None = None  # making it from this again would change nothing
    gres_names: frozenset[str] = frozenset()  # those that Slurm knew then
    refusal: tuple[Write, float, str] | None = None  # with when, and Slurm's words
    flaps: Flaps = field(default_factory=Flaps)
    woke_at: float | None = None  # infinite while it sleeps


@dataclass(frozen=True, kw_only=True)
class Scene:
    policy: Policy
    inventory: Inventory
    node: Node | None  # the twin
    managed: bool  # the twin is this instance's
    stuck: bool = False  # a pod on it is long past its grace period
    machine: Machine | None
    status: MachineStatus | None
    definition: NodeDefinition | None  # if it wants registration, and nothing is wrong with that
    devices_in_doubt: bool  # DRA cannot be read, so the blueprint may lack some
    memory: Memory
    may_drain_for_change: bool  # not too many others are draining for that
    jobs_are_current: bool  # each pending job has been brought in line with the nodes


@dataclass(frozen=True)
class Verdict:
    memory: Memory
    write: Write | None = None
    delay: float | None = None


def _unfitness(scene: Scene, machine: Machine, *, booting: bool) -> str | None:
    """Slurm wakes no drained node, so being off is no cause for a drain."""
    node = scene.node
    if scene.stuck and not machine.sleeping:
        return STUCK
    if node is None or not (scene.managed and scene.policy.drain_nodes):
        return None
    if machine.external and not scene.inventory.capabilities.undrains_external:
        return None  # only pods use it, and their jobs exclude it instead
    return CORDONED if node.cordoned else None if node.ready or booting else NOT_READY


def _boot_left(machine: Machine, memory: Memory, now: float) -> tuple[float, Memory]:
    """Seconds for which power saving still explains a node that is not Ready."""
    if machine.sleeping:
        return math.inf, replace(memory, woke_at=math.inf)
    if memory.woke_at is None or memory.woke_at + _BOOT_SECONDS <= now:
        return 0, replace(memory, woke_at=None)
    woke_at = min(memory.woke_at, now)
    return woke_at + _BOOT_SECONDS - now, replace(memory, woke_at=woke_at)


def _follow_state(
    scene: Scene, machine: Machine, status: MachineStatus, memory: Memory, now: float
) -> Verdict:
    """Drain a node that is unfit in Kubernetes, and undrain it once it has stayed fit."""
    boot_left, memory = _boot_left(machine, memory, now)
    if scene.node and scene.node.ready and not machine.sleeping:
        boot_left, memory = 0, replace(memory, woke_at=None)
    cause = _unfitness(scene, machine, booting=boot_left > 0)
    memory = replace(memory, flaps=memory.flaps.seeing(cause, now))
    if cause and machine.sleeping and status.busy:  # a drain would kill the jobs that it boots for
        return Verdict(memory)
    write = _drain(status, cause)
    damped = status.our_cause in (CORDONED, NOT_READY) and cause != STUCK and not machine.sleeping
    if write and damped and (left := memory.flaps.hold(now)) > 0:
        return Verdict(memory, delay=left)
    return Verdict(memory, write, boot_left if 0 < boot_left < math.inf else None)


def _drain(status: MachineStatus, cause: str | None) -> Drain | None:
    """Over another's drain, ours would replace their reason, and we would later undo it."""
    return Drain(cause) if cause != status.our_cause and not status.taken_out else None


def _remove(scene: Scene, machine: Machine, status: MachineStatus, now: float) -> Verdict:
    memory = scene.memory
    if (drain := _drain(status, LEAVING)) or status.busy:
        return Verdict(replace(memory, emptied_at=None), drain)
    # A pending job that excludes a node which is deleted can never be updated again.
    emptied_at = now if memory.emptied_at is None else memory.emptied_at
    if machine.drained and not scene.jobs_are_current and now - emptied_at < _EXCLUSIONS_SECONDS:
        return Verdict(replace(memory, emptied_at=emptied_at), delay=_GLANCE)
    return Verdict(Memory(), Delete())


def lacking_gres(machine: Machine, definition: NodeDefinition) -> set[str]:
    return {item.name for item in definition.gres} - {item.name for item in machine.gres}


def is_made_from(memory: Memory, definition: NodeDefinition) -> bool:
    made = memory.made_from
    return made is not None and replace(made, features=definition.features) == definition


def _due_in(
    scene: Scene, machine: Machine, status: MachineStatus, definition: NodeDefinition, now: float
) -> tuple[float | None, Memory]:
    """Seconds until the node is to be registered again, if it is."""
    memory = scene.memory
    # Slurm does not move a node when its features change, and nothing else heals a deaf one.
    if (
        machine.features & scene.inventory.partitions != definition.features
        or status.not_responding
    ):
        return 0, memory
    if (
        not scene.inventory.capabilities.recreates_nodes
    ):  # a wrong size is better than a node with no jobs
        return None, memory
    lost = machine.threads > 1 or {*machine.gres} - {*definition.gres}
    learnt = lacking_gres(machine, definition) & scene.inventory.gres_names - memory.gres_names
    if (is_made_from(memory, definition) and not learnt) or (scene.devices_in_doubt and lost):
        return None, replace(memory, resized_since=None)
    if is_resized(machine, definition, scene.inventory):
        since = now if memory.resized_since is None else memory.resized_since
        left = 0 if status.our_cause == CHANGING else since + scene.policy.node_settle - now
        return left, replace(memory, resized_since=since)
    # Where the API does not say whether Slurm knows a GRES, try once, while that costs nothing.
    worth_a_try = not (scene.inventory.gres_names_are_all or status.busy)
    due = worth_a_try and lacking_gres(machine, definition)
    return 0 if due else None, replace(memory, resized_since=None)


def _keep_up(
    scene: Scene, machine: Machine, status: MachineStatus, definition: NodeDefinition, now: float
) -> Verdict:
    left, memory = _due_in(scene, machine, status, definition, now)
    if left is not None and left <= 0 and not status.taken_out:
        if status.our_cause == CHANGING:
            extra = machine.features - scene.inventory.partitions  # an admin's own
            successor = replace(definition, features=definition.features | extra)
            return Verdict(memory, None if status.busy else Delete(successor))
        if scene.may_drain_for_change or not status.busy or status.our_cause:
            return Verdict(memory, Drain(CHANGING))
        left = 10
    moved = (machine.address, machine.topology) != (definition.address, definition.topology)
    state = _follow_state(scene, machine, status, memory, now)
    write = state.write or (Readdress(definition) if moved else None)
    delays = (each for each in (left, state.delay) if each and each > 0)
    return Verdict(state.memory, write, min(delays, default=None))


def decide(scene: Scene, now: float) -> Verdict:
    node, machine, status, definition = scene.node, scene.machine, scene.status, scene.definition
    if node is None or not node.ready:  # a kubelet that restarts shows no devices for a while
        definition = None
    if machine is None or status is None:
        return Verdict(scene.memory, Create(definition) if definition else None)
    if status.down_for:
        return Verdict(scene.memory, Drain(None))
    labelled = node is not None and node.wants_registration
    if scene.policy.take_over and labelled and machine.external and not machine.marked:
        return Verdict(scene.memory, Adopt(machine))
    if machine.ours and not labelled:
        return _remove(scene, machine, status, now)
    if machine.ours and definition:
        return _keep_up(scene, machine, status, definition, now)
    return _follow_state(scene, machine, status, replace(scene.memory, resized_since=None), now)

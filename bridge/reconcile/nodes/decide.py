"""What Slurm should be told about one node. Pure; times are monotonic."""

import math
from dataclasses import dataclass, field, replace

from bridge.formats.nodes import (
    ANNOTATED,
    CHANGING,
    CORDONED,
    LABEL_FEATURE,
    LEAVING,
    NOT_READY,
    SHRINKING,
    STUCK,
)
from bridge.model.inventory import Inventory, Machine, MachineStatus, NodeDefinition
from bridge.model.node import Node
from bridge.model.policy import Policy
from bridge.placement.external_nodes import is_resized
from bridge.reconcile.nodes.flaps import Flaps

_RECHECK_SECONDS = 0.5
_EXCLUSIONS_SECONDS = 30
_SHRINK_SECONDS = 40  # for a write that a shrink has sent to arrive, if it ever does
_BOOT_SECONDS = 120  # for kubelet to become Ready, once Slurm has woken its node


@dataclass(frozen=True)
class Create:
    definition: NodeDefinition


@dataclass(frozen=True)
class Readdress:
    definition: NodeDefinition


@dataclass(frozen=True)
class SetFeatures:
    features: frozenset[str]


@dataclass(frozen=True)
class Adopt:
    machine: Machine


@dataclass(frozen=True)
class Drain:
    cause: str | None  # None removes the bridge's drain


@dataclass(frozen=True)
class Delete:
    replacement: NodeDefinition | None = None


Write = Create | Readdress | SetFeatures | Adopt | Drain | Delete


@dataclass(frozen=True)
class NodeHistory:
    """What earlier reconciles saw of a node. A restart loses it, which only delays a change."""

    resized_since: float | None = None
    emptied_at: float | None = None
    made_from: NodeDefinition | None = None  # registering this again would change nothing
    gres_names: frozenset[str] = frozenset()  # the GRES that Slurm knew at that time
    refusal: tuple[Write, float, str] | None = None  # the write, its time, and Slurm's message
    flaps: Flaps = field(default_factory=Flaps)
    woke_at: float | None = None  # infinite while it sleeps
    shrinking_since: float | None = None


@dataclass(frozen=True, kw_only=True)
class NodeSnapshot:
    policy: Policy
    inventory: Inventory
    node: Node | None  # in Kubernetes
    managed: bool  # the Kubernetes node belongs to this instance
    stuck: bool = False  # a pod on it is long past its grace period
    machine: Machine | None
    status: MachineStatus | None
    definition: NodeDefinition | None  # if it wants registration, and nothing is wrong with that
    devices_unknown: bool  # DRA cannot be read, so the definition may lack some devices
    history: NodeHistory
    may_drain_for_change: bool  # not too many others are draining for that
    jobs_are_current: bool  # each pending job has been brought in line with the nodes


@dataclass(frozen=True)
class Decision:
    history: NodeHistory
    write: Write | None = None
    delay: float | None = None


def _drain_cause(snapshot: NodeSnapshot, machine: Machine, *, booting: bool) -> str | None:
    """Slurm wakes no drained node, so being off is no cause for a drain."""
    node = snapshot.node
    if snapshot.stuck and not machine.sleeping:
        return STUCK
    if node is None or not (snapshot.managed and snapshot.policy.drain_nodes):
        return None
    if machine.external and not snapshot.inventory.capabilities.undrains_external:
        return None  # only pods use it, and their jobs exclude it instead
    return CORDONED if node.cordoned else None if node.ready or booting else NOT_READY


def _boot_left(machine: Machine, history: NodeHistory, now: float) -> tuple[float, NodeHistory]:
    """Seconds for which power saving still explains a node that is not Ready."""
    if machine.sleeping:
        return math.inf, replace(history, woke_at=math.inf)
    if history.woke_at is None or history.woke_at + _BOOT_SECONDS <= now:
        return 0, replace(history, woke_at=None)
    woke_at = min(history.woke_at, now)
    return woke_at + _BOOT_SECONDS - now, replace(history, woke_at=woke_at)


def _follow_state(
    snapshot: NodeSnapshot,
    machine: Machine,
    status: MachineStatus,
    history: NodeHistory,
    now: float,
) -> Decision:
    """Drains a node that is unusable in Kubernetes, and undrains it once it has stayed usable."""
    boot_left, history = _boot_left(machine, history, now)
    if snapshot.node and snapshot.node.ready and not machine.sleeping:
        boot_left, history = 0, replace(history, woke_at=None)
    cause = _drain_cause(snapshot, machine, booting=boot_left > 0)
    history = replace(history, flaps=history.flaps.observe(cause, now))
    if cause and machine.sleeping and status.busy:  # a drain would kill the jobs that it boots for
        return Decision(history)
    write = _drain(status, cause)
    damped = status.our_cause in (CORDONED, NOT_READY) and cause != STUCK and not machine.sleeping
    if write and damped and (left := history.flaps.hold(now)) > 0:
        return Decision(history, delay=left)
    return Decision(history, write, boot_left if 0 < boot_left < math.inf else None)


def _drain(status: MachineStatus, cause: str | None) -> Drain | None:
    """Leaves someone else's drain alone. Ours would replace their reason, and later undo it."""
    return Drain(cause) if cause != status.our_cause and not status.taken_out else None


def _remove(
    snapshot: NodeSnapshot, machine: Machine, status: MachineStatus, now: float
) -> Decision:
    history = snapshot.history
    if (drain := _drain(status, LEAVING)) or status.busy:
        return Decision(replace(history, emptied_at=None), drain)
    # A pending job that excludes a node which is deleted can never be updated again.
    emptied_at = now if history.emptied_at is None else history.emptied_at
    if machine.drained and not snapshot.jobs_are_current and now - emptied_at < _EXCLUSIONS_SECONDS:
        return Decision(replace(history, emptied_at=emptied_at), delay=_RECHECK_SECONDS)
    return Decision(NodeHistory(), Delete())


def lacking_gres(machine: Machine, definition: NodeDefinition) -> set[str]:
    return {item.name for item in definition.gres} - {item.name for item in machine.gres}


def is_made_from(history: NodeHistory, definition: NodeDefinition) -> bool:
    made = history.made_from
    return made is not None and definition == replace(
        made, features=definition.features, other_features=definition.other_features
    )


def _features(machine: Machine, definition: NodeDefinition, inventory: Inventory) -> frozenset[str]:
    """Those that it should have. An admin's own are kept, unless the annotation lists them all."""
    if ANNOTATED in definition.other_features | machine.features:
        return definition.all_features
    own = {each for each in machine.features if not each.startswith(LABEL_FEATURE)}
    return definition.all_features | (own - inventory.partitions)


def _reregister_in(
    snapshot: NodeSnapshot,
    machine: Machine,
    status: MachineStatus,
    definition: NodeDefinition,
    now: float,
) -> tuple[float | None, NodeHistory]:
    """Seconds until the node is to be registered again, if it is."""
    history = snapshot.history
    # Slurm does not move a node to other partitions when its features change, and only a new
    # registration clears NOT_RESPONDING.
    changed = machine.features ^ definition.all_features
    if changed & snapshot.inventory.partitions or status.not_responding:
        return 0, history
    if (
        not snapshot.inventory.capabilities.recreates_nodes
    ):  # a wrong size is better than a node with no jobs
        return None, history
    lost = machine.threads > 1 or {*machine.gres} - {*definition.gres}
    newly_known = (
        lacking_gres(machine, definition) & snapshot.inventory.gres_names - history.gres_names
    )
    if (is_made_from(history, definition) and not newly_known) or (
        snapshot.devices_unknown and lost
    ):
        return None, replace(history, resized_since=None)
    if is_resized(machine, definition, snapshot.inventory):
        since = now if history.resized_since is None else history.resized_since
        left = 0 if status.our_cause == CHANGING else since + snapshot.policy.node_settle - now
        return left, replace(history, resized_since=since)
    # Where the API does not say whether Slurm knows a GRES, try once, while that costs nothing.
    worth_a_try = not (snapshot.inventory.gres_names_are_all or status.busy)
    # Sockets only help Slurm to align devices, so no pod is kept waiting for them.
    realign = machine.sockets != definition.sockets and not status.busy
    due = realign or (worth_a_try and lacking_gres(machine, definition))
    return 0 if due else None, replace(history, resized_since=None)


def _update_registration(
    snapshot: NodeSnapshot,
    machine: Machine,
    status: MachineStatus,
    definition: NodeDefinition,
    now: float,
) -> Decision:
    left, history = _reregister_in(snapshot, machine, status, definition, now)
    features = _features(machine, definition, snapshot.inventory)
    if left is not None and left <= 0 and not status.taken_out:
        if status.our_cause == CHANGING:
            replacement = replace(definition, other_features=features - definition.features)
            return Decision(history, None if status.busy else Delete(replacement))
        if snapshot.may_drain_for_change or not status.busy or status.our_cause:
            return Decision(history, Drain(CHANGING))
        left = 10
    moved = (machine.address, machine.topology) != (definition.address, definition.topology)
    state = _follow_state(snapshot, machine, status, history, now)
    write = state.write or (Readdress(definition) if moved else None)
    # Those that name a partition wait for the new registration, which their change calls for.
    changed = (machine.features ^ features) - snapshot.inventory.partitions
    write = write or (SetFeatures(machine.features ^ changed) if changed else None)
    delays = (each for each in (left, state.delay) if each and each > 0)
    return Decision(state.history, write, min(delays, default=None))


def decide(snapshot: NodeSnapshot, now: float) -> Decision:
    """A shrink removes its own drain at once. One that lasts was left by a fault."""
    history, since = snapshot.history, snapshot.history.shrinking_since
    if not (snapshot.status and snapshot.status.our_cause == SHRINKING):
        return _decide(replace(snapshot, history=replace(history, shrinking_since=None)), now)
    since = now if since is None else since
    history, left = replace(history, shrinking_since=since), since + _SHRINK_SECONDS - now
    return Decision(history, delay=left) if left > 0 else Decision(history, Drain(None))


def _decide(snapshot: NodeSnapshot, now: float) -> Decision:
    node, machine, status, definition = (
        snapshot.node,
        snapshot.machine,
        snapshot.status,
        snapshot.definition,
    )
    if node is None or not node.ready:  # a kubelet that restarts shows no devices for a while
        definition = None
    if machine is None or status is None:
        return Decision(snapshot.history, Create(definition) if definition else None)
    if status.down_for:
        return Decision(snapshot.history, Drain(None))
    labelled = node is not None and node.wants_registration
    if snapshot.policy.take_over and labelled and machine.external and not machine.marked:
        return Decision(snapshot.history, Adopt(machine))
    if machine.ours and not labelled:
        return _remove(snapshot, machine, status, now)
    if machine.ours and definition:
        return _update_registration(snapshot, machine, status, definition, now)
    return _follow_state(
        snapshot, machine, status, replace(snapshot.history, resized_since=None), now
    )

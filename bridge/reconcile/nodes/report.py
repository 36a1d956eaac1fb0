"""The annotations that show a node's Slurm state on its Kubernetes node."""

from bridge.formats import names
from bridge.formats.nodes import UNREGISTERED, native_use
from bridge.model.inventory import Machine, MachineStatus, NodeDefinition
from bridge.model.maintenance import Verdict
from bridge.model.wording import worded
from bridge.placement.external_nodes import is_resized
from bridge.reconcile.nodes.decide import NodeSnapshot, lacking_gres

_MAX_REASON = 500


def slurm_conf_problem(machine: Machine | None, definition: NodeDefinition | None) -> str | None:
    """What the admin must add to slurm.conf for a node that we have registered."""
    if not (machine and machine.ours and definition):
        return None
    if outside := sorted((definition.features & machine.features) - machine.partitions):
        return (
            f"The node has the feature {outside[0]}, but is not in that partition. Give the "
            f"partition a Nodeset with Feature={outside[0]} in slurm.conf."
        )
    if machine.sleeping:
        return "Slurm has powered the node down. Put SuspendExcStates=EXTERNAL in slurm.conf."
    if lacking := sorted(lacking_gres(machine, definition)):
        return f"Slurm has no GRES {lacking[0]} on the node yet. Is it in slurm.conf's GresTypes?"
    return None


def outdated_size(snapshot: NodeSnapshot) -> str | None:
    machine, definition, inventory = snapshot.machine, snapshot.definition, snapshot.inventory
    if inventory.capabilities.recreates_nodes or not (machine and definition):
        return None
    if not is_resized(machine, definition, inventory):
        return None
    return (
        "The node's size has changed, but before Slurm 26.05.3 a node that is registered again "
        "takes no job. Delete it with `scontrol delete`, and once it is back run "
        "`scontrol reconfigure`."
    )


def report_of(
    status: MachineStatus | None, problem: str | None, verdict: Verdict | None = None
) -> dict[str, str]:
    native = status.native if status else None
    values = {
        names.STATE_ANNOTATION: status.state if status else problem and UNREGISTERED,
        names.REASON_ANNOTATION: ((status and status.reason) or problem or "")[:_MAX_REASON],
        names.NATIVE_ANNOTATION: native and native_use(native.cpus, native.memory_mib, native.gpus),
        names.MAINTENANCE_ANNOTATION: status and status.maintenance and str(status.maintenance),
        names.TURN_OFF_ANNOTATION: verdict and worded(str(verdict))[:_MAX_REASON],
    }
    return {key: value for key, value in values.items() if value}

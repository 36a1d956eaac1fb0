"""From a pod and its annotations to a request."""

from collections.abc import Iterable

from bridge.model.errors import InvalidRequestError
from bridge.model.inventory import Inventory, Machine
from bridge.model.job import Request, Sharing
from bridge.model.names import JOB_ANNOTATION_PREFIX
from bridge.model.pod import Pod
from bridge.model.policy import Policy
from bridge.model.text import quoted, suggestion
from bridge.workloads.annotations import Options
from bridge.workloads.values import Gres

_CUSTOMARY_PARTITION = "slurm-bridge"


def _default_partition(policy: Policy, inventory: Inventory) -> str:
    usable = inventory.partitions.intersection(policy.allowed_partitions or inventory.partitions)
    if policy.partition:
        return policy.partition
    for name in (inventory.default_partition, _CUSTOMARY_PARTITION):
        if name in usable:
            return str(name)
    if len(usable) == 1:
        return min(usable)
    raise InvalidRequestError(
        f"No partition is chosen. Set the annotation {JOB_ANNOTATION_PREFIX}partition, "
        "or ask the admin to set `partition` for the bridge."
    )


def _partition(options: Options, policy: Policy, inventory: Inventory) -> str:
    wanted = options.partition or _default_partition(policy, inventory)
    usable = sorted(policy.allowed_partitions or inventory.partitions)
    choices = f"Pods can use: {', '.join(usable[:20])}."
    for name in wanted.split(","):
        if name not in inventory.partitions:
            hint = suggestion(name, usable)
            raise InvalidRequestError(f"Slurm has no partition {quoted(name)}{hint}. {choices}")
        if name not in usable:
            raise InvalidRequestError(
                f"The partition {name} is not in the bridge's `allowedPartitions`. {choices}"
            )
    return wanted


def _gpus(gres: Iterable[Gres]) -> int:
    return sum(item.count for item in gres if item.name == "gpu")


def _gres(pod: Pod, options: Options) -> tuple[Gres, ...]:
    """The annotation may name the GPUs' type, or add to them, but never hide some."""
    named = _gpus(options.gres)
    if 0 < named < pod.size.gpus:
        raise InvalidRequestError(
            f"The pod has {pod.size.gpus} GPUs, but the annotation {JOB_ANNOTATION_PREFIX}gres "
            f"asks Slurm for {named}. Make them agree."
        )
    if named or not pod.size.gpus:
        return options.gres
    return (Gres("gpu", count=pod.size.gpus), *options.gres)


def build_request(pod: Pod, options: Options, policy: Policy, inventory: Inventory) -> Request:
    """All of a request but what depends on the candidate nodes. Raises InvalidRequestError."""
    if pod.unsupported:
        raise InvalidRequestError(
            f"slurm-bridge cannot honour {' or '.join(pod.unsupported)}. "
            "Create the pod without that, or make it a preference."
        )
    min_nodes = options.min_nodes or 1
    if (options.max_nodes or min_nodes) < min_nodes:
        raise InvalidRequestError(
            f"The annotation {JOB_ANNOTATION_PREFIX}max-nodes ({options.max_nodes}) is less than "
            f"min-nodes ({min_nodes})."
        )
    gres = _gres(pod, options)
    memory_mib = max(pod.size.memory_mib, options.mem_per_node or 0)
    return Request(
        name=options.job_name or pod.path,
        partition=_partition(options, policy, inventory),
        cpus=max(pod.size.cpus, options.cpu_per_task or 1),
        # To Slurm, no memory means all of the node's.
        memory_mib=memory_mib or policy.default_memory_mib,
        gpus=_gpus(gres),
        gres=",".join(map(str, gres)) or None,
        mcs_label=policy.mcs_label if inventory.mcs is not False else None,
        min_nodes=min_nodes,
        max_nodes=options.max_nodes or min_nodes,
        time_limit=options.timelimit,
        account=options.account,
        constraints=options.constraints,
        group=options.group_id,
        licenses=options.licenses,
        priority=options.priority,
        qos=options.qos,
        reservation=options.reservation,
        user=options.user_id,
        wckey=options.wckey,
    )


def understatements(pod: Pod, options: Options) -> list[str]:
    """Warnings about annotations that ask for less than the pod may use."""
    pairs = (
        ("cpu-per-task", options.cpu_per_task, pod.size.cpus, "CPUs"),
        ("mem-per-node", options.mem_per_node, pod.size.memory_mib, "MiB"),
    )
    return [
        f"The annotation {JOB_ANNOTATION_PREFIX}{key} is less than the pod may use, "
        f"so Slurm is asked for {own} {unit}."
        for key, stated, own, unit in pairs
        if stated is not None and stated < own
    ]


def sharing(
    options: Options, policy: Policy, inventory: Inventory, candidates: Iterable[Machine]
) -> Sharing:
    """kubelet and slurmd pick cores and GPUs unaware of each other, so their jobs keep apart."""
    exclusive = policy.exclusive if options.exclusive is None else options.exclusive
    if exclusive is not None:
        labelled = policy.mcs_label and inventory.mcs is not False
        return "node" if exclusive else "label" if labelled else "any"
    if all(machine.external for machine in candidates):
        return "any"
    return "label" if policy.mcs_label and inventory.mcs else "node"

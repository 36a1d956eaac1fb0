"""From a group's pods and their annotations to what it asks of Slurm."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from bridge.formats.names import JOB_ANNOTATION_PREFIX, SUBMITTED_LABEL
from bridge.model.devices import combination_digest
from bridge.model.errors import InvalidRequestError
from bridge.model.gres import SHARD, count_of
from bridge.model.inventory import Inventory, Machine
from bridge.model.job import Request, Sharing
from bridge.model.pod import Pod
from bridge.model.policy import Policy
from bridge.model.resources import Gres, Size
from bridge.model.role import Demand, NodeRange, Role
from bridge.model.text import quoted, suggestion
from bridge.workloads import annotation_values
from bridge.workloads.annotations import (
    KEYS,
    PER_MEMBER,
    SPREAD,
    Options,
    annotation_hash,
    options_of,
)
from bridge.workloads.clusters import check_clusters
from bridge.workloads.creators import creators_user, rules_of
from bridge.workloads.roles import MAX_ROLES, roles_of
from bridge.workloads.tenancy import Rules

_SHARED_FIELDS = {
    name: name.replace("-", "_") for name in KEYS if name not in (*PER_MEMBER, "gang", "pool")
}


def _partition(options: Options, rules: Rules, policy: Policy, inventory: Inventory) -> str:
    wanted = options.partition or rules.default("partition") or policy.default_partition(inventory)
    if wanted is None:
        if not inventory.partitions_are_known:
            return ""
        raise InvalidRequestError(
            f"No partition is chosen. Set the annotation {JOB_ANNOTATION_PREFIX}partition, "
            "or ask the admin to set `partition` for the bridge."
        )
    usable = sorted(policy.allowed_partitions or inventory.partitions)
    choices = f"Pods can use: {', '.join(usable[:20])}."
    for name in wanted.split(","):
        if name not in inventory.partitions and inventory.partitions_are_known:
            hint = suggestion(name, usable)
            raise InvalidRequestError(f"Slurm has no partition {quoted(name)}{hint}. {choices}")
        if usable and name not in usable:
            raise InvalidRequestError(
                f"The partition {name} is not in the bridge's `allowedPartitions`. {choices}"
            )
    return wanted


def _gres(pod: Pod, options: Options) -> tuple[Gres, ...]:
    """The annotation may name the devices' type, or add to them, but never hide some."""
    for name in {item.name for item in pod.gres}:
        named, own = count_of(options.gres, name), count_of(pod.gres, name)
        if 0 < named < own:
            raise InvalidRequestError(
                f"The pod has {own} {'GPUs' if name == 'gpu' else f'of the GRES {name}'}, but the "
                f"annotation {JOB_ANNOTATION_PREFIX}gres asks Slurm for {named}. Make them agree."
            )
    return (*(item for item in pod.gres if not count_of(options.gres, item.name)), *options.gres)


def _demand(role: Role, rules: Rules, policy: Policy, inventory: Inventory) -> Demand:
    pod = role.pods[0]
    options = options_of(pod)
    gres = _gres(pod, options)
    if count_of(gres, "gpu") and count_of(gres, SHARD):
        raise InvalidRequestError(
            "The pod asks for both whole GPUs and shards of a GPU, and a Slurm job cannot have "
            "both. Ask for one or the other."
        )
    memory_mib = max(pod.size.memory_mib, options.mem_per_node or 0)
    cpus, gpus = max(pod.size.cpus, options.cpu_per_task or 1), count_of(gres, "gpu")
    partition = _partition(options, rules, policy, inventory)
    if not memory_mib and SUBMITTED_LABEL in pod.labels:  # a script gets what sbatch would give it
        defaults = filter(None, map(inventory.default_memory.get, partition.split(",")))
        memory_mib = max((each.of(cpus, gpus) for each in defaults), default=0)
    # To Slurm, no memory means all of the node's.
    size = Size(cpus, memory_mib or policy.default_memory_mib, gpus)
    return Demand(role, size, gres, partition, options.constraints)


def _options(pod: Pod, *, named: bool) -> Options:
    try:
        if pod.unsupported:
            raise InvalidRequestError(
                f"slurm-bridge cannot honour {' or '.join(pod.unsupported)}. "
                "Create the pod without that, or where it can be, make it a preference."
            )
        return options_of(pod)
    except InvalidRequestError as error:
        raise InvalidRequestError(f"Pod {pod.name}: {error}" if named else str(error)) from None


def agreed_options(members: Sequence[Pod]) -> Options:
    """The options of a group's one job. What any member states holds for all."""
    stated: dict[str, tuple[Any, Pod]] = {}
    for pod in members:
        options = _options(pod, named=len(members) > 1)
        for name, field in _SHARED_FIELDS.items():
            if (value := getattr(options, field)) is None:
                continue
            if name == "timelimit" and pod.node and field in stated:
                continue  # an edit of one running member is for them all
            earlier, other = stated.setdefault(field, (value, pod))
            # SchedMD's slurm-bridge names a job for each PodGroup of a CompositePodGroup.
            gang = pod.workload.gang
            if earlier != value and not (name == "job-name" and gang and gang.levels):
                raise InvalidRequestError(
                    f"The pods {other.name} and {pod.name} share one Slurm job, but differ in the "
                    f"annotation {KEYS[name]}. Make them agree."
                )
    return Options(**{field: value for field, (value, _) in stated.items()})


def _check(members: Sequence[Pod], options: Options, inventory: Inventory) -> None:
    group = options.group_id
    if (
        group
        and not inventory.capabilities.group_names
        and not re.fullmatch(r"[1-9][0-9]{0,8}|0", group)
    ):
        raise InvalidRequestError(
            f"The annotation {KEYS['group-id']} is {quoted(group)}: write the group's number, "
            "since Slurm before 25.05.3 cannot take its name."
        )
    users = Counter(name for pod in members for name in pod.device_claims if name)
    if shared := next((name for name, count in users.items() if count > 1), None):
        raise InvalidRequestError(
            f"Several pods of the gang name the ResourceClaim {shared}, and here a claim serves "
            "one pod. Use a ResourceClaimTemplate."
        )


def time_limit_of(members: Sequence[Pod], options: Options, rules: Rules) -> int | None:
    if options.timelimit is not None:
        return options.timelimit
    deadlines, (_, allowed) = [pod.workload.deadline or 0 for pod in members], rules.time_limits()
    if min(deadlines) <= 0:
        return allowed.default
    minutes = -(-min(max(deadlines), annotation_values.MAX_NUMBER) // 60)
    return minutes if allowed.allows(minutes) else allowed.most


def _node_range(options: Options, count: int) -> NodeRange:
    spread = NodeRange(options.min_nodes, options.max_nodes, bool(options.spread))
    most = f"The annotation {KEYS['max-nodes']} ({spread.most}) is less than"
    if spread.most and spread.most < (spread.least or 1):
        raise InvalidRequestError(f"{most} min-nodes ({spread.least}).")
    if spread.most and spread.one_a_node and spread.most < count:
        raise InvalidRequestError(f"{most} the {count} nodes that {SPREAD} asks for.")
    return spread


@dataclass(frozen=True)
class GroupSpec:
    """All that a group asks for, before the nodes are considered."""

    options: Options
    demands: tuple[Demand, ...]
    spread: NodeRange
    request: Request  # for one member of the first role


def read_group_spec(
    members: Sequence[Pod],
    name: str,
    policy: Policy,
    inventory: Inventory,
    *,
    running: bool = False,
) -> GroupSpec:
    """`members` is in rank order. Raises InvalidRequestError.

    Pods that are `running` need a job whatever they name, so they get their namespace's defaults.
    """
    rules, roles = rules_of(members, policy.tenancy, running=running), roles_of(members)
    options = (
        rules.without_forbidden(agreed_options(members)) if running else agreed_options(members)
    )
    if not running:
        creators_user(members, policy.tenancy, options.user_id)
    options = rules.apply(options, [pod.priority_class for pod in members])
    _check(members, options, inventory)
    if not running:
        check_clusters(options.clusters, members[0].namespace, policy)
    if len(roles) > MAX_ROLES:
        raise InvalidRequestError(
            f"The gang's pods have {len(roles)} different sizes or node constraints; "
            f"a gang has at most {MAX_ROLES}."
        )
    demands = tuple(_demand(role, rules, policy, inventory) for role in roles)
    for demand in demands if not running else ():
        if demand.partition:
            rules.check("partition", demand.partition)
    first = demands[0]
    chosen = {combination_digest(role.needs.device_claims) for role in roles}
    request = Request(
        name=options.job_name or name,
        partition=first.partition,
        cpus=first.size.cpus,
        memory_mib=first.size.memory_mib,
        gpus=first.size.gpus,
        gres=",".join(map(str, first.gres)) or None,
        mcs_label=policy.mcs_label if inventory.mcs is not False else None,
        time_limit=time_limit_of(members, options, rules),
        account=options.account,
        constraints=first.constraints,
        group=options.group_id,
        licenses=options.licenses,
        priority=options.priority,
        qos=options.qos,
        reservation=options.reservation,
        user=options.user_id,
        wckey=options.wckey,
        annotation_hash=annotation_hash(members),
        subrequests=tuple(sorted(filter(None, chosen))),
    )
    return GroupSpec(options, demands, _node_range(options, len(members)), request)


def size_warnings(pod: Pod, options: Options) -> list[str]:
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
    """Keeps pods and native jobs apart, since kubelet and slurmd pick cores and GPUs separately."""
    exclusive = policy.exclusive if options.exclusive is None else options.exclusive
    if exclusive is not None:
        labelled = policy.mcs_label and inventory.mcs is not False
        return "node" if exclusive else "label" if labelled else "any"
    if all(machine.external or machine.shareable for machine in candidates):
        return "any"
    return "label" if policy.mcs_label and inventory.mcs else "node"

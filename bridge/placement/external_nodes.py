"""From a labelled Kubernetes node to the external node that Slurm should have."""

import ipaddress
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from bridge.formats import names
from bridge.formats.nodes import ANNOTATED, is_mark, label_feature
from bridge.model.devices import Device
from bridge.model.errors import InvalidRequestError
from bridge.model.gres import CPU, SHARD, SHARED_GPU, GresTable, merged
from bridge.model.inventory import Inventory, Machine, NodeDefinition
from bridge.model.node import Node
from bridge.model.pod import Pod
from bridge.model.policy import Policy
from bridge.model.quantity import MIB
from bridge.model.resources import Gres
from bridge.model.text import quoted, suggestion
from bridge.placement.devices import cores, plugin_duplicate
from bridge.placement.numa import Core, by_numa_node

MAX_DEVICES = 1024  # of one GRES with indexes, in Slurm
_MAX_LENGTH = 1024
_MEMORY_SLACK = 0.01

# Nothing that could end a field, begin another, or stand for several nodes.
_WORD = r"[A-Za-z0-9_][A-Za-z0-9_.-]*"
_FEATURE = r"[A-Za-z0-9_][A-Za-z0-9_./=-]*"
_RESERVED = ("all", "default")


def _items(key: str, text: str, pattern: str, fix: str) -> list[str]:
    items = [each.strip() for each in text.lstrip("\ufeff")[: _MAX_LENGTH + 1].split(",")]
    items = [re.sub(r"\s*:\s*", ":", each) for each in items if each]
    if len(text) > _MAX_LENGTH or not all(re.fullmatch(pattern, each) for each in items):
        raise InvalidRequestError(
            f"The annotation {key} is {quoted(text)}: write {fix}, "
            f"in up to {_MAX_LENGTH} characters."
        )
    return list(dict.fromkeys(items))


def partitions_of(node: Node, policy: Policy, inventory: Inventory) -> list[str]:
    key = names.PARTITIONS_ANNOTATION
    listed = _items(key, node.partitions, _WORD, "partitions, with commas between them")
    if not listed and (default := policy.default_partition(inventory)) is None:
        raise InvalidRequestError(f"No partition is chosen. Set the annotation {key}.")
    wanted = listed or str(default).split(",")
    for name in wanted:
        if name not in inventory.partitions or not re.fullmatch(_WORD, name):
            hint = suggestion(name, inventory.partitions)
            raise InvalidRequestError(f"Slurm has no partition {quoted(name)}{hint}; see {key}.")
    return wanted


def _other_features(node: Node) -> frozenset[str]:
    key = names.FEATURES_ANNOTATION
    listed = _items(key, node.features, _FEATURE, "features, with commas between them")
    if mark := next(filter(is_mark, listed), None):
        raise InvalidRequestError(
            f"The feature {mark} would say which bridge owns the node. Take it out of {key}."
        )
    return frozenset((*listed, ANNOTATED) if listed else ())


def _label_features(node: Node, policy: Policy) -> frozenset[str]:
    """With these, Slurm can pick a gang's topology domain."""
    keys = filter(node.labels.get, policy.topology_labels)
    return frozenset(label_feature(key, node.labels[key]) for key in keys)


def _address(node: Node) -> str:
    try:
        return str(ipaddress.ip_address(node.address.partition("%")[0]))
    except ValueError:
        raise InvalidRequestError("The node has no InternalIP, which Slurm needs.") from None


def _gres(node: Node, amounts: Mapping[str, int], table: GresTable) -> Iterator[Gres]:
    """Each has a type, since Slurm cannot mix typed and untyped ones of one name."""
    for resource, amount in sorted(amounts.items()):
        if (item := table.find(resource)) and item.name != CPU:
            model = node.labels.get(names.GPU_TYPE_LABEL) if item.name == "gpu" else None
            kind = item.type or model or table.own_type(resource)
            if not re.fullmatch(_WORD, kind):
                raise InvalidRequestError(
                    f"Slurm cannot take {quoted(kind)} as the type of a GRES."
                )
            yield Gres(item.name, kind, amount)


def _with_shared_gpus(gres: tuple[Gres, ...]) -> tuple[Gres, ...]:
    """Slurm keeps shards on GPUs: the first shards on the first GPU, and so on.

    kubelet chooses the real GPUs, so one stands for them all. With several, Slurm would refuse a
    job whose shards do not fit on one.
    """
    return merged((Gres("gpu", SHARED_GPU, sum(item.name == SHARD for item in gres)), *gres))


def _with_sockets(
    definition: NodeDefinition, layout: Sequence[Core], devices: Mapping[Gres, Sequence[Device]]
) -> NodeDefinition:
    """One socket for each NUMA node, if that tells Slurm which cores are near some device."""
    numa_nodes = by_numa_node(layout)
    sockets: dict[int | None, int] = {number: at for at, number in enumerate(numa_nodes)}
    known = {g: tuple(sockets.get(d.numa_node) for d in found) for g, found in devices.items()}
    if len(sockets) < 2 or all(socket is None for each in known.values() for socket in each):
        return definition
    per_core = definition.threads * len(sockets)
    cpus = min(definition.cpus // per_core, *map(len, numa_nodes.values())) * per_core
    if not cpus:
        return definition
    return replace(
        definition,
        cpus=cpus,
        cpus_left_out=definition.cpus - cpus,
        sockets=len(sockets),
        device_sockets=(*known.items(),),
    )


def definition_of(
    node: Node,
    foreign_pods: Iterable[Pod],
    devices: Mapping[str, Sequence[Device]],
    policy: Policy,
    inventory: Inventory,
) -> NodeDefinition:
    """Raises InvalidRequestError. Pods that are meant to finish take nothing from its size."""
    name = node.slurm_name
    if not re.fullmatch(_WORD, name) or name.lower() in _RESERVED:
        raise InvalidRequestError(
            f"Slurm takes no node {quoted(name)}. Set {names.NODE_NAME_LABEL}."
        )
    amounts = Counter(node.allocatable)
    for pod in foreign_pods:
        amounts.subtract(dict(pod.needs.requests) if pod.long_running else {})
    cpus, threads, indexed, counted = amounts["cpu"] // 1000, 1, {"gpu"}, set[Device]()
    layout, by_gres = list[Core](), dict[Gres, Sequence[Device]]()
    for device_class, found in devices.items():
        resource = names.DEVICE_CLASS_PREFIX + device_class
        if (item := policy.gres.find(resource)) and item.name == CPU and (own := cores(found)):
            layout, threads = own, len(own[0])
            cpus = min(cpus // threads, len(layout)) * threads
        elif item and item.name != CPU and not plugin_duplicate(resource, node, policy.gres):
            # All of them, since an index is a place in the whole list
            amounts[resource] = len({*found} - counted)
            counted.update(found)
            indexed.add(item.name)
            by_gres.update(
                (each, found) for each in _gres(node, {resource: len(found)}, policy.gres)
            )
    if cpus < 1 or amounts["memory"] < MIB:
        raise InvalidRequestError(
            "The node has less than a CPU, or no memory, beside its other pods."
        )
    gres = _with_shared_gpus(merged(_gres(node, amounts, policy.gres)))
    if sum(item.count for item in gres if item.name in indexed) > MAX_DEVICES:
        raise InvalidRequestError(
            f"The node has more than the {MAX_DEVICES} devices that Slurm takes."
        )
    spec = rf"{_WORD}(:{_WORD})+"
    definition = NodeDefinition(
        name=name,
        address=_address(node),
        cpus=cpus,
        threads=threads,
        memory_mib=amounts["memory"] // MIB,
        gres=gres,
        indexed=frozenset(indexed),
        features=frozenset(partitions_of(node, policy, inventory)),
        other_features=_other_features(node) | _label_features(node, policy),
        topology=",".join(
            _items(names.TOPOLOGY_ANNOTATION, node.topology, spec, "TOPOLOGY:UNIT, or a comma list")
        ),
    )
    return _with_sockets(definition, layout, by_gres)


def is_resized(machine: Machine, definition: NodeDefinition, inventory: Inventory) -> bool:
    """Slurm drops a GRES that it does not know, so the lack of one of those is no change.

    Nor is another number of sockets, which serves only a preference.
    """
    known = inventory.gres_names | {item.name for item in machine.gres}
    whole = machine.size + machine.spare  # slurm.conf's defaults apply to our nodes too
    slack = _MEMORY_SLACK * whole.memory_mib
    cpus = definition.cpus + (definition.cpus_left_out if machine.sockets == 1 else 0)
    return (
        (whole.cpus, machine.threads) != (cpus, definition.threads)
        or abs(whole.memory_mib - definition.memory_mib) > slack
        or {*machine.gres} != {item for item in definition.gres if item.name in known}
    )

"""Whether Slurm and Kubernetes agree on a node's devices, and which ones Slurm's indexes mean."""

from collections.abc import Sequence
from itertools import groupby

from bridge.formats.names import DEVICE_CLASS_PREFIX
from bridge.model.devices import Device, DeviceRequest, Devices
from bridge.model.gres import CPU, SHARED_GPU, GresTable
from bridge.model.inventory import Machine
from bridge.model.job import ResourceIds
from bridge.model.node import Node
from bridge.model.reasons import rejections
from bridge.model.reasons.base import Rejection
from bridge.model.resources import Gres
from bridge.placement.numa import Core, by_numa_node


def gres_of(device_class: str, devices: Devices, table: GresTable) -> Gres | None:
    return table.find(DEVICE_CLASS_PREFIX + devices.counted_as(device_class))


def is_of_cpus(request: DeviceRequest, devices: Devices, table: GresTable) -> bool:
    return gres_of(request.device_class, devices, table) == Gres(CPU)


def cores(devices: Sequence[Device]) -> list[Core]:
    """The CPUs of each core, in Slurm's order. Not efficiency cores, or those partly reserved."""

    def attribute(device: Device, name: str) -> int | str:
        return device.attributes.get(f"{device.driver}/{name}", -1)

    def place(device: Device) -> tuple[int, ...]:
        numbers = (attribute(device, name) for name in ("socketID", "coreID", "cpuID"))
        return tuple(number if isinstance(number, int) else -1 for number in numbers)

    counted = (each for each in devices if attribute(each, "coreType") != "e-core")
    ordered = sorted((each for each in counted if -1 not in place(each)), key=place)
    found = [list(threads) for _, threads in groupby(ordered, key=lambda each: place(each)[:2])]
    threads = max(map(len, found), default=0)
    return [core for core in found if len(core) == threads]


def _slurm_cores(devices: Sequence[Device], machine: Machine) -> list[Core]:
    """By Slurm's indexes. Its sockets are all alike, so a NUMA node may have cores left over."""
    layout = cores(devices)
    numa_nodes = by_numa_node(layout) if machine.external and machine.sockets > 1 else {}
    each = (machine.size.cpus + machine.spare.cpus) // machine.threads // machine.sockets
    if len(numa_nodes) != machine.sockets or min(map(len, numa_nodes.values())) < each:
        return layout
    return [core for local in numa_nodes.values() for core in local[:each]]


def plugin_duplicate(resource: str, node: Node, table: GresTable) -> str | None:
    """The device plugin's resource that may be the very devices of this DRA class."""
    item = table.find(resource)
    return next(
        (
            other
            for other, amount in node.allocatable.items()
            if amount
            and resource.endswith(f".{other.partition('/')[0]}")
            and (plugged := table.find(other))
            and item
            and plugged.name == item.name
        ),
        None,
    )


def gres_for(resource: str, machine: Machine, node: Node, table: GresTable) -> list[Gres]:
    """The machine's GRES that stand for this resource, and not for another of the node's."""
    if (wanted := table.find(resource)) is None:
        return []
    named = [item for item in machine.gres if item.name == wanted.name]
    if wanted.type:
        return [item for item in named if item.type == wanted.type]
    others = {
        table.own_type(other)
        for other, amount in node.allocatable.items()
        if amount and (item := table.find(other)) and item.name == wanted.name
    }
    others |= {SHARED_GPU} if wanted.name == "gpu" else set()
    return [item for item in named if item.type not in others - {table.own_type(resource)}]


def gres_types(resource: str, machine: Machine, node: Node, table: GresTable) -> list[str | None]:
    """Slurm's type for each of a class's devices, in their order."""
    return [g.type for g in gres_for(resource, machine, node, table) for _ in range(g.count)]


def disagreement(
    resource: str, amount: int, machine: Machine, node: Node, table: GresTable
) -> Rejection | None:
    """Why Slurm could not grant what the pod takes of the node. `node` has its devices counted."""
    if (wanted := table.find(resource)) is None:
        return None
    published = node.allocatable.get(resource, 0)
    if wanted.name == CPU:
        known = machine.size.cpus + machine.spare.cpus
        agree = known <= published if machine.external else known == published
        return None if agree else rejections.CpuCountMismatch(published, known)
    known = sum(item.count for item in gres_for(resource, machine, node, table))
    label = f"{wanted.name}{f':{wanted.type}' if wanted.type else ''}"
    if resource.startswith(DEVICE_CLASS_PREFIX) and (
        other := plugin_duplicate(resource, node, table)
    ):
        return rejections.DevicesOfferedTwice(other)
    if known < amount:
        return rejections.InsufficientGres(label)
    if not resource.startswith(DEVICE_CLASS_PREFIX):
        return None
    if known != published:  # an index would then mean another device
        return rejections.DeviceCountMismatch(label, published, known)
    return None


def granted_devices(
    resource: str,
    devices: Sequence[Device],
    resource_ids: ResourceIds,
    machine: Machine,
    node: Node,
    table: GresTable,
) -> list[Device] | None:
    """Those of a class that a job was granted. None if Slurm only counts them."""
    if (wanted := table.find(resource)) is None:
        return []
    if wanted.name == CPU:
        return [
            cpu
            for at, core in enumerate(_slurm_cores(devices, machine))
            if at in resource_ids.cores
            for cpu in core
        ]
    if not any(name == wanted.name for name, _ in resource_ids.devices):
        return None
    # One run of indexes covers all types of a name.
    ours = gres_for(resource, machine, node, table)
    every = [item for item in machine.gres if item.name == wanted.name for _ in range(item.count)]
    indexes = (index for index, item in enumerate(every) if item in ours)
    pairs = zip(indexes, devices, strict=False)
    return [device for index, device in pairs if (wanted.name, index) in resource_ids.devices]

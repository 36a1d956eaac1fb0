"""Each node and partition, as Slurm and Kubernetes see it."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from bridge.client.access import Access
from bridge.client.lookup import list_objects
from bridge.formats import names
from bridge.k8s import decode
from bridge.model.errors import BridgeError
from bridge.model.gres import SHARD, SHARED_GPU, count_of
from bridge.model.node import Node
from bridge.model.text import natural
from bridge.slurmrest.command_queries import Occupancy, Overview, overview

ABSENT = "absent"


@dataclass(frozen=True)
class Amount:
    free: int | None  # None if Slurm has not been asked
    total: int


@dataclass(frozen=True, kw_only=True)
class NodeRow:
    """`slurm` or `kubernetes` is None if that system could not be asked."""

    name: str  # in Slurm
    kubernetes_name: str | None
    slurm: str | None
    kubernetes: str | None
    reason: str | None
    partitions: tuple[str, ...]
    cpus: Amount
    memory_mib: Amount
    gpus: Mapping[str, Amount]  # by type


@dataclass(frozen=True, kw_only=True)
class PartitionRow:
    """What is free counts only the nodes that can take a pod."""

    name: str
    state: str
    open_to_pods: bool
    nodes: int
    usable_nodes: int
    cpus: Amount
    gpus: Mapping[str, Amount]


@dataclass(frozen=True)
class Nodes:
    nodes: Sequence[NodeRow]
    partitions: Sequence[PartitionRow]
    notes: Sequence[str]


async def kubernetes_nodes(access: Access) -> list[Node]:
    return [*map(decode.node, await list_objects(access, "/api/v1/nodes"))]


def _condition(node: Node) -> str:
    return (
        "NotReady" if not node.ready else "cordoned" if node.cordoned else node.pressure or "Ready"
    )


def _known_to_slurm(occupancy: Occupancy, kube_node: Node | None, *, asked: bool) -> NodeRow:
    machine = occupancy.machine
    gpus = {
        each.type or "gpu": Amount(occupancy.free_gres("gpu", each.type), each.count)
        for each in machine.gres
        if each.name == "gpu" and each.type != SHARED_GPU
    }
    if shards := count_of(machine.gres, SHARD):
        gpus[SHARD] = Amount(occupancy.free_gres(SHARD, None), shards)
    return NodeRow(
        name=machine.name,
        kubernetes_name=kube_node.name if kube_node else None,
        slurm=occupancy.status.state,
        kubernetes=_condition(kube_node) if kube_node else ABSENT if asked else None,
        reason=occupancy.status.reason or None,
        partitions=tuple(sorted(machine.partitions)),
        cpus=Amount(occupancy.free.cpus, machine.size.cpus),
        memory_mib=Amount(occupancy.free.memory_mib, machine.size.memory_mib),
        gpus=gpus,
    )


def _known_to_kubernetes(access: Access, node: Node, *, asked: bool) -> NodeRow:
    size = access.policy.gres.measure(node.allocatable)[0]
    return NodeRow(
        name=node.slurm_name,
        kubernetes_name=node.name,
        slurm=ABSENT if asked else node.report.get(names.STATE_ANNOTATION),
        kubernetes=_condition(node),
        reason=node.report.get(names.REASON_ANNOTATION),
        partitions=(),
        cpus=Amount(None, node.allocatable.get("cpu", 0) // 1000),
        memory_mib=Amount(None, size.memory_mib),
        gpus={"gpu": Amount(None, size.gpus)} if size.gpus else {},
    )


def _partitions(access: Access, view: Overview, rows: Sequence[NodeRow]) -> Iterable[PartitionRow]:
    for name, partition in sorted(view.partitions.items()):
        members = [row for row in rows if name in row.partitions]
        usable = [
            r for r in members if view.nodes[r.name].usable and r.kubernetes in ("Ready", None)
        ]
        free, total = Counter[str](), Counter[str]()
        for row in members:
            total.update({kind: each.total for kind, each in row.gpus.items()})
        for row in usable:
            free.update({kind: each.free or 0 for kind, each in row.gpus.items()})
        yield PartitionRow(
            name=name,
            state="+".join(partition.states).lower(),
            open_to_pods=name in (access.policy.allowed_partitions or (name,)),
            nodes=len(members),
            usable_nodes=len(usable),
            cpus=Amount(sum(r.cpus.free or 0 for r in usable), sum(r.cpus.total for r in members)),
            gpus={kind: Amount(free[kind], total[kind]) for kind in sorted(total)},
        )


async def nodes(access: Access) -> Nodes:
    view, notes = await overview(access.slurm) if access.slurm else None, []
    try:
        known, asked = await kubernetes_nodes(access), True
    except BridgeError as error:
        if view is None:
            raise
        known, asked = [], False
        notes.append(f"Kubernetes' nodes are not shown: {error}")
    if view is None:
        notes.append("To see partitions and free resources, set `slurmRestApi` and SLURM_JWT.")
    elif not view.partitions:
        notes.append("Partitions are not shown, since slurmrestd is waiting for slurmdbd.")
    kube_nodes, in_slurm = {node.slurm_name: node for node in known}, view.nodes if view else {}
    rows = [
        _known_to_slurm(occupancy, kube_nodes.get(name), asked=asked)
        for name, occupancy in in_slurm.items()
    ]
    kubernetes_only = (node for node in known if node.slurm_name not in in_slurm)
    rows += [_known_to_kubernetes(access, node, asked=view is not None) for node in kubernetes_only]
    rows.sort(key=lambda row: natural(row.name))
    return Nodes(rows, [*_partitions(access, view, rows)] if view else [], notes)

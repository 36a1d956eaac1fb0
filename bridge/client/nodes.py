"""Each node and partition, as Slurm and Kubernetes see it."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from bridge.client import turn_off
from bridge.client.access import Access
from bridge.client.lookup import list_objects
from bridge.client.node_clusters import NodeClaims, overviews, with_memory
from bridge.formats import names
from bridge.k8s import decode
from bridge.model.command_queries import Occupancy, Overview
from bridge.model.errors import BridgeError, InputError
from bridge.model.gres import SHARD, SHARED_GPU, count_of
from bridge.model.maintenance import is_out_of_service
from bridge.model.node import Node
from bridge.model.text import natural, quoted, suggestion
from bridge.placement.node_clusters import Claim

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
    cluster: str | None = None
    safe_to_turn_off: str | None = None  # set for a node that is out of service, or was named
    is_current: bool = False  # that answer is from both systems, and not from the annotation
    maintenance: str | None = None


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
    cluster: str | None = None


@dataclass(frozen=True, kw_only=True)
class GpuRow:
    """One type of GPU in one partition. What is free counts only the nodes that can take a pod."""

    type: str
    cluster: str | None
    partition: str
    open_to_pods: bool
    amount: Amount
    most_on_a_node: int  # free ones


@dataclass(frozen=True)
class Nodes:
    nodes: Sequence[NodeRow]
    partitions: Sequence[PartitionRow]
    notes: Sequence[str]
    gpus: Sequence[GpuRow] = ()
    errors: Mapping[str, str | None] = field(default_factory=dict)  # by each cluster's name
    backends: Sequence[str] = ()  # the kind of each cluster


async def kubernetes_nodes(access: Access) -> list[Node]:
    return [*map(decode.node, await list_objects(access, "/api/v1/nodes"))]


def _condition(node: Node) -> str:
    if node.dispute:
        return "disputed"
    return (
        "NotReady" if not node.ready else "cordoned" if node.cordoned else node.pressure or "Ready"
    )


def _dispute(node: Node | None) -> str | None:
    return f"no pod goes there, since it is {node.dispute}" if node and node.dispute else None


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
        reason=_dispute(kube_node) or occupancy.status.reason or None,
        partitions=tuple(sorted(machine.partitions)),
        cpus=Amount(occupancy.free.cpus, machine.size.cpus),
        memory_mib=Amount(occupancy.free.memory_mib, machine.size.memory_mib),
        gpus=gpus,
        maintenance=str(due) if (due := occupancy.status.maintenance) else None,
    )


def _known_to_kubernetes(access: Access, node: Node, *, asked: bool) -> NodeRow:
    size = access.policy.gres.measure(node.allocatable)[0]
    return NodeRow(
        name=node.slurm_name,
        kubernetes_name=node.name,
        slurm=ABSENT if asked else node.report.get(names.STATE_ANNOTATION),
        kubernetes=_condition(node),
        reason=_dispute(node) or node.report.get(names.REASON_ANNOTATION),
        partitions=(),
        cpus=Amount(None, node.allocatable.get("cpu", 0) // 1000),
        memory_mib=Amount(None, size.memory_mib),
        gpus={"gpu": Amount(None, size.gpus)} if size.gpus else {},
        safe_to_turn_off=None if asked else node.report.get(names.TURN_OFF_ANNOTATION),
        maintenance=None if asked else node.report.get(names.MAINTENANCE_ANNOTATION),
    )


def _usable(view: Overview, rows: Iterable[NodeRow]) -> list[NodeRow]:
    return [r for r in rows if view.nodes[r.name].usable and r.kubernetes in ("Ready", None)]


def _partitions(access: Access, view: Overview, rows: Sequence[NodeRow]) -> Iterable[PartitionRow]:
    for name, partition in sorted(view.partitions.items()):
        members = [row for row in rows if name in row.partitions]
        usable = _usable(view, members)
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
            cluster=access.cluster or None,
        )


def _gpus(view: Overview, partition: PartitionRow, rows: Sequence[NodeRow]) -> Iterable[GpuRow]:
    usable = _usable(view, (row for row in rows if partition.name in row.partitions))
    for kind, amount in partition.gpus.items():
        free = (row.gpus[kind].free or 0 for row in usable if kind in row.gpus)
        yield GpuRow(
            type=kind,
            cluster=partition.cluster,
            partition=partition.name,
            open_to_pods=partition.open_to_pods,
            amount=amount,
            most_on_a_node=max(free, default=0),
        )


def _in_cluster(
    access: Access, view: Overview | None, known: Sequence[Node], *, asked: bool
) -> Nodes:
    """`asked` tells whether Kubernetes has listed its nodes."""
    kube_nodes = {node.slurm_name: node for node in sorted(known, key=lambda n: not n.dispute)}
    view = with_memory(view, known) if view and asked else view
    in_slurm = view.nodes if view else {}
    rows = [
        _known_to_slurm(occupancy, kube_nodes.get(name), asked=asked)
        for name, occupancy in in_slurm.items()
    ]
    if view and not view.knows_memory:
        rows = [replace(row, memory_mib=Amount(None, 0)) for row in rows]
    kubernetes_only = (node for node in known if node.slurm_name not in in_slurm)
    rows += [_known_to_kubernetes(access, node, asked=view is not None) for node in kubernetes_only]
    rows.sort(key=lambda row: natural(row.name))
    rows = [replace(row, cluster=access.cluster or None) for row in rows]
    if view is None:
        return Nodes(rows, [], [])
    partitions, where = (
        [*_partitions(access, view, rows)],
        access.cluster and f" of {access.cluster}",
    )
    note = f"Partitions{where} are not shown, since slurmrestd is waiting for slurmdbd."
    gpus = [gpu for each in partitions for gpu in _gpus(view, each, rows)]
    return Nodes(rows, partitions, [] if partitions else [note], gpus)


def _is_unused(node: Node, views: Mapping[str, Overview], cluster: str) -> bool:
    """The first cluster has each node that no cluster knows, in case it asks to be registered."""
    is_known = cluster in views and node.slurm_name in views[cluster].nodes
    is_meant = node.wants_registration or node.tainted_for or names.CLUSTER_LABEL in node.labels
    return bool(cluster) and not (is_known or is_meant)


def _in_no_cluster(access: Access, node: Node, claim: Claim) -> NodeRow:
    row = _known_to_kubernetes(access, replace(node, dispute=claim.dispute), asked=False)
    if claim.cluster and claim.cluster not in access.policies:
        reason = "the settings no longer have its cluster"
        return replace(row, cluster=claim.cluster, slurm=None, reason=reason)
    return replace(row, slurm=ABSENT if claim.cluster else row.slurm)


def _named(rows: Sequence[NodeRow], wanted: Sequence[str]) -> list[NodeRow]:
    """Each may be given by its name in either system."""
    known = {name for row in rows for name in (row.name, row.kubernetes_name) if name}
    for name in (name for name in wanted if name not in known):
        raise InputError(f"There is no node {quoted(name)}{suggestion(name, known)}.")
    return [row for row in rows if not {row.name, row.kubernetes_name}.isdisjoint(wanted)]


async def _with_verdicts(
    access: Access,
    rows: Sequence[NodeRow],
    views: Mapping[str, Overview],
    known: Sequence[Node],
    *,
    for_all: bool,
) -> tuple[list[NodeRow], list[str]]:
    """Also returns notes. A node whose cluster was not asked keeps what the bridge last wrote."""
    by_name, due = {node.name: node for node in known}, {}
    for at, row in enumerate(rows):
        node, view = by_name.get(row.kubernetes_name or ""), views.get(row.cluster or "")
        occupancy = view.nodes.get(row.name) if view else None
        is_known = occupancy or row.slurm == ABSENT
        machine = occupancy.machine if occupancy else None
        if is_known and (for_all or is_out_of_service(node, machine)):
            due[at] = node, occupancy
    notes, judged = [], [*rows]
    try:
        pods = await turn_off.pods_by_node(access, [node.name for node, _ in due.values() if node])
    except BridgeError as error:
        pods, notes = None, [f"No node can be called safe to turn off without its pods: {error}"]
    for at, (node, occupancy) in due.items():
        text = turn_off.answer(node, occupancy, pods)
        wording = access.clusters.get(rows[at].cluster or "", access).terms.wording
        judged[at] = replace(rows[at], safe_to_turn_off=text and wording.of(text), is_current=True)
    return judged, notes


async def nodes(access: Access, wanted: Sequence[str] = ()) -> Nodes:
    """With `wanted`, only the nodes that have those names."""
    views, notes = await overviews(access), []
    try:
        known, asked = await kubernetes_nodes(access), True
    except BridgeError as error:
        if not views:
            raise
        known, asked = [], False
        notes.append(f"Kubernetes' nodes are not shown: {error}")
    claims, parts, shown = NodeClaims(access, views, known), list[Nodes](), set[str]()
    for name, own in access.clusters.items():
        members = [node for node in claims.of(name) if not _is_unused(node, views, name)]
        shown |= {node.name for node in members}
        parts.append(_in_cluster(own, views.get(name), members, asked=asked))
    rows = [row for part in parts for row in part.nodes]
    others = [_in_no_cluster(access, n, claim) for n, claim in claims.all if n.name not in shown]
    rows += sorted(others, key=lambda row: natural(row.name))
    if not (views or access.policy.clusters):
        hint = "To see partitions and free resources, set `slurmRestApi` and SLURM_JWT."
        notes += [] if access.backend else [hint]
        recorded = {node.name: node.tainted_for for node in known}
        rows = [replace(row, cluster=recorded[row.kubernetes_name or ""]) for row in rows]
    rows = [row for row in rows if access.target.covers(row.cluster)]
    rows = _named(rows, wanted) if wanted else rows
    if asked:
        rows, more = await _with_verdicts(access, rows, views, known, for_all=bool(wanted))
        notes += more
    return Nodes(
        rows,
        [row for part in parts for row in part.partitions],
        [*notes, *(text for part in parts for text in part.notes)],
        sorted((row for part in parts for row in part.gpus), key=lambda row: natural(row.type)),
        {name: own.outage for name, own in access.clusters.items() if name},
        [own.backend for own in access.clusters.values()],
    )


def without_old_verdicts(found: Nodes) -> Nodes:
    rows = [row if row.is_current else replace(row, safe_to_turn_off=None) for row in found.nodes]
    return replace(found, nodes=rows)

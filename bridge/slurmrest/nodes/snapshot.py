"""Reads all of Slurm's nodes, partitions and settings into one snapshot."""

import contextlib
import time
from collections.abc import Mapping
from dataclasses import dataclass

from bridge.model.errors import BackendError
from bridge.model.inventory import Capabilities, Inventory
from bridge.model.resources import Size
from bridge.slurmrest.api import rate_limit, wire
from bridge.slurmrest.api.connection import Connection
from bridge.slurmrest.api.replies import NoRouteError
from bridge.slurmrest.nodes import default_memory, node_mapping
from bridge.slurmrest.nodes.partitions import PartitionCache

_USABLE_STATES = {"IDLE", "MIXED", "ALLOCATED", "EXTERNAL", "DYNAMIC_NORM", "CLOUD"}


@dataclass(frozen=True)
class NodeSnapshot:
    inventory: Inventory
    used: Mapping[str, Size]  # of each node that could take a job at once
    non_preempting: frozenset[
        str
    ]  # partitions that are up, and whose rank lets them preempt nothing
    non_preempting_qos: frozenset[str] | None  # None if no QOS can preempt
    defers: bool = False  # SchedulerParameters=defer, with which no immediate allocation succeeds
    skipped: frozenset[str] = frozenset()  # nodes that could not be decoded, and stay as before


def is_usable(node: wire.Node) -> bool:
    return _USABLE_STATES.issuperset(node.state)


def is_usable_or_planned(node: wire.Node) -> bool:
    """PLANNED only says that a pending job expects the node, which may be reserved or drained."""
    return _USABLE_STATES.issuperset({*node.state} - {"PLANNED"})


def _non_preempting_partitions(
    partitions: list[wire.Partition], nodes: list[wire.Node], conf: wire.Conf.Values | None
) -> frozenset[str]:
    non_preempting = {p.name for p in partitions if "UP" in p.partition.state}
    if conf is None or "partition_prio" in conf.preempt_type:
        tiers = {p.name: p.priority.tier for p in partitions}
        for overlap in {frozenset(node.partitions) for node in nodes}:
            lowest = min((tiers.get(name, 0) for name in overlap), default=0)
            non_preempting -= {name for name in overlap if tiers.get(name, 0) > lowest}
    return frozenset(non_preempting)


async def _non_preempting_qos(
    slurm: Connection, conf: wire.Conf.Values | None
) -> frozenset[str] | None:
    if conf and "qos" not in conf.preempt_type:
        return None
    if conf and "WITHIN" in conf.preempt_mode:
        return frozenset()
    try:
        found = (
            await slurm.call("GET", "qos/", wire.QosList, service="slurmdb", timeout_factor=0.1)
        ).qos
    except BackendError:
        return frozenset()
    names = {q.name for q in found if not q.preempt.preempts and "WITHIN" not in q.preempt.mode}
    return None if len(names) == len(found) else frozenset(names)


def _backfills(conf: wire.Conf.Values | None) -> bool:
    """Only the backfill scheduler starts a heterogeneous job, and not under time slicing."""
    return not conf or ("backfill" in conf.scheduler_type and "GANG" not in conf.preempt_mode)


async def conf_of(slurm: Connection) -> wire.Conf.Values | None:
    if not slurm.can.settings:
        return None
    try:
        return (await slurm.call("GET", "conf", wire.Conf)).slurm_conf
    except NoRouteError:  # a proxy that lets only some routes through
        return None


async def read_nodes(
    slurm: Connection,
    mark: str,
    *,
    fast_path: bool,
    cache: PartitionCache | None = None,
    earlier: Inventory | None = None,
) -> tuple[NodeSnapshot, list[wire.Node]]:
    """`cache` and `earlier` stand in for the partitions and nodes that cannot be read now."""
    began, cache = time.monotonic(), cache or PartitionCache()
    fresh = await cache.refresh(slurm)
    if conf := await conf_of(slurm):
        slurm.rate_limiter.configure(rate_limit.parse(conf.slurmctld_parameters))
    with contextlib.suppress(BackendError):  # the next read asks again
        await slurm.check_rights()
    fast_path &= slurm.can.external_jobs
    non_preempting_qos = await _non_preempting_qos(slurm, conf) if fast_path else frozenset()
    reply = await slurm.call("GET", "nodes/", wire.Nodes)
    slurm.slurmdbd.hangs = not fresh and slurm.slurmdbd.overdue  # and slurmctld has answered
    if slurm.slurmdbd.hangs:
        slurm.slurmdbd.report("slurmrestd is still waiting for it")
    nodes, names = reply.nodes, cache.names(reply.nodes, fresh=fresh)
    partitions = [each for each in cache.listed.values() if each.name in names]
    known = {node.name: node_mapping.machine(node, mark) for node in nodes}
    before = earlier.machines if earlier else {}
    kept = {name: before[name] for name in before.keys() - known if reply.may_have_skipped(name)}
    known |= kept
    in_use = (item.name for machine in known.values() for item in machine.gres)
    inventory = Inventory(
        machines=known,
        partitions=names,
        partitions_are_known=bool(cache.listed),
        default_partition=next((p.name for p in partitions if "DEFAULT" in p.flags), None),
        default_memory=default_memory.by_partition(partitions, conf),
        mcs=conf.mcs_plugin not in ("", "mcs/none") if conf else None,
        gres_names=frozenset((*in_use, *(conf.gres_types if conf else ()))),
        gres_names_are_all=conf is not None,
        max_jobs=conf.max_jobs if conf else 0,
        min_job_age=conf.min_job_age if conf else 0,
        capabilities=Capabilities(
            external_jobs=slurm.can.external_jobs,
            heterogeneous=slurm.can.heterogeneous and _backfills(conf),
            group_names=slurm.can.group_names,
            registration=slurm.can.registration,
            undrains_external=slurm.can.undrains_external,
            recreates_nodes=slurm.can.recreates_nodes,
            shrinks=slurm.can.shrinks and not (conf and conf.forbids_shrinking),
        ),
        read_at=began,
    )
    used = {node.name: node_mapping.used(node) for node in nodes if is_usable(node)}
    non_preempting = _non_preempting_partitions(partitions, nodes, conf) if fresh else frozenset()
    defers = conf is not None and conf.defers
    return NodeSnapshot(
        inventory, used, non_preempting, non_preempting_qos, defers, frozenset(kept)
    ), nodes

"""Reads Slurm's nodes, partitions and settings."""

import time
from collections.abc import Mapping
from dataclasses import dataclass

from bridge.model.errors import OutcomeUnknownError, SlurmError
from bridge.model.inventory import Inventory
from bridge.model.resources import Size
from bridge.slurmrest import machines, wire
from bridge.slurmrest.connection import Connection
from bridge.slurmrest.replies import NoRouteError

_USABLE_STATES = {"IDLE", "MIXED", "ALLOCATED", "EXTERNAL", "DYNAMIC_NORM", "CLOUD"}


@dataclass(frozen=True)
class Survey:
    inventory: Inventory
    used: Mapping[str, Size]  # of each node that could take a job at once
    harmless: frozenset[str]  # partitions that are up, and whose rank lets them preempt nothing
    harmless_qos: frozenset[str] | None  # None if no QOS can preempt


def is_usable(node: wire.Node) -> bool:
    return _USABLE_STATES.issuperset(node.state)


def _harmless_partitions(
    partitions: list[wire.Partition], nodes: list[wire.Node], conf: wire.Conf.Values | None
) -> frozenset[str]:
    harmless = {p.name for p in partitions if "UP" in p.partition.state}
    if conf is None or "partition_prio" in conf.preempt_type:
        tiers = {p.name: p.priority.tier for p in partitions}
        for overlap in {frozenset(node.partitions) for node in nodes}:
            lowest = min((tiers.get(name, 0) for name in overlap), default=0)
            harmless -= {name for name in overlap if tiers.get(name, 0) > lowest}
    return frozenset(harmless)


async def _harmless_qos(slurm: Connection, conf: wire.Conf.Values | None) -> frozenset[str] | None:
    if conf and "qos" not in conf.preempt_type:
        return None
    if conf and "WITHIN" in conf.preempt_mode:
        return frozenset()
    try:
        found = (await slurm.call("GET", "qos/", wire.QosList, service="slurmdb", patience=0.1)).qos
    except SlurmError:
        return frozenset()
    names = {q.name for q in found if not q.preempt.victims and "WITHIN" not in q.preempt.mode}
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


async def survey(
    slurm: Connection, mark: str, *, fast_path: bool
) -> tuple[Survey, list[wire.Node]]:
    began = time.monotonic()
    partitions = (await slurm.call("GET", "partitions/", wire.Partitions)).partitions
    if not partitions:
        raise OutcomeUnknownError("Slurm lists no partition that the token's user may see")
    conf = await conf_of(slurm)
    fast_path &= slurm.can.external_jobs
    harmless_qos = await _harmless_qos(slurm, conf) if fast_path else frozenset()
    nodes = (await slurm.call("GET", "nodes/", wire.Nodes)).nodes
    known = {node.name: machines.machine(node, mark) for node in nodes}
    in_use = (item.name for machine in known.values() for item in machine.gres)
    inventory = Inventory(
        machines=known,
        partitions=frozenset(p.name for p in partitions),
        default_partition=next((p.name for p in partitions if "DEFAULT" in p.flags), None),
        mcs=conf.mcs_plugin not in ("", "mcs/none") if conf else None,
        gres_names=frozenset((*in_use, *(conf.gres_types if conf else ()))),
        gres_names_are_all=conf is not None,
        max_jobs=conf.max_jobs if conf else 0,
        min_job_age=conf.min_job_age if conf else 0,
        external_jobs=slurm.can.external_jobs,
        heterogeneous=slurm.can.heterogeneous and _backfills(conf),
        group_names=slurm.can.group_names,
        registration=slurm.can.registration,
        read_at=began,
    )
    used = {node.name: machines.used(node) for node in nodes if is_usable(node)}
    harmless = _harmless_partitions(partitions, nodes, conf)
    return Survey(inventory, used, harmless, harmless_qos), nodes

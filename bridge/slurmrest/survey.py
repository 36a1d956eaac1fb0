"""Reads Slurm's nodes, partitions and settings."""

import re
import time
from collections.abc import Mapping
from dataclasses import dataclass

from bridge.model.errors import OutcomeUnknownError, SlurmError
from bridge.model.inventory import Inventory, Machine
from bridge.model.resources import Size
from bridge.slurmrest import wire
from bridge.slurmrest.connection import Connection, NoRouteError

_GPUS = re.compile(r"(?:^|,)gpu(?::[^:,]+)??:(\d+)(?=,|$)")
_HETEROGENEOUS = (26, 5, 3)  # the first release whose external jobs can have components
_USABLE_STATES = {"IDLE", "MIXED", "ALLOCATED", "EXTERNAL", "DYNAMIC_NORM", "CLOUD"}


@dataclass(frozen=True)
class Survey:
    inventory: Inventory
    used: Mapping[str, Size]  # of each node that could take a job at once
    harmless: frozenset[str]  # partitions that are up, and whose rank lets them preempt nothing
    harmless_qos: frozenset[str] | None  # None if no QOS can preempt


def count_gpus(gres: str) -> int:
    """Read a list such as `gpu:a100:2(S:0-1),gpu:h100:1(IDX:0,2),shard:8`."""
    return sum(map(int, _GPUS.findall(re.sub(r"\([^)]*\)", "", gres.replace("(null)", "any")))))


def machine(node: wire.Node) -> Machine:
    memory = node.real_memory - node.specialized_memory
    size = Size(node.effective_cpus, memory, count_gpus(node.gres))
    external = "EXTERNAL" in node.state
    return Machine(node.name, frozenset(node.partitions), size, external, node.threads or 1)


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


async def _conf(slurm: Connection) -> wire.Conf.Values | None:
    if slurm.version < "v0.0.45":
        return None
    try:
        return (await slurm.call("GET", "conf", wire.Conf)).slurm_conf
    except NoRouteError:  # a proxy that lets only some routes through
        return None


async def survey(slurm: Connection, *, fast_path: bool) -> Survey:
    began = time.monotonic()
    partitions = (await slurm.call("GET", "partitions/", wire.Partitions)).partitions
    if not partitions:
        raise OutcomeUnknownError("Slurm lists no partition that the token's user may see")
    conf = await _conf(slurm)
    harmless_qos = await _harmless_qos(slurm, conf) if fast_path else frozenset()
    nodes = (await slurm.call("GET", "nodes/", wire.Nodes)).nodes
    inventory = Inventory(
        machines={node.name: machine(node) for node in nodes},
        partitions=frozenset(p.name for p in partitions),
        default_partition=next((p.name for p in partitions if "DEFAULT" in p.flags), None),
        mcs=conf.mcs_plugin not in ("", "mcs/none") if conf else None,
        heterogeneous=slurm.release >= _HETEROGENEOUS and _backfills(conf),
        read_at=began,
    )
    used = {
        node.name: Size(node.alloc_cpus, node.alloc_memory, count_gpus(node.gres_used))
        for node in nodes
        if _USABLE_STATES.issuperset(node.state)
    }
    return Survey(inventory, used, _harmless_partitions(partitions, nodes, conf), harmless_qos)

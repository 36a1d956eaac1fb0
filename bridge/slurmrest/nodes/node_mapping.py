"""Translates between our machines and slurmrestd's nodes.

`mark` names one instance in one cluster. As a feature, it says that the instance registered a node;
ahead of a drain's reason, that it drained it. Only Slurm's admins can write either.
"""

import functools
from collections.abc import Iterator
from itertools import groupby, islice

import structlog

from bridge.formats.nodes import DRAIN_CAUSES, decode_drain, encode_drain, is_mark
from bridge.model.gres import SHARD
from bridge.model.inventory import Machine, MachineStatus, NodeDefinition
from bridge.model.resources import Size
from bridge.slurmrest import gres
from bridge.slurmrest.api import wire

log = structlog.get_logger()

# GRES_CONF_SHARED, which slurmd would set. Without it, a restart of slurmctld kills a shard's jobs.
_SHARED_FLAG = 512
_KINDS = {"EXTERNAL", "DYNAMIC_NORM", "DYNAMIC_FUTURE", "CLOUD"}
_UNUSABLE = frozenset({"DRAIN", "DOWN", "FAIL"})
_BUSY = frozenset({"ALLOCATED", "MIXED", "COMPLETING"})  # a suspended job makes it MIXED
_SLEEPING = frozenset({"POWERED_DOWN", "POWERING_DOWN", "POWERING_UP"})


def machine(node: wire.Node, mark: str) -> Machine:
    memory = node.real_memory - node.specialized_memory
    return Machine(
        node.name,
        frozenset(node.partitions),
        Size(node.effective_cpus, memory, gres.count_gpus(node.gres)),
        external="EXTERNAL" in node.state,
        threads=node.threads or 1,
        sockets=node.sockets or 1,
        gres=gres.parse(node.gres),
        spare=Size(max(0, node.cpus - node.effective_cpus), node.specialized_memory),
        features=frozenset(node.features) - {mark},
        address=node.address,
        topology=node.topology,
        ours=mark in node.features and "EXTERNAL" in node.state,
        marked=any(map(is_mark, node.features)),
        drained="DRAIN" in node.state,
        unusable=not _UNUSABLE.isdisjoint(node.state),
        sleeping=not _SLEEPING.isdisjoint(node.state),
    )


def used(node: wire.Node) -> Size:
    return Size(node.alloc_cpus, node.alloc_memory, gres.count_gpus(node.gres_used))


@functools.lru_cache(maxsize=4096)
def _log_once(node: str, cause: str) -> None:
    why = "a later release of slurm-bridge may have drained it"
    log.warning("leaving a drain alone", node=node, cause=cause, why=why)


def status(node: wire.Node, mark: str, native: Size) -> MachineStatus:
    drain = decode_drain(mark, node.reason)
    cause, added = drain or ("", "")
    # An admin's reboot relies on the drain.
    rebooting = any(each.startswith("REBOOT") for each in node.state)
    ours = "DRAIN" in node.state and drain is not None and not rebooting
    # We cannot tell when a cause that we do not know has passed, so that drain stays as it is.
    known = ours and cause in DRAIN_CAUSES
    if ours and not known:
        _log_once(node.name, cause)
    # Slurm can end our drain when it powers the node down, and then leaves the reason.
    left_over = node.reason == encode_drain(mark, cause)
    out = _UNUSABLE.intersection(node.state)
    not_responding = "EXTERNAL" in node.state and "NOT_RESPONDING" in node.state
    return MachineStatus(
        state="+".join(each.lower() for each in node.state if each not in _KINDS),
        reason=node.reason,
        our_cause=cause if ours else None,
        taken_out=not known and bool((node.reason and not left_over) or out or rebooting),
        not_responding=not_responding,
        down_for=added if known and "DOWN" in out else "",
        busy=bool(node.alloc_cpus or _BUSY.intersection(node.state)),
        native=native,
    )


def _cores_per_socket(definition: NodeDefinition) -> int:
    return definition.cpus // definition.threads // definition.sockets


def _gres_conf(definition: NodeDefinition) -> Iterator[str]:
    """A device has an index only if it has a file. No slurmd ever looks for these."""
    cores, known = _cores_per_socket(definition), dict(definition.device_sockets)
    for number, item in enumerate(definition.gres):
        runs = [(socket, len([*run])) for socket, run in groupby(known.get(item, ()))]
        files = (f",file=device{number}-{index}" for index in range(item.count))
        for socket, count in runs or [(None, item.count)]:
            listed = "".join(islice(files, count)) if item.name in definition.indexed else ""
            if item.name == SHARD:  # Slurm goes by the order of the lines, and not by the file
                listed = f",file=device0-0,flags={_SHARED_FLAG}"
            if socket is not None:  # despite the key's name, these are cores
                listed += f",cpus={socket * cores}-{(socket + 1) * cores - 1}"
            yield f"count={count},name={item.name},type={item.type}{listed}"


def node_conf(definition: NodeDefinition, mark: str) -> str:
    fields = {
        "NodeName": definition.name,
        "NodeAddr": definition.address,  # a name that does not resolve stalls slurmctld
        "State": "External",
        "CPUs": definition.cpus,
        "Sockets": definition.sockets,
        "CoresPerSocket": _cores_per_socket(definition),
        "ThreadsPerCore": definition.threads,
        "RealMemory": definition.memory_mib,
        "Feature": ",".join([*sorted(definition.all_features), mark]),
        "Topology": definition.topology,
        "Gres": ",".join(f"{item.name}:{item.type}:{item.count}" for item in definition.gres),
        "GresConf": "+".join(_gres_conf(definition)),
    }
    return " ".join(f'{key}="{value}"' for key, value in fields.items() if value)

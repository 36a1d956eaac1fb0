"""Finds each partition's default memory, which may be the whole cluster's."""

import re
from collections.abc import Iterable

from bridge.model.default_memory import DefaultMemory
from bridge.slurmrest.api import wire


def _of(own: wire.Partition.Defaults, conf: wire.Conf.Values | None) -> DefaultMemory:
    """slurmrestd does not show the DefMemPerNode of the whole cluster."""
    stated = re.search(r"DefMemPerGPU=([0-9]+)", own.job, re.IGNORECASE)
    general = (d.value for d in (conf.job_defaults if conf else ()) if "DefMemPerGPU" in d.type)
    per_cpu, per_node = own.partition_memory_per_cpu.value, own.partition_memory_per_node.value
    if conf and not (per_cpu or per_node):
        per_cpu = conf.memory_per_cpu.value
    return DefaultMemory(
        int(stated[1]) if stated else next(general, 0), per_cpu or 0, per_node or 0
    )


def by_partition(
    partitions: Iterable[wire.Partition], conf: wire.Conf.Values | None
) -> dict[str, DefaultMemory]:
    return {each.name: _of(each.defaults, conf) for each in partitions}

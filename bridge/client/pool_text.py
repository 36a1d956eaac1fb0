"""The amounts of pools, in words."""

from bridge.client.pool_jobs import PoolJobRow
from bridge.client.terms import job_title
from bridge.model.quantity import MIB
from bridge.model.text import counted

_GIB_FROM_MIB = 10 * 1024


def _decimal(number: float, places: int) -> str:
    return f"{number:.{places}f}".rstrip("0").rstrip(".")


def cpus(millicores: int) -> str:
    return _decimal(millicores / 1000, 3)


def mebibytes(count: int) -> str:
    return f"{_decimal(count / MIB, 1)} MiB" if count >= MIB else f"{count} bytes"


def cpus_used(row: PoolJobRow) -> str:
    return f"{cpus(row.used.millicores)} of {row.booked.cpus}"


def memory_used(row: PoolJobRow) -> str:
    used, booked = row.used.size.memory_mib, row.booked.memory_mib
    if not booked:
        return f"{used} MiB of all"
    if booked < _GIB_FROM_MIB:
        return f"{used} of {booked} MiB"
    return f"{_decimal(used / 1024, 1)} of {_decimal(booked / 1024, 1)} GiB"


def fullness(row: PoolJobRow) -> str:
    job = f"{job_title(row.cluster, row.job_id, row.backend)} of the pool {row.pool}"
    if row.node is None:
        return f"{job} is {row.state}{f' ({row.reason})' if row.reason else ''}."
    memory = memory_used(row) + ("" if row.booked.memory_mib else " of the node's memory")
    return f"{job} has {counted(row.used.pods, 'pod')}, with {cpus_used(row)} CPUs and {memory}."

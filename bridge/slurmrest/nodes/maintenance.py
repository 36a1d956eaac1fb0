"""Reads the reservations that have the MAINT flag."""

import contextlib
import time
from itertools import islice

from pydantic import BaseModel

from bridge.model.hostlist import hosts
from bridge.model.inventory import Maintenance
from bridge.slurmrest.api import wire
from bridge.slurmrest.api.connection import Connection
from bridge.slurmrest.api.replies import NoRouteError

_MAX_NODES = 2**16  # Slurm's own limit


class _Reservation(BaseModel):
    name: str = ""
    flags: list[str] = []
    node_list: str = ""
    start_time: wire.Number = wire.Number()
    end_time: wire.Number = wire.Number()


class _Reservations(wire.Reply):
    reservations: list[_Reservation]


async def read_maintenance(slurm: Connection) -> dict[str, Maintenance]:
    """For each node that has such reservations, the first that has not ended."""
    try:
        listed = (await slurm.call("GET", "reservations/", _Reservations)).reservations
    except NoRouteError:  # a proxy that lets only some routes through
        return {}
    found: dict[str, Maintenance] = {}
    for each in sorted(listed, key=lambda each: -each.start_time.number):
        start, end = each.start_time.value, each.end_time.value
        # One that floats is always as far ahead, so it never begins.
        is_due = "MAINT" in each.flags and "TIME_FLOAT" not in each.flags
        if is_due and start and (end is None or end > time.time()):
            with contextlib.suppress(ValueError):  # one odd list must not hide the others
                names = islice(hosts(each.node_list), _MAX_NODES)
                found |= dict.fromkeys(names, Maintenance(each.name, start, end))
    return found

"""The CPU driver's grouped mode, where one device stands for the CPUs of a socket or NUMA node.

We count each of those CPUs as a device. A claim gets a share of the group, with a config that
names the very CPUs.
"""

import re
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from bridge.k8s.api import Json
from bridge.model.devices import Device

_MAX_CPUS = 8192  # Linux's own limit
_SPAN = re.compile(r"([0-9]{1,4})(?:-([0-9]{1,4}))?")


def cpu_set(text: object) -> list[int]:
    """Reads Linux's list format, such as `0-3,8`. It is empty for anything else."""
    found = set[int]()
    for part in str(text).split(",")[:_MAX_CPUS]:
        if not (span := _SPAN.fullmatch(part)):
            return []
        cpus = range(int(span[1]), int(span[2] or span[1]) + 1)
        if not cpus or cpus[-1] >= _MAX_CPUS or not found.isdisjoint(cpus):
            return []
        found.update(cpus)
    return sorted(found)


def _cores(layout: object) -> dict[int, int]:
    """The first CPU of each CPU's core. In `0-15>8;16-19`, siblings are 8 apart up to CPU 15."""
    first: dict[int, int] = {}
    for part in str(layout).split(";"):
        cpus, _, stride = part.partition(">")
        for cpu in cpu_set(cpus):
            if cpu not in first:
                first[cpu] = cpu
                first.setdefault(cpu + sum(cpu_set(stride)), cpu)
    return first


def cpus_of(group: Device) -> Iterator[Device]:
    """Each CPU, with the attributes that the individual mode would give it."""
    prefix = f"{group.driver}/"
    cores = _cores(group.attributes.get(f"{prefix}smtLayout"))
    for cpu in cpu_set(group.attributes.get(f"{prefix}cpuIDs")):
        place = {f"{prefix}cpuID": cpu, f"{prefix}coreID": cores.get(cpu, -1)}
        yield replace(group, cpu=cpu, attributes={**group.attributes, **place})


def share(claim_uid: str, request: str, cpus: Sequence[Device]) -> tuple[Json, Json]:
    """What a result needs beside its device, and the config that goes with it."""
    group, listed = cpus[0].whole, ",".join(str(each.cpu) for each in cpus)
    fields = {
        "shareID": str(uuid.uuid5(uuid.NAMESPACE_OID, f"{claim_uid}/{request}/{group}")),
        "consumedCapacity": {f"{group.driver}/cpu": str(len(cpus))},
    }
    parameters = {"apiVersion": "v1alpha1", "cpuConfig": {"cpuset": listed}}
    opaque = {"driver": group.driver, "parameters": parameters}
    return fields, {"source": "FromClaim", "requests": [request], "opaque": opaque}


def shared(group: Device, request: str, config: Iterable[Mapping[str, Any]]) -> list[Device]:
    """The CPUs of a share. One that does not name them may be using any of the group's."""
    for each in config:
        value: object = each
        for key in ("opaque", "parameters", "cpuConfig", "cpuset"):
            value = value.get(key) if isinstance(value, dict) else None
        if request in each.get("requests", ()) and (cpus := cpu_set(value)):
            return [replace(group, cpu=cpu) for cpu in cpus]
    return [group]

"""From a Request to a placeholder's jobspec (RFC 25), and the envelope that carries it. Pure."""

import base64
import json
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

from bridge.flux.constraints import constraint_of
from bridge.flux.eventlog import DEFAULT_QUEUE
from bridge.flux.sets import write_ids
from bridge.model.errors import RefusalCause, RefusedError
from bridge.model.inventory import Inventory, Machine
from bridge.model.job import TOP_PRIORITY, Request

_DEFAULT_URGENCY, _MAX_URGENCY = 16, 31
_FOR_EVER = "36500d"  # with 0, a restart of the broker would end the job
# The job's result is that of its pods, which we pass on as a signal.
_SLEEP = "trap 'exit 0' USR1; trap 'exit 1' USR2; while :; do sleep 86400 & wait; done"
_UNSUPPORTED = {
    "qos": "a QOS",
    "reservation": "a reservation",
    "licenses": "licenses",
    "wckey": "a wckey",
    "group": "a group-id",
    "mcs_label": "an MCS label",
    "others": "a gang of several shapes",
    "one_of": "a choice among features",
}


@dataclass(frozen=True, slots=True)
class Placeholder:
    jobspec: dict[str, object]
    urgency: int


def _check(request: Request, inventory: Inventory) -> None:
    if named := [text for option, text in _UNSUPPORTED.items() if getattr(request, option)]:
        raise RefusedError(f"Flux cannot honour {' or '.join(named)}")
    if request.gres and not re.fullmatch(r"gres/gpu:[0-9]+", request.gres):
        raise RefusedError(
            f"Flux cannot honour the gres {request.gres}; it counts only untyped GPUs"
        )
    if "," in request.partition:
        raise RefusedError("Flux cannot honour a list of partitions; name one queue")
    if request.partition not in inventory.partitions:
        raise RefusedError(f"Flux has no queue {request.partition}")
    for name in sorted(set(request.required).difference(inventory.machines)):
        raise RefusedError(f"Flux has no node {name}", RefusalCause.UNKNOWN_NODE)


def _urgency(priority: int | None) -> int:
    if priority is None or priority == TOP_PRIORITY:
        return _DEFAULT_URGENCY if priority is None else _MAX_URGENCY
    if priority > _MAX_URGENCY:
        raise RefusedError(f"Flux cannot honour the priority {priority}; an urgency is 0 to 31")
    return priority


def _candidates(request: Request, inventory: Inventory) -> list[Machine]:
    names = sorted({*(request.required or inventory.machines)}.difference(request.excluded))
    machines = (inventory.machines[name] for name in names)
    return [each for each in machines if each.serves([request.partition])]


def cores_for(request: Request, machines: list[Machine]) -> int:
    """Flux counts no memory, so a job takes as large a share of a node's cores as of its memory."""
    if request.sharing == "node":
        return request.cpus
    sizes = (each.size for each in machines if 0 < request.memory_mib <= each.size.memory_mib)
    return max((request.cpus, *(-(-request.memory_mib * s.cpus // s.memory_mib) for s in sizes)))


def _slots(count: int, cores: int, gpus: int) -> dict[str, object]:
    inside = [{"type": "core", "count": cores}, *([{"type": "gpu", "count": gpus}] * bool(gpus))]
    return {"type": "slot", "count": count, "label": "task", "with": inside}


def _resources(request: Request, machines: list[Machine], cores: int) -> dict[str, object]:
    """Flux may put several slots on a node only where the request names no count of nodes."""
    whole, nodes, each = request.sharing == "node", request.min_nodes, 1
    if request.packed and request.required:
        counts = Counter(request.required)
        nodes, each = len(counts), max(counts.values())
    elif request.packed and whole:
        size = request.size
        places = (
            min(m.size.cpus // size.cpus, m.size.gpus // size.gpus if size.gpus else m.size.cpus)
            for m in machines
        )
        each = min(request.members, min(filter(None, places), default=1))
        nodes = -(-request.members // each)
    elif request.packed:
        return _slots(request.members, cores, request.gpus)
    exclusive = {"exclusive": True} if whole else {}
    return {
        "type": "node",
        "count": nodes,
        **exclusive,
        "with": [_slots(each, cores, request.gpus)],
    }


def placeholder(
    request: Request, record: str, inventory: Inventory, ranks: Mapping[str, int], *, sleeps: bool
) -> Placeholder:
    """Raises RefusedError for whatever Flux could not honour."""
    _check(request, inventory)
    if not (machines := _candidates(request, inventory)):
        raise RefusedError("no node of the queue suits the job", RefusalCause.TOO_FEW_NODES)
    constraints: list[object] = [{"ranks": [write_ids(ranks[each.name] for each in machines)]}]
    constraints += [constraint_of(request.constraints)] if request.constraints else []
    system: dict[str, object] = {
        "duration": (request.time_limit or 0) * 60,
        "job": {"name": request.name},
        "cwd": "/",
        "environment": {"PATH": "/usr/bin:/bin"},
        "constraints": {"and": constraints},
    }
    if request.partition != DEFAULT_QUEUE or inventory.default_partition != DEFAULT_QUEUE:
        system["queue"] = request.partition
    if request.account:
        system["bank"] = request.account
    if not sleeps:
        system["exec"] = {"test": {"override": 1, "run_duration": _FOR_EVER}}
    jobspec = {
        "version": 1,
        "resources": [_resources(request, machines, cores_for(request, machines))],
        "tasks": [{"command": ["/bin/sh", "-c", _SLEEP], "slot": "task", "count": {"per_slot": 1}}],
        "attributes": {"system": system, "user": {"slurm-bridge": record}},
    }
    return Placeholder(jobspec, _urgency(request.priority))


def wrap(jobspec: Mapping[str, object], user: int) -> str:
    """Flux's J, with the mechanism `none`. It takes that only from the instance's owner."""
    header = f"version\0i1\0userid\0i{user}\0mechanism\0snone\0"
    parts = (base64.b64encode(each.encode()).decode() for each in (header, json.dumps(jobspec)))
    return ".".join((*parts, "none"))


def unwrap(signed: str) -> tuple[bytes, bool]:
    """The jobspec, and whether the instance's owner submitted it. Raises ValueError."""
    header, jobspec, _ = signed.split(".")
    fields = base64.b64decode(header).split(b"\0")
    mechanisms = [
        value for key, value in zip(fields[::2], fields[1::2], strict=False) if key == b"mechanism"
    ]
    return base64.b64decode(jobspec), mechanisms == [b"snone"]

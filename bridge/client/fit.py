"""Whether a request has room in a partition now, and if not, what is short."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from operator import methodcaller
from typing import Literal

from bridge.model.job import Request
from bridge.model.text import counted
from bridge.slurmrest.overview import Occupancy, Overview
from bridge.workloads import values

_MANY = 10**6

Limit = tuple[str, int, Callable[[Occupancy], int]]  # a resource, the need, and how much is free


@dataclass(frozen=True)
class Fit:
    partition: str
    requested: bool
    fits: Literal["now", "later", "never"]
    why: str
    short_of: Sequence[str] = ()


def _limits(request: Request) -> list[Limit]:
    limits: list[Limit] = [
        ("CPUs", request.cpus, lambda node: node.free.cpus),
        ("MiB of memory", request.memory_mib, lambda node: node.free.memory_mib),
    ]
    for item in values.gres(request.gres) if request.gres else ():
        name = " ".join(filter(None, (item.type, "GPUs" if item.name == "gpu" else item.name)))
        limits.append((name, item.count, methodcaller("free_gres", item.name, item.type)))
    return limits


def _holds(request: Request, nodes: Sequence[Occupancy], limits: Sequence[Limit]) -> bool:
    places = (min((free(n) // need for _, need, free in limits), default=_MANY) for n in nodes)
    if request.packed:
        return sum(places) >= request.members
    return sum(count > 0 for count in places) >= request.min_nodes


def _idle(node: Occupancy) -> Occupancy:
    return Occupancy(node.machine, node.status, usable=True, used=node.used * 0, gres_used=())


def _shortage(
    request: Request, nodes: Sequence[Occupancy], what: str
) -> tuple[str, list[str]] | None:
    limits = _limits(request)
    if _holds(request, nodes, limits):
        return None
    if len(nodes) < request.min_nodes:
        return f"it needs {counted(request.min_nodes, 'node')}, and can use {len(nodes)}", ["nodes"]
    if not (short := [each for each in limits if not _holds(request, nodes, [each])]):
        return "no nodes have enough of everything at once", [name for name, _, _ in limits]
    texts = []
    for name, need, free in short:
        enough = sum(free(node) // need if request.packed else free(node) >= need for node in nodes)
        wanted = request.members if request.packed else request.min_nodes
        if wanted > 1:
            texts.append(f"it needs {wanted} times {need} {name}, and there is room for {enough}")
        else:
            texts.append(
                f"it needs {need} {name}, and no node has over {max(map(free, nodes))}{what}"
            )
    return "; ".join(texts), [name.removeprefix("MiB of ") for name, _, _ in short]


def _of_part(request: Request, view: Overview, name: str, *, requested: bool) -> Fit:
    excluded = set(request.excluded)
    members = (node for node in view.nodes.values() if name in node.machine.partitions)
    nodes = [node for node in members if node.machine.name not in excluded]
    if lack := _shortage(request, [*map(_idle, nodes)], ""):
        return Fit(name, requested, "never", *lack)
    if not (nodes := [node for node in nodes if node.usable]):
        return Fit(name, requested, "later", "its nodes are down, drained or reserved", ["nodes"])
    if lack := _shortage(request, nodes, " free"):
        return Fit(name, requested, "later", *lack)
    idle = [node for node in nodes if not node.used.cpus]
    if request.sharing == "node" and not _holds(request, idle, _limits(request)):
        why = f"it takes whole nodes, and {len(idle)} of {len(nodes)} are idle"
        return Fit(name, requested, "later", why, ["idle nodes"])
    return Fit(name, requested, "now", "there is room")


def fit_of(request: Request, view: Overview, name: str, *, requested: bool) -> Fit:
    partition = view.partitions[name]
    if (most := partition.max_minutes.value) is not None and (
        request.time_limit == 0 or (request.time_limit or 0) > most
    ):
        return Fit(name, requested, "never", f"its time limit is at most {most} min", ["time"])
    fits = (_of_part(part, view, name, requested=requested) for part in request.components)
    worst = max(fits, key=lambda fit: ("now", "later", "never").index(fit.fits))
    if worst.fits != "never" and partition.states != ["UP"]:
        return Fit(
            name, requested, "later", f"the partition is {'+'.join(partition.states).lower()}"
        )
    return worst

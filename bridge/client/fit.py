"""Whether a request fits a partition now, and if not, which resource is short."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from operator import methodcaller
from typing import Literal, Protocol

from bridge.model.command_queries import Occupancy, Overview
from bridge.model.job import Request
from bridge.model.text import counted
from bridge.model.topology import by_feature
from bridge.workloads import annotation_values

_UNLIMITED = 10**6
_BEST_FIRST = ("now", "later", "never")

Limit = tuple[str, int, Callable[[Occupancy], int]]  # a resource, the need, and how much is free


@dataclass(frozen=True)
class Fit:
    partition: str
    requested: bool
    fits: Literal["now", "later", "never"]
    why: str
    short_of: Sequence[str] = ()
    cluster: str | None = None


class Judge(Protocol):
    """`fit_of`, or what stands in for it where a pod shares a job."""

    def __call__(self, request: Request, view: Overview, name: str, *, requested: bool) -> Fit: ...


def _limits(request: Request) -> list[Limit]:
    limits: list[Limit] = [
        ("CPUs", request.cpus, lambda node: node.free.cpus),
        ("MiB of memory", request.memory_mib, lambda node: node.free.memory_mib),
    ]
    for item in annotation_values.gres(request.gres) if request.gres else ():
        name = " ".join(filter(None, (item.type, "GPUs" if item.name == "gpu" else item.name)))
        limits.append((name, item.count, methodcaller("free_gres", item.name, item.type)))
    return [each for each in limits if each[1]]


def _fits(request: Request, nodes: Sequence[Occupancy], limits: Sequence[Limit]) -> bool:
    slots = (min((free(n) // need for _, need, free in limits), default=_UNLIMITED) for n in nodes)
    if request.packed:
        return sum(slots) >= request.members
    return sum(count > 0 for count in slots) >= request.min_nodes


def _idle(node: Occupancy) -> Occupancy:
    return Occupancy(node.machine, node.status, usable=True, used=node.used * 0, gres_used=())


def _amount(count: int, name: str) -> str:
    return f"{count} {re.sub(r'(?<=[CG]PU)s$', '', name) if count == 1 else name}"


def _shortage(
    request: Request, nodes: Sequence[Occupancy], suffix: str
) -> tuple[str, list[str]] | None:
    limits = _limits(request)
    if _fits(request, nodes, limits):
        return None
    if len(nodes) < request.min_nodes:
        return f"it needs {counted(request.min_nodes, 'node')}, and can use {len(nodes)}", ["nodes"]
    if not (short := [each for each in limits if not _fits(request, nodes, [each])]):
        return "no nodes have enough of everything at once", [name for name, _, _ in limits]
    texts = []
    for name, need, free in short:
        enough = sum(free(node) // need if request.packed else free(node) >= need for node in nodes)
        wanted = request.members if request.packed else request.min_nodes
        amount = _amount(need, name)
        if wanted > 1:
            each = f"for each of {wanted} {'pods' if request.packed else 'nodes'}"
            texts.append(f"it needs {amount} {each}, but there is room for {enough or 'none'}")
        else:
            largest = max(map(free, nodes))
            available = f"more than {largest}" if largest else "any"
            texts.append(f"it needs {amount}, but no node has {available}{suffix}")
    return "; ".join(texts), [name.removeprefix("MiB of ") for name, _, _ in short]


def _of_part(request: Request, view: Overview, name: str, *, requested: bool) -> Fit:
    if request.one_of:
        each = by_feature(request, view.inventory.machines)
        fits = (_of_part(one, view, name, requested=requested) for one in each)
        return min(fits, key=lambda fit: _BEST_FIRST.index(fit.fits))
    if not view.knows_memory:
        request = replace(request, memory_mib=0)
    excluded = set(request.excluded)
    members = (node for node in view.nodes.values() if name in node.machine.partitions)
    nodes = [node for node in members if node.machine.name not in excluded]
    if shortage := _shortage(request, [*map(_idle, nodes)], ""):
        return Fit(name, requested, "never", *shortage)
    if not (nodes := [node for node in nodes if node.usable]):
        return Fit(name, requested, "later", "its nodes are down, drained or reserved", ["nodes"])
    if shortage := _shortage(request, nodes, " free"):
        return Fit(name, requested, "later", *shortage)
    idle = [node for node in nodes if not node.used.cpus]
    if request.sharing == "node" and not _fits(request, idle, _limits(request)):
        why = f"it takes whole nodes, and {len(idle)} of {len(nodes)} are idle"
        return Fit(name, requested, "later", why, ["idle nodes"])
    return Fit(name, requested, "now", "there is room")


def fit_of(request: Request, view: Overview, name: str, *, requested: bool) -> Fit:
    partition = view.partitions[name]
    if (max_minutes := partition.max_minutes) is not None and (
        request.time_limit == 0 or (request.time_limit or 0) > max_minutes
    ):
        return Fit(
            name, requested, "never", f"its time limit is at most {max_minutes} min", ["time"]
        )
    fits = (_of_part(part, view, name, requested=requested) for part in request.components)
    worst = max(fits, key=lambda fit: _BEST_FIRST.index(fit.fits))
    if worst.fits != "never" and not partition.is_up:
        return Fit(
            name, requested, "later", f"the partition is {'+'.join(partition.states).lower()}"
        )
    return worst

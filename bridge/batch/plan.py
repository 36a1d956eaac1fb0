"""What a script's directives ask of each pod."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import PurePath
from typing import TypeVar

from bridge.batch import option_values
from bridge.batch.option_values import Array
from bridge.batch.options import ALTERNATIVES, IGNORED, REFUSED
from bridge.batch.script import Script
from bridge.model.errors import InputError
from bridge.model.gres import count_of
from bridge.model.resources import Gres
from bridge.model.text import counted, quoted
from bridge.workloads import annotation_values
from bridge.workloads.annotations import parse_option
from bridge.workloads.gangs.common import MAX_SIZE

T = TypeVar("T")

_ANNOTATIONS = {
    "account": "account", "constraint": "constraints", "job-name": "job-name",
    "licenses": "licenses", "partition": "partition", "priority": "priority", "qos": "qos",
    "reservation": "reservation", "time": "timelimit", "wckey": "wckey",
}  # fmt: skip


@dataclass(frozen=True, kw_only=True)
class Plan:
    """Sizes are for each node."""

    nodes: int
    tasks: int  # over all nodes
    cpus_per_task: int | None
    cpus: int
    cpus_are_explicit: bool
    memory_mib: int | None
    gres: tuple[Gres, ...]
    array: Array | None
    annotations: Mapping[str, str]  # by their short names
    variables: Mapping[str, str]
    directory: str | None
    notes: tuple[str, ...]

    @property
    def task_counts(self) -> tuple[int, ...]:
        """The tasks of each node, by rank. A node's tasks have consecutive ranks.

        On nodes with equal CPUs, Slurm deals tasks out in turn, so the first nodes get the rest.
        """
        each, rest = divmod(self.tasks, self.nodes)
        return (each + 1,) * rest + (each,) * (self.nodes - rest)

    @property
    def tasks_per_node(self) -> int:
        """On the nodes that have the most. Every pod is sized for that many."""
        return -(-self.tasks // self.nodes)


class _Reader:
    def __init__(self, script: Script) -> None:
        self.given = {each.option: each for each in script.directives}  # the last one wins
        self.notes = list(script.notes)

    def get(self, option: str, parse: Callable[[str], T]) -> T | None:
        if (directive := self.given.get(option)) is None:
            return None
        try:
            return parse((directive.value or "").strip())
        except ValueError as error:
            shown = quoted(directive.value)
            raise InputError(f"{directive.location}: --{option} is {shown}: {error}.") from None

    def note(self, option: str, text: str) -> None:
        self.notes.append(f"{self.given[option].location}: --{option} {text}.")

    def at_most_one(self, *options: str) -> None:
        if len(both := [each for each in options if each in self.given]) > 1:
            location = self.given[both[1]].location
            raise InputError(f"{location}: --{both[1]} cannot go with --{both[0]}; keep one.")


def _report_unsupported(reader: _Reader, *, force: bool) -> None:
    refusals = []
    for option, directive in reader.given.items():
        instead = f"; {ALTERNATIVES[option]}" if option in ALTERNATIVES else ""
        if option in REFUSED and not force:
            refusals.append(f"{directive.location}: --{option} cannot be honoured{instead}.")
        elif option in REFUSED or option in IGNORED:
            reader.note(option, f"is left out{instead}")
    if refusals:
        raise InputError("\n".join([*refusals, "With --force, the job runs without that."]))


def _nodes_and_tasks(reader: _Reader) -> tuple[int, int]:
    span = reader.get("nodes", option_values.node_range)
    tasks = reader.get("ntasks", annotation_values.node_count)
    each = reader.get("ntasks-per-node", annotation_values.node_count)
    total = reader.get("gpus", option_values.gpus)
    if total and (share := reader.get("gpus-per-task", option_values.gpus)) and share.count:
        tasks = tasks or -(-total.count // share.count) or None
    needed = -(-tasks // each) if tasks and each else 1
    if total and (share := reader.get("gpus-per-node", option_values.gpus)) and share.count:
        span = span or (count := max(needed, -(-total.count // share.count)), count)
    minimum, maximum = span or (needed, needed)
    if needed > maximum:
        location = reader.given["ntasks-per-node"].location
        raise InputError(
            f"{location}: {tasks} tasks at {each} a node need {needed} nodes, not {maximum}."
        )
    nodes = min(max(minimum, needed), tasks or maximum)
    if nodes > MAX_SIZE:
        raise InputError(f"The script asks for {nodes} nodes; a gang has at most {MAX_SIZE}.")
    if (minimum, maximum) != (nodes, nodes) and "nodes" in reader.given:
        reader.note("nodes", f"becomes {nodes}")
    elif not span and not each and (tasks or 1) > 1 and "ntasks" in reader.given:
        reader.note("ntasks", "puts all tasks on one node; add --nodes to spread them")
    return nodes, tasks or nodes * (each or 1)


def _gres(reader: _Reader, nodes: int, tasks_per_node: int) -> tuple[Gres, ...]:
    listed = reader.get("gres", option_values.gres) or ()
    if others := [item.name for item in listed if item.name != "gpu"]:
        reader.note("gres", f"reserves {others[0]} in Slurm; only a --template gives it to the pod")
    if each := reader.get("gpus-per-node", option_values.gpus):
        gpus = each
    elif each := reader.get("gpus-per-task", option_values.gpus):
        gpus = replace(each, count=each.count * tasks_per_node)
    elif total := reader.get("gpus", option_values.gpus):
        gpus = replace(total, count=-(-total.count // nodes))
        if total.count % nodes:
            reader.note("gpus", f"becomes {counted(gpus.count, 'GPU')} on each node")
    else:
        return listed
    stated = {
        "gres": count_of(listed, "gpu") * nodes,
        "gpus": (reader.get("gpus", option_values.gpus) or Gres("gpu", None, 0)).count,
        "gpus-per-task": (
            reader.get("gpus-per-task", option_values.gpus) or Gres("gpu", None, 0)
        ).count
        * tasks_per_node
        * nodes,
    }
    for option, count in stated.items():
        if count and -(-count // nodes) != gpus.count:
            raise InputError(
                f"{reader.given[option].location}: --{option} makes {counted(count, 'GPU')} "
                f"in all, and another option {gpus.count * nodes}; make them agree."
            )
    kept = (item for item in listed if item.name != "gpu")
    return (*kept, *([gpus] if gpus.count else []))


def _memory(reader: _Reader, cpus: int, gpus: int) -> int | None:
    shares = {"mem": 1, "mem-per-cpu": cpus, "mem-per-gpu": gpus}
    reader.at_most_one(*shares)
    option = next((each for each in shares if each in reader.given), "mem")
    amount = reader.get(option, option_values.mebibytes)
    if amount is not None and not shares[option]:
        raise InputError(f"{reader.given[option].location}: --{option} needs --gpus or --gres.")
    return None if amount is None else amount * shares[option]


def _annotations(reader: _Reader, script: Script, *, all_memory: bool) -> dict[str, str]:
    found = {"job-name": PurePath(script.name).name}
    for option, name in _ANNOTATIONS.items():
        if reader.given.get(option) and reader.given[option].value:
            found[name] = str(reader.get(option, lambda text: parse_option(name, text)))  # noqa: B023
    if "hold" in reader.given:
        found["priority"] = "0"
    if all_memory or "exclusive" in reader.given:
        found["exclusive"] = "true"
    if reader.get("exclusive", str):
        reader.note("exclusive", "takes the whole node, whatever its value")
    return found


def _variables(reader: _Reader) -> dict[str, str]:
    found = {}
    for item in filter(None, (reader.get("export", str) or "").split(",")):
        name, equals, value = item.partition("=")
        if equals and re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
            found[name] = value
        elif item.upper() not in ("NONE", "NIL"):
            reader.note("export", f"leaves out {quoted(item)}; only NAME=VALUE is carried over")
    return found


def plan_of(script: Script, *, force: bool = False) -> Plan:
    reader = _Reader(script)
    _report_unsupported(reader, force=force)
    nodes, tasks = _nodes_and_tasks(reader)
    tasks_per_node = -(-tasks // nodes)
    gres = _gres(reader, nodes, tasks_per_node)
    gpus = count_of(gres, "gpu")
    reader.at_most_one("cpus-per-task", "cpus-per-gpu")
    per_task, per_gpu, minimum = (
        reader.get(option, annotation_values.node_count)
        for option in ("cpus-per-task", "cpus-per-gpu", "mincpus")
    )
    cpus = max(tasks_per_node * (per_task or 1), gpus * (per_gpu or 0), minimum or 0)
    memory_mib = _memory(reader, cpus, gpus)
    array = reader.get("array", option_values.array)
    if array and nodes > 1:
        location = reader.given["array"].location
        raise InputError(
            f"{location}: each task of an array has one node here; submit them singly."
        )
    return Plan(
        nodes=nodes,
        tasks=tasks,
        cpus_per_task=per_task,
        cpus=cpus,
        cpus_are_explicit=cpus > 1 or bool(per_task or per_gpu or minimum),
        memory_mib=memory_mib or None,
        gres=gres,
        array=array,
        annotations=_annotations(reader, script, all_memory=memory_mib == 0),
        variables=_variables(reader),
        directory=reader.get("chdir", option_values.directory),
        notes=tuple(reader.notes),
    )

"""What a script's directives ask of each pod."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import PurePath

from bridge.batch import option_values, start_options
from bridge.batch.directive_reader import DirectiveReader
from bridge.batch.option_values import Array
from bridge.batch.options import ALTERNATIVES, IGNORED, REFUSED
from bridge.batch.script import Script
from bridge.batch.site import UNKNOWN_SITE, Site
from bridge.batch.sizes import sizes_of
from bridge.batch.start_options import Dependency
from bridge.model.errors import InputError
from bridge.model.resources import Gres
from bridge.model.text import quoted, suggestion
from bridge.workloads import annotation_values
from bridge.workloads.annotations import parse_option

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
    is_exclusive: bool  # it may use all of its nodes' CPUs, and not only `cpus`
    memory_mib: int | None
    gres: tuple[Gres, ...]
    array: Array | None
    annotations: Mapping[str, str]  # by their short names
    variables: Mapping[str, str]
    directory: str | None  # if it is relative, then to the image's working directory
    excluded: tuple[str, ...]  # by Slurm's names
    begin: int  # Unix time, or 0
    dependency: Dependency
    cancels_if_never_met: bool
    parsable: bool
    wait: bool
    depends_on_nodes: bool  # it may be otherwise once the site's nodes are known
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


def _report_unsupported(reader: DirectiveReader, *, force: bool) -> None:
    refusals = []
    for option, directive in reader.given.items():
        instead = f"; {ALTERNATIVES[option]}" if option in ALTERNATIVES else ""
        if option in REFUSED and not force:
            refusals.append(f"{directive.location}: --{option} cannot be honoured{instead}.")
        elif option in REFUSED or option in IGNORED:
            reader.note(option, f"is left out{instead}")
    if refusals:
        raise InputError("\n".join([*refusals, "With --force, the job runs without that."]))


def _annotations(reader: DirectiveReader, script: Script) -> dict[str, str]:
    found = {"job-name": PurePath(script.name).name}
    for option, name in _ANNOTATIONS.items():
        if reader.given.get(option) and reader.given[option].value:
            found[name] = str(reader.get(option, lambda text: parse_option(name, text)))  # noqa: B023
    if "hold" in reader.given:
        found["priority"] = "0"
    if "exclusive" in reader.given:
        found["exclusive"] = "true"
    if reader.get("exclusive", str):
        reader.note("exclusive", "takes the whole node, whatever its value")
    return found


def _variables(reader: DirectiveReader) -> dict[str, str]:
    found = {}
    for item in filter(None, (reader.get("export", str) or "").split(",")):
        name, equals, value = item.partition("=")
        if equals and re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
            found[name] = value
        elif item.upper() not in ("NONE", "NIL"):
            reader.note("export", f"leaves out {quoted(item)}; only NAME=VALUE is carried over")
    return found


def _excluded(reader: DirectiveReader, site: Site) -> tuple[str, ...]:
    excluded = reader.get("exclude", option_values.node_names) or ()
    known = {each.name for each in site.machines or ()}
    if site.names_are_all and (name := next((n for n in excluded if n not in known), None)):
        hint = suggestion(name, known)
        raise reader.error("exclude", f"names {quoted(name)}, and there is no such node{hint}")
    return excluded


def _dependency(reader: DirectiveReader) -> Dependency:
    location = reader.given["dependency"].location if "dependency" in reader.given else ""
    found = reader.get("dependency", lambda text: start_options.dependency(text, location))
    return found or Dependency()


def plan_of(script: Script, *, force: bool = False, site: Site = UNKNOWN_SITE) -> Plan:
    reader = DirectiveReader(script)
    _report_unsupported(reader, force=force)
    annotations, excluded = _annotations(reader, script), _excluded(reader, site)
    machines = site.candidates(
        annotations.get("partition", ""), annotations.get("constraints", ""), {*excluded}
    )
    sizes = sizes_of(reader, machines)
    array = reader.get("array", option_values.array)
    if array and sizes.nodes > 1:
        location = reader.given["array"].location
        raise InputError(
            f"{location}: each task of an array has one node here; submit them singly."
        )
    return Plan(
        nodes=sizes.nodes,
        tasks=sizes.tasks,
        cpus_per_task=sizes.cpus_per_task,
        cpus=sizes.cpus,
        cpus_are_explicit=sizes.cpus_are_explicit,
        is_exclusive="exclusive" in reader.given,
        memory_mib=sizes.memory_mib or None,
        gres=sizes.gres,
        array=array,
        annotations=annotations | ({"exclusive": "true"} if sizes.memory_mib == 0 else {}),
        variables=_variables(reader),
        directory=reader.get("chdir", option_values.any_directory),
        excluded=excluded,
        begin=reader.get("begin", lambda text: start_options.begin(text, site.now)) or 0,
        dependency=_dependency(reader),
        cancels_if_never_met=bool(reader.get("kill-on-invalid-dep", annotation_values.boolean)),
        parsable="parsable" in reader.given,
        wait="wait" in reader.given,
        depends_on_nodes=sizes.depends_on_nodes or bool(excluded),
        notes=tuple(reader.notes),
    )

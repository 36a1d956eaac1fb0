"""Reads a version 1 jobspec (RFC 14 and RFC 25) as the options that would have made it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import PurePosixPath

from bridge.batch.flux import calls, constraints, directives
from bridge.batch.flux.document import Field
from bridge.batch.flux.job import FluxJob, Option, Report, UnsupportedError
from bridge.batch.flux.options import ALTERNATIVES, NO_INSTANCE, report_shell_option
from bridge.batch.flux.tasks import MAX_PER_NODE
from bridge.batch.script import unix_text
from bridge.model.text import quoted
from bridge.workloads import annotation_values

MAX_COMMAND = 128 * 1024 - 1  # bytes; Linux takes no longer argument
_SCRIPT = "{{tmpdir}}/script"
_RESOURCE_KEYS = ("type", "count", "unit", "with", "label", "exclusive", "id")
_SHAPE = "write a slot of cores and GPUs, alone or inside a node"
# Flux's job shell fills in these tags, and leaves any other as it is.
_TAG = re.compile(
    r"\{\{(?:(?:id|jobid|node|task)(?:\.[\w.]{1,30})?|name|nnodes|ntasks|size|taskid|tmpdir)\}\}"
)


@dataclass(frozen=True)
class _Shape:
    options: list[Option]
    nodes: int
    slots: int  # over all nodes
    cores: int  # of a slot
    exclusive: bool


def _option(field: Field, name: str, value: object = None) -> Option:
    return Option(field.subject, name, field.text() if value is None else str(value))


def _number(field: Field) -> int:
    return _option(field, "").parsed(annotation_values.node_count)


def _count(resource: Field, report: Report) -> int:
    """A range gives its least."""
    count = resource.need("count")
    if isinstance(count.value, dict):
        least = _number(count.need("min"))
    elif match := re.fullmatch(r"\[?([0-9]+)(?:\+|[-,][0-9][-0-9,:+*^]*)\]?", count.text()):
        least = _number(replace(count, value=match[1]))
    else:
        return 0 if count.value == "0" and resource.need("type").value == "gpu" else _number(count)
    report.notes.append(f"{count.subject} becomes {least}.")
    return least


def _children(parent: Field, report: Report, *kinds: str) -> dict[str, Field]:
    found: dict[str, Field] = {}
    for each in parent.items():
        each.mapping(_RESOURCE_KEYS)
        kind = each.need("type").text()
        if kind in kinds and kind not in found:
            found[kind] = each
        elif kind in ("node", "slot", "core", "gpu") or "core" not in kinds:
            raise each.error(f"is a {quoted(kind)} where none can be; {_SHAPE}")
        else:
            instead = "pass --sbatch=--mem=SIZE" if kind == "memory" else "use a --template"
            report.refuse(f"{each.subject}, of type {quoted(kind)},", instead)
    if kinds[0] not in found:
        raise parent.error(f"has no {kinds[0]}; {_SHAPE}")
    return found


def _only(field: Field, what: str) -> Field:
    if len(items := field.items()) != 1:
        raise field.error(f"has {len(items)} entries; write one {what}, or use a JobSet")
    return items[0]


def _shape(resources: Field, total: Field | None, report: Report) -> _Shape:
    top, options, nodes, exclusive = _only(resources, "node or slot"), [], 1, False
    if top.need("type").text() == "node":
        flag = top.mapping(_RESOURCE_KEYS).get("exclusive")
        nodes, resources = _count(top, report), top.need("with")
        options.append(_option(top.need("count"), "nodes", nodes))
        if flag and (exclusive := _option(flag, "").parsed(annotation_values.boolean)):
            options.append(_option(flag, "exclusive"))
    slot = _children(resources, report, "slot")["slot"]
    slots = nodes * _count(slot, report)
    # Flux rounds the slots up to the same number on each node, and keeps the true one as `total`.
    asked = _number(total) if total else slots
    options.append(
        _option(
            slot.need("count"), "nslots", asked if 0 < slots - asked < nodes <= asked else slots
        )
    )
    counts = {}
    for kind, each in _children(slot.need("with"), report, "core", "gpu").items():
        counts[kind] = _count(each, report)
        options.append(_option(each.need("count"), f"{kind}s-per-slot", counts[kind]))
        if inside := each.get("with"):
            report.refuse(inside.subject, _SHAPE)
    return _Shape(options, nodes, slots, counts["core"], exclusive)


def _task_count(count: Field, per_resource: Field | None, shape: _Shape) -> int:
    if len(stated := count.mapping(("per_slot", "total"))) != 1:
        raise count.error("must have either `per_slot` or `total`")
    ((key, field),) = stated.items()
    tasks = _number(field) * (shape.slots if key == "per_slot" else 1)
    if per_resource:
        field, kind = per_resource, per_resource.need("type")
        if kind.text() not in ("node", "core"):
            raise kind.error(f"is {quoted(kind.value)}; write node or core")
        if kind.value == "core" and shape.exclusive:
            raise field.error(
                "cannot be honoured, since a whole node's cores are not known yet; "
                "use --tasks-per-node, or --cores without --exclusive"
            )
        each = _number(found) if (found := per_resource.get("count")) else 1
        tasks = each * (shape.nodes if kind.value == "node" else shape.slots * shape.cores)
    if not shape.nodes <= tasks <= shape.nodes * MAX_PER_NODE:
        raise field.error(f"makes {tasks} tasks; ask for 1 to {MAX_PER_NODE} on each node")
    return tasks


def _system_options(system: Field, report: Report) -> Iterator[Option]:
    for key, field in system.mapping().items():
        if key in ("queue", "bank", "cwd"):
            yield _option(field, key)
        elif key == "duration":
            yield _option(field, "duration")
        elif key == "job":
            for inner, each in field.mapping().items():
                if inner == "name":
                    yield _option(each, "job-name")
                else:
                    report.skip(each.subject)
        elif key == "constraints":
            try:
                yield _option(field, "constraints", constraints.of_tree(field).text)
            except UnsupportedError as error:
                report.refuse(field.subject, str(error))
        elif key not in ("environment", "files", "shell") and field.value not in ([], {}):
            report.refuse(field.subject, ALTERNATIVES["dependency"] * (key == "dependencies"))


def _shell_options(system: Field, report: Report) -> Field | None:
    """Reports them, but for `per-resource`, which it returns."""
    shell = found.mapping() if (found := system.get("shell")) else {}
    options = shell.pop("options").mapping() if "options" in shell else {}
    for each in shell.values():
        report.refuse(each.subject)
    for key, each in options.items():
        # Flux writes the submitter's limits into every jobspec, unasked.
        if key not in ("per-resource", "rlimit"):
            report_shell_option(each.subject, key, each.value, report)
    return options.get("per-resource")


def _command(field: Field, report: Report) -> list[str]:
    if isinstance(field.value, str):
        raise field.error("must be a list of words; for a line of shell, write [sh, -c, LINE]")
    words = [each.text() for each in field.items()]
    if not words or words[0][:1] in ("", "-"):
        raise field.error("must begin with the name of a program")
    if sum(len(word.encode()) for word in words) > MAX_COMMAND:
        raise field.error("is over 128 KiB. Put its data in the image")
    start = words.index(_SCRIPT) + 1 if _is_batch(words) else 0
    for each in field.items()[start:]:
        if tag := _TAG.search(each.text()):
            instead = "read FLUX_JOB_ID, FLUX_TASK_RANK or the like in the command"
            report.refuse(f"{each.subject}, with {tag[0]},", instead, forced="is kept as text")
    return words


def _is_batch(command: list[str]) -> bool:
    """`flux batch` starts a broker on each node, and hands it the script."""
    return command[:2] == ["flux", "broker"] and _SCRIPT in command


def _with_script(job: FluxJob, file: Field, report: Report) -> FluxJob:
    if (encoding := file.need("encoding")).text() != "utf-8":
        raise encoding.error("must be utf-8, as `flux batch --dry-run` writes it")
    data = file.need("data")
    name = f"{data.location}, in the script"
    script = unix_text(data.text().encode(), name)
    if not script.startswith(b"#!"):
        raise data.error("must begin with a line like #!/bin/sh")
    for call in calls.in_script(script.decode(), name):
        report.refuse(call, calls.FIX, forced="is kept")
    # Flux has applied the directives. But a jobspec has no urgency, and does not say which of
    # its variables were asked for.
    lost = []
    for each in directives.read(script.decode(), name):
        variable = each.value.partition("=")[0]
        if each.name == "urgency":
            lost.append(each)
        elif each.name == "env" and variable in (job.environment or ()):
            lost.append(replace(each, value=variable))
    return replace(job, options=[*job.options, *lost], script=script)


def _environment(system: Field) -> dict[str, Option]:
    stated = found.mapping() if (found := system.get("environment")) else {}
    return {
        name: Option(
            each.subject, "env", each.value if isinstance(each.value, str) else each.text()
        )
        for name, each in stated.items()
    }


def _check_version(root: Field) -> None:
    if root.get("apiVersion"):
        raise root.need("apiVersion").error("belongs to a manifest; pass the file with --template")
    root.mapping(("version", "resources", "tasks", "attributes"))
    if (version := root.need("version")).text() != "1":
        raise version.error(f"is {quoted(version.value)}; write a jobspec of version 1")


def read(root: Field, report: Report) -> FluxJob:
    _check_version(root)
    task = _only(root.need("tasks"), "task")
    shape = _shape(root.need("resources"), task.need("count").get("total"), report)
    for key, each in task.mapping().items():
        if key not in ("command", "slot", "count") and each.value != {}:
            report.refuse(each.subject)
    attributes = root.need("attributes")
    if (user := attributes.mapping(("system", "user")).get("user")) and user.value:
        report.skip(user.subject)
    system, field = attributes.need("system"), task.need("command")
    command, per_resource = _command(field, report), _shell_options(system, report)
    job = FluxJob(
        name=PurePosixPath(command[0]).name,
        options=[*shape.options, *_system_options(system, report)],
        script=None,
        arguments=tuple(command),
        environment=_environment(system),
    )
    files = found.mapping() if (found := system.get("files")) else {}
    if _is_batch(command):
        at = command.index(_SCRIPT)
        if command[2:at]:
            report.skip(f"{field.subject}'s {quoted(' '.join(command[2:at]))}", NO_INSTANCE)
        job = replace(job, name="batch", arguments=tuple(command[at + 1 :]))
        job = _with_script(job, system.need("files").need("script"), report)
        files = {key: each for key, each in files.items() if key not in ("script", "conf.json")}
    else:
        job = replace(job, tasks=_task_count(task.need("count"), per_resource, shape))
        if call := calls.in_command(command):
            report.refuse(f"{field.subject}, with {call},", calls.FIX, forced="is kept")
    for each in files.values():
        report.refuse(each.subject, ALTERNATIVES["add-file"])
    return job

"""Restates a Flux job as sbatch directives, and plans it as a script that has those."""

import json
import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

from bridge.batch import option_values
from bridge.batch.flux import constraints, variables
from bridge.batch.flux.job import FluxJob, Option, Report, UnsupportedError
from bridge.batch.flux.options import ALTERNATIVES, IGNORED, REFUSED, SIZES, report_shell_option
from bridge.batch.plan import Plan, plan_of
from bridge.batch.script import Directive, Script, directives_of, override_words
from bridge.batch.site import UNKNOWN_SITE, Site
from bridge.model.errors import InputError
from bridge.model.text import counted, quoted
from bridge.workloads import annotation_values
from bridge.workloads.annotations import MAX_LENGTH, parse_option
from bridge.workloads.gangs.common import MAX_SIZE

_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_DURATION = re.compile(r"\+?((?:[0-9]++\.?[0-9]*+|\.[0-9]++)(?:[eE][-+]?[0-9]++)?)(ms|s|m|h|d)?")
_URGENCIES = {"hold": 0, "default": 16, "expedite": 31}
_ATTRIBUTES = {
    "bank": "bank", "cwd": "cwd", "duration": "duration", "job.name": "job-name", "queue": "queue",
}  # fmt: skip
_OF_TASKS = ("nodes", "ntasks", "ntasks-per-node", "gpus")  # in sbatch, each can set their number


def _seconds(value: str, unit: str) -> float:
    """Reads a Flux standard duration (RFC 23). `unit` is that of a bare number."""
    if value.lower() in ("inf", "infinity"):
        return 0
    if not (match := _DURATION.fullmatch(value)):
        bare = "minutes" if unit == "m" else "seconds"
        raise ValueError(f"write {bare}, or one number with s, m, h or d, such as 90s or 1.5h")
    if (
        seconds := float(match[1]) * _SECONDS[match[2] or unit]
    ) > annotation_values.MAX_NUMBER - 60:
        raise ValueError("write at most 68 years, or 0 for no limit")
    return seconds


def _urgency(value: str) -> int:
    if value in _URGENCIES:
        return _URGENCIES[value]
    if not re.fullmatch(r"[0-9]{1,2}", value) or int(value) > _URGENCIES["expedite"]:
        raise ValueError("write a number from 0 to 31, or hold, default or expedite")
    return int(value)


def _name(value: str) -> str:
    return annotation_values.name(str(parse_option("job-name", value)))


def _attribute(option: Option, report: Report) -> Iterator[Option]:
    key, equals, value = option.value.partition("=")
    subject = f"{option.subject} {quoted(key)}"
    path = re.sub(r"^(attributes)?\.", "", key)
    if equals and (name := _ATTRIBUTES.get(path.removeprefix("system."))):
        if value.startswith('"'):  # Flux reads the value as JSON if it can
            value = option.parsed(lambda _: _json_string(value))
        yield Option(subject, name, value)
    elif path.startswith("user."):
        report.skip(subject)
    else:
        report.refuse(subject)


def _json_string(value: str) -> str:
    try:
        return str(json.loads(value))
    except ValueError:
        return value


def _last_of_each(options: Sequence[Option], report: Report) -> dict[str, Option]:
    """Reports what is not supported. As in Flux, --setattr wins wherever it stands."""
    attributes: list[Option] = []
    for each in options:
        if each.name in REFUSED or each.name in IGNORED:
            tell = report.refuse if each.name in REFUSED else report.skip
            tell(each.subject, ALTERNATIVES.get(each.name, ""))
        elif each.name == "setopt":
            key, _, value = each.value.partition("=")
            report_shell_option(f"{each.subject} {quoted(key)}", key.split(".")[0], value, report)
        elif each.name == "setattr":
            attributes += _attribute(each, report)
    same = {"duration": "time-limit"}
    return {same.get(each.name, each.name): each for each in (*options, *attributes)}


def _sizes(given: Mapping[str, Option], report: Report) -> dict[str, object]:
    def number(name: str, parse: Callable[[str], int] = annotation_values.node_count) -> int:
        return given[name].parsed(lambda text: parse(text.strip())) if name in given else 0

    nodes, slots, cores = number("nodes"), number("nslots"), number("cores-per-slot") or 1
    gpus = number("gpus-per-slot", annotation_values.priority)
    if nodes > MAX_SIZE:
        raise InputError(f"{given['nodes'].subject} is {nodes}; a gang has at most {MAX_SIZE}.")
    if 0 < slots < nodes:
        raise InputError(f"{given['nslots'].subject} is {slots}; write at least one for each node.")
    if slots > 1 and not nodes:
        report.notes.append(
            f"{given['nslots'].subject} puts all slots on one node; ask for nodes to spread them."
        )
    # To Flux, nodes without slots are whole nodes.
    exclusive = "exclusive" in given or (nodes and not slots)
    nodes = nodes or 1
    per_node = -(-(slots or nodes) // nodes)
    for name, count in (("nslots", 1), ("cores-per-slot", cores), ("gpus-per-slot", gpus)):
        if per_node * count > annotation_values.MAX_CPUS:
            raise InputError(
                f"{given[name].subject} makes {per_node * count} on each node; "
                f"ask for at most {annotation_values.MAX_CPUS}."
            )
    return {
        "nodes": nodes,
        "ntasks": slots or nodes,
        **({"cpus-per-task": cores} if cores > 1 else {}),
        **({"gres": f"gpu:{per_node * gpus}"} if gpus else {}),
        **({"exclusive": ""} if exclusive else {}),
    }


def _settings(given: Mapping[str, Option], report: Report) -> Iterator[tuple[str, object]]:
    for name, sbatch_name, parse in (
        ("queue", "partition", _name),
        ("bank", "account", _name),
        ("job-name", "job-name", partial(parse_option, "job-name")),
        ("cwd", "chdir", option_values.directory),
    ):
        if name in given and given[name].value:
            yield sbatch_name, given[name].parsed(parse)
    if limit := given.get("time-limit"):
        seconds = limit.parsed(partial(_seconds, unit="s" if limit.name == "duration" else "m"))
        if seconds:
            minutes = math.ceil(round(seconds / 60, 9)) or 1
            if not math.isclose(minutes * 60, seconds):
                report.notes.append(f"{limit.subject} becomes {counted(minutes, 'minute')}.")
            yield "time", minutes
    # The default is left unsaid, since a site may forbid a pod to set so high a priority.
    if "urgency" in given and (level := given["urgency"].parsed(_urgency)) != _URGENCIES["default"]:
        yield "priority", level


def _constraint(options: Sequence[Option], given: Mapping[str, Option], report: Report) -> str:
    """Flux joins every --requires into one query. It takes the place of a jobspec's own."""
    query: list[constraints.Term | str] = []
    supported, last = True, given.get("requires") or given.get("constraints")
    for each in options:
        try:
            query += each.parsed(constraints.tokens) if each.name == "requires" else []
        except UnsupportedError as error:
            report.refuse(each.subject, str(error), forced="is left out, with any other --requires")
            supported = False
    if not (last and supported):
        return ""
    text = last.parsed(lambda _: constraints.of_query(query)).text if query else last.value.strip()
    if len(text) > MAX_LENGTH:
        raise InputError(f"{last.subject} makes over {MAX_LENGTH} characters; ask for less.")
    return text


def _check_overrides(job: FluxJob, flux: Sequence[Option], sbatch: Sequence[Directive]) -> None:
    again = "write the jobspec again in the size that you want"
    is_jobspec = job.environment is not None
    for option in flux:
        if is_jobspec and option.name in SIZES:
            raise InputError(f"{option.subject} cannot change a jobspec; {again}.")
    for each in sbatch:
        if each.option in _OF_TASKS:
            fix = again if is_jobspec else "use --flux"
            raise InputError(f"--sbatch: --{each.option} cannot change a Flux job; {fix}.")


def plan_of_flux(
    job: FluxJob,
    flux: Sequence[Option],
    sbatch: Sequence[str],
    report: Report,
    site: Site = UNKNOWN_SITE,
) -> Plan:
    """`flux` overrides the job's own options, and the lines of `sbatch` override both."""
    overrides = tuple(directives_of(override_words(sbatch)))
    _check_overrides(job, flux, overrides)
    options = [*job.options, *flux]
    given = _last_of_each(job.options, report) | _last_of_each(flux, report)
    stated = {
        **_sizes(given, report),
        **dict(_settings(given, report)),
        "constraint": _constraint(options, given, report),
    }
    chosen = variables.chosen_by(options, job.environment, report)
    restated = (Directive(job.name, option, str(value)) for option, value in stated.items())
    script = Script(job.name, b"", (*restated, *overrides), report.close())
    plan = plan_of(script, force=report.force, site=site)
    own = {"FLUX_JOB_SIZE": str(job.tasks), "FLUX_JOB_NNODES": str(plan.nodes)} if job.tasks else {}
    notes = (*plan.notes, *_differences(job, plan, given.get("cwd")))
    return replace(plan, variables={**chosen, **plan.variables, **own}, notes=notes)


def _differences(job: FluxJob, plan: Plan, cwd: Option | None) -> Iterator[str]:
    if job.script and plan.nodes > 1:
        yield "The script runs once on each node, where Flux would run it only on the first."
    if (job.tasks or 1) > 1:
        yield "The tasks get their ranks but no PMI, so MPI would run as separate copies."
    if job.environment is not None and cwd in job.options and cwd and cwd.value == plan.directory:
        yield (
            f"The job starts in {quoted(plan.directory)}, where it sees only the image's files. "
            "To change that, pass --flux=--cwd=DIR, or --flux=--cwd= for the image's own."
        )

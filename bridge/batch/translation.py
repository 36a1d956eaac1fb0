"""Tells an sbatch script, a Flux script and a jobspec apart, and makes a plan of each."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from bridge.batch import body, srun_options
from bridge.batch.directive_reader import DirectiveReader
from bridge.batch.flux import calls, directives, document, jobspec
from bridge.batch.flux.job import FluxJob, Report
from bridge.batch.flux.plan import plan_of_flux
from bridge.batch.flux.tasks import STARTER
from bridge.batch.plan import Plan, plan_of
from bridge.batch.runtime import Runtime, WarningSignal
from bridge.batch.sbatch_variables import sbatch_variables
from bridge.batch.script import read_script, unix_text
from bridge.batch.site import UNKNOWN_SITE, Site
from bridge.model.errors import InputError

_JOBSPEC = re.compile(
    rb"""\A\s*+\{|^[ \t]*+["']?(?:resources|tasks|attributes|version)["']?[ \t]*+:""", re.MULTILINE
)
_SBATCH = re.compile(rb"^#SBATCH", re.MULTILINE)


@dataclass(frozen=True)
class Translation:
    plan: Plan
    script: bytes
    arguments: tuple[str, ...] = ()  # these come before the user's own
    runtime: Runtime | None = None  # of an sbatch script


def _is_for_runtime(option: str, value: str) -> bool:
    for_srun = option in ("distribution", "gpu-bind") and srun_options.allows(option, value)
    return for_srun or option == "signal"


def _of_sbatch(
    data: bytes, name: str, sbatch: Sequence[str], site: Site, *, force: bool
) -> Translation:
    script = read_script(data, name, sbatch)
    text = unix_text(data, name).decode(errors="replace")
    notes = directives.lookalikes(text, name)
    if number := directives.first_line(text):
        notes.append(
            f"{name}, line {number}: Flux's directives are left out, since the script has "
            "#SBATCH lines. To read them instead, pass --flux=''."
        )
    notes += [f"{call} will fail; {calls.FIX}." for call in calls.in_script(text, name)]
    given = DirectiveReader(script)
    # These reach the pod's launcher and its srun. The plan would report them as left out.
    kept = tuple(
        each for each in script.directives if not _is_for_runtime(each.option, each.value or "")
    )
    own = replace(script, directives=kept, notes=(*script.notes, *notes))
    plan = plan_of(own, force=force, site=site)
    plan = replace(plan, notes=(*plan.notes, *body.check(text, name, plan, force=force)))
    runtime = Runtime(
        variables=sbatch_variables(given, plan),
        warning=given.get("signal", WarningSignal.parse),
    )
    return Translation(plan, script.body, runtime=runtime)


def _read_flux_script(data: bytes, name: str, report: Report) -> FluxJob:
    whole = unix_text(data, name)
    text = whole.decode(errors="surrogateescape")
    report.notes += directives.lookalikes(text, name)
    if _SBATCH.search(whole):
        report.notes.append(f"{name}: its #SBATCH lines are left out, since --flux is given.")
    options = directives.read(text, name)
    for call in calls.in_script(text, name):
        report.refuse(call, calls.FIX, forced="is kept")
    return FluxJob(name=name, options=options, script=whole.lstrip())


def translate(
    data: bytes,
    name: str,
    *,
    sbatch: Sequence[str] = (),
    flux: Sequence[str] = (),
    force: bool = False,
    site: Site = UNKNOWN_SITE,
) -> Translation:
    """`sbatch` and `flux` are lines of options, which take precedence over the file's."""
    whole, report = unix_text(data, name, document.MAX_BYTES), Report(force=force)
    if whole.lstrip().startswith(b"#!"):
        has_directives = directives.first_line(whole.decode(errors="replace"))
        if not flux and (_SBATCH.search(whole) or not has_directives):
            return _of_sbatch(data, name, sbatch, site, force=force)
        job = _read_flux_script(data, name, report)
    elif _JOBSPEC.search(whole):
        job = jobspec.read(document.parse(whole, name), report)
    else:
        raise InputError(
            f"{name} is not a batch script, which begins with a line like #!/bin/sh, "
            "or a jobspec, which `flux run --dry-run` writes."
        )
    overrides = [each for line in flux for each in directives.options_in(line, "--flux")]
    plan = plan_of_flux(job, overrides, sbatch, report, site)
    return Translation(plan, job.script or STARTER, job.arguments)

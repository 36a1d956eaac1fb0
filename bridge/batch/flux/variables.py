"""Applies the rules of --env. They start from nothing, where Flux starts from the submitter's."""

import re
from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from string import Template

from bridge.batch.flux.document import is_text
from bridge.batch.flux.job import Option, Report, UnsupportedError
from bridge.batch.flux.options import ALTERNATIVES
from bridge.model.errors import InputError
from bridge.model.text import counted, quoted

MAX_BYTES = 128 * 1024  # of all the values
_NAME = re.compile(r"[A-Za-z_]\w*", re.ASCII)
# These describe the submitter's own job or instance, so only their full name brings them along.
_OF_ANOTHER_JOB = ("FLUX_", "SLURM", "PMI_", "JOB_COMPLETION_INDEX", "MASTER_ADDR", "MASTER_PORT")
_TOO_LARGE = f"keep the variables under {MAX_BYTES // 1024} KiB, and put their data in the image"


def _expanded(value: str, known: Mapping[str, str]) -> str:
    if "{{" in value:
        raise UnsupportedError("set a variable that needs a {{tag}} in the script or command")
    template = Template(value)
    if not template.is_valid():
        raise ValueError("write $$ for a dollar sign")
    names = [each["named"] or each["braced"] for each in template.pattern.finditer(value)]
    if missing := [name for name in names if name and name not in known]:
        raise UnsupportedError(
            f"the pod does not get your {quoted(missing[0])}, so write its value out"
        )
    if sum(len(known[name]) for name in names if name) > MAX_BYTES:
        raise ValueError(_TOO_LARGE)
    return template.substitute(known)


def _apply(rule: str, chosen: dict[str, str], source: Mapping[str, str] | None) -> dict[str, str]:
    name, equals, value = rule.partition("=")
    if rule.startswith("^"):
        raise UnsupportedError(ALTERNATIVES["env-file"])
    if rule.removeprefix("-").startswith("/"):
        raise UnsupportedError("write a pattern such as OMP_* in place of a regular expression")
    if rule.startswith("-"):
        return {key: each for key, each in chosen.items() if not fnmatchcase(key, rule[1:])}
    if equals:
        if not _NAME.fullmatch(name):
            raise ValueError("write NAME=VALUE, with letters, digits and `_` in the name")
        return chosen | {name: _expanded(value, {**(source or {}), **chosen})}
    if source is None:
        raise UnsupportedError("the pod does not get your environment, so write NAME=VALUE")
    if rule in source and _NAME.fullmatch(rule):
        return {rule: source[rule]} | chosen
    found = {
        key: each
        for key, each in source.items()
        if fnmatchcase(key, rule) and _NAME.fullmatch(key) and not key.startswith(_OF_ANOTHER_JOB)
    }
    if not found:
        raise UnsupportedError("the jobspec has no such variable, so write NAME=VALUE")
    return found | chosen


def chosen_by(
    options: Iterable[Option], environment: Mapping[str, Option] | None, report: Report
) -> dict[str, str]:
    source = None if environment is None else {k: each.value for k, each in environment.items()}
    chosen: dict[str, str] = {}

    def apply(rule: str) -> dict[str, str]:
        found = _apply(rule, chosen, source)
        if sum(map(len, found.values())) > MAX_BYTES:
            raise ValueError(_TOO_LARGE)
        return found

    removed = False
    for option in options:
        try:
            if option.name == "env":
                chosen = option.parsed(apply)
            elif option.name == "env-remove":
                chosen = option.parsed(lambda pattern: apply(f"-{pattern}"))
        except UnsupportedError as error:
            report.refuse(f"{option.subject} {quoted(option.value.partition('=')[0])}", str(error))
        removed |= (option.name, option.value) in (("env", "-*"), ("env-remove", "*"))
    for name, value in chosen.items():
        if not is_text(value):
            raise InputError(f"The variable {name} is not UTF-8 text; add --env=-{name} to --flux.")
    if not removed and (left := [name for name in source or () if name not in chosen]):
        report.notes.append(
            f"The pod does not get {counted(len(left), 'variable')} of the jobspec's environment. "
            "To carry some over, pass --flux=--env=NAME, or a pattern such as OMP_*."
        )
    return chosen

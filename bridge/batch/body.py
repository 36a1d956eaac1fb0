"""Checks what a script's commands need of Slurm against what a pod has."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from bridge.batch import srun_options
from bridge.batch.plan import Plan
from bridge.batch.shell_commands import EXPANSION, Command, commands_in
from bridge.model.errors import InputError
from bridge.model.text import quoted

_SHELL = re.compile(r"#!.*\b(?:a|ba|da|k|z)?sh\b")
_MPI = re.compile(r"^(?![ \t]*+#).*?(?:\b|open|i)mpi(?:\b|ch|cc|run|exec|4py|_)", re.I | re.M)
_AFTERWARDS = "run it outside the job"
_SLURM_COMMANDS = {
    "sbatch": "chain jobs from outside, with `submit --parsable` and --dependency",
    "sbcast": "put the file in the image, or on a volume of a --template",
    "scancel": "use `exit`, or `kill` for a step",
    "squeue": "read the SLURM_* variables, such as SLURM_JOB_END_TIME",
    **dict.fromkeys(
        ("sacct", "sacctmgr", "salloc", "sattach", "seff", "sgather", "sinfo", "sstat"), _AFTERWARDS
    ),
}
# These run the command that follows their own options.
_WRAPPERS = ("env", "nice", "setsid", "stdbuf", "time", "timeout")
_OF_A_WRAPPER = re.compile(rf"[-0-9{EXPANSION}]|[A-Z][A-Z0-9_]*\Z|\w+=")
_AFTER_A_KEYWORD = ("-i", "-p", "-u")  # the scanner has left out the `env` or `time` before these
_MAX_LINES = 10


@dataclass(frozen=True)
class _Finding:
    subject: str
    text: str
    refused: bool = True


def _long_option(typed: str) -> str | None:
    names = srun_options.ARITY
    matches = [typed] if typed in names else [name for name in names if name.startswith(typed)]
    return matches[0] if len(matches) == 1 else None


def _srun_options(words: Sequence[str]) -> Iterator[tuple[str, str | None, str]]:
    """Yields each option as typed, its name if srun has it, and its value."""
    rest = iter(words)
    for word in rest:
        if word == "--" or not word.startswith("-") or EXPANSION in word.partition("=")[0][:2]:
            return
        if word.startswith("--"):
            typed, equals, value = word.partition("=")
            if EXPANSION in typed:
                return
            name = _long_option(typed[2:])
            takes_next = name and srun_options.ARITY[name] == "=" and not equals
            yield typed, name, next(rest, "") if takes_next else value
            continue
        for at, letter in enumerate(word[1:], 2):
            name = srun_options.SHORT.get(letter)
            if name and not srun_options.ARITY[name]:
                yield f"-{letter}", name, ""
                continue
            takes_next = name and srun_options.ARITY[name] == "=" and at == len(word)
            if letter != EXPANSION:
                yield f"-{letter}", name, next(rest, "") if takes_next else word[at:]
            break


def _in_srun(words: Sequence[str]) -> Iterator[_Finding]:
    for typed, name, value in _srun_options(words):
        if name is None:
            fix = "; use --image and a --template" if typed.startswith("--container") else ""
            yield _Finding(f"srun {typed}", f"is not an option of a pod's srun{fix}")
            return  # the next word may be its value
        fix = f"; {srun_options.ALTERNATIVES[name]}" if name in srun_options.ALTERNATIVES else ""
        if name in srun_options.REFUSED:
            yield _Finding(f"srun --{name}", f"cannot be honoured{fix}")
        elif EXPANSION not in value and not srun_options.allows(name, value):
            yield _Finding(f"srun --{name}={value}", f"cannot be honoured{fix}")
        elif name in srun_options.IGNORED:
            shared = "a pod's tasks share its CPUs and memory"
            yield _Finding(f"srun --{name}", f"has no effect, since {shared}", refused=False)
    if ":" in words:
        yield _Finding("srun ... : ...", "is a heterogeneous step; start a step for each part")


def _unwrapped(words: Sequence[str]) -> Sequence[str]:
    for at, word in enumerate(words):
        is_option = _OF_A_WRAPPER.match(word) if at else word in _AFTER_A_KEYWORD
        if word.rpartition("/")[2] not in _WRAPPERS and not is_option:
            return words[at:]
    return words


def _findings(command: Command) -> Iterator[_Finding]:
    path, *words = _unwrapped(command.words)
    program = path.rpartition("/")[2]
    if path == "trap":
        for each in commands_in(next((word for word in words if word != "--"), "")):
            yield from _findings(each)
    elif program in ("srun", "scontrol") and path.removeprefix("/usr/bin/") != program:
        if path.startswith("/"):
            yield _Finding(path, f"is not in a pod; write {program} without a directory")
    elif program == "srun":
        yield from _in_srun(words)
    elif program == "scontrol":
        asked = " ".join(words[:2])
        if not re.fullmatch(rf"(show )?{EXPANSION}.*|show hostnames?(=.*)?", asked):
            only = "a pod has only `scontrol show hostnames`"
            yield _Finding(f"scontrol {asked}", f"cannot be honoured; {only}")
    elif path.removeprefix("/usr/bin/") in _SLURM_COMMANDS:
        yield _Finding(program, f"cannot reach Slurm from a pod; {_SLURM_COMMANDS[program]}")
    elif path in ("module", "ml"):
        fix = "Otherwise install that software in the image, and remove the line"
        text = f"works only if the image has Lmod or Environment Modules, and the module. {fix}"
        yield _Finding("module", text, refused=False)


def _of_the_whole(text: str, name: str, plan: Plan) -> Iterator[str]:
    has_mpirun = re.search(r"\bmpi(run|exec)\b", text)
    if plan.nodes > 1 and not has_mpirun and not re.search(r"\bsrun\b", text):
        yield f"{name} runs once, on the first node. Only srun starts anything on the others."
    if plan.tasks > 1 and not has_mpirun and (match := _MPI.search(text)):
        number = text.count("\n", 0, match.start()) + 1
        yield (
            f"{name}, line {number}: a pod's srun has no PMI, so an MPI program would fail or run "
            "as separate copies. Start it with the image's mpirun."
        )


def check(text: str, name: str, plan: Plan, *, force: bool) -> list[str]:
    """Returns notes, and raises InputError for what would fail in a pod, unless `force` is set."""
    first: dict[_Finding, int] = {}
    for command in commands_in(text) if _SHELL.match(text.lstrip()) else ():
        for finding in _findings(command):
            first.setdefault(finding, command.line)

    def lines(*, refused: bool) -> list[str]:
        found = [(each, line) for each, line in first.items() if each.refused == refused]
        return [
            f"{name}, line {line}: {quoted(each.subject.replace(EXPANSION, '...'))} {each.text}."
            for each, line in found[:_MAX_LINES]
        ]

    if (refusals := lines(refused=True)) and not force:
        raise InputError("\n".join([*refusals, "With --force, the job runs and that line fails."]))
    return [*refusals, *lines(refused=False), *_of_the_whole(text, name, plan)]

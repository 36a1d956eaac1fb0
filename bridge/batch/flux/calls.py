"""Finds the places where a job counts on a Flux instance, which a pod does not have."""

import re
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import PurePosixPath

FIX = "a pod has no Flux instance, so start the program directly"

# A list, since flux is also a quantity in physics and a tool for Kubernetes.
_COMMANDS = """
    alloc archive batch broker bulksubmit cancel exec getattr hostlist job jobs kvs mini module
    proxy python queue resource run submit uri watch
"""
# It also matches /usr/bin/flux run, "$FLUX" run, and ["flux", "run"] in Python.
_CALL = re.compile(
    r"""(?:(?<![\w.-])flux|\$\{?FLUX\}?)["']?,?(?:[ \t]|\\\n)++"""
    r"""(?:["']?--?[a-z]++["']?,?(?:[ \t]|\\\n)++){0,4}["']?"""
    rf"""(?P<command>{"|".join(_COMMANDS.split())})(?![\w.-])"""
    r"|^[ \t]*+(?:import flux(?![\w-])|from flux(?:\.[\w.]++)? import)",
    re.MULTILINE,
)
_COMMENT = re.compile(r"^[ \t]*+#.*|[ \t]#[ \t][^\"'#\n]*+$", re.MULTILINE)
_MAX_CALLS = 5


def _calls(text: str) -> Iterator[tuple[int, str]]:
    code = _COMMENT.sub("", text)
    for match in islice(_CALL.finditer(code), _MAX_CALLS):
        what = f"`flux {match['command']}`" if match["command"] else "the import of `flux`"
        yield code.count("\n", 0, match.start()) + 1, what


def in_script(text: str, name: str) -> list[str]:
    return [f"{name}, line {number}: {what}" for number, what in _calls(text)]


def in_command(command: Sequence[str]) -> str | None:
    """An argument may be a script, as after `sh -c`."""
    found = next((what for _, what in _calls(" ".join(command))), None)
    return found or ("`flux`" if PurePosixPath(command[0]).name == "flux" else None)

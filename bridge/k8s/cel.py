"""Reads the part of CEL that drivers use to define a DeviceClass: equalities, joined by `&&`."""

import re

from bridge.model.devices import Scalar

_STRING = r"""(?:'[^'\\\n]*'|"[^"\\\n]*")"""
_TEST = re.compile(
    rf"""[\s(]* device \s*\.\s*
    (?: driver | attributes \s*\[\s* (?P<domain>{_STRING}) \s*\]\s*
        (?: \.\s*(?P<name>[A-Za-z_]\w*) | \[\s* (?P<quoted>{_STRING}) \s*\] ) )
    \s*==\s* (?P<value>{_STRING}|-?[0-9]{{1,19}}|true|false) [\s)]* (?P<end>&&|\Z)""",
    re.VERBOSE | re.ASCII,
)


def _value(text: str) -> Scalar:
    if text in ("true", "false"):
        return text == "true"
    return text[1:-1] if text[0] in "'\"" else int(text)


def equalities(expression: str) -> list[tuple[str, Scalar]] | None:
    """Each attribute, as in Device.attributes, with its value. None if it says anything else."""
    found, at = [], 0
    while match := _TEST.match(expression, at):
        name = match["name"] or (match["quoted"] or "")[1:-1]
        key = f"{match['domain'][1:-1]}/{name}" if match["domain"] else ""
        found.append((key, _value(match["value"])))
        if not match["end"]:
            return found
        at = match.end()
    return None

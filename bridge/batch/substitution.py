"""Replaces `${KEY}` in a manifest.

The manifest is parsed first, so a value cannot inject YAML.
"""

import re
from collections.abc import Mapping
from typing import Any

from bridge import manifest
from bridge.model.errors import InputError
from bridge.model.text import suggestion

_PLACEHOLDER = re.compile(r"\$(\$?)\{([A-Za-z_]\w*)(?::-([^{}]*))?\}", re.ASCII)


def fill(
    data: bytes, name: str, given: Mapping[str, str], built_in: Mapping[str, str]
) -> list[dict[str, Any]]:
    values, used = {**built_in, **given}, set[str]()

    def value_of(match: re.Match[str]) -> str:
        escaped, key, default = match.groups()
        if escaped:
            return match[0][1:]
        used.add(key)
        if (value := values.get(key, default)) is None:
            flag = "--image IMAGE" if key == "IMAGE" else f"--set {key}=VALUE"
            raise InputError(
                f"{name} needs {flag}. To keep ${{{key}}} as it is, write $${{{key}}}."
            )
        return str(value)

    def edit(text: str, *, bare: bool) -> str | int | bool:
        filled = _PLACEHOLDER.sub(value_of, text)
        if bare and _PLACEHOLDER.fullmatch(text):
            if re.fullmatch(r"0|-?[1-9][0-9]{0,17}", filled):
                return int(filled)
            return {"true": True, "false": False}.get(filled, filled)
        return filled

    objects = manifest.read(data, name, edit)
    if unused := sorted(given.keys() - used):
        raise InputError(f"{name} has no ${{{unused[0]}}}{suggestion(unused[0], used)}.")
    return objects

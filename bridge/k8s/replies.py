"""Parses the API server's JSON, which can hold users' JSON as they wrote it.

A ResourceClaim's opaque parameters, for one, may nest thousands deep or hold half of a surrogate
pair. The fast parser refuses those, and so would refuse every list with such an object in it.
"""

import json
import re
from typing import Any

from pydantic_core import from_json

_MAX_DEPTH = 150
_STRING_OR_BRACKET = re.compile(r'"(?:[^"\\]++|\\.)*+"?|([\[{])|([\]}])')


def _truncated(text: str) -> str:
    """With null in place of whatever is nested too deeply."""
    parts, depth, start = [], 0, 0
    for token in _STRING_OR_BRACKET.finditer(text):
        if token[1]:
            depth += 1
            if depth == _MAX_DEPTH + 1:
                parts.append(f"{text[start : token.start()]}null")
                start = len(text)
        elif token[2]:
            if depth == _MAX_DEPTH + 1:
                start = token.end()
            depth -= 1
    return "".join(parts) + text[start:]


def parse(data: bytes) -> dict[str, Any] | None:
    """None unless it is a JSON object."""
    try:
        value = from_json(data)
    except ValueError:
        try:
            value = json.loads(_truncated(data.decode(errors="replace")))
        except (ValueError, RecursionError):
            return None
    return value if isinstance(value, dict) else None

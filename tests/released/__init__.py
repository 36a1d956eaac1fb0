"""What each released commit stored and offered, as its own code printed it.

Never edit the JSON files. docs/compatibility.md says how to add those of a new release.
"""

import json
from pathlib import Path

COMMITS = ("2a7ce1e", "218d9e8")


def recorded(commit, name):
    return json.loads((Path(__file__).parent / commit / f"{name}.json").read_text())


def missing(then, now, path=""):
    """The paths in one JSON value that are absent from another, or differ there."""
    if isinstance(then, dict) and isinstance(now, dict):
        parts = [(f".{key}", then[key], now.get(key, ...)) for key in then]
    elif isinstance(then, list) and isinstance(now, list) and len(then) == len(now):
        parts = [(f"[{at}]", each, now[at]) for at, each in enumerate(then)]
    else:
        return [] if then == now else [path]
    return [each for step, old, new in parts for each in missing(old, new, path + step)]

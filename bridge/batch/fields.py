"""Reaches into a template's Job, whose fields may be of any type."""

from typing import Any

from bridge.model.errors import InputError

Json = dict[str, Any]


def setdefault(parent: Json, key: str, empty: Any) -> Any:
    """Like `dict.setdefault`, but raises InputError if the template has a value of another type."""
    if parent.get(key) is None:
        parent[key] = empty
    if not isinstance(parent[key], type(empty)):
        kind = "list" if isinstance(empty, list) else "mapping"
        raise InputError(f"In the template's Job, `{key}` must be a {kind}.")
    return parent[key]


def nested(parent: Json, *keys: str) -> Json:
    for key in keys:
        parent = setdefault(parent, key, {})
    return parent

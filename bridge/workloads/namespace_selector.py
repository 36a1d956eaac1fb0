"""Reads a selector of namespaces. Raises ValueError that says what to write instead."""

import re

from bridge.model.selector import Requirement
from bridge.model.text import plain_key, quoted

_OPERATORS = {each.lower(): each for each in ("In", "NotIn", "Exists", "DoesNotExist")}
_WORD = r"[A-Za-z0-9]([\w.-]{0,61}[A-Za-z0-9])?"
_HINT = "write a label selector, such as {matchLabels: {slurm: 'true'}}"


def _keyed(value: object, *known: str) -> dict[str, object]:
    if not isinstance(value, dict) or not {*map(plain_key, value)} <= {*known}:
        raise ValueError(_HINT)
    return {plain_key(key): item for key, item in value.items()}


def _requirement(key: object, operator: object, values: object) -> Requirement:
    key = str(key).strip()
    if not re.fullmatch(rf"([a-z0-9]([a-z0-9.-]{{0,251}}[a-z0-9])?/)?{_WORD}", key, re.ASCII):
        raise ValueError(f"{quoted(key)} cannot be a label's key; {_HINT}")
    if (known := _OPERATORS.get(str(operator).strip().lower())) is None:
        raise ValueError(f"for {key}, write an operator: {', '.join(_OPERATORS.values())}")
    items = values if isinstance(values, list) else [] if values is None else [values]
    texts = tuple(str(each or "").strip() for each in items)
    if bool(texts) != known.endswith("In"):
        raise ValueError(f"for {key}, {known} takes {'no' if texts else 'a list of'} values")
    if bad := next((t for t in texts if t and not re.fullmatch(_WORD, t, re.ASCII)), None):
        raise ValueError(f"for {key}, {quoted(bad)} cannot be a label's value")
    return Requirement(key, known, texts)


def read_selector(value: object) -> tuple[Requirement, ...]:
    selector = _keyed(value, "matchlabels", "matchexpressions")
    labels, terms = selector.get("matchlabels") or {}, selector.get("matchexpressions") or []
    if not isinstance(labels, dict) or not isinstance(terms, list):
        raise ValueError(_HINT)
    expressions = (_keyed(each, "key", "operator", "values") for each in terms)
    return (
        *(_requirement(key, "In", [text]) for key, text in labels.items()),
        *(_requirement(e.get("key", ""), e.get("operator"), e.get("values")) for e in expressions),
    )

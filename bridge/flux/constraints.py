"""From an expression such as `a&(b|c)` to a constraint on Flux's properties (RFC 31). Pure."""

import re
from collections import deque

from bridge.model.errors import RefusedError

Constraint = dict[str, object]

_PROPERTY = re.compile(r"[^!&'\"^`|()\[\]*,]+")
_MAX_DEPTH = 20  # of parentheses
_MAX_LEVELS = 40  # of the result, which each change between `&` and `|` makes deeper


def _refusal(text: str) -> RefusedError:
    return RefusedError(
        f"Flux cannot honour the constraints {text[:100]!r}; write properties with `&`, `|` and "
        "parentheses"
    )


def _operand(tokens: deque[str], depth: int) -> Constraint:
    token = tokens.popleft()
    if token == "(" and depth < _MAX_DEPTH:  # noqa: S105
        inner = _expression(tokens, depth + 1)
        if tokens.popleft() == ")":
            return inner
    elif _PROPERTY.fullmatch(token):
        return {"properties": [token]}
    raise ValueError


def _expression(tokens: deque[str], depth: int) -> Constraint:
    """From left to right, as Slurm reads it."""
    found, operator, operands = _operand(tokens, depth), "", list[Constraint]()
    while tokens and tokens[0] in ("&", ",", "|"):
        if (following := "or" if tokens.popleft() == "|" else "and") != operator:
            operator, operands = following, [found]
            found = {operator: operands}
        operands.append(_operand(tokens, depth))
    return found


def _levels(constraint: Constraint) -> int:
    count, level = 0, [constraint]
    while level:
        lists = (each.get("and") or each.get("or") for each in level)
        count, level = count + 1, [c for each in lists if isinstance(each, list) for c in each]
    return count


def constraint_of(text: str) -> Constraint:
    """Raises RefusedError."""
    tokens = deque(re.findall(r"[&,|()]|[^&,|()]+", text))
    try:
        found = _expression(tokens, 0)
    except (ValueError, IndexError):
        raise _refusal(text) from None
    if tokens or _levels(found) > _MAX_LEVELS:
        raise _refusal(text)
    return found

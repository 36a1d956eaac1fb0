"""Restates Flux's constraints as the `constraints` annotation, which has only `&`, `|` and `()`.

A jobspec holds a tree (RFC 31), and --requires a query (RFC 35).
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from bridge.batch.flux.document import Field
from bridge.batch.flux.job import UnsupportedError
from bridge.model.text import quoted

_TOKEN = re.compile(
    r"""&&?|\|\|?|[()-]|(?:and|or|not)\b|[^\s()&|'"]*:(?:'[^']*'|"[^"]*")|'[^']*'|"[^"]*"|"""
    r"""[^\s()&|'"]+|['"]"""
)
_OPERATORS = {"&": "&", "&&": "&", "and": "&", "|": "|", "||": "|", "or": "|", "(": "(", ")": ")"}
_NEGATION = "a property cannot be negated, so name those that the nodes must have"
_SYNTAX = "write properties with `&`, `|` and matching parentheses, such as 'ib&(a100|h100)'"
_MAX_DEPTH = 20


@dataclass(frozen=True)
class Term:
    """Without text, it matches every node."""

    text: str = ""
    operator: str = ""  # the outermost


def _joined(operator: str, terms: Iterable[Term]) -> Term:
    """It always brackets a mix, since Slurm reads from left to right and Flux puts `&` first."""
    distinct = list(dict.fromkeys(terms))
    if operator == "|" and Term() in distinct:
        return Term()
    if len(stated := [each for each in distinct if each.text]) < 2:
        return stated[0] if stated else Term()
    parts = (each.text if each.operator in ("", operator) else f"({each.text})" for each in stated)
    return Term(operator.join(parts), operator)


def _property(name: str) -> Term:
    if name.startswith("^"):
        raise UnsupportedError(_NEGATION)
    if not re.fullmatch(r"[\w.+@=/-]+", name):
        raise UnsupportedError(
            f"name a property with letters, digits and ._+@=/- only, not {quoted(name)}"
        )
    return Term(name)


def _unsupported(operator: str) -> UnsupportedError:
    if operator in ("not", "-"):
        return UnsupportedError(_NEGATION)
    return UnsupportedError(
        f"use properties in place of {quoted(operator)}, or a nodeSelector in a --template"
    )


def of_tree(tree: Field) -> Term:
    terms = []
    for operator, operands in tree.mapping().items():
        if operator == "properties":
            terms += [_property(each.text()) for each in operands.items()]
        elif operator in ("and", "or"):
            terms.append(_joined(_OPERATORS[operator], map(of_tree, operands.items())))
        else:
            raise _unsupported(operator)
    return _joined("&", terms)


def tokens(query: str) -> list[Term | str]:
    """Raises ValueError and UnsupportedError."""
    found: list[Term | str] = []
    for token in _TOKEN.findall(query):
        operator, colon, names = re.sub(r"""['"]""", "", token).partition(":")
        if token in _OPERATORS:
            found.append(_OPERATORS[token])
        elif not operator:
            raise ValueError(_SYNTAX)
        elif token in ("not", "-") or (colon and operator != "properties"):
            raise _unsupported(operator)
        else:
            found.append(_joined("&", map(_property, (names if colon else operator).split(","))))
    return found


def _any_of(choices: list[list[Term]]) -> Term:
    return _joined("|", (_joined("&", each) for each in choices))


def _group(rest: Iterator[Term | str], depth: int) -> Term:
    if depth > _MAX_DEPTH:
        raise ValueError(f"write at most {_MAX_DEPTH} levels of parentheses")
    choices: list[list[Term]] = [[]]
    complete = False
    while (item := next(rest, None)) not in (None, ")"):
        if isinstance(item, Term) or item == "(":
            if complete and len(choices) > 1:  # to Flux, `a|b c` is `(a|b)&c`
                choices = [[_any_of(choices)]]
            choices[-1].append(item if isinstance(item, Term) else _group(rest, depth + 1))
        elif not complete:
            raise ValueError(_SYNTAX)
        elif item == "|":
            choices.append([])
        complete = item not in ("&", "|")
    if not complete or (item is None) != (depth == 0):
        raise ValueError(_SYNTAX)
    return _any_of(choices)


def of_query(query: Iterable[Term | str]) -> Term:
    """Raises ValueError."""
    return _group(iter(query), 0)

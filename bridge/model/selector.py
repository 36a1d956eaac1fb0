"""Kubernetes' selectors, of nodes and of labelled objects."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from bridge.model.node import Node

HOSTNAME = "kubernetes.io/hostname"

_INTEGER = re.compile(r"([+-]?)0*([0-9]{1,19})")


def _int64(text: str) -> int | None:
    match = _INTEGER.fullmatch(text)
    return number if match and -(2**63) <= (number := int(match[1] + match[2])) < 2**63 else None


def compares(value: str, operator: str, bound: str) -> bool:
    """The operators Gt and Lt. Neither holds unless both sides are 64-bit integers."""
    left, right = _int64(value), _int64(bound)
    if left is None or right is None:
        return False
    return left > right if operator == "Gt" else left < right


@dataclass(frozen=True, slots=True)
class Requirement:
    key: str
    operator: str
    values: tuple[str, ...] = ()
    on_name: bool = False  # from matchFields, whose only field is the node's name

    def holds(self, value: str | None) -> bool:
        match self.operator, self.values:
            case "In", values:
                return value in values
            case "NotIn", values:
                return value not in values
            case "Exists", _:
                return value is not None
            case "DoesNotExist", _:
                return value is None
            case "Gt" | "Lt", (bound,) if value:
                return compares(value, self.operator, bound)
        return False


NodeSelector = tuple[tuple[Requirement, ...], ...]  # all of any one term must hold


def selects(selector: Iterable[Requirement], labels: Mapping[str, str]) -> bool:
    return all(each.holds(labels.get(each.key)) for each in selector)


def admits(selector: NodeSelector | None, node: Node) -> bool:
    def holds(each: Requirement) -> bool:
        return each.holds(node.name if each.on_name else node.labels.get(each.key))

    return selector is None or any(term and all(map(holds, term)) for term in selector)

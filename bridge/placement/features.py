"""Slurm's node features: which nodes a constraint admits, and which features stand for domains."""

import re
from collections import Counter
from collections.abc import Collection, Mapping

from bridge.model.inventory import Machine

MAX_ALTERNATIVES = 64  # in one matching OR, in Slurm
_MAX_LENGTH = 1024  # of a constraint, in Slurm
_NAME = re.compile(r"[\w.:=/-]+", re.ASCII)
_TOKEN = re.compile(r"[,&|()\[\]]|[^,&|()\[\]]+")


def may_satisfy(constraints: str, features: Collection[str]) -> bool:
    """Could a node with these features be in the job? Slurm reads from left to right."""
    if "*" in constraints:  # a count is of some of the job's nodes, and the rest may be any
        return True
    value, is_or = True, False
    outer: list[tuple[bool, bool]] = []
    for token in _TOKEN.findall(constraints):
        if token in (",", "&", "|"):
            is_or = token == "|"  # noqa: S105
        elif token in ("(", "["):
            outer.append((value, is_or))
            value, is_or = True, False
        else:
            operand = token in features
            if token in (")", "]"):
                if not outer:
                    return True  # Slurm will say what is wrong with it
                operand, (value, is_or) = value, outer.pop()
            value = (value or operand) if is_or else (value and operand)
    return value


def features_for(
    domains: Mapping[str, Collection[Machine]], allowed: Collection[Machine]
) -> tuple[str, ...]:
    """For each domain, a feature that all of its nodes have, and none of the other `allowed` ones.

    Empty if some domain has none, or if they are too many for one constraint.
    """
    counts = Counter(feature for machine in allowed for feature in machine.features)
    found = []
    for value, machines in domains.items():
        own = Counter(feature for machine in machines for feature in machine.features)
        exact = [f for f in own if own[f] == counts[f] == len(machines) and _NAME.fullmatch(f)]
        if not exact:
            return ()
        found.append(min(exact, key=lambda feature: (value not in feature, feature)))
    fits = len(found) <= MAX_ALTERNATIVES and len(f"[{'|'.join(found)}]") <= _MAX_LENGTH
    return tuple(sorted(found)) if fits else ()

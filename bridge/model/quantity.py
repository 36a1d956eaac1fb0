"""Kubernetes quantities, such as `500m`, `1.5Gi` and `2e3`."""

import math
import re
from decimal import ROUND_UP, Context, Decimal
from fractions import Fraction

from bridge.model.text import quoted

MIB = 2**20

_SUFFIXES = {
    "": Fraction(1),
    **{letter: Fraction(1, 1000**power) for power, letter in enumerate("mun", 1)},
    **{letter: Fraction(1000**power) for power, letter in enumerate("kMGTPE", 1)},
    **{f"{letter}i": Fraction(1024**power) for power, letter in enumerate("KMGTPE", 1)},
}
_QUANTITY = re.compile(
    r"(?P<number>[+-]?(?:\d+(?:\.\d*)?|\.\d+))"
    r"(?:(?P<exponent>[eE][+-]?\d+)|(?P<suffix>[a-zA-Z]{0,2}))",
    re.ASCII,
)
# The API server takes any number of digits, yet `1e999999999` must not cost a billion.
_ROUNDING = Context(prec=128, rounding=ROUND_UP, Emin=-200, Emax=200, traps=[])
_LARGEST = Decimal("1e200")
_MAX_AMOUNT = 2**63 - 1


def parse_quantity(text: str) -> Fraction:
    """Return the value, which is exact unless it is far past anything real. Raises ValueError."""
    match = _QUANTITY.fullmatch(text)
    if not match or (match["suffix"] or "") not in _SUFFIXES:
        raise ValueError(f"{quoted(text)} is not a Kubernetes quantity")
    number = _ROUNDING.create_decimal(match["number"] + (match["exponent"] or ""))
    return Fraction(max(-_LARGEST, min(_LARGEST, number))) * _SUFFIXES[match["suffix"] or ""]


def parse_amount(resource: str, text: str) -> int:
    """Count a resource as Kubernetes does: CPU in thousandths, the rest in units, rounded up."""
    return min(_MAX_AMOUNT, math.ceil(parse_quantity(text) * (1000 if resource == "cpu" else 1)))


def parse_memory_mib(text: str) -> int:
    """Read an amount of memory that a person typed, or raise ValueError that says what to write."""
    example = "write a Kubernetes quantity from 1Mi to 7Ei, such as 512Mi or 8Gi"
    compact = re.sub(r"(?<=\d)\s+(?=[a-zA-Z])", "", text.strip())
    if spelled := re.fullmatch(r"(?i)([\d.]+)([kmgtp])(i?)b?", compact):
        number, letter, binary = spelled.groups()
        if compact[-1] != "m":  # to Kubernetes that is thousandths, and far too little
            unit = letter.upper() + binary.lower()
            compact = number + ("k" if unit == "K" else unit)
    try:
        size = parse_quantity(compact)
    except ValueError:
        raise ValueError(example) from None
    if not 10**6 <= size < 2**63:  # `4096` is bytes here, though megabytes to sbatch
        raise ValueError(example)
    return math.ceil(size / MIB)

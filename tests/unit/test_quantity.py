import contextlib
from decimal import Decimal
from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bridge.model.quantity import parse_amount, parse_memory_mib, parse_quantity

FACTORS = {
    "": 1, "n": Fraction(1, 10**9), "u": Fraction(1, 10**6), "m": Fraction(1, 1000), "k": 10**3,
    "M": 10**6, "G": 10**9, "T": 10**12, "P": 10**15, "E": 10**18, "Ki": 2**10, "Mi": 2**20,
    "Gi": 2**30, "Ti": 2**40, "Pi": 2**50, "Ei": 2**60, "e3": 1000, "E-2": Fraction(1, 100),
}  # fmt: skip
NUMBERS = st.decimals(-(10**9), 10**9, places=6)
NOISE = st.text("0123456789.+-eEmMkKiGB _\n٣") | st.text()


@given(NUMBERS, st.sampled_from(sorted(FACTORS)))
def test_a_quantity_is_its_number_times_its_suffix(number, suffix):
    assert parse_quantity(f"{number:f}{suffix}") == Fraction(number) * FACTORS[suffix]


@given(st.decimals(0, 10**6, places=6))
def test_cpu_rounds_up_to_a_thousandth(number):
    assert 0 <= parse_amount("cpu", f"{number:f}") - number * 1000 < Decimal(1)


@given(st.integers(2**20, 2**50))
def test_memory_rounds_up_to_a_mebibyte(size):
    assert 0 <= parse_memory_mib(str(size)) * 2**20 - size < 2**20


@given(NOISE)
def test_any_text_gives_a_number_or_a_value_error(text):
    with contextlib.suppress(ValueError):
        assert isinstance(parse_quantity(text), Fraction)
    with contextlib.suppress(ValueError):
        assert parse_memory_mib(text) >= 1


@pytest.mark.parametrize(
    "text", ["", ".", "Gi", "1K", "1gi", "1 Gi", "1e", "1.2.3", "1_0", "٣", "1\n"]
)
def test_what_kubernetes_rejects_is_rejected(text):
    with pytest.raises(ValueError, match="not a Kubernetes quantity"):
        parse_quantity(text)


def test_an_absurd_exponent_is_clamped():
    assert parse_quantity("1e999999999") == 10**200
    assert parse_amount("cpu", "1e-999999999") == 1


@pytest.mark.parametrize(
    ("text", "mib"),
    [
        ("8Gi", 8192),
        ("8 GiB", 8192),
        ("8gi", 8192),
        ("8G", 7630),
        ("8gb", 7630),
        ("1M", 1),
        (".5Gi", 512),
    ],
)
def test_memory_as_people_type_it(text, mib):
    assert parse_memory_mib(text) == mib


@pytest.mark.parametrize("text", ["4096", "512m", "0", "-1Gi", "lots", "1e30", "1 5Gi"])
def test_memory_that_is_surely_a_slip_is_refused(text):
    with pytest.raises(ValueError, match="such as 512Mi"):
        parse_memory_mib(text)

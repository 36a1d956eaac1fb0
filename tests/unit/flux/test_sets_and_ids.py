"""The samples are answers of flux-core 0.88: `flux job id`, `flux hostlist -e` and its IDset."""

import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bridge.flux import sets
from bridge.flux.sets import read_hosts, read_ids, write_ids
from bridge.formats import flux_ids


@pytest.mark.parametrize(
    ("number", "f58", "dotted"),
    [
        (0, "ƒ1", "0000.0000.0000.0000"),
        (57, "ƒz", "0000.0000.0000.0039"),
        (58, "ƒ21", "0000.0000.0000.003a"),
        (6731191091817518, "ƒuZZybuNNy", "0017.e9fb.8df1.6c2e"),
        (2**64 - 1, "ƒjpXCZedGfVQ", "ffff.ffff.ffff.ffff"),
    ],
)
def test_job_ids_are_spelt_as_flux_spells_them(number, f58, dotted):
    assert flux_ids.write(number) == f58
    assert {flux_ids.read(each) for each in (f58, f"f{f58[1:]}", dotted, hex(number))} == {number}


@given(st.integers(0, 2**64 - 1))
def test_a_job_id_comes_back(number):
    assert flux_ids.read(flux_ids.write(number)) == number


@pytest.mark.parametrize(
    "text",
    ["", "ƒ", "12", "ƒ0", "ƒl", "F21", "ƒ21\n", "ƒjpXCZedGfVR", "0x", f"0x1{'0' * 16}", "0.0.0.1"],
)
def test_other_text_is_no_job_id(text):
    assert flux_ids.read(text) is None


@pytest.mark.parametrize(
    ("text", "ids"), [("", []), ("0", [0]), ("0-3", [0, 1, 2, 3]), ("1,3-5,9", [1, 3, 4, 5, 9])]
)
def test_sets_of_ids(text, ids):
    assert read_ids(text) == read_ids(f"[{text}]") == ids
    assert write_ids(ids) == text


@given(st.lists(st.integers(0, 30) | st.integers(0, 2**32 - 2)))
def test_a_set_of_ids_comes_back_sorted(ids):
    assert read_ids(write_ids(ids)) == sorted({*ids})


@pytest.mark.parametrize("text", ["3-1", "a", "1,", "-1", "1-2-3", " 1", "\u0663", "9" * 5000])
def test_a_bad_set_of_ids_is_refused(text):
    with pytest.raises(ValueError, match=r"^.{,40} is not a range"):
        read_ids(text)


@pytest.mark.parametrize(
    ("text", "hosts"),
    [
        ("n[08-11]", "n08 n09 n10 n11"),
        ("n[8-11]x,b", "n8x n9x n10x n11x b"),
        ("n[005,4,11-13]", "n005 n4 n11 n12 n13"),
        ("n[00-2]", "n00 n01 n02"),
        ("n[1,1]", "n1 n1"),
        ("a,,b", "a b"),
        ("[1-2]", "1 2"),
    ],
)
def test_lists_of_hosts(text, hosts):
    assert read_hosts([text, "last"]) == [*hosts.split(), "last"]


@pytest.mark.parametrize("text", ["n[3-1]", "n[]", "n[1", "n]", "n[a]"])
def test_a_bad_list_of_hosts_is_refused(text):
    with pytest.raises(ValueError, match="is not a"):
        read_hosts([text])


@given(st.text("n01,-[] \n", max_size=9))
def test_any_text_raises_nothing_but_a_value_error(text):
    with contextlib.suppress(ValueError):
        assert all(read_hosts([text]))
    with contextlib.suppress(ValueError):
        assert all(each >= 0 for each in read_ids(text))


def test_a_huge_set_is_refused_before_it_is_built(monkeypatch):
    monkeypatch.setattr(sets, "MAX_ITEMS", 10)
    assert len(read_ids("1-10")) == len(read_hosts(["n[1-5]", "m[1-5]"])) == 10
    with pytest.raises(ValueError, match="over 10 members"):
        read_ids("0-9999999999")
    with pytest.raises(ValueError, match="over 10 members"):
        read_hosts(["n[1-5]", "m[0-9999999999]"])

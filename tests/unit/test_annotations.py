from dataclasses import fields

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bridge.formats.names import JOB_ANNOTATION_PREFIX as PREFIX
from bridge.model.errors import InvalidRequestError
from bridge.model.resources import Gres
from bridge.workloads import annotation_values
from bridge.workloads.annotations import PARSERS, Options, misspellings, read_options

GOOD = {
    "account": ("lab", "lab"),
    "constraints": ("a & (b|c)", "a&(b|c)"),
    "cpu-per-task": ("1500m", 2),
    "exclusive": ("FALSE", False),
    "gres": ("GPU:V100:2", (Gres("gpu", "V100", 2),)),
    "group-id": ("100", "100"),
    "job-name": ("my job", "my job"),
    "licenses": ("a:1, b", "a:1,b"),
    "max-nodes": ("3", 3),
    "mem-per-node": ("1Gi", 1024),
    "min-nodes": ("+02", 2),
    "partition": ("a, b,a,", "a,b"),
    "priority": ("0", 0),
    "qos": ("high", "high"),
    "reservation": ("r", "r"),
    "timelimit": ("5", 5),
    "user-id": ("alice", "alice"),
    "wckey": ("k", "k"),
}
KEYS = st.sampled_from(sorted(PARSERS))
SMALL = st.integers(0, 99)


def read(**annotations):
    return read_options({PREFIX + key: value for key, value in annotations.items()})


def test_every_annotation_has_a_field_and_a_sample():
    assert sorted(GOOD) == sorted(PARSERS)
    assert sorted([*PARSERS, "clusters", "gang", "pool", "restart-gang", "spread"]) == [
        each.name.replace("_", "-") for each in fields(Options)
    ]


@given(
    KEYS,
    st.sampled_from(["", " ", "\ufeff", "\t"]),
    st.sampled_from(["", " ", "\r\n", "\n"]),
    st.booleans(),
)
def test_spaces_line_ends_and_the_keys_case_change_nothing(key, before, after, shout):
    text, expected = GOOD[key]
    options = read(**{key.upper() if shout else key: before + text + after})
    assert options == Options(**{key.replace("-", "_"): expected})


@given(KEYS, st.text() | st.text("0123456789:-,=/.gpuresKMGi e+\0"))
def test_any_value_is_read_or_refused_by_name(key, value):
    try:
        outcome = read(**{key: value})
    except InvalidRequestError as error:
        outcome = str(error)
    assert isinstance(outcome, Options) or (f"{PREFIX}{key} is" in outcome and ": " in outcome)
    assert str(outcome).isprintable()


@given(SMALL, SMALL, SMALL, SMALL)
def test_each_of_slurms_time_formats(d, h, m, s):
    extra = -(-s // 60)
    assert annotation_values.minutes(f"{m}") == m
    assert annotation_values.minutes(f"{m}:{s:02}") == m + extra
    assert annotation_values.minutes(f"{h}:{m:02}:{s}") == h * 60 + m + extra
    assert annotation_values.minutes(f"{d}-{h}") == d * 1440 + h * 60
    assert annotation_values.minutes(f"{d}-{h}:{m}") == d * 1440 + h * 60 + m
    assert annotation_values.minutes(f"{d}-{h}:{m}:{s}") == d * 1440 + h * 60 + m + extra


@pytest.mark.parametrize(
    ("text", "minutes"),
    [
        ("90s", 2), ("10m", 10), ("2h", 120), ("1d", 1440), ("1w", 10080), ("1y", 525600),
        ("1h30m", 90), ("1h 30m", 90), ("1ms", 1), ("1m1ms", 2), ("0s", 0),
    ],
)  # fmt: skip
def test_a_time_limit_with_units(text, minutes):
    assert read(timelimit=text).timelimit == minutes


@given(SMALL, SMALL, SMALL, SMALL)
def test_units_agree_with_slurms_format(d, h, m, s):
    assert annotation_values.minutes(f"{d}d{h}h{m}m{s}s") == annotation_values.minutes(
        f"{d}-{h}:{m}:{s}"
    )


@given(
    st.sampled_from(["gpu", "shard", "nic"]),
    st.sampled_from([None, "a100", "1g.10gb", "gpu.nvidia.com", "2080ti"]),
    st.integers(1, 10**6),
    st.sampled_from(["", "gres/", "gres:"]),
    st.sampled_from(":="),
)
def test_each_spelling_of_a_gres(name, kind, count, prefix, sign):
    gres = Gres(name, kind, count)
    assert annotation_values.gres(f"{prefix}{name}{f':{kind}' if kind else ''}{sign}{count}") == (
        gres,
    )
    assert annotation_values.gres(str(gres)) == (gres,)


def test_gres_counts_default_to_one_and_take_suffixes():
    assert annotation_values.gres("gpu, gpu:a100,tmp:2G") == (
        Gres("gpu"),
        Gres("gpu", "a100"),
        Gres("tmp", None, 2**31),
    )


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("timelimit", "1.5h"), ("timelimit", "1.5"), ("timelimit", "9" * 20), ("priority", "-1"),
        ("timelimit", "1M"), ("timelimit", "30m1h"), ("timelimit", "1h30"), ("timelimit", "69y"),
        ("priority", "4294967294"), ("min-nodes", "0"), ("cpu-per-task", "0"),
        ("cpu-per-task", "65534"), ("exclusive", "flase"), ("gres", "gpu:0"), ("gres", ","),
        ("account", "a b"), ("partition", ","), ("constraints", "a b"), ("job-name", "a\0b"),
        ("job-name", "x" * 1025), ("mem-per-node", "4096"),
    ],
)  # fmt: skip
def test_bad_values(key, value):
    with pytest.raises(InvalidRequestError, match=f"{PREFIX}{key} is") as error:
        read(**{key: value})
    assert len(str(error.value)) < 250


def test_all_bad_values_are_named_at_once():
    with pytest.raises(InvalidRequestError, match=r"priority is 'x'.*timelimit is 'y'"):
        read(priority="x", timelimit="y")


def test_an_empty_value_is_unset():
    assert read(account="", timelimit=" ") == Options()


def test_two_spellings_of_a_key_must_agree():
    with pytest.raises(InvalidRequestError, match="keep one"):
        read(qos="a", QOS="b")


@pytest.mark.parametrize(
    ("key", "meant"),
    [
        (f"{PREFIX}partiton", "partition"),
        (f"{PREFIX}mem", "mem-per-node"),
        ("slinky.slurm.net/qos", "qos"),
    ],
)
def test_a_near_miss_names_the_right_key(key, meant):
    assert misspellings({key: "x"}) == [
        f"The annotation {key} has no effect; did you mean {PREFIX}{meant}?"
    ]


def test_other_keys_draw_no_warning():
    keys = (
        f"{PREFIX}qos",
        "slinky.slurm.net/slurm-node",
        "slurm-bridge/gang",
        "acme.io/priority",
    )
    assert misspellings(dict.fromkeys(keys, "x")) == []

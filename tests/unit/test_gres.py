"""The table of extended resources, and Slurm's lists of GRES."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bridge.model.gres import DEFAULT_TABLE, GresTable
from bridge.model.resources import Gres, Size
from bridge.slurmrest import gres
from tests.unit.samples import asking, pod

BY_CLASS = "deviceclass.resource.kubernetes.io/"
WORDS = st.from_regex(r"[a-z][a-z0-9_]{0,8}", fullmatch=True)
TYPES = st.none() | st.from_regex(r"[a-z0-9][a-z0-9._-]{0,8}[a-z]", fullmatch=True)


@pytest.mark.parametrize(
    ("resource", "expected"),
    [
        ("amd.com/gpu", Gres("gpu")),
        ("nvidia.com/mig-1g.10gb", Gres("gpu", "1g.10gb")),
        ("nvidia.com/mig-7g.80gb", Gres("big")),
        ("nvidia.com/gpu", None),
        ("nvidia.com/gpu.shared", None),
        ("memory", None),
    ],
)
def test_the_most_exact_rule_wins_and_a_default_can_be_dropped(resource, expected):
    table = GresTable.of({"nvidia.com/mig-7g.80gb": "big", "nvidia.com/gpu": "none"})
    assert table.find(resource) == expected


def test_cpus_by_dra_are_cpus_and_no_gres():
    assert DEFAULT_TABLE.measure({"cpu": 1000, f"{BY_CLASS}dra.cpu": 4}) == (Size(4), ())


def test_an_init_container_shares_devices_only_with_one_that_wants_as_many():
    def wanting(name, count):
        return asking({f"{BY_CLASS}gpu.nvidia.com": str(count)}, name=name)

    spec = {
        "containers": [wanting("a", 2), wanting("b", 2)],
        "initContainers": [wanting("same", 2), wanting("other", 1)],
    }
    made = pod(spec=spec)
    assert {use.container: use.request.name[-1] for use in made.device_uses} == {
        "a": "0", "b": "1", "same": "0", "other": "3",
    }  # fmt: skip
    assert made.size.gpus == 5


@given(st.dictionaries(st.tuples(WORDS, TYPES), st.frozensets(st.integers(0, 40), min_size=1)))
def test_slurms_lists_are_read_whole(held):
    def spans(indexes):
        starts = [at for at in sorted(indexes) if at - 1 not in indexes]
        ends = [at for at in sorted(indexes) if at + 1 not in indexes]
        return ",".join(f"{a}-{b}" if a < b else str(a) for a, b in zip(starts, ends, strict=True))

    text = ",".join(
        f"{name}:{kind or '(null)'}:{len(indexes)}(IDX:{spans(indexes)})"
        for (name, kind), indexes in held.items()
    )
    assert gres.parse(text) == tuple(Gres(*key, len(indexes)) for key, indexes in held.items())
    assert gres.indexes(text) == {(name, at) for (name, _), some in held.items() for at in some}


@given(st.text("gpu:,()IDX0-9K", max_size=30))
def test_no_list_of_gres_raises(text):
    assert all(item.count > 0 for item in gres.parse(text))
    assert "IDX:" in text or not gres.indexes(text)


def test_counts_with_units_and_flags():
    assert gres.parse("bandwidth:lustre:no_consume:4K,nic") == (
        Gres("bandwidth", "lustre", 4096),
        Gres("nic"),
    )

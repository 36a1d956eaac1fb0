"""The annotations slurm-bridge/clusters and slurm-bridge/pool."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bridge.config import Settings
from bridge.formats.names import CLUSTERS_ANNOTATION as CLUSTERS
from bridge.formats.names import POOL_ANNOTATION as POOL
from bridge.model.errors import InvalidRequestError, NotAllowedError
from bridge.workloads.annotations import Options, annotation_hash, misspellings, read_options
from bridge.workloads.clusters import check_clusters, cluster_order
from tests.unit.samples import pod

SETTINGS = Settings(
    clusters=[{"name": name, "slurmRestApi": f"unix:///{name}"} for name in ("east", "west")],
    tenants={"teaching": {"clusters": "west"}},
)
POLICIES = {name: each.policy for name, each in SETTINGS.by_cluster.items()}


@pytest.mark.parametrize(
    ("key", "value", "expected"),
    [
        (CLUSTERS, "west,east", Options(clusters=("west", "east"))),
        (CLUSTERS.upper(), "\ufeff West , east, WEST,\r\n", Options(clusters=("west", "east"))),
        (CLUSTERS, " ", Options()),
        (POOL, "web_1.a", Options(pool="web_1.a")),
        (POOL.upper(), "\ufeff Web\r\n", Options(pool="web")),
        *((POOL, word, Options(pool="")) for word in ("none", "False", "no", "OFF")),
        (POOL, "", Options()),
    ],
)
def test_ordinary_values(key, value, expected):
    assert read_options({key: value}) == expected


@pytest.mark.parametrize(
    ("key", "value", "fix"),
    [
        (CLUSTERS, ",", "write a cluster's name, or several with commas"),
        *((CLUSTERS, bad, "write a name of up to 63") for bad in ("a b", "a/1", "[a]", "a" * 64)),
        *((POOL, bad, "write a name of up to 63") for bad in ("a,b", "-a", "\u212a", "a" * 64)),
    ],
)
def test_a_bad_value_is_refused_with_the_key_and_the_fix(key, value, fix):
    with pytest.raises(InvalidRequestError, match=f"{key} is .*: {fix}"):
        read_options({key: value})


@given(st.sampled_from([CLUSTERS, POOL]), st.text() | st.text("aB1,._- \n"))
def test_any_value_is_refused_by_name_or_reads_the_same_when_written_back(key, value):
    try:
        found = read_options({key: value})
    except InvalidRequestError as error:
        refusal = str(error)
    else:
        written = ",".join(found.clusters or ()) or {None: "", "": "none"}.get(
            found.pool, found.pool
        )
        assert read_options({key: written}) == found
        return
    assert f"{key} is" in refusal
    assert refusal.isprintable()


@pytest.mark.parametrize("key", [CLUSTERS, POOL])
def test_an_edit_does_not_replace_the_job(key):
    assert annotation_hash([pod(annotations={key: "a"})]) == annotation_hash([pod()])


@pytest.mark.parametrize(("key", "meant"), [("clustres", CLUSTERS), ("pools", POOL)])
def test_a_misspelt_key_draws_a_warning(key, meant):
    [warning] = misspellings({f"slurm-bridge/{key}": "a"})
    assert warning.endswith(f"did you mean {meant}?")


@pytest.mark.parametrize(
    ("wanted", "namespace", "order"),
    [
        (None, "a", ("east", "west")),
        (("west", "east"), "a", ("west", "east")),
        (("west",), "a", ("west",)),
        (None, "teaching", ("west",)),
        (("east", "west"), "teaching", ("west",)),
    ],
)
def test_the_annotation_and_the_tenant_narrow_the_choice(wanted, namespace, order):
    assert cluster_order(wanted, namespace, POLICIES) == order
    for name in order:
        check_clusters(wanted, namespace, POLICIES[name])


@pytest.mark.parametrize(
    ("wanted", "kind", "message"),
    [
        (("wets",), InvalidRequestError, r"did you mean west\?\). They are: east, west"),
        (("west", "north"), InvalidRequestError, "names 'north', which is not one of"),
        (("east",), NotAllowedError, "teaching may not use the cluster east. Change"),
    ],
)
def test_a_choice_that_cannot_be_met_is_explained(wanted, kind, message):
    [name] = cluster_order(wanted, "teaching", POLICIES)
    with pytest.raises(kind, match=message):
        check_clusters(wanted, "teaching", POLICIES[name])


def test_a_bridge_with_no_clusters_ignores_the_names():
    check_clusters(("west",), "a", Settings().policy)

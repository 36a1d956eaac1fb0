"""The settings `clusters`, `tokenFile`, `failoverSeconds` and `tenants.*.clusters`."""

import json
import os
from pathlib import Path

import pytest
import yaml
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from pydantic.alias_generators import to_camel

from bridge.clusters_setting import OVERRIDABLE
from bridge.config_file import dump_settings, load_settings
from bridge.model.errors import ConfigError
from bridge.workloads.tenancy import Rules

EAST = "name: east, slurmRestApi: 'http://127.0.0.1:1'"
WEST = "name: west, slurmRestApi: 'http://127.0.0.1:2'"
ONE = "slurmRestApi: http://127.0.0.1:1\n"
TOKEN = "eyJhunter2.eyJhunter2.hunter2"
SITE = f"""
partition: batch
tokenFile: /run/token
failoverSeconds: 2.5
tenants:
  physics: {{user: alice, account: physics}}
  teaching: {{user: bob, clusters: [West]}}
clusters:
  - {{{WEST}, partition: no, tokenFile: /run/west, defaultMemory: 2Gi, fastPath: off}}
  - Name: East
    slurm_rest_api: http://127.0.0.1:1/
    partition:
    tenants:
      Physics: {{account: phys-2026, user: }}
"""
quick = settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=60)


def two(east=""):
    return f"clusters: [{{{EAST}, {east}}}, {{{WEST}}}]\n"


@pytest.fixture(autouse=True)
def clean_environment(monkeypatch):
    for name in [name for name in os.environ if name.startswith("SLURM_")]:
        monkeypatch.delenv(name)


@pytest.fixture
def from_file(tmp_path):
    def load(text):
        (tmp_path / "c.yaml").write_text(text)
        return load_settings(tmp_path / "c.yaml")

    return load


def from_environment(text):
    """Each key of the top level becomes a variable."""
    with pytest.MonkeyPatch.context() as patch:
        for key, value in yaml.compose(text).value:
            name = "".join(f"_{c}" if c.isupper() else c.upper() for c in key.value)
            written = text[value.start_mark.index : value.end_mark.index]
            indent = "" if isinstance(value, yaml.ScalarNode) else " " * value.start_mark.column
            patch.setenv(f"SLURM_BRIDGE_{name}", indent + written)
        return load_settings(None)


@pytest.fixture(params=["file", "environment"])
def load(request, from_file):
    return from_file if request.param == "file" else from_environment


def meaning(found):
    return [(name, each.model_dump(), each.policy) for name, each in found.by_cluster.items()]


def test_an_entry_overrides_the_top_level_and_inherits_the_rest(load):
    found = load(SITE)
    west, east = found.by_cluster.values()

    assert (west.cluster, east.cluster) == found.policy.clusters == east.policy.clusters
    assert found.policy.clusters == ("west", "east")
    assert (west.partition, west.token_file, west.fast_path) == ("no", Path("/run/west"), False)
    assert (east.partition, east.token_file, east.fast_path) == ("batch", Path("/run/token"), True)
    assert (west.default_memory, east.default_memory) == (2048, 1024)
    assert (east.slurm_rest_api, east.policy.failover) == ("http://127.0.0.1:1", 2.5)
    assert found.warnings == []


def test_tenants_merge_by_option_and_an_empty_one_is_inherited(load):
    west, east = (each.policy.tenancy for each in load(SITE).by_cluster.values())

    physics = [Rules(each, "physics") for each in (west, east)]
    assert [each.default("account") for each in physics] == ["physics", "phys-2026"]
    assert [each.default("user") for each in physics] == ["alice", "alice"]
    assert Rules(west, "teaching").allows_cluster("west")
    assert not Rules(east, "teaching").allows_cluster("east")
    assert physics[1].allows_cluster("east")


@pytest.mark.parametrize(
    ("rule", "expected"),
    [("west", ("west",)), ("'WEST, east,'", ("west", "east")), ("[]", ()), ("", None)],
)
def test_the_forms_of_a_tenants_clusters(load, rule, expected):
    [tenant] = load(f"{two()}tenants: {{a: {{clusters: {rule}}}}}").policy.tenancy.tenants
    assert tenant.clusters == expected


@pytest.mark.parametrize("extra", ["", "clusters: []", "clusters:"])
def test_without_clusters_there_is_one_with_no_name(load, extra):
    found = load(ONE + extra)
    assert found.by_cluster == {"": found}
    assert (found.policy.clusters, found.policy.failover, found.token_file) == ((), 60, None)


def test_a_tenants_clusters_with_no_clusters_draws_a_warning(load):
    assert load(ONE + "tenants: {a: {clusters: west}}").warnings == [
        "tenants.a.clusters has no effect, since clusters is not set"
    ]


def test_the_environments_list_replaces_the_files(from_file, monkeypatch):
    entry = {"name": "north", "slurmRestApi": "http://127.0.0.1:3", "fastPath": False}
    monkeypatch.setenv("SLURM_BRIDGE_CLUSTERS", json.dumps([entry]))
    [north] = from_file(two()).by_cluster.values()
    assert (north.cluster, north.fast_path) == ("north", False)


def test_checked_settings_load_as_themselves(load, from_file):
    assert meaning(from_file(dump_settings(load(SITE)))) == meaning(load(SITE))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("clusters: east,west", "write a list, such as [{name: east"),
        ("clusters: {east: {}}", "write a list"),
        ("clusters: [east]", "at entry 1, write a mapping"),
        ("clusters: []", "`slurmRestApi` is not set"),
        ("clusters: null", "`slurmRestApi` is not set"),
        ("clusters: [{slurmRestApi: x}]", "entry 1 has no `name`"),
        ("clusters: [{name: a/b}]", "at entry 1.name, write a name of up to 63"),
        ("clusters: [{name: east}]", "the cluster east has no `slurmRestApi`"),
        (f"clusters: [{'a, ' * 17}]", "list at most 16 clusters"),
        (two().replace("west", "EAST"), "two clusters have the name east; rename one"),
        (two().replace(":2", ":1/"), "east and west have the same `slurmRestApi`"),
        (
            two().replace("127.0.0.1:1", "localhost").replace("127.0.0.1:2", "LOCALHOST"),
            "east and west have the same `slurmRestApi`",
        ),
        (ONE + two(), "move `slurmRestApi` into one of its entries"),
        (two("partion: a"), "entry 1 has the unknown key 'partion' (did you mean partition?)"),
        (two("failoverSeconds: 5"), "entry 1 has `failoverSeconds`, which cannot differ by"),
        (two("<<: {partition: a}"), "put what the clusters share at the top level"),
        (two("NAME: b"), "entry 1 has `name` a second time"),
        (two("slurmConnections: 0"), "`slurmConnections` of the cluster east: it should be great"),
        (two("tenants: {a: {acount: x}}"), "`tenants` of the cluster east: a has the unknown key"),
        (two("tokenFile: [a]"), "`tokenFile` of the cluster east: write one value"),
        (two('tokenFile: "a\\0"'), "`tokenFile` of the cluster east: write the path of a file"),
        (two("partition: a") + "allowedPartitions: b", "for the cluster east, `partition` is a"),
        (two("slurmCaFile: ca"), "for the cluster east, `slurmCaFile` is set, so `slurmRestApi`"),
        (two() + "slurmCaFile: ca", "move `slurmCaFile` into the entries that use https"),
        (two() + "takeOver: true", "set `takeOver` in just one entry"),
        (two() + "failoverSeconds: -1", "is '-1': it should be greater than or equal to 0"),
        (two() + "failoverSeconds: 1m", "is '1m': write a number, with no unit"),
        (two() + "failoverSeconds: nan", "is 'nan': it should be"),
        (two() + "tenants: {a: {clusters: [wets]}}", "not one of `clusters` (did you mean west?)"),
        (two("tenants: {a: {clusters: x}}"), "not one of `clusters`; write one of east, west"),
        (two() + "tenants: {a: {clusters: {b: c}}}", "at a.clusters, write a list of names"),
    ],
)
def test_errors_name_the_cause_and_the_fix(load, text, message):
    with pytest.raises(ConfigError) as error:
        load(text)
    assert message in str(error.value)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (two().replace("//", "//me:hunter2@"), "leave out the user and password"),
        ("clusters: [{name: a, slurmRestApi:http://me:hunter2@h}]", "put a space after the colon"),
        (f"clusters: [{{token: {TOKEN}}}]", "did you mean tokenFile?"),
        ("clusters: [{password: hunter2}]", "unknown key 'password'"),
        (f"clusters: [{{name: a, {TOKEN}}}]", "entry 1 has the unknown key"),
        (two(f"tokenFile: {TOKEN}"), "write the path of a file, not the token"),
        (f"{ONE}tokenFile: SLURM_JWT={TOKEN}", "write the path of a file, not the token"),
        ("slurmRestApi: http://127.0.0.1:1?token=hunter2", "write http://HOST:PORT"),
    ],
)
def test_no_error_shows_a_secret(load, text, message):
    with pytest.raises(ConfigError) as error:
        load(text)
    assert message in str(error.value)
    assert "hunter2" not in str(error.value)


NAMES = st.from_regex(r"[a-z0-9]([a-z0-9._-]{0,5}[a-z0-9])?", fullmatch=True)
WORDS = st.sampled_from(["no", "007", "1e3", "null", "a-b"])
OVERRIDES = st.fixed_dictionaries(
    {},
    optional={
        "partition": WORDS,
        "tokenFile": st.sampled_from(["/run/a b/token", "/run/é#1: x"]),
        "exclusive": st.sampled_from([True, False, "auto"]),
        "gangHoldSeconds": st.floats(0, 600),
        "tenants": st.fixed_dictionaries({"*": st.fixed_dictionaries({"account": WORDS})}),
    },
)


@quick
@given(st.dictionaries(NAMES | WORDS, OVERRIDES, min_size=1, max_size=4), st.floats(0, 604800))
def test_any_valid_list_means_the_same_in_every_form(from_file, entries, failover):
    clusters = [
        {"name": name, "slurmRestApi": f"http://127.0.0.1:{port}", **own}
        for port, (name, own) in enumerate(entries.items(), 1)
    ]
    tenants = {"a": {"clusters": [*entries][-1:]}}
    stated = {"clusters": clusters, "failoverSeconds": failover, "tenants": tenants}
    text = "".join(f"{key}: {json.dumps(value)}\n" for key, value in stated.items())

    found = from_file(text)

    assert (found.policy.clusters, found.policy.failover) == ((*entries,), failover)
    assert meaning(from_environment(text)) == meaning(found)
    assert meaning(from_file(dump_settings(found))) == meaning(found)


KEYS = st.sampled_from(["name", *map(to_camel, OVERRIDABLE)])
ANYTHING = st.recursive(
    st.none() | st.text(max_size=5) | st.sampled_from(["1", "true", "east", "{", "1e999"]),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(st.sampled_from(["a", "clusters", "user", "a.io/b"]), inner, max_size=2)
    ),
    max_leaves=4,
)


@settings(quick, max_examples=150)
@given(KEYS, ANYTHING)
def test_any_override_loads_or_is_a_config_error(from_file, key, value):
    entry = {"name": "east", "slurmRestApi": "http://127.0.0.1:1", key: value}
    try:
        found = from_file(yaml.safe_dump({"clusters": [entry]}))
    except ConfigError:
        return
    assert meaning(from_file(dump_settings(found))) == meaning(found)

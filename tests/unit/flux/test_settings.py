"""The settings `fluxUri` and `fluxExecutor`."""

import pytest

from bridge.config_file import dump_settings, load_settings
from bridge.model.errors import ConfigError
from tests.unit.test_config_clusters import clean_environment, from_file  # noqa: F401

URI = "fluxUri: 'local:///run/flux/local'"
SLURM = "slurmRestApi: 'http://127.0.0.1:1'"


@pytest.fixture
def load(from_file):  # noqa: F811
    return from_file


def test_flux_needs_only_its_socket(load):
    settings = load("fluxUri: LOCAL:///run/Flux/local")
    assert (settings.address, settings.flux_executor) == ("local:///run/Flux/local", "auto")
    assert load(dump_settings(settings)) == settings


def test_both_can_come_from_the_environment(monkeypatch):
    monkeypatch.setenv("SLURM_BRIDGE_FLUX_URI", "local:///a")
    monkeypatch.setenv("SLURM_BRIDGE_FLUX_EXECUTOR", "sleep")
    settings = load_settings(None)
    assert (settings.flux_uri, settings.flux_executor) == ("local:///a", "sleep")


def test_each_cluster_has_its_own(load):
    other = "{name: c, fluxUri: 'local:///c', fluxExecutor: test}"
    text = f"fluxExecutor: sleep\nclusters: [{{name: a, {SLURM}}}, {{name: b, {URI}}}, {other}]"
    assert [(each.flux_uri, each.flux_executor) for each in load(text).by_cluster.values()] == [
        ("", "sleep"),
        ("local:///run/flux/local", "sleep"),
        ("local:///c", "test"),
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("fluxUri: /run/flux/local", "write local:///PATH"),
        ("fluxUri: local://run/flux/local", "write local:///PATH"),
        ("fluxUri: ssh://host/run/flux/local", "write local:///PATH"),
        ('fluxUri: "local:///a\\0b"', "fluxUri"),
        (f"{URI}\nfluxExecutor: shell", "fluxExecutor.*sleep"),
        (f"{URI}\n{SLURM}", "for both, list them in `clusters`"),
        (f"clusters: [{{name: a, {URI}, {SLURM}}}]", "set `slurmRestApi` or `fluxUri`"),
        (f"{URI}\nclusters: [{{name: a, {SLURM}}}]", "move `fluxUri` into"),
        (f"clusters: [{{name: a, {URI}}}, {{name: b, {URI}}}]", "the same `fluxUri`"),
        ("clusters: [{name: a}]", "or `fluxUri`"),
    ],
)
def test_a_mistake_is_named(load, text, message):
    with pytest.raises(ConfigError, match=message):
        load(text)

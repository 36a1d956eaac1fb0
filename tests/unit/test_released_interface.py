"""All that a released commit offered is still there. An addition passes with no change here."""

import ast
import functools
import importlib
import inspect
import tomllib
from pathlib import Path
from unittest import mock

import pytest

from bridge.admission import server as admission
from bridge.cli import to_json
from bridge.client.cancel import CancelTarget
from bridge.client.explainer import Explanation
from bridge.client.fit import Fit
from bridge.client.logs import Line
from bridge.client.nodes import Amount, NodeRow, Nodes, PartitionRow
from bridge.client.queue_rows import Row
from bridge.client.request_origins import RequestValue
from bridge.client.submit import Created
from bridge.doctor.finding import Finding
from bridge.formats import names
from bridge.observe import server
from bridge.workloads.annotations import KEYS
from tests.released import COMMITS, interface, missing, recorded


@pytest.fixture(params=COMMITS)
def released(request):
    return recorded(request.param, "interface")


@functools.cache
def strings_in_the_source():
    return {each.value for each in interface.syntax_nodes() if isinstance(each, ast.Constant)}


def test_settings_keep_their_keys_variables_and_defaults(released):
    then = released["settings"]
    assert missing(then["defaults"], interface.settings()) == []
    assert missing(then["result"], interface.settings(then["file"])) == []
    assert missing(then["result"], interface.settings(environment=then["environment"])) == []


def test_commands_and_flags(released):
    assert set(released["commands"]) - set(interface.commands()) == set()


def test_metrics_keep_their_names_types_labels_and_buckets(released):
    assert set(released["metrics"]) - set(interface.metrics()) == set()


def test_routes(released):
    served = interface.routes(server.application(None, None), admission.application(mock.Mock()))
    assert set(released["routes"]) - set(served) == set()


def test_labels_and_annotations(released):
    assert set(released["names"]) - set(interface.constants(names)) == set()
    assert set(released["annotations"]) - set(KEYS.values()) == set()


@pytest.mark.parametrize("kind", ["waitingReasons", "eventReasons", "checks"])
def test_reasons_and_the_names_of_checks(released, kind):
    """Each is still a string in the source. Other tests show when each is given."""
    assert set(released[kind]) - strings_in_the_source() == set()


def test_the_reasons_for_deleting_a_pod_that_are_not_states_of_slurm(released):
    """tests/sim/test_released_reasons.py shows the others, and how a state becomes a reason."""
    for state in ("BYPASSED", "DISPLACED", "OUTGROWN", "REQUEUED", "RETURNED"):
        assert {state, released["disruptionReasons"][state]} & strings_in_the_source()


def test_json_output(released):
    row = Row(
        namespace="ns", name="g", pods=["p", "q"], size=3, job_id=7, state="PENDING",
        reason="Resources", message="m", expected_start="start", end_time="end", nodes=["n1"],
        slurm_state="s", partition="batch", account="acc", qos="high", user="alice",
    )  # fmt: skip
    node = NodeRow(
        name="n1", kubernetes_name="k1", slurm="idle", kubernetes="Ready", reason="r",
        partitions=["batch"], cpus=Amount(1, 2), memory_mib=Amount(None, 4),
        gpus={"a100": Amount(5, 6)},
    )  # fmt: skip
    partition = PartitionRow(
        name="batch", state="up", open_to_pods=True, nodes=2, usable_nodes=1, cpus=Amount(1, 2),
        gpus={"a100": Amount(5, 6)},
    )  # fmt: skip
    fit = Fit("batch", True, "later", "why", ["CPUs"])
    explanation = Explanation("x", row, "problem", [RequestValue("n", "v", "o")], [fit], ["note"])
    printed = {
        "queue": to_json.queue_item(row),
        "explain": to_json.explain_item(explanation),
        "nodes": to_json.nodes_output(Nodes([node], [partition], ["note"])),
        "doctor": to_json.doctor_item(Finding("check", "WARN", "text", "fix")),
        "cancel": to_json.cancel_item(CancelTarget("Pod", "ns", "p", "u", "Job j")),
        "submit": to_json.submit_item(Created("Job", "ns", "j")),
    }
    assert missing(released["json"], printed) == []


def test_a_line_of_logs_as_json():
    printed = to_json.logs_line(Line("p", "main", b"a\xff\n", False))
    assert missing({"pod": "p", "container": "main", "line": "a\ufffd"}, printed) == []


@pytest.mark.parametrize(
    ("module", "name", "arguments"),
    [
        ("bridge.app", "run", ["settings"]),
        ("bridge.config", "Settings", []),
        ("bridge.config_file", "load_settings", ["path"]),
        ("bridge.cli", "main", []),
        ("bridge.cli", "plugin", []),
    ],
)
def test_the_public_python_names(module, name, arguments):
    """By text, so that a tool which renames across the tree does not carry this test along."""
    inspect.signature(getattr(importlib.import_module(module), name)).bind(*arguments)


def test_the_entry_points():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    released = {"slurm-bridge": "bridge.cli:main", "kubectl-slurm_bridge": "bridge.cli:plugin"}
    assert missing(released, project["scripts"]) == []


def test_a_removal_or_a_change_is_missed_and_an_addition_is_not():
    then = {"a": [{"b": 1}], "c": None}
    assert missing(then, {"a": [{"b": 1, "new": 2}], "c": None, "new": 3}) == []
    assert missing(then, {"a": [{"b": 2}]}) == [".a[0].b", ".c"]

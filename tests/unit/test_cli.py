import json
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from click.testing import CliRunner

from bridge.cli import main
from bridge.cli.output import table
from bridge.client.queue_rows import row_of
from bridge.doctor import kubernetes
from bridge.k8s import job_condition
from bridge.model.job import Job, JobMeta, Phase, QueueStatus
from bridge.model.pod import Waiting
from bridge.model.reasons.queued import Queued
from bridge.model.text import timestamp
from bridge.reconcile.groups.shared_actions import set_waiting
from tests.unit.samples import pod

ROOT = Path(__file__).parents[2]
POD = (ROOT / "examples/pod.yaml").read_text()


def run(*words, given=None):
    """With no cluster at all."""
    env = {"KUBECONFIG": "/none", "SLURM_BRIDGE_SLURM_REST_API": None, "COLUMNS": "80"}
    return CliRunner().invoke(main, words, input=given, env=env, catch_exceptions=False)


def request_of(text):
    (found,) = json.loads(run("explain", "-f", "-", "-o", "json", given=text).stdout)["items"]
    return {each["name"]: each["value"] for each in found["request"]}


def test_help_imports_no_heavy_library():
    script = "import sys, bridge.cli; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True, timeout=60).split()
    assert {"asyncio", "pydantic", "aiohttp", "httpx", "yaml", "structlog"}.isdisjoint(loaded)


@pytest.mark.parametrize("command", main.commands)
def test_help_has_an_example_and_fits(command):
    text = run(command, "--help").stdout
    assert f"  slurm-bridge {command} " in text
    assert max(map(len, text.splitlines())) <= 80


def test_a_table_fits_80_columns_and_has_no_control_characters(monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.setattr("sys.stdout.isatty", lambda: True)
    lines = table(("A", "B", "C"), [("head" + "x" * 200 + "tail", "\x1b[2J" * 30, 7)])

    assert max(map(len, lines)) <= 80
    assert lines[1].startswith("head")
    assert "tail" in lines[1]
    assert "\x1b" not in lines[1]


@pytest.mark.parametrize("is_terminal", [True, False])
def test_a_reason_is_never_shortened_and_for_a_pipe_nothing_is(monkeypatch, is_terminal):
    monkeypatch.setenv("COLUMNS", "40")
    monkeypatch.setattr("sys.stdout.isatty", lambda: is_terminal)
    name, reason = "x" * 60, "(QOSMaxWallDurationPerJobLimit)"

    _, row = table(("NAME", "REASON"), [(name, reason)], whole_last=True)

    assert row.endswith(reason)
    assert (name in row) is not is_terminal


@pytest.mark.parametrize("reason", ["", "Resources", "JobHeldUser", "QOSMaxJobs", "New (odd)"])
@pytest.mark.parametrize("start", [None, 1_800_000_000])
def test_the_queue_reads_back_what_the_scheduler_wrote(reason, start):
    fields = {"reason": reason, "expected_start": start, "partition": "a,b", "state": "PENDING"}
    job = Job(id=3, meta=JobMeta("", "", (), {}), phase=Phase.PENDING, **fields)
    (status,) = set_waiting([pod()], Queued(job.id, QueueStatus.of(job)), job)
    stored = job_condition.read(job_condition.write(status.job_ref))

    row = row_of([pod(job_ref=stored, waiting=status.waiting)])

    assert row.reason == (reason or "WaitingForSlurm")
    assert row.expected_start == (start and timestamp(start))
    outdated = row_of([pod(job_ref=stored, waiting=Waiting("Unschedulable", "By an old release."))])
    assert (outdated.reason, outdated.expected_start) == ("Unschedulable", None)


@pytest.mark.parametrize(
    "text",
    [POD.replace("\n", "\r\n"), f"\ufeff{POD}", json.dumps(yaml.safe_load(POD), indent="\t")],
)
def test_a_manifest_is_explained_however_it_was_saved(text):
    assert request_of(text) == request_of(POD)
    assert request_of(text)["time limit"] == "10 min"


@pytest.mark.parametrize("path", sorted(ROOT.glob("examples/owners/*.yaml")), ids=lambda p: p.name)
def test_each_kind_of_owner_is_explained(path):
    assert request_of(path.read_text())["CPUs"] == "1"


def test_each_pod_group_of_a_composite_is_explained_at_its_full_size():
    text = (ROOT / "examples/gangs/compositepodgroup.yaml").read_text()
    assert request_of(text)["pods"].startswith("3 like ")


def test_what_submit_makes_can_be_explained():
    script = "#!/bin/sh\n#SBATCH -N3 -c4 -t 90\n"
    made = run("submit", "-", "--image=i", "--dry-run", given=script).stdout

    found = request_of(made)

    assert (found["pods"], found["CPUs"], found["time limit"]) == ("3 like stdin", "4", "90 min")


@pytest.mark.parametrize(
    ("words", "given", "code", "message"),
    [
        ("explain -f -", POD.replace('"10"', "10"), 2, "put it in quotes"),
        ("explain -f -", POD.replace('"10"', "soon"), 1, "write minutes"),
        ("explain -f -", "kind: Pod\napiVersion: v1\nspec: 3", 2, "malformed"),
        ("explain -f -", POD.replace('"10"', "1:30:00"), 0, "90 min"),
        ("explain -f -", POD.replace('"10"', "!!bool maybe"), 2, "not YAML"),
        (
            "explain -f -",
            "{kind: CronJob, apiVersion: v1, spec: {jobTemplate: {spec: {}}}}",
            2,
            "lacks 'template'",
        ),
        ("explain -f -", "a: [", 2, "this is not YAML"),
        ("submit - --dry-run", "#!/bin/sh\n", 2, "with --image"),
        ("submit - --image=i", "echo", 2, "not a batch script"),
        ("queue", None, 2, "No kubeconfig"),
        ("queue -n a/b", None, 2, "is not a valid Kubernetes name"),
        ("logs a/b", None, 2, "is not a valid Kubernetes name"),
        ("logs pool/", None, 2, "does not name a pool"),
        ("cancel pool/none", None, 2, "does not name a pool"),
        ("explain pool/a/b", None, 2, "does not name a pool"),
        ("doctor", None, 2, "`slurmRestApi` is not set"),
    ],
)
def test_bad_input_gets_a_cause_and_the_right_exit_status(words, given, code, message):
    result = run(*words.split(), given=given)
    assert result.exit_code == code
    assert message in " ".join(result.output.split())


def test_the_shipped_role_has_every_permission_that_doctor_asks_for():
    documents = yaml.safe_load_all((ROOT / "manifests/rbac.yaml").read_text())
    rules = [rule for each in documents for rule in each.get("rules", ())]
    tables = (kubernetes.REQUIRED, kubernetes.LEASES, kubernetes.OPTIONAL)
    for (group, resource), verbs in (item for each in tables for item in each.items()):
        fitting = (r for r in rules if group in r["apiGroups"] and resource in r["resources"])
        assert set(verbs.split()) <= {verb for rule in fitting for verb in rule["verbs"]}

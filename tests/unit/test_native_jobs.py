"""Whose namespace a native job is in, the cap, arrays, and objects' names."""

import re
from dataclasses import replace

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from bridge.formats import slurm_jobs
from bridge.k8s.slurm_jobs import native_job, status_of
from bridge.model.native_job import NativeJob
from bridge.reconcile.mirror.namespaces import Owners
from bridge.reconcile.mirror.selection import Selection, shares
from bridge.slurmrest.jobs.native_mapping import Job, combined, record_of, task_counts
from bridge.workloads.tenants_setting import read_tenants
from tests.unit.test_docs import ROOT

TENANTS = {
    "*": {"qos": "normal"},
    "physics": {"user": "svc", "account": {"default": "physics", "allowed": ["phys-*", "art"]}},
    "art": {"account": "art", "user": {"allowed": "*"}},
    "alice": {"user": "alice"},
    "lab": {"creators": {"e.smith@example.org": "erin", "*@example.org": "*"}},
    "by-uid": {"user": "2005"},
    "x": {"user": "xavier", "account": "shared"},
    "y": {"user": "yara", "account": "shared"},
    "team-*": {"account": "team"},
    "solo-*": {"account": "solo"},
    "gone": {"account": "gone"},
    "western": {"account": "west", "clusters": ["west"]},
}
NAMESPACES = [*TENANTS.keys() - {"*", "team-*", "solo-*", "gone"}, "team-1", "team-2", "solo-1"]


@pytest.mark.parametrize(
    ("user", "account", "namespace"),
    [
        ("carol", "physics", "physics"),
        ("carol", "PHYS-lab", "physics"),
        ("alice", "physics", "physics"),  # the account counts before the user
        ("svc", "art", "art"),  # a default counts before an entry of `allowed`
        ("alice", "other", "alice"),
        ("svc", "other", None),  # the tenant has accounts, and this is not one
        ("svc", "", "physics"),
        ("carol", "", None),  # a bare * names nobody
        ("erin", "", "lab"),
        ("dave", "", "by-uid"),
        ("yara", "shared", "y"),
        ("carol", "shared", None),
        ("carol", "team", None),
        ("carol", "solo", "solo-1"),
        ("carol", "gone", None),
        ("carol", "west", None),
    ],
)
def test_a_jobs_namespace(user, account, namespace):
    job = NativeJob(id=1, state="RUNNING", user=user, account=account, uid=2005 * (user == "dave"))

    assert Owners(read_tenants(TENANTS), "east", NAMESPACES).of(job) == namespace


@given(st.dictionaries(st.text(max_size=2), st.integers(0, 30)), st.integers(1, 60))
def test_the_cap_is_used_up_and_shared_equally(counts, cap):
    found = shares(counts, cap)

    assert sum(found.values()) == min(cap, sum(counts.values()))
    for name, share in found.items():
        assert share == counts[name] or max(found.values()) - 1 <= share < counts[name]


def test_running_jobs_come_before_pending_and_ended_ones():
    selection = Selection(2)
    for number, state in enumerate(("FAILED", "PENDING", "PENDING", "RUNNING")):
        job = NativeJob(id=number, state=state, live=state != "FAILED", submit_time=number)
        selection.set(("", number), job, "a")
    selection.settle()

    assert [n for n in range(4) if selection.namespace_of(("", n))] == [1, 3]
    assert (selection.left_out, selection.settle()) == ({"a": 2}, [])


@given(st.lists(st.tuples(st.integers(0, 99), st.integers(0, 9)), min_size=1, max_size=3))
def test_tasks_are_counted_in_either_spelling(spans):
    ranges = ",".join(f"{first}-{first + more}" if more else str(first) for first, more in spans)
    apart = [f"5_{first + each}" for first, more in spans for each in range(more + 1)]

    assert task_counts([f"5_[{ranges}]", "6"]) == task_counts(apart) == {5: len(apart)}


def record(job_id, state, **fields):
    array = {"array_job_id": {"set": True, "number": 5}}
    return record_of(Job(job_id=job_id, job_state=[state], **array, **fields), "")


def test_a_task_that_started_after_the_state_list_is_counted_once():
    records = [record(5, "PENDING"), record(6, "COMPLETED"), record(7, "RUNNING")]

    for listed in (["5_[2-9]"], ["5_[3-9]", "7_2"]):
        summary = combined(records, task_counts(listed)).task_summary
        assert summary == "7 pending, 1 running, 1 completed"


def test_an_array_has_failed_if_any_task_has():
    failure = {"nodes": "n1", "exit_code": {"return_code": {"set": True, "number": 3}}}
    job = combined([record(5, "COMPLETED", nodes="n2"), record(6, "TIMEOUT", **failure)], {})

    assert (job.id, job.state, job.live, job.exit_code) == (5, "TIMEOUT", False, 3)
    assert job.task_summary == "1 completed, 1 failed"


@pytest.mark.parametrize(
    ("fields", "gpus"),
    [
        ({"tres_req_str": "cpu=1,gres/gpu=4,gres/gpu:a100=4"}, 4),
        ({"tres_req_str": "gres/gpu:a100=1,gres/gpu:h100=2"}, 3),
        ({"tres_req_str": "gres/gpumem=800,gres/gpuutil=5"}, 0),
        ({"tres_per_node": "gres/gpu:a100:2", "node_count": {"set": True, "number": 3}}, 6),
        ({"tres_per_task": "cpu=4,gres/gpu=1", "tasks": {"set": True, "number": 2}}, 2),
        ({"tres_per_job": "gres/gpu:1", "gres_detail": ["gpu:a100:2(IDX:0,2)", "gpu:1(IDX:0)"]}, 3),
    ],
)
def test_gpus(fields, gpus):
    assert record(5, "PENDING", **fields).job.gpus == gpus


def test_each_cluster_has_valid_names_of_its_own():
    clusters = ("", "7", "a-b", "a.b", "a_b", "a.-b", "a-1")
    names = {slurm_jobs.object_name(each, 2**63) for each in clusters}

    assert len(names) == len(clusters)
    assert all(re.fullmatch(r"[a-z0-9][a-z0-9-]*", name) for name in names)
    assert {*map(slurm_jobs.job_id_in, names)} == {2**63}


def test_an_object_keeps_all_that_the_crd_describes():
    job = NativeJob(
        cluster="east", backend="flux", id=99, name="n", user="u", account="a", partition="p",
        state="FAILED", live=False, reason="r", nodes="n1", node_count=1, cpus=2, gpus=3,
        submit_time=4, start_time=5, end_time=6, exit_code=0, signal=9, output="/o",
        output_node="n1", tasks=combined([record(5, "FAILED")], {}).tasks,
    )  # fmt: skip
    crd, _ = yaml.safe_load_all((ROOT / "manifests/crds/slurmjobs.yaml").read_text())
    schema = crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["status"]

    assert {*status_of(job)} == {*schema["properties"]} == {*slurm_jobs.StatusV1.__annotations__}
    assert native_job({"metadata": {"name": "east-99"}, "status": status_of(job)}) == job
    assert "output" not in status_of(replace(job, output="/o\x1b[2J"))

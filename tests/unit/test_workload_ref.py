"""Gangs that Kubernetes 1.35 declares, with a Workload and spec.workloadRef."""

from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml

from bridge.formats.names import JOB_ANNOTATION_PREFIX as PREFIX
from bridge.model import workload as kinds
from bridge.reconcile.groups import actions as do
from bridge.reconcile.pod_groups import PodGroupReconciler
from bridge.workloads.annotations import options_of
from tests.unit.deciding import run
from tests.unit.samples import NOW
from tests.unit.test_gangs import described, raw

GROUPS = [
    {"name": "driver", "policy": {"basic": {}}},
    {"name": "workers", "policy": {"gang": {"minCount": 2}}},
    {"name": "vast", "policy": {"gang": {"minCount": 5000}}},
]
WORKLOAD = raw("w", {"podGroups": GROUPS}, annotations={PREFIX + "account": "physics"})


def member(name="p", group="workers", workload=WORKLOAD, job=None, **ref):
    spec = {"workloadRef": {"name": "w", "podGroup": group, **ref}}
    objects = [(kinds.WORKLOAD, workload)]
    return described(objects, name=name, spec=spec, job=job)


def gang(**fields):
    return member(**fields).workload.gang


def test_each_replica_of_each_pod_group_is_a_gang():
    gangs = [gang(), gang(podGroupReplicaKey="0"), gang(podGroupReplicaKey="1")]
    assert [(each.name, each.size) for each in gangs] == [
        ("ns/w/workers", 2), ("ns/w/workers/0", 2), ("ns/w/workers/1", 2),
    ]  # fmt: skip
    assert len({each.key for each in (*gangs, gang(group="driver"))}) == 4


def test_no_job_is_requested_until_the_gang_is_whole():
    values = {"key": gang().key, "status_stale_since": NOW - 60}
    assert "has 1 of its 2 pods" in run([member("a")], [], **values)[-1].waiting.message
    (submit,) = run([member("a"), member("b")], [], key=gang().key)
    assert [each.name for each in submit.members] == ["a", "b"]


def test_with_the_basic_policy_each_pod_is_alone():
    driver = member(group="driver")
    assert run([driver], [], key=driver.workload.gang.key) == [do.Regroup((driver,), alone=True)]


@pytest.mark.parametrize(
    ("fields", "problem", "invalid"),
    [
        ({"workload": raw("other")}, "The Workload 'w' does not exist.", False),
        ({"group": "worker"}, "no pod group 'worker'. It has: driver, workers, vast.", False),
        ({"group": "vast"}, "a gang has at most 4096", True),
    ],
)
def test_a_gang_of_unknown_size_says_why(fields, problem, invalid):
    found = gang(**fields)
    assert (found.size, found.invalid) == (None, invalid)
    assert problem in found.problem


def test_the_workloads_annotations_win():
    assert options_of(member(job={"account": "own"})).account == "physics"


def test_no_status_is_written_to_a_workload():
    listeners, keys = [], []
    reconciler = PodGroupReconciler(None, None, SimpleNamespace(subscribe=listeners.append))
    reconciler.queue = SimpleNamespace(add_after=lambda key, _: keys.append(key))
    for pod in (member(), described(pod_group="g")):
        listeners[0](SimpleNamespace(pod=pod))
    assert keys == ["podgroup/ns/g"]


def test_the_example():
    path = Path(__file__).parents[2] / "examples/gangs/workload.yaml"
    workload, job = yaml.safe_load_all(path.read_text())
    objects = [(kinds.WORKLOAD, raw(workload["metadata"]["name"], workload["spec"]))]
    pod = described(objects, spec=job["spec"]["template"]["spec"])
    assert pod.workload.gang.size == job["spec"]["parallelism"]

"""Which taints a pod tolerates, and when it is given the toleration of ours."""

from dataclasses import replace

import pytest

from bridge.formats.names import TAINT
from bridge.model.job import JobRef, Phase, QueueStatus
from bridge.model.node import Taint
from bridge.model.pod import Toleration, Waiting
from bridge.model.policy import Policy
from bridge.model.resources import Size
from bridge.model.selector import Requirement
from bridge.reconcile.groups import actions as do
from bridge.workloads.roles import roles_of
from tests.unit.deciding import kinds, queued, run
from tests.unit.samples import NOW, job, pod

OURS = {"tolerations": [{"key": TAINT, "operator": "Equal", "value": "slurm-bridge"}]}
BUSY = job(Phase.PENDING, reason="Resources")


@pytest.mark.parametrize(
    ("taint", "operator", "value", "tolerated"),
    [
        ("950", "Gt", "900", True),
        ("900", "Gt", "900", False),
        ("1000", "Gt", "900", True),
        ("850", "Lt", "900", True),
        ("900", "Lt", "900", False),
        ("0", "Gt", "-1", True),
        ("0950", "Gt", "900", False),
        ("950", "Gt", "+900", False),
        ("high", "Gt", "900", False),
        ("", "Lt", "900", False),
        (str(2**63 - 1), "Gt", "0", True),
        (str(2**63), "Gt", "0", False),
        pytest.param("1", "Lt", "9" * 5000, False, id="long"),
        ("900", "", "900", True),
        ("900", "Unknown", "900", False),
    ],
)
def test_operators(taint, operator, value, tolerated):
    assert Toleration("a", operator, value).tolerates(Taint("a", taint, "NoSchedule")) is tolerated
    assert not Toleration("b", operator, value).tolerates(Taint("a", taint, "NoSchedule"))


def test_a_node_affinity_takes_leading_zeros_and_no_overflow():
    assert Requirement("a", "Gt", ("0" * 5000 + "1",)).holds("0" * 60 + "2")
    assert not Requirement("a", "Gt", ("1",)).holds(str(2**63))


@pytest.mark.parametrize(("fields", "jobs"), [({"size": Size(99)}, []), ({}, [BUSY])])
def test_the_toleration_comes_before_the_reason_unschedulable(fields, jobs):
    assert run([pod(**fields)], jobs) == [do.TryTolerate(pod(**fields), Policy().taint)]
    for ready, failed in ((pod(spec=OURS, **fields), None), (pod(**fields), (1, NOW))):
        (status,) = run([ready], jobs, toleration_failure=failed)
        assert status.waiting.reason == "Unschedulable"


def test_a_pod_that_is_unschedulable_already_gets_the_toleration():
    ref = replace(JobRef.of(BUSY, "queued"), queue=QueueStatus.of(BUSY))
    waiting = pod(job_ref=ref, waiting=queued(BUSY))
    assert kinds(run([waiting], [BUSY])) == [do.TryTolerate]
    assert run([replace(waiting, needs=pod(spec=OURS).needs)], [BUSY]) == []


@pytest.mark.parametrize("its", [job(), job(Phase.PENDING), job(Phase.PENDING, reason="BeginTime")])
def test_no_other_pod_pays_for_the_write(its):
    assert kinds(run([pod()], [its])) == [do.SetStatus]
    assert kinds(run([pod(waiting=Waiting("Unschedulable", ""))], [its])) == [do.SetStatus]


def test_our_toleration_does_not_split_a_gang_into_roles():
    other = {"tolerations": [{"key": "other", "operator": "Exists"}]}
    roles = roles_of([pod("a", spec=OURS), pod("b"), pod("c", spec=other)])
    assert [role.count for role in roles] == [2, 1]

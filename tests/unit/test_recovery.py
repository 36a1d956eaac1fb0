"""A job that is about to end, and one that Slurm has lost."""

from dataclasses import replace

import pytest

from bridge.model.errors import RefusedError
from bridge.model.job import JobRef, Phase
from bridge.model.resources import Size
from bridge.reconcile.groups import actions as do
from bridge.reconcile.groups.retries import AccountingAnswer, Attempt
from tests.unit.deciding import kinds, run
from tests.unit.samples import NOW, inventory, job, machine, node, pod, request


def bound(of):
    return pod(node="n1", job_ref=JobRef.of(of, "granted"))


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"start_time": 0, "end_time": NOW + 40}, do.Wait(7)),
        ({"start_time": NOW - 10, "end_time": NOW + 30}, do.Wait(10)),  # half of a short limit
        ({"start_time": 0, "end_time": NOW + 33}, "TIMEOUT"),
        ({"start_time": 0, "end_time": NOW + 999, "preempted": True}, "PREEMPTED"),
    ],
)
def test_a_pod_begins_to_stop_its_grace_period_before_the_end(fields, expected):
    *_, action = run([bound(job(**fields))], [job(**fields)])
    assert (action.cause.state if type(action) is do.Evict else action) == expected


def test_no_pod_is_bound_on_a_job_that_is_being_preempted():
    assert run([pod()], [job(preempted=True, end_time=NOW + 99)])[0].job_ref.stage == "returned"


def lost(jobs=(), state=None, age=60, end_time=None, failed_at=None, **values):
    fate = AccountingAnswer("nonce7", NOW - age, state, failed_at)
    return run(
        [bound(job(end_time=end_time))], jobs, lost_jobs={"nonce7"}, accounting=fate, **values
    )


def test_the_accounting_record_deletes_the_pod_whatever_the_breaker():
    assert kinds(lost(state="CANCELLED", age=0, breaker_open=True)) == [do.Evict]


def test_a_time_limit_that_has_passed_deletes_the_pod_unless_the_breaker_comes_on():
    assert lost(age=1, end_time=NOW - 1) == [do.Wait(4)]
    assert kinds(lost(end_time=NOW - 1)) == [do.Evict]
    assert kinds(lost(breaker_open=True, end_time=NOW - 1)) == [do.Notify, do.Submit]


def test_accounts_that_do_not_answer_are_asked_again_for_a_while():
    assert kinds(lost(age=5, failed_at=NOW - 3)) == [do.ReadAccounting]
    assert kinds(lost(age=60, failed_at=NOW - 3)) == [do.Notify, do.Submit]


def test_a_job_that_was_requeued_unseen_and_runs_elsewhere_loses_its_pod():
    values = {"known": inventory(machine(), machine("n2")), "nodes": [node(), node("n2")]}
    (evict,) = run([bound(job())], [job(shares={"n2": Size(1)}, requeued=True)], **values)
    assert evict.cause.state == "REQUEUED"


@pytest.mark.parametrize("fields", [{"phase": Phase.PENDING}, {"shares": {"n2": Size(1)}}])
def test_a_job_whose_start_was_undone_counts_as_lost(fields):
    values = {"known": inventory(machine(), machine("n2")), "nodes": [node(), node("n2")]}
    (status,) = run([bound(job())], [job(**fields)], **values)
    assert (status.job_ref.nonce, status.job_ref.stage) == ("nonce7-undone", "granted")


def test_the_node_is_asked_for_again_for_the_time_that_was_left_and_a_refusal_is_doubt():
    asked = lost(end_time=NOW + 601)[-1].request
    assert (asked.time_limit, asked.recovers, asked.priority > 2**31) == (11, "nonce7", True)
    refused = Attempt(asked, NOW, error=RefusedError("no"))
    assert kinds(lost(end_time=NOW + 601, attempt=refused)) == [do.Notify, do.Notify, do.Wait]


@pytest.mark.parametrize(
    ("values", "last"),
    [
        ({"native": Size(4)}, do.Evict),
        ({"native": Size(3)}, do.Wait),
        ({"native": Size(2), "ours": Size(2)}, do.Evict),
        ({"native": Size(4), "age": 5}, do.Wait),
        ({"native": Size(4), "breaker_open": True}, do.Wait),
    ],
)
def test_a_pod_is_displaced_only_by_a_job_that_is_seen_to_hold_its_room(values, last):
    queued = job(Phase.PENDING, 8, request(recovers="nonce7", cpus=2))  # more than the pod has
    assert kinds(lost([queued], **values))[-1] is last


def test_a_new_job_on_another_node_is_released():
    astray = replace(job(job_id=8, asked=request(recovers="nonce7")), shares={"n2": Size(1)})
    assert lost([astray])[-1] == do.Release(astray, "returned")

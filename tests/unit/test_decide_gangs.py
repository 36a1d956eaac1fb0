"""The corners of a gang's life that real daemons seldom reach on cue."""

from dataclasses import replace

import pytest

from bridge.model.job import JobRef, Phase, Slot
from bridge.model.resources import Size
from bridge.model.workload import JOB, Gang, Ref, Workload
from bridge.reconcile.groups import actions as do
from bridge.reconcile.groups.allocation import Occupant
from tests.unit import deciding, samples
from tests.unit.deciding import kinds
from tests.unit.samples import NOW, pod, request

KEY = "coscheduling/ns/g"


def job(phase=Phase.RUNNING, owner="owner"):
    asked = request(name="ns/g", members=2, packed=True)
    shares = {"n1": Size(2, 2048)} if phase is Phase.RUNNING else {}
    made = samples.job(phase, asked=asked, shares=shares)
    members = (pod("a").member, pod("b").member)
    return replace(made, meta=replace(made.meta, group=KEY, members=members, owner=owner))


def member(name, rank=None, *, size=2, owner="owner", stage="granted", gang=None, **fields):
    slot = None if rank is None else Slot("n1", rank)
    record = JobRef.of(job(), stage, slot) if slot or stage != "granted" else None
    gang = Gang(key=KEY, name="ns/g", size=size, **(gang or {}))
    return pod(name, workload=Workload(gang=gang, owner=owner), job_ref=record, **fields)


def run(pods, jobs, **values):
    return deciding.run(pods, jobs, key=KEY, **values)


def gone(name, rank, stops_by=NOW):
    return Occupant(member(name, rank, node="n1"), stops_by)


def test_every_slot_is_on_record_before_any_bind():
    assert kinds(run([member("a", 0), member("b")], [job()])) == [do.SetStatus]
    (bind,) = run([member("a", 0), member("b", 1)], [job()])
    assert [(each.pod.name, each.rank) for each in bind.bindings] == [("a", 0), ("b", 1)]


def test_a_start_that_a_crash_cut_short_is_finished():
    (bind,) = run([member("a", 0, node="n1"), member("b", 1)], [job()])
    assert [(each.pod.name, each.rank) for each in bind.bindings] == [("b", 1)]


def test_a_job_that_starts_when_the_gang_is_short_or_has_grown_is_released():
    short = [member("a", stage="queued")]
    grown = [member(name, size=3, stage="queued") for name in "abc"]
    for pods in (short, grown):
        actions = run(pods, [job()])
        assert [each.job_ref.stage for each in actions[: len(pods)]] == ["returned"] * len(pods)


def test_a_replacement_waits_for_a_predecessor_that_was_deleted_by_force():
    pods = [member("a", 0, node="n1"), member("replacement")]
    assert kinds(run(pods, [job()], deleted=[gone("b", 1, NOW + 9)])) == [do.SetStatus, do.Wait]
    (status,) = run(pods, [job()], deleted=[gone("b", 1)])
    assert status.job_ref.slot == Slot("n1", 1, inherited=True)


def test_a_replacement_that_is_too_large_for_the_place_goes_alone():
    pods = [
        member("a", 0, node="n1"),
        replacement := replace(member("replacement"), size=Size(2, 1)),
    ]
    notice, reroute = run(pods, [job()], deleted=[gone("b", 1)])
    assert (notice.event.reason, reroute) == (
        "PlaceNotTaken",
        do.Regroup((replacement,), alone=True),
    )


@pytest.mark.parametrize(
    "fault",
    [{"job": {"timelimit": "banana"}}, {"job": {"gres": "gpu:1"}}, {"unsupported": ("that",)}],
)
def test_a_replacement_that_asks_for_more_or_is_invalid_goes_alone(fault):
    pods = [member("a", 0, node="n1"), member("replacement", **fault)]
    assert kinds(run(pods, [job()], deleted=[gone("b", 1)])) == [do.Notify, do.Regroup]


def test_a_late_member_gets_anothers_place_only_after_the_hold_and_never_a_leaders():
    def with_vacancy(labels, last_exit):
        departed = [Occupant(member("b", 1, node="n1", labels=labels), NOW)]
        values = {"deleted": departed, "last_exit": last_exit, "late_members": [member("late")]}
        return run([member("a", 0, node="n1")], [job()], **values)

    indexed, head = {"apps.kubernetes.io/pod-index": "1"}, {"ray.io/node-type": "head"}
    assert with_vacancy(indexed, NOW - 5) == [do.Wait(10)]
    assert with_vacancy(indexed, NOW - 15) == [do.Regroup((member("late"),), alone=False)]
    assert with_vacancy(head, NOW - 15) == []


def finished(name, **fields):
    return member(name, node="n1", stopped=True, succeeded=True, **fields)


def test_a_late_member_keeps_its_own_job_when_its_gang_has_finished():
    done = [finished("a", owner=""), finished("b", owner="")]
    assert run(done, [], late_members=[member("late", owner="")]) == []


@pytest.mark.parametrize(
    ("fields", "action"),
    [
        ({}, do.Regroup),  # its sibling has done the other half
        ({"owner": ""}, do.SaveRetries),  # that may have been an earlier run
        ({"owner": "", "gang": {"finished": "all"}}, do.Regroup),
        (
            {"controller": Ref(JOB, "ns", "j"), "gang": {"done": 0}},
            do.SaveRetries,
        ),  # a second round
        ({"controller": Ref(JOB, "ns", "j"), "gang": {"done": 1}}, do.Regroup),
    ],
)
def test_which_finished_pods_count_towards_the_size(fields, action):
    assert kinds(run([finished("a", **fields), member("b", **fields)], [])) == [action]


def test_a_held_job_does_not_start_part_of_a_gang_that_has_grown():
    values = {"deleted": [gone("a", 0), gone("b", 1)], "last_exit": NOW}
    _, submit = run([member(name, size=3) for name in "cde"], [job()], **values)
    assert submit.request.members == 3


def test_no_job_is_requested_while_an_owner_is_in_doubt():
    (status,) = deciding.run([pod(workload=Workload(owner_error="The Job j cannot be read."))], [])
    assert status.waiting.reason == "WaitingForOwner"


def test_the_place_of_a_member_that_finished_is_not_given_out():
    finished = member("b", 1, node="n1", stopped=True, succeeded=True)
    assert kinds(run([member("a", 0, node="n1"), finished, member("c")], [job()])) == [do.Regroup]


def test_an_empty_job_is_held_only_for_a_controller_and_only_for_a_while():
    values = {"deleted": [gone("a", 0), gone("b", 1)], "last_exit": NOW - 5}
    assert run([], [job()], **values) == [do.Wait(10)]
    assert kinds(run([], [job(owner="")], **values)) == [do.Release]
    assert kinds(run([], [job()], **{**values, "last_exit": NOW - 15})) == [do.Release]


def test_another_workload_under_the_same_name_does_not_inherit_a_held_job():
    values = {"deleted": [gone("a", 0), gone("b", 1)], "last_exit": NOW}
    assert kinds(run([member("c"), member("d")], [job()], **values)) == [do.SetStatus] * 2
    others = [member("c", owner="other"), member("d", owner="other")]
    assert kinds(run(others, [job()], **values)) == [do.Wait, do.Submit]


def test_a_job_is_held_until_its_last_member_has_stopped():
    stopped = member("a", 0, node="n1", stopped=True, succeeded=True)
    assert run([stopped, member("b", 1, node="n1", terminating=True)], [job()]) == [do.Wait(330)]

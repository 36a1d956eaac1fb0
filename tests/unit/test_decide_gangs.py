"""The corners of a gang's life that real daemons seldom reach on cue."""

from dataclasses import replace

from bridge.model.job import Phase, Placeholder, Seat
from bridge.model.resources import Size
from bridge.model.workload import Gang, Workload
from bridge.reconcile.groups import actions as do
from bridge.reconcile.groups.observed import Neighbour
from tests.unit import deciding, samples
from tests.unit.deciding import kinds
from tests.unit.samples import NOW, pod, request

KEY = "coscheduling/ns/g"


def job(phase=Phase.RUNNING, owner="owner"):
    asked = request(name="ns/g", members=2, packed=True)
    shares = {"n1": Size(2, 2048)} if phase is Phase.RUNNING else {}
    made = samples.job(phase, asked=asked, shares=shares)
    members = (pod("a").member, pod("b").member)
    return replace(made, claim=replace(made.claim, group=KEY, members=members, owner=owner))


def member(name, rank=None, *, size=2, owner="owner", stage="granted", **fields):
    seat = None if rank is None else Seat("n1", rank)
    record = Placeholder.of(job(), stage, seat) if seat or stage != "granted" else None
    gang = Gang(key=KEY, name="ns/g", size=size)
    return pod(name, workload=Workload(gang=gang, owner=owner), placeholder=record, **fields)


def run(pods, jobs, **scene):
    return deciding.run(pods, jobs, key=KEY, **scene)


def gone(name, rank, stops_by=NOW):
    return Neighbour(member(name, rank, node="n1"), stops_by)


def test_every_seat_is_on_record_before_any_bind():
    assert kinds(run([member("a", 0), member("b")], [job()])) == [do.Publish]
    (bind,) = run([member("a", 0), member("b", 1)], [job()])
    assert [(each.pod.name, each.rank) for each in bind.berths] == [("a", 0), ("b", 1)]


def test_a_start_that_a_crash_cut_short_is_finished():
    (bind,) = run([member("a", 0, node="n1"), member("b", 1)], [job()])
    assert [(each.pod.name, each.rank) for each in bind.berths] == [("b", 1)]


def test_a_job_that_starts_when_the_gang_is_short_or_has_grown_is_given_back():
    short = [member("a", stage="queued")]
    grown = [member(name, size=3, stage="queued") for name in "abc"]
    for pods in (short, grown):
        actions = run(pods, [job()])
        assert [each.placeholder.stage for each in actions[: len(pods)]] == ["returned"] * len(pods)


def test_a_replacement_waits_for_a_predecessor_that_was_deleted_by_force():
    pods = [member("a", 0, node="n1"), member("heir")]
    assert kinds(run(pods, [job()], departed=[gone("b", 1, NOW + 9)])) == [do.Publish, do.Wait]
    (publish,) = run(pods, [job()], departed=[gone("b", 1)])
    assert publish.placeholder.seat == Seat("n1", 1, inherited=True)


def test_a_replacement_that_is_too_large_for_the_place_goes_alone():
    pods = [member("a", 0, node="n1"), heir := replace(member("heir"), size=Size(2, 1))]
    assert run(pods, [job()], departed=[gone("b", 1)]) == [do.Reroute((heir,), alone=True)]


def test_the_place_of_a_member_that_finished_is_not_given_out():
    finished = member("b", 1, node="n1", stopped=True, succeeded=True)
    assert kinds(run([member("a", 0, node="n1"), finished, member("c")], [job()])) == [do.Reroute]


def test_an_empty_job_is_held_only_for_a_controller_and_only_for_a_while():
    scene = {"departed": [gone("a", 0), gone("b", 1)], "last_exit": NOW - 5}
    assert run([], [job()], **scene) == [do.Wait(10)]
    assert kinds(run([], [job(owner="")], **scene)) == [do.Release]
    assert kinds(run([], [job()], **{**scene, "last_exit": NOW - 15})) == [do.Release]


def test_another_workload_under_the_same_name_does_not_inherit_a_held_job():
    scene = {"departed": [gone("a", 0), gone("b", 1)], "last_exit": NOW}
    assert kinds(run([member("c"), member("d")], [job()], **scene)) == [do.Publish] * 2
    strangers = [member("c", owner="other"), member("d", owner="other")]
    assert kinds(run(strangers, [job()], **scene)) == [do.Wait, do.Submit]


def test_a_job_is_held_until_its_last_member_has_stopped():
    stopped = member("a", 0, node="n1", stopped=True, succeeded=True)
    assert run([stopped, member("b", 1, node="n1", terminating=True)], [job()]) == []

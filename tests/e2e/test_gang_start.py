"""Gangs start whole, and hold nothing until they can."""

import pytest

from tests.e2e.harness.gangs import Gang, bound, shared_job_id, size
from tests.e2e.harness.kube import PREFIX
from tests.e2e.harness.waiting import until

HELD = {"priority": "0"}


def test_a_gang_that_lacks_a_member_says_so_and_holds_nothing(bridge, pods, slurm, pool, name):
    pool(2)
    bridge.start(partition=name)
    gang = Gang(pods, 4)

    workers = gang.fill(3)

    for pod in workers:
        assert pod.waits("has 3 of its 4 pods")["reason"] == "WaitingForGang"
    assert f"The gang {name}/gang has 3 of its 4" in workers[0].event("Waiting")
    assert slurm.ids(name, live=False) == []
    members = [*workers, gang.add("launcher")]
    assert bound(members).total() == 4
    assert slurm.ids(name, live=False) == [shared_job_id(members)]
    assert slurm.job(shared_job_id(members))["name"] == f"{name}/gang"


def test_a_gated_member_is_not_counted(bridge, pods, slurm, pool, name):
    pool()
    bridge.start(partition=name)
    gang = Gang(pods, 2)
    free, gated = gang.add(0), gang.add(1, schedulingGates=[{"name": "e2e/gate"}])

    free.waits("has 1 of its 2 pods, not counting 1 behind scheduling gates")
    assert slurm.ids(name, live=False) == []
    gated.patch({"spec": {"schedulingGates": None}})

    assert bound([free, gated]).total() == 2


def test_no_member_is_bound_while_only_some_have_room(bridge, pods, slurm, pool, name):
    pool(2)
    bridge.start(partition=name)
    blocker = pods.create("blocker", resources=size(8))
    until(blocker.node)

    members = Gang(pods, 2).fill(resources=size(8))

    members[0].waits("no suitable node is free")
    assert [pod.node() for pod in members] == [None, None]
    assert slurm.state(shared_job_id(members)) == "PENDING"
    blocker.finish()
    assert sorted(bound(members).values()) == [1, 1]


@pytest.mark.parametrize(
    ("count", "resources", "message"),
    [
        (3, size(5), "even when idle they have room for only 2"),
        (2, size(gpus=1), "2 are too small, with 0 GPUs where it needs 1"),
    ],
)
def test_a_gang_that_can_never_fit_says_so_and_stops_no_other(
    bridge, pods, slurm, pool, name, count, resources, message
):
    pool(2)
    bridge.start(partition=name)

    members = Gang(pods, count).fill(resources=resources)

    for pod in members:
        assert pod.waits(message)["reason"] == "Unschedulable"
    assert "The gang cannot fit" in members[0].event("FailedScheduling")
    assert slurm.ids(name, live=False) == []
    assert bound(Gang(pods, 2, "other").fill(resources=size(8))).total() == 2


def test_a_pending_job_keeps_its_place_for_a_replacement_but_not_for_long(
    bridge, pods, slurm, pool, name
):
    pool()
    bridge.start(partition=name, gangHoldSeconds=6)
    gang = Gang(pods, 2)
    stays, goes = gang.fill(job=HELD)
    job_id = shared_job_id([stays, goes])

    goes.delete()
    replacement = gang.add("replacement", job=HELD)
    assert until(replacement.job_id) == job_id
    replacement.delete()

    assert "the gang is no longer whole" in stays.event("SlurmJobReturned")
    until(lambda: slurm.ids(name) == [])
    stays.waits("has 1 of its 2 pods")
    assert stays.untouched()


def test_members_must_agree_on_their_one_job(bridge, pods, slurm, pool, name):
    pool()
    bridge.start(partition=name)
    gang = Gang(pods, 3)
    first, second = gang.add(0, job={"timelimit": "5"}), gang.add(1, job={"timelimit": "9"})
    unannotated = gang.add(2)

    unannotated.waits(
        f"gang-0 and gang-1 share one Slurm job, but differ in the annotation {PREFIX}time"
    )
    second.annotate({"timelimit": "0:05:00"})

    bound([first, second, unannotated])
    assert slurm.job(unannotated.job_id())["time_limit"]["number"] == 5


def test_an_edit_just_as_the_job_starts_is_too_late_and_the_gang_binds(
    bridge, pods, slurm, proxy, pool, name
):
    pool()
    bridge.start(partition=name, slurmRestApi=proxy.url, tenants={name: {"user": "alice"}})
    members = Gang(pods, 2).fill(job=HELD)
    job_id = shared_job_id(members)

    def start_it_first(method, path, forward):
        if method == "POST" and path.endswith(f"/job/{job_id}"):
            slurm.release(job_id)
            until(lambda: slurm.state(job_id) == "RUNNING")
        return forward()

    proxy.rule = start_it_first
    members[0].annotate({"account": "late"})

    assert bound(members).total() == 2
    assert f"Slurm job {job_id} had started" in members[0].event("EditTooLate")
    assert slurm.job(job_id)["account"] != "late"
    assert slurm.ids(name, live=False) == [job_id]


def test_scancel_in_the_queue_deletes_every_member(bridge, pods, slurm, pool, name):
    pool()
    bridge.start(partition=name)
    members = Gang(pods, 3).fill(job=HELD)

    slurm.cancel(job_id := shared_job_id(members))

    until(lambda: not any(pod.get() for pod in members))
    assert slurm.ids(name, live=False) == [job_id]


def test_a_node_that_admission_denies_is_found_before_any_member_is_bound(bridge, pods, pool, name):
    first, denied, third = pool(3)
    members = Gang(pods, 2).fill(resources=size(8))
    members[0].deny_binds(f"object.target.name == '{denied}'")

    bridge.start(partition=name)

    assert bound(members) == {first: 1, third: 1}
    assert "not there" in members[0].event("SlurmJobReturned")
    assert all(pod.untouched() for pod in members)


def test_no_part_of_a_gang_runs_alone_when_one_bind_is_refused(bridge, pods, slurm, pool, name):
    pool(2)
    accepted, refused = Gang(pods, 2).fill(resources=size(8))
    refused.deny_binds(f"!request.dryRun && request.name == '{refused.name}'")

    bridge.start(partition=name)

    until(lambda: not accepted.untouched())
    assert accepted.condition("DisruptionTarget")["reason"] == "SlurmJobReturned"
    assert slurm.ids(name) == [accepted.job_id()]
    accepted.finish("Failed")
    until(lambda: slurm.ids(name) == [])
    refused.waits("has 1 of its 2 pods")


def test_two_gangs_that_arrive_interleaved_do_not_deadlock(bridge, pods, pool, name):
    pool(3)
    bridge.start(partition=name)
    gangs = Gang(pods, 3, "a"), Gang(pods, 3, "b")

    arrivals = [gang.add(number, resources=size(8)) for number in range(3) for gang in gangs]

    member_lists = sorted((arrivals[::2], arrivals[1::2]), key=shared_job_id)
    for members, others in zip(member_lists, (member_lists[1], []), strict=True):
        assert len(bound(members)) == 3
        assert not any(pod.node() for pod in others)
        for pod in members:
            pod.finish()

"""Which state a group is in, and that every state has a step."""

from dataclasses import replace

import pytest

from bridge.model.job import JobRef, Phase, Slot
from bridge.model.resources import Size
from bridge.model.workload import Gang, Workload
from bridge.reconcile.groups import actions as do
from bridge.reconcile.groups.state import State, states_of
from tests.unit.deciding import kinds, run, snapshot_of
from tests.unit.samples import NOW, job, pod, request

PENDING, RUNNING = job(Phase.PENDING), job()
ENDED = job(Phase.ENDED, state="TIMEOUT")


def waiting_on(its):
    return pod(job_ref=JobRef.of(its, "queued"))


def bound_on(its, **fields):
    return pod(job_ref=JobRef.of(its, "granted"), node="n1", **fields)


def states(pods, jobs, **values):
    return [each.state for each in states_of(snapshot_of(pods, jobs, **values), NOW)]


CASES = {
    "gated": ([pod(gates=("g",))], [], State.BLOCKED),
    "invalid": ([pod(job={"timelimit": "banana"})], [], State.BLOCKED),
    "too large": ([pod(size=Size(99))], [], State.BLOCKED),
    "new": ([pod()], [], State.REQUESTING),
    "only listed": ([pod()], [replace(PENDING, read_at=0)], State.REQUESTING),
    "pending": ([waiting_on(PENDING)], [PENDING], State.QUEUED),
    "in a pool": ([pod(annotations={"slurm-bridge/pool": "a"})], [], State.POOLED),
    "started": ([waiting_on(RUNNING)], [RUNNING], State.BINDING),
    "bound": ([bound_on(RUNNING)], [RUNNING], State.RUNNING),
    "job unknown": ([bound_on(RUNNING)], [], State.RECOVERING),
    "job ended": ([bound_on(ENDED)], [ENDED], State.STOPPING),
    "pod stopped": ([bound_on(RUNNING, stopped=True)], [RUNNING], State.STOPPING),
    "both ended": ([bound_on(ENDED, stopped=True)], [ENDED], State.RELEASED),
}


@pytest.mark.parametrize(("pods", "jobs", "state"), CASES.values(), ids=CASES)
def test_a_lone_pod_is_in_one_state(pods, jobs, state):
    assert states(pods, jobs) == [state]
    assert bool(run(pods, jobs)) == (state not in (State.RUNNING, State.RELEASED))


def test_every_state_has_a_case():
    assert {state for _, _, state in CASES.values()} == set(State)


def test_a_duplicate_is_stopped_before_the_pods_own_job_is_followed():
    assert states([waiting_on(PENDING)], [PENDING, job(job_id=8)]) == [State.STOPPING, State.QUEUED]


def test_a_gang_runs_while_a_replacement_is_bound():
    key, its = "kueue/ns/g", job(asked=request(members=2, packed=True))
    its = replace(its, meta=replace(its.meta, group=key))
    workload = Workload(gang=Gang(key=key, name="ns/g", size=2))
    first = pod(workload=workload, node="n1", job_ref=JobRef.of(its, "granted", Slot("n1", 0)))

    assert states([first], [its], key=key) == [State.RUNNING]
    assert states([first, pod("new", workload=workload)], [its], key=key) == [
        State.RUNNING,
        State.BINDING,
    ]


def test_in_an_outage_only_a_pod_with_no_job_has_a_step_to_take():
    assert states([pod()], [], outage="down") == [State.BLOCKED]
    assert states([waiting_on(PENDING)], [PENDING], outage="down") == []
    assert states([bound_on(ENDED)], [ENDED], outage="down") == []


@pytest.mark.parametrize("returned", [0, 1])
def test_a_gang_that_is_returning_a_job_does_not_take_up_another_that_lost_a_member(returned):
    key, jobs = "kueue/ns/g", [job(job_id=n, asked=request(members=2, packed=True)) for n in (7, 8)]
    members = (pod().member, pod("deleted").member)
    jobs = [replace(each, meta=replace(each.meta, group=key, members=members)) for each in jobs]
    workload = Workload(gang=Gang(key=key, name="ns/g", size=2))
    left = pod(workload=workload, job_ref=JobRef.of(jobs[returned], "returned"))

    actions = run([left], jobs, key=key, gone_by=NOW + 30)

    assert kinds(actions) == [do.Wait, do.Wait, do.SaveRetries]

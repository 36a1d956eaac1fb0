"""The result that a job's pods give it."""

from dataclasses import replace

import pytest

from bridge.formats.group_keys import POOL
from bridge.k8s import decode
from bridge.model.job import JobRef, Slot
from bridge.reconcile.groups.allocation import Allocation, Occupant, Terminations
from tests.unit import samples

PAIR = samples.job(asked=samples.request(members=2))
GANG = replace(PAIR, meta=replace(PAIR.meta, group="job/ns/a"))


def member(rank, code, **fields):
    ref = JobRef.of(GANG, "granted", Slot("n1", rank))
    ended = {"stopped": True, "succeeded": code == 0, "exit_code": code}
    return replace(samples.pod(f"p{rank}{code}", node="n1", job_ref=ref, **ended), **fields)


def result(*pods, deleted=(), job=GANG):
    terminations = Terminations({}, tuple(map(Occupant, deleted)))
    return Allocation.of(job, pods, terminations, samples.NOW).exit_code


def test_all_must_succeed():
    assert result(member(0, 0), member(1, 0)) == result(member(0, 0), deleted=[member(1, 0)]) == 0
    assert result(member(0, 0)) is result() is None


def test_the_failed_member_of_the_lowest_rank_decides():
    assert result(member(1, 7), member(0, 9)) == 9
    assert result(member(0, 0), deleted=[member(1, 7)]) == 7
    assert result(member(0, None), member(1, 7)) == 1  # such as a pod that kubelet refused


def test_a_retry_makes_up_for_a_failure():
    assert result(member(0, 0), member(1, 7), member(1, 0)) == 0


def test_a_pod_that_was_killed_by_its_deletion_has_no_result():
    assert result(member(0, 0), member(1, 137, terminating=True)) is None
    assert result(member(0, 0), deleted=[member(1, None, stopped=False)]) is None


def test_a_pool_always_succeeds():
    pool = replace(GANG, meta=replace(GANG.meta, group=f"{POOL}ns/a"))
    assert result(member(0, 7), job=pool) == 0


@pytest.mark.parametrize(
    ("phase", "init", "main", "expected"),
    [
        ("Running", [], [3], None),
        ("Succeeded", [143], [0], 0),
        ("Failed", [0], [0, 3, 4], 3),
        ("Failed", [2], [3], 2),
        ("Failed", [], [], None),
    ],
)
def test_a_pod_has_the_code_of_its_first_container_that_failed(phase, init, main, expected):
    init, main = ([{"state": {"terminated": {"exitCode": c}}} for c in cs] for cs in (init, main))
    status = {"phase": phase, "initContainerStatuses": init, "containerStatuses": main}
    assert decode.pod(samples.raw_pod(status=status)).exit_code == expected

"""Outcomes reach the right job's record, and no fault in writing them holds a node."""

import asyncio
import json
from dataclasses import replace
from unittest import mock

import pytest

from bridge.model.outcome import COMPLETED, Outcome, PodEnd, outcome_of_job
from bridge.reconcile.groups.outcomes import _JobState
from tests.sim import clock
from tests.sim import world as world_module
from tests.sim.scripted import play
from tests.sim.slurm import Slurm, error
from tests.sim.test_reused_ids import NATIVE, is_untouched
from tests.sim.test_sweeps import ask, following

FAILURE = Outcome("OOMKilled", 137)


def in_sacct(job):
    return job.modified and (job.modified["derived_exit_code"], job.modified["comment"]["job"])


def answer(script, matches, reply):
    """Returns a function that ends the fault."""
    handle = script.slurm.handle
    script.slurm.handle = lambda *call: reply if matches(*call[:3]) else handle(*call)
    return lambda: setattr(script.slurm, "handle", handle)


@pytest.mark.parametrize("release", [(26, 5, 5), (25, 11, 0)], ids=["by sluid", "by id"])
def test_an_outcome_never_lands_on_the_later_job_of_a_reused_id(release):
    async def main():
        slurm = Slurm({"n1": 8})
        async with following(slurm) as backend:
            backend._slurm.can = replace(backend._slurm.can, release=release)
            for group in ("lost", "kept"):
                await ask(backend, group)
            (lost,), (kept,) = backend.jobs("lost"), backend.jobs("kept")
            await backend.record_outcome(kept, FAILURE)
            assert json.loads(slurm.jobs[kept.id].comment)["exitCode"] == 137
            slurm.wipe()
            other = slurm.submit(NATIVE)
            assert other.id == lost.id

            await backend.record_outcome(lost, FAILURE)

            assert is_untouched(other)
            slurm.end(other, "CANCELLED")
            await asyncio.sleep(60)
            assert not other.modified

    clock.run(main, 0)


def test_a_backlog_waits_out_slurmdbd_and_is_then_written_in_a_few_calls():
    async def steps(script):
        calls = []
        restore = answer(script, lambda _, path, __: "slurmdb/" in path, error(502, 7000))
        for number in range(12):
            script.world.pod(f"p{number}", runs_for=1)
        await script.wait(20)
        assert len(script.jobs("CANCELLED")) == 12

        restore()
        answer(script, lambda method, path, _: "slurmdb/" in path and calls.append(method), None)
        await script.wait(40)

        assert {*map(in_sacct, script.jobs("CANCELLED"))} == {(0, "Completed")}
        assert calls == ["GET", "POST"]

    play(steps)


def test_a_plugin_that_refuses_updates_delays_no_release_and_loses_no_result():
    async def steps(script):
        answer(script, lambda _, __, body: "admin_comment" in (body or {}), error(422, 2002))
        script.world.pod("p", runs_for=1)
        await script.wait(15)

        (job,) = script.jobs("CANCELLED")
        assert job.ended - job.started < 2
        assert in_sacct(job) == (0, "Completed")
        assert json.loads(job.modified["comment"]["administrator"])["exitCode"] == 0

    play(steps)


def test_a_gang_whose_job_slurm_ends_is_recorded_once_its_last_pod_has_stopped():
    async def steps(script):
        script.world.gang("g", 2)
        await script.wait(10)
        (job,) = script.jobs("RUNNING")

        script.world.scancel("g-0")
        await script.wait(30)

        code, comment = in_sacct(job)
        assert (code, comment.rpartition("-")[0]) == (15, "SlurmJobCancelled in g")

    play(steps)


def test_a_pod_that_went_unseen_or_never_ran_gets_no_result():
    async def steps(script):
        script.world.pod("unseen", runs_for=20)
        script.pod("held", job={"priority": "0"})
        await script.wait(10)
        script.world.delete("held")
        script.world.crash(down_for=30)
        await script.wait(20)
        script.world.delete("unseen", force=True)
        await script.wait(90)

        jobs = script.jobs("CANCELLED")
        assert len(jobs) == 2
        assert not any(job.modified or "reason" in job.comment for job in jobs)

    play(steps)


@pytest.mark.parametrize("enabled", [True, False])
def test_the_setting(enabled):
    async def steps(script):
        script.kube.handle = handle = mock.Mock(wraps=script.kube.handle)
        script.world.pod("p", runs_for=1)
        await script.wait(15)
        script.world.delete("p", force=True)
        await script.wait(5)

        (job,) = script.jobs("CANCELLED")
        written = (
            "exitCode" in job.comment,
            bool(job.modified),
            "'Ended'" in str(handle.mock_calls),
        )
        assert written == (enabled,) * 3

    settings = world_module.SETTINGS.model_copy(update={"record_outcomes": enabled})
    with mock.patch.object(world_module, "SETTINGS", settings):
        play(steps)


def test_a_job_keeps_few_ends_however_often_its_members_are_replaced():
    state = _JobState()
    for number in range(100):
        state.add(PodEnd(f"p{number}", FAILURE, (abs(number - 40), 0)), slots=2)
    assert outcome_of_job(state.deleted, 2) == replace(FAILURE, pod="p40")
    for _ in range(100):
        state.add(PodEnd("p", Outcome(COMPLETED, 0)), slots=2)
    assert (len(state.deleted), outcome_of_job(state.deleted, 2).reason) == (3, COMPLETED)

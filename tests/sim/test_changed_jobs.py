"""A site's job_submit plugin, or a federation, makes a new job one that we cannot follow."""

import asyncio

import pytest

from bridge.model.errors import OutcomeUnknownError, RefusedError
from bridge.slurmrest.submit import discarder
from tests.sim import clock
from tests.sim.scripted import play
from tests.sim.slurm import Slurm, error
from tests.sim.test_reused_ids import HELD, NATIVE, TENANTS, meta, reuse_the_id
from tests.sim.test_sweeps import REQUEST, following

EACH_ROUTE = pytest.mark.parametrize(
    "request_", [REQUEST, HELD, TENANTS], ids=["allocate", "submit", "tenant"]
)
OVERWRITTEN = {"admin_comment": "site", "name": "site", "current_working_directory": "/scratch"}
EDITS = {
    "renamed": lambda _: {"admin_comment": "site", "name": "site"},
    "moved": lambda _: {"admin_comment": "site", "current_working_directory": "/scratch"},
    "new command": lambda _: {"admin_comment": "site", "argv": ["site"]},
    "cut early": lambda spec: {**OVERWRITTEN, "admin_comment": spec["admin_comment"][:50]},
    "cut late": lambda spec: {**OVERWRITTEN, "admin_comment": spec["admin_comment"][:-9]},
    "another owner": lambda spec: {
        "admin_comment": spec["admin_comment"].replace('"instance":"', '"instance":"x'),
        "argv": ["site"],
    },
}


def install_plugin(slurm, edit):
    record = slurm._record
    slurm._record = lambda spec: record({**spec, **edit(spec)})


def live(slurm):
    return [job.id for job in slurm.history if not job.ended]


@pytest.mark.parametrize("edit", EDITS)
def test_a_job_whose_record_a_plugin_spoils_is_cancelled_and_its_pod_names_the_plugin(edit):
    async def steps(script):
        install_plugin(script.slurm, EDITS[edit])
        script.pod("p")
        await script.wait(5)
        assert "job_submit plugin" in script.message_of("p")
        await script.wait(45)
        assert {job.state for job in script.slurm.history} == {"CANCELLED"}
        assert "job_submit plugin" in script.message_of("p")

    play(steps)


def test_a_tenants_job_whose_command_a_plugin_replaces_is_cancelled():
    async def main():
        slurm = Slurm({"n1": 8})
        install_plugin(slurm, lambda _: {"argv": ["site"]})
        async with following(slurm) as backend:
            await backend.request(TENANTS, meta("new", TENANTS))
            assert live(slurm) == [job.id for job in backend.jobs("new")] == [2]

    clock.run(main, 0)


@pytest.mark.slow
def test_a_pod_whose_jobs_cannot_be_recognized_stops_asking_and_says_why():
    async def steps(script):
        install_plugin(script.slurm, lambda _: {**OVERWRITTEN, "argv": ["site"]})
        script.pod("p")
        await script.wait(600)
        assert live(script.slurm) == [1, 2]
        assert "job 2 " in script.message_of("p")
        assert "job_submit plugin" in script.message_of("p")

    play(steps)


@pytest.mark.slow
def test_the_pause_stops_waiting_requests_spares_unlike_ones_and_ends(monkeypatch):
    monkeypatch.setattr(discarder, "_PAUSE_SECONDS", 20)

    async def main():
        slurm, unrecognizable = Slurm({"n1": 8}), {**OVERWRITTEN, "argv": ["site"]}
        install_plugin(slurm, lambda spec: unrecognizable if "priority" in spec else {})
        async with following(slurm) as backend:
            flood = (backend.request(HELD, meta(f"g{each}", HELD)) for each in range(500))
            errors = await asyncio.gather(*flood, return_exceptions=True)
            leaked = len(slurm.history)
            assert leaked < 500  # only those that were sent before the second was read
            assert sum(isinstance(each, RefusedError) for each in errors) == 500 - leaked
            await backend.request(REQUEST, meta("unlike"))

            await asyncio.sleep(21)
            for expected in (OutcomeUnknownError, RefusedError):
                with pytest.raises(expected):
                    await backend.request(HELD, meta("later", HELD))

    clock.run(main, 0)


def test_one_reused_id_pauses_nothing():
    async def main():
        slurm = Slurm({"n1": 8})
        async with following(slurm) as backend:
            reuse_the_id(slurm, NATIVE, before="GET job/1")
            with pytest.raises(OutcomeUnknownError):
                await backend.request(HELD, meta("first", HELD))
            await backend.request(HELD, meta("second", HELD))
            assert len(backend.jobs("second")) == 1

    clock.run(main, 0)


def federated():
    slurm = Slurm({"n1": 8})
    slurm._last_id, on_job = 2**26, slurm._job
    slurm._job = lambda method, *rest: (
        error(404, 2017) if method == "GET" else on_job(method, *rest)
    )
    return slurm


@EACH_ROUTE
@pytest.mark.parametrize("changes", [{}, OVERWRITTEN], ids=["no plugin", "plugin"])
def test_a_federated_job_is_cancelled_and_no_other_is_requested(request_, changes):
    async def main():
        slurm = federated()
        install_plugin(slurm, lambda _: changes)
        async with following(slurm) as backend:
            for group in ("first", "second"):
                with pytest.raises(RefusedError, match="is in a federation"):
                    await backend.request(request_, meta(group, request_))
            assert [job.state for job in slurm.history] == ["CANCELLED"]

    clock.run(main, 0)


@EACH_ROUTE
def test_a_federated_job_that_may_be_anothers_is_left_alone(request_):
    async def main():
        slurm = federated()
        async with following(slurm) as backend:
            install_plugin(slurm, lambda _: {**OVERWRITTEN, "argv": ["another's"]})
            with pytest.raises(OutcomeUnknownError):
                await backend.request(request_, meta("new", request_))
            assert live(slurm) == [2**26 + 1]

    clock.run(main, 0)

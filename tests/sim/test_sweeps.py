"""What finds a job that we have lost track of, and what one odd job must not stop."""

import asyncio
import contextlib
import time

import pytest

from bridge.model.errors import OutcomeUnknownError
from bridge.model.job import JobMeta, Phase, Request
from bridge.model.ownership import Owner
from bridge.slurmrest.backend import SlurmBackend
from bridge.slurmrest.tracking.sweeper import Sweeper
from tests.contract.waiting import eventually
from tests.sim import clock
from tests.sim.network import FakeConnection, Network
from tests.sim.slurm import Slurm
from tests.sim.slurm_job import PARTITION
from tests.sim.world import World

REQUEST = Request(name="n", partition=PARTITION, cpus=1, memory_mib=1)


@contextlib.asynccontextmanager
async def following(slurm):
    connection = FakeConnection(slurm, Network(World(0).rng))
    backend = SlurmBackend(
        connection, Owner("i", "c"), fast_path=True, sweep_seconds=9999, signing_key=b"key"
    )
    running = asyncio.create_task(backend.run())
    await backend.wait_for_first_contact()
    yield backend
    running.cancel()


def ask(backend, group):
    return backend.request(REQUEST, JobMeta(group, group, (), REQUEST.spec))


def test_a_sweep_that_is_asked_for_during_one_is_made():
    async def main():
        began = []

        async def sweep():
            began.append(time.monotonic())
            await asyncio.sleep(3)

        sweeper = Sweeper(sweep, 9999)
        running = asyncio.create_task(sweeper.run(lambda: True))
        sweeper.soon()
        await asyncio.sleep(1)
        for _ in range(50):
            sweeper.soon()
        await asyncio.sleep(4)
        assert sweeper.complete_until < began[0] + 1
        await asyncio.sleep(60)
        running.cancel()
        assert (len(began), sweeper.complete_until) == (2, float("inf"))

    clock.run(main, 0)


@pytest.mark.parametrize("earlier", ["ours", "native"])
def test_a_job_whose_reply_is_lost_is_found_though_its_id_and_state_are_not_new(earlier):
    async def main():
        slurm = Slurm({"n1": 8})
        handle = slurm.handle

        def lose_the_jobs_and_the_reply(method, path, body, *user):
            if not path.endswith("/allocate"):
                return handle(method, path, body, *user)
            slurm.wipe()
            handle(method, path, body, *user)
            return 504, {}

        async with following(slurm) as backend:
            if earlier == "ours":
                await ask(backend, "old")
            else:
                job = {"cpus_per_task": 1, "memory_per_node": {"number": 1}}
                handle("POST", "slurm/v0.0.45/job/allocate", {"job": job})
            await asyncio.sleep(12)
            slurm.handle = lose_the_jobs_and_the_reply
            with pytest.raises(OutcomeUnknownError):
                await ask(backend, "new")
            lost_at = time.monotonic()

            await eventually(lambda: backend.searched_at > lost_at + 3)

            assert [(job.id, job.meta.nonce) for job in backend.all_jobs] == [(1, "new")]

    clock.run(main, 0)


def test_a_job_of_ours_that_cannot_be_decoded_holds_up_no_other():
    async def main():
        slurm = Slurm({"n1": 8})
        handle, reads = slurm.handle, []

        def garble_the_first(method, path, body, *user):
            status, reply = handle(method, path, body, *user)
            if path.endswith("/job/1"):
                reads.append(path)
                reply = {"jobs": [{**reply["jobs"][0], "end_time": "soon"}]}
            return status, reply

        async with following(slurm) as backend:
            for group in ("odd", "plain"):
                await ask(backend, group)
            slurm.handle = garble_the_first
            for job in [*slurm.jobs.values()]:
                slurm.end(job, "CANCELLED")
            await asyncio.sleep(20)

            assert backend.outage is None
            assert [backend.jobs(g)[0].phase for g in ("odd", "plain")] == [
                Phase.RUNNING,
                Phase.ENDED,
            ]
            assert 0 < len(reads) <= 5

    clock.run(main, 0)


def test_a_stop_that_meets_a_request_for_a_sweep_still_stops():
    async def main():
        sweeper = Sweeper(lambda: asyncio.sleep(0), 9999)
        running = asyncio.create_task(sweeper.run(lambda: True))
        await asyncio.sleep(1)
        sweeper.soon()
        await asyncio.sleep(0)
        running.cancel()
        await asyncio.sleep(1)
        stopped = running.done()
        running.cancel()
        assert stopped

    clock.run(main, 0)

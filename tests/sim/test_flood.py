"""Hundreds of requests at once, to a Slurm that has room for all and answers slowly."""

import asyncio
import contextlib
import time
from collections import Counter

from bridge.model.job import JobMeta, Request
from bridge.model.ownership import Owner
from bridge.slurmrest.backend import SlurmBackend
from tests.sim import clock
from tests.sim.network import FakeConnection, Network
from tests.sim.slurm import Slurm
from tests.sim.slurm_job import PARTITION
from tests.sim.world import World

COUNT = 400
REQUEST = Request(name="flood", partition=PARTITION, cpus=1, memory_mib=1)


@contextlib.asynccontextmanager
async def flooding(on_write=lambda slurm, paths: None):
    """Yields the backend, and the count of requests by path, which is whole after the block."""
    slurm, paths = Slurm({"n1": 2 * COUNT}), Counter()

    def note(side, method, path, body):
        paths[path.rpartition("/")[2]] += 1
        on_write(slurm, paths)

    connection = FakeConnection(slurm, Network(World(0).rng, note))
    backend = SlurmBackend(connection, Owner("i", "c"), fast_path=True, sweep_seconds=600)
    running = asyncio.create_task(backend.run())
    await backend.wait_for_first_contact()
    names = iter(range(COUNT))

    async def work():
        for name in names:
            await backend.request(REQUEST, JobMeta(f"pod/{name}", str(name), (), REQUEST.spec))

    async with asyncio.timeout(60), asyncio.TaskGroup() as tasks:
        for _ in range(COUNT // 2):
            tasks.create_task(work())
        yield backend, paths
    running.cancel()


def test_our_own_new_jobs_are_not_taken_for_native_ones():
    async def main():
        async with flooding() as (backend, paths):
            pass
        assert paths == {"allocate": COUNT}
        assert len(backend.all_jobs) == COUNT

    clock.run(main, 0)


def test_other_calls_overtake_a_flood():
    async def main():
        async with flooding() as (backend, paths):
            await asyncio.sleep(0.2)
            began = time.monotonic()

            await backend.read_job(1)

            assert time.monotonic() - began < 0.15
            assert 0 < paths["allocate"] < COUNT / 4

    clock.run(main, 0)


def test_a_failed_allocate_calls_off_the_tries_that_have_not_been_sent():
    def snatch_the_rest(slurm, paths):
        if paths == {"allocate": 20}:
            slurm.submit({"cpus_per_task": 2 * COUNT - slurm.used("n1")})
            slurm.tick()

    async def main():
        async with flooding(snatch_the_rest) as (backend, paths):
            pass
        assert paths["allocate"] <= 20 + 16  # twice the connections
        assert len(backend.all_jobs) == COUNT

    clock.run(main, 0)

"""The fakes pass the cases that tests/e2e/test_fakes.py runs on the real daemons."""

import asyncio

import pytest

from tests.sim import clock, contract
from tests.sim.network import FakeApi, FakeConnection, Network
from tests.sim.slurm import Slurm
from tests.sim.slurm_job import PARTITION
from tests.sim.slurmctld import Shape
from tests.sim.world import NODES, Site, World


@pytest.mark.parametrize("case", contract.CASES)
def test_the_fakes_keep_the_contract(case):
    async def main():
        world = World(0, site=Site(dict.fromkeys(NODES, Shape(4, 16000, gpus=2, threads=2)), {}))
        world.kube.listeners.clear()  # no kubelet

        def tick():
            world.slurm.tick()
            asyncio.get_running_loop().call_later(1, tick)

        tick()
        network = Network(world.rng)
        api, connection = FakeApi(world.kube, network), FakeConnection(world.slurm, network)
        await contract.hold(case, contract.Site(api, connection, "ns", PARTITION, list(NODES)))

    clock.run(main, 0)


def job(**more):
    return {"cpus_per_task": 4, "flags": ["EXTERNAL_JOB"], **more}


async def seconds_until_it_starts(slurm, queued):
    for seconds in range(1, 62):
        await asyncio.sleep(1)
        slurm.tick()
        if queued.state == "RUNNING":
            return seconds
    return None


@pytest.mark.parametrize(("flags", "seconds"), [(["EXTERNAL_JOB"], 29), ([], 3)])
def test_only_the_end_of_a_native_job_asks_for_a_pass(flags, seconds):
    async def main():
        slurm = Slurm({"n1": 4})
        first, second = slurm.submit(job(flags=flags)), slurm.submit(job())
        assert await seconds_until_it_starts(slurm, first) == 1
        slurm.end(first, "CANCELLED")
        assert await seconds_until_it_starts(slurm, second) == seconds

    clock.run(main, 0)


@pytest.mark.parametrize(("required", "seconds"), [([], 30), (["n1"], 1)])
def test_a_job_that_waits_stops_the_pass_unless_it_names_its_node(required, seconds):
    async def main():
        slurm = Slurm({"n1": 4, "n2": 2})
        slurm.submit(job())
        slurm.submit(job(required_nodes=required))
        assert await seconds_until_it_starts(slurm, slurm.submit(job(cpus_per_task=1))) == seconds

    clock.run(main, 0)

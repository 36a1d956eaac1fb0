"""The fakes pass the cases that tests/e2e/test_fakes.py runs on the real daemons."""

import asyncio

import pytest

from tests.sim import clock, contract
from tests.sim.links import FakeApi, FakeConnection, Line
from tests.sim.slurm import PARTITION
from tests.sim.world import NODES, World


@pytest.mark.parametrize("case", contract.CASES)
def test_the_fakes_keep_the_contract(case):
    async def main():
        world = World(0)
        world.kube.listeners.clear()  # no kubelet

        def tick():
            world.slurm.tick()
            asyncio.get_running_loop().call_later(1, tick)

        tick()
        line = Line(world.rng)
        api, connection = FakeApi(world.kube, line), FakeConnection(world.slurm, line)
        await contract.hold(case, contract.Site(api, connection, "ns", PARTITION, list(NODES)))

    clock.run(main, 0)

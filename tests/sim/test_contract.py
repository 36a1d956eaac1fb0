"""The Slurm back end keeps the Backend contract on the fake Slurm."""

import asyncio
import random

import pytest

from tests.contract import cases
from tests.contract.slurm import SlurmCluster
from tests.sim import clock
from tests.sim.network import FakeConnection, Network
from tests.sim.slurm import Slurm
from tests.sim.slurm_job import PARTITION
from tests.sim.slurmctld import Shape


def hold(case, nodes, *, external=True):
    async def main():
        slurm, network = Slurm(nodes), Network(random.Random(0))
        slurm.shows_cores = True
        slurm.with_slurmd = set(() if external else nodes)

        def tick():
            slurm.tick()
            asyncio.get_running_loop().call_later(1, tick)

        tick()
        await case(
            SlurmCluster(
                new_connection=lambda: FakeConnection(slurm, network),
                instance="contract",
                partition=PARTITION,
                nodes=[*nodes],
                nodes_are_external=external,
                capabilities={"external_jobs": True, "registration": True},
            )
        )

    clock.run(main, 0)


@pytest.mark.parametrize("case", [*cases.BASICS, *cases.ON_ONE_NODE])
def test_on_one_node(case):
    hold(case, {"n1": Shape(2, 4000)})


@pytest.mark.parametrize("case", cases.ON_THREE_NODES)
def test_on_three_nodes(case):
    hold(case, dict.fromkeys(("n1", "n2", "n3"), Shape(4, 16000, threads=2)))


def test_a_shrink_on_nodes_with_slurmd():
    nodes = dict.fromkeys(("n1", "n2", "n3"), Shape(4, 16000))
    hold(cases.a_job_releases_the_nodes_that_it_safely_can, nodes, external=False)

"""The real daemons pass the cases that the simulation's fakes are held to."""

import pytest

from bridge import connections
from bridge.config import Settings
from tests.sim import contract


@pytest.mark.parametrize("case", contract.CASES)
async def test_the_lab_keeps_the_contract(case, lab, pods, pool, name, monkeypatch):
    nodes = pool(3, cpus=4, memory_mib=16000, gpus=2, threads=2)
    for key in ("KUBECONFIG", "SLURM_JWT_FILE"):
        monkeypatch.setenv(key, lab.environment()[key])
    async with connections.connect(Settings(slurm_rest_api=lab.slurm.url)) as (api, factories):
        connection = factories[""]._connection
        await contract.hold(case, contract.Site(api, connection, name, name, nodes))

"""Whether native jobs wait for a job's nodes, and what it costs to find out."""

import asyncio

from bridge.model.job import Phase
from tests.contract.jobs import ask, plain, reaches
from tests.sim.network import FakeConnection
from tests.sim.slurm import Slurm
from tests.sim.test_contract import hold


def test_pending_jobs_are_read_only_on_demand_and_within_a_budget(monkeypatch):
    reads, send = [], FakeConnection._send

    def counting(self, method, path, *rest):
        reads.extend([path] * (method == "GET" and "/job/" in path and not path.endswith("/1")))
        return send(self, method, path, *rest)

    async def case(cluster):
        async with cluster.backend() as backend:
            await ask(backend, plain(cluster))
            running = await reaches(backend, Phase.RUNNING)
            await asyncio.sleep(400)  # past the search for a former leader's last request
            for _ in range(30):
                await cluster.submit_native()
            monkeypatch.setattr(FakeConnection, "_send", counting)
            await asyncio.sleep(30)
            assert reads == []
            answers = []
            for _ in range(20):
                answers.append(backend.others_wait_for(running))
                await asyncio.sleep(1)
            assert (answers[:15], answers[-1]) == ([True] * 15, False)
            await asyncio.sleep(60)
            assert len(reads) <= 2 * 25

    hold(case, {"n1": 2})


def test_a_job_that_waits_in_another_partition_does_not_count(monkeypatch):
    view = Slurm._view

    def elsewhere(self, job):
        return view(self, job) | ({} if job.comment else {"partition": "other"})

    async def case(cluster):
        async with cluster.backend() as backend:
            await ask(backend, plain(cluster, cpus=2))
            running = await reaches(backend, Phase.RUNNING)
            await cluster.unhold(await cluster.submit_native())
            await backend.refresh()
            assert backend.others_wait_for(running)
            await asyncio.sleep(2)
            assert not backend.others_wait_for(running)

    monkeypatch.setattr(Slurm, "_view", elsewhere)
    hold(case, {"n1": 2})

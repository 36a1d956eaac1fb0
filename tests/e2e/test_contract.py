"""The client against each version of the API that the real slurmrestd serves."""

import asyncio
import contextlib
from dataclasses import replace

import pytest

from bridge.model.errors import RefusedError
from bridge.model.inventory import NodeDefinition
from bridge.model.job import JobMeta, Phase, Request
from bridge.model.resources import Gres, Size
from bridge.slurmrest.api.connection import VERSIONS, Connection
from bridge.slurmrest.api.token import Token
from bridge.slurmrest.backend import SlurmBackend
from bridge.slurmrest.jobs.ownership import Owner
from tests.e2e.harness.slurm import OLD
from tests.sim.contract import eventually

pytestmark = pytest.mark.core

HELD = Request(name="contract", partition="slurm-bridge", cpus=1, memory_mib=64, priority=0)


@pytest.fixture(params=["v0.0.42"] if OLD else VERSIONS)
def version(request):
    return request.param


@pytest.fixture
def client(lab, slurm, version, name):
    @contextlib.asynccontextmanager
    async def connect():
        connection = Connection(lab.slurm.url, Token(lab.environment()), version=version)
        allocator = SlurmBackend(connection, Owner(name, "c"), fast_path=True, sweep_seconds=600)
        following = asyncio.create_task(allocator.run())
        try:
            await eventually(lambda: allocator.outage is None)
            yield allocator
        finally:
            following.cancel()
            await asyncio.wait([following])
            await connection.close()

    yield connect
    for job_id in slurm.ids(name):
        slurm.cancel(job_id)
    slurm.undo_bridges_drains()


async def ask(allocator, request):
    await allocator.request(request, JobMeta("group", "nonce", (), request.spec))
    return max(allocator.jobs("group"), key=lambda job: job.id)


def reaches(allocator, phase):
    return eventually(lambda: next((j for j in allocator.jobs("group") if j.phase is phase), None))


async def test_a_job_is_queued_amended_found_again_run_and_released(client, slurm, version):
    async with client() as allocator:
        job = await ask(allocator, HELD)
        assert (job.phase, job.partition) == (Phase.PENDING, "slurm-bridge")
        for excluded in (("h1",), ()):
            assert (
                await allocator.update(job, replace(HELD, time_limit=9, excluded=excluded))
                == "done"
            )
            assert slurm.job(job.id)["excluded_nodes"] == "".join(excluded)
            (job,) = allocator.jobs("group")
    async with client() as allocator:
        assert [each.meta for each in allocator.jobs("group")] == [job.meta]
        slurm.release(job.id)
        job = await reaches(allocator, Phase.RUNNING)
        assert (job.shares, len(job.resource_ids["h1"].cores)) == ({"h1": Size(1, 64)}, 1)
        assert job.end_time
        assert await allocator.update(job, replace(HELD, time_limit=9, account="x")) == "too late"
        found = slurm.job(job.id)
        assert ("EXTERNAL_JOB" in found["flags"]) == (version != "v0.0.42")
        await allocator.release(job)
        await allocator.release(job)
        assert slurm.state(job.id) == "CANCELLED"
        assert await allocator.read_job(job.id + 9999) is None


async def test_members_pack_and_an_ending_is_noticed(client, slurm):
    async with client() as allocator:
        await ask(allocator, replace(HELD, priority=None, members=2, packed=True))
        job = await reaches(allocator, Phase.RUNNING)
        assert job.shares == {"h1": Size(2, 128)}
        slurm.cancel(job.id)
        assert (await reaches(allocator, Phase.ENDED)).state == "CANCELLED"


async def test_a_refusal_is_told_from_a_failure(client):
    async with client() as allocator:
        for mistake in ({"partition": "none"}, {"licenses": "none:1"}, {"user": "nobody-at-all"}):
            with pytest.raises(RefusedError):
                await ask(allocator, replace(HELD, **mistake))


async def test_nodes_are_read_and_drained(client):
    async with client() as allocator:
        fleet = allocator.nodes
        machine = fleet.inventory.machines["h1"]
        assert (machine.size, machine.external, machine.ours) == (Size(2, 4000), False, False)
        await fleet.drain("h1", "a cause")
        assert (fleet.status("h1").our_cause, fleet.status("h1").taken_out) == ("a cause", False)
        await fleet.drain("h1", None)
        assert not fleet.inventory.machines["h1"].drained
        await fleet.read("nonesuch")
        assert fleet.status("nonesuch") is None


async def test_a_node_is_created_and_deleted_where_the_version_can(client, version, name):
    gpus = (Gres("gpu", "b", 2), Gres("gpu", "a", 1))
    definition = NodeDefinition(
        name=name, address="127.0.0.1", cpus=4, threads=2, memory_mib=99, gres=gpus,
        indexed=frozenset({"gpu"}), features=frozenset({"simulated"}),
    )  # fmt: skip
    async with client() as allocator:
        fleet = allocator.nodes
        assert fleet.inventory.capabilities.registration == (version >= "v0.0.44")
        if fleet.inventory.capabilities.registration:
            await fleet.create(definition)
            made = fleet.inventory.machines[name]
            await fleet.delete(name)
            assert (made.size, made.gres, made.ours) == (Size(4, 99, 3), gpus, True)
            assert (made.external, made.features) == (True, definition.features)
            assert name not in fleet.inventory.machines

"""The search for edits of native jobs, against a server that is slow to list."""

import asyncio

import httpx
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from bridge.slurmrest.api import wire
from bridge.slurmrest.api.connection import Connection
from bridge.slurmrest.api.token import Token
from bridge.slurmrest.tracking.native_edits import NativeEdits
from tests.sim import clock
from tests.unit.test_slurmrest import JWT


async def test_a_list_takes_no_connection_that_pods_wait_for():
    asked, answer = asyncio.Event(), asyncio.Event()

    async def serve(request):
        if request.path.endswith("/jobs/"):
            asked.set()
            await answer.wait()
        return web.json_response({"jobs": []})

    async with RawTestServer(serve) as server, asyncio.timeout(10):
        slurm = Connection(str(server.make_url("")), Token({"SLURM_JWT": JWT}), connections=1)
        search = asyncio.create_task(NativeEdits(slurm).find())
        await asked.wait()

        assert (await slurm.call("GET", "jobs/state/", wire.JobStates)).jobs == []
        answer.set()
        assert await search == []
        await slurm.close()


def test_a_slow_list_is_not_taken_for_a_rate_limit():
    async def send(_method, path, *_):
        await asyncio.sleep(11)
        return httpx.Response(200, json={"jobs": []})

    async def main():
        slurm = Connection("http://slurm.invalid", Token({"SLURM_JWT": JWT}))
        slurm.acts_for_others, slurm._send = False, send
        await NativeEdits(slurm).find()
        assert not slurm.is_throttled()
        await slurm.call("GET", "jobs/state/", wire.JobStates)
        assert slurm.is_throttled()

    clock.run(main, 0)

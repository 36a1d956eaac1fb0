"""The search for edits of native jobs, against a server that is slow to list."""

import asyncio

from aiohttp import web
from aiohttp.test_utils import RawTestServer

from bridge.slurmrest.api import wire
from bridge.slurmrest.api.connection import Connection
from bridge.slurmrest.api.token import Token
from bridge.slurmrest.tracking.native_edits import NativeEdits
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

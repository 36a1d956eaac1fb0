"""Slurm, fake or real, as the cluster of the contract's cases."""

import contextlib
import json
from collections.abc import Callable
from dataclasses import dataclass

from bridge.config import Settings
from bridge.model.errors import NotSentError, OutcomeUnknownError
from bridge.model.job import Request
from bridge.slurmrest.api import wire
from bridge.slurmrest.factory import SlurmFactory
from bridge.slurmrest.jobs.job_mapping import describe
from tests.contract.cluster import Cluster


class _Anything(wire.Reply, extra="allow"):
    pass


@dataclass(kw_only=True)
class SlurmCluster(Cluster):
    new_connection: Callable

    def connect(self):
        connection = self.new_connection()
        connection.cluster, send = self.name, connection._send

        async def send_with_faults(method, path, body, user):
            if self.unreachable:
                raise NotSentError("unreachable")
            response = await send(method, path, body, user)
            if self.loses_the_reply_to_a_request and path.endswith(("submit", "allocate")):
                await response.aclose()
                raise OutcomeUnknownError("lost")
            return response

        connection._send = send_with_faults
        return SlurmFactory(connection, Settings())

    @contextlib.asynccontextmanager
    async def _admin(self):
        connection = self.new_connection()
        try:
            yield connection
        finally:
            await connection.close()

    async def _call(self, method, route, body=None):
        async with self._admin() as connection:
            return (await connection.call(method, route, _Anything, body=body)).model_extra

    async def _job(self, job_id):
        return (await self._call("GET", f"job/{job_id}"))["jobs"][0]

    async def submit_native(self, record=""):
        held = Request(name="native", partition=self.partition, cpus=1, memory_mib=8, priority=0)
        job = describe(held, record, external=self.capabilities["external_jobs"])
        return (await self._call("POST", "job/submit", {"job": job}))["job_id"]

    async def submit_adoptable(self, pods):
        return await self.submit_native(json.dumps({"pods": pods}))

    async def unhold(self, job_id):
        await self._call("POST", f"job/{job_id}", {"hold": False})

    async def cancel(self, job_id):
        await self._call("DELETE", f"job/{job_id}")

    async def make_record_later(self, job_id):
        record = (await self._job(job_id))["admin_comment"].replace(":1,", ":2,", 1)
        await self._call("POST", f"job/{job_id}", {"admin_comment": record})

    async def state(self, job_id):
        return (await self._job(job_id))["job_state"][0]

    async def excluded_nodes(self, job_id):
        return tuple(filter(None, (await self._job(job_id))["excluded_nodes"].split(",")))

    async def is_external(self, job_id):
        return "EXTERNAL_JOB" in (await self._job(job_id))["flags"]

"""A real Flux instance as the cluster of the contract's cases."""

import asyncio
import base64
import json
from dataclasses import dataclass

from bridge.config import Settings
from bridge.flux.factory import FluxFactory
from lab.flux import Flux
from tests.contract.cluster import Cluster

_STATES = {"CANCELED": "CANCELLED", "RUN": "RUNNING", "PRIORITY": "PENDING", "SCHED": "PENDING"}


def rewrite_signed(flux, job_id, change):
    """Pass the header and the jobspec of a job's stored J through `change`."""
    key = f"{flux.run('job', 'id', '--to=kvs', job_id)}.J"
    *parts, signature = flux.run("kvs", "get", "--raw", key).rstrip("\0").split(".")
    parts = change(*(base64.b64decode(each).decode() for each in parts))
    signed = ".".join((*(base64.b64encode(each.encode()).decode() for each in parts), signature))
    flux.run("kvs", "put", "--raw", f"{key}=-", stdin=signed)


@dataclass(kw_only=True)
class FluxCluster(Cluster):
    flux: Flux
    uri: str = ""  # of a Relay that takes its faults from this
    executor: str = "auto"
    nodes_are_external: bool = False
    updates_in_place: bool = False
    counts_memory: bool = False

    def connect(self):
        clusters = [{"name": self.name, "fluxUri": self.uri, "fluxExecutor": self.executor}]
        return FluxFactory(Settings(clusters=clusters).by_cluster[self.name])

    async def _run(self, *args):
        return await asyncio.to_thread(self.flux.run, *args)

    async def submit_native(self, record=""):
        job_id = await self._run("submit", "--urgency=0", "sleep", "600")
        return int(await self._run("job", "id", job_id))

    async def submit_adoptable(self, pods):
        return None

    async def unhold(self, job_id):
        await self._run("job", "urgency", job_id, "default")

    async def cancel(self, job_id):
        await self._run("cancel", job_id)

    async def make_record_later(self, job_id):
        def later(header, text):
            user = (jobspec := json.loads(text))["attributes"]["user"]
            user["slurm-bridge"] = user["slurm-bridge"].replace(":1,", ":2,", 1)
            return header, json.dumps(jobspec)

        await asyncio.to_thread(rewrite_signed, self.flux, job_id, later)

    async def state(self, job_id):
        if (state := await self._run("jobs", "-no", "{status}", job_id)) == "CLEANUP":
            await self._run("job", "wait-event", "--timeout=30", job_id, "clean")
            return await self.state(job_id)
        return _STATES.get(state, state)

    async def excluded_nodes(self, job_id):
        raise NotImplementedError("only a cluster that updates jobs in place is asked")

    async def is_external(self, job_id):
        return True  # no shell runs there

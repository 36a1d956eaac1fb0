"""Finds the jobs that hold the nodes for which pods wait, as far as the caller may see them."""

import asyncio
import contextlib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from bridge.client.access import Access
from bridge.client.explainer import Explainer, Explanation
from bridge.client.native_jobs import NotMirroredError, mirrored_anywhere
from bridge.client.pod_clusters import in_cluster
from bridge.model.command_queries import CommandQueries, Overview
from bridge.model.errors import BridgeError
from bridge.model.native_job import NativeJob
from bridge.model.pod import Pod
from bridge.model.reasons.queued import queue_status
from bridge.model.text import counted

_FOR_NODES = ("", "Resources", "Priority")
_LIST_SECONDS = 10  # Slurm cannot list jobs by node, and takes about 4 s for a thousand


def _busy_nodes(found: Explanation, view: Overview) -> set[str]:
    """Those that the pods could use, unless there is room for them."""
    fits = {fit.partition: fit.fits for fit in found.partitions if fit.requested}
    waits = {name for name, each in fits.items() if each == "later" and "now" not in fits.values()}
    return {
        name
        for name, node in view.nodes.items()
        if node.used.cpus and name not in found.excluded and waits & {*node.machine.partitions}
    }


class Holders:
    """It asks each cluster at most once, however many pods a manifest has."""

    def __init__(self, access: Access, explainers: Mapping[str, Explainer]) -> None:
        self._access, self._explainers = access, explainers
        self._running: dict[str, list[NativeJob] | None] = {}

    async def _on_nodes(self, own: Access, nodes: set[str], notes: list[str]) -> list[NativeJob]:
        async def ask(_: Access, queries: CommandQueries) -> list[NativeJob]:
            return await queries.jobs("running")

        if not nodes:
            return []
        if own.cluster not in self._running:
            self._running[own.cluster] = None
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_LIST_SECONDS):
                    self._running.update(await own.ask(ask))
        where = f" in {own.cluster}" if own.cluster else ""
        if (running := self._running[own.cluster]) is None:
            raise BridgeError(f"the jobs{where} could not be listed within {_LIST_SECONDS} s")
        jobs = [job for job in running if job.hosts & nodes]
        if hidden := nodes.difference(*(job.hosts for job in jobs)):
            notes.append(f"Jobs that you may not see hold {counted(len(hidden), 'node')}{where}.")
        return jobs

    async def _in_partitions(
        self, pod: Pod, cluster: str, partitions: Collection[str], notes: list[str]
    ) -> list[NativeJob]:
        """Without the back end, only a job's partition tells whether it is in the way."""
        try:
            jobs = await mirrored_anywhere(self._access, pod.namespace)
        except NotMirroredError:
            return []
        running = (job for job in jobs if job.live and not job.is_pending)
        if found := [j for j in running if j.cluster == cluster and j.partition in partitions]:
            notes.append("Of the jobs that hold nodes, only the SlurmJobs that you may list show.")
        return found

    async def _in_cluster(self, part: Explanation, pod: Pod, notes: list[str]) -> list[NativeJob]:
        cluster = part.cluster or ""
        if (explainer := self._explainers.get(cluster)) and explainer.view:
            return await self._on_nodes(explainer.access, _busy_nodes(part, explainer.view), notes)
        queue = queue_status(in_cluster(cluster, pod) if cluster else pod)
        if queue is None or queue.reason not in _FOR_NODES:
            return []
        return await self._in_partitions(pod, cluster, queue.partition.split(","), notes)

    async def add_to(self, found: Explanation, pods: Sequence[Pod]) -> Explanation:
        """The jobs that will end first come first."""
        if found.problem or (pod := next((each for each in pods if each.unbound), None)) is None:
            return found
        jobs, notes = list[NativeJob](), list[str]()
        for part in found.clusters or [found]:
            try:
                jobs += await self._in_cluster(part, pod, notes)
            except BridgeError as error:
                notes.append(f"What holds the nodes is not shown: {str(error).rstrip('.')}.")
        jobs.sort(key=lambda job: (job.end_time or float("inf"), job.cluster, job.id))
        return replace(found, holders=jobs, notes=[*found.notes, *dict.fromkeys(notes)])

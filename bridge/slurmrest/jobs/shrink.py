"""Takes nodes out of a running job.

The usual way is an update that lists the nodes to keep. slurmctld then tells the slurmd of each
dropped node, and repeats that every minute until it answers. An external node never does, and so
turns NOT_RESPONDING again even after it has been registered anew. It leaves the job in another
way, which sends no message: a job with `--no-kill` runs on without a node that is set DOWN.
"""

from collections.abc import Collection
from dataclasses import replace

from bridge.model.inventory import Inventory
from bridge.model.job import Job, JobMeta, Phase, Request
from bridge.slurmrest.api import wire
from bridge.slurmrest.api.connection import Connection
from bridge.slurmrest.nodes.slurm_nodes import SlurmNodes
from bridge.slurmrest.tracking.tracker import Tracker


def _can_bounce_nodes(inventory: Inventory) -> bool:
    return inventory.capabilities.shrinks and inventory.capabilities.undrains_external


def with_no_kill(meta: JobMeta, request: Request, inventory: Inventory | None) -> JobMeta:
    """Marks a gang's job that may get external nodes of ours. Only a new job can have the flag.

    A node that goes down would end the other components of a heterogeneous job all the same.
    """
    several = request.members > 1 and (request.packed or request.max_nodes > 1)
    can_shrink = not (request.others or request.required or request.sharing == "node")
    if not (several and can_shrink) or inventory is None:
        return meta
    partitions = request.partition.split(",")
    ours = any(each.ours and each.serves(partitions) for each in inventory.machines.values())
    return replace(meta, no_kill=ours and _can_bounce_nodes(inventory))


def _removable(job: Job | None, nodes: Collection[str]) -> set[str]:
    """Those of `nodes` that it can lose now. Each component keeps at least one."""
    if job is None or job.phase is not Phase.RUNNING:
        return set()
    removable = set(job.removable.intersection(nodes))
    for shares in job.components.values() or (job.shares,):
        if shares and removable.issuperset(shares):
            removable.remove(next(iter(shares)))
    return removable


class Shrinker:
    def __init__(self, slurm: Connection, tracker: Tracker, nodes: SlurmNodes) -> None:
        self._slurm = slurm
        self._tracker = tracker
        self._nodes = nodes

    async def shrink(self, job: Job, nodes: Collection[str]) -> None:
        inventory = self._nodes.inventory
        if inventory is None or not inventory.capabilities.shrinks:
            return
        if any(map(self._nodes.is_exclusive_partition, job.partition.split(","))):
            return  # the job is exclusive too, which it does not show from v0.0.45
        known = _removable(job, nodes) & inventory.machines.keys()
        machines = [inventory.machines[name] for name in sorted(known)]
        if with_slurmd := [each.name for each in machines if not each.external]:
            await self._update(job, with_slurmd)
        if job.meta.no_kill and _can_bounce_nodes(inventory):
            for machine in machines:
                if machine.ours and self._nodes.seems_free_to_bounce(machine.name):
                    await self._bounce(job, machine.name)

    async def _update(self, job: Job, nodes: Collection[str]) -> None:
        # An update takes no sluid, and by a reused id it would shrink another's job.
        current = await self._tracker.reread(job)
        if current is None or not (dropped := _removable(current, nodes)):
            return
        for job_id, shares in (current.components or {current.id: current.shares}).items():
            if not dropped.isdisjoint(shares):
                body = {"required_nodes": [name for name in shares if name not in dropped]}
                await self._slurm.call("POST", "job/", wire.Updated, item=job_id, body=body)
        await self._tracker.read(job.id)

    async def _bounce(self, job: Job, name: str) -> None:
        def is_our_only_job() -> bool:
            return self._tracker.cache.usage.get(name) == job.shares[name]

        async def holds_it() -> bool:
            return bool(_removable(await self._tracker.reread(job), [name])) and is_our_only_job()

        may_go = is_our_only_job() and await holds_it()
        if may_go and await self._nodes.bounce(name, job.shares[name], holds_it):
            await self._tracker.read(job.id)

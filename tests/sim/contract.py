"""Cases that must hold for the fakes and for the real daemons alike."""

import asyncio
from dataclasses import dataclass, replace

import pytest

from bridge.k8s import decode, reads
from bridge.k8s.api import Api, ConflictError, NotFoundError
from bridge.k8s.cache import Cache
from bridge.k8s.writes import Writer
from bridge.model.errors import RefusedError
from bridge.model.gres import DEFAULT_TABLE
from bridge.model.job import Claim, Phase, Placeholder, Request
from bridge.model.pod import Waiting
from bridge.slurmrest import jobs, wire
from bridge.slurmrest.allocator import SlurmAllocator
from bridge.slurmrest.comment import Owner
from bridge.slurmrest.connection import Connection


@dataclass
class Site:
    """It has three idle external nodes of 4 CPUs, with no kubelet, in one partition."""

    api: Api
    connection: Connection
    name: str  # of a namespace, and of a scheduler
    partition: str
    nodes: list


async def eventually(check):
    async with asyncio.timeout(40):
        while not (value := check()):  # noqa: ASYNC110
            await asyncio.sleep(0.05)
    return value


async def pods_are_patched_bound_and_deleted(site, tasks):
    cache = Cache(site.api, [site.name], DEFAULT_TABLE)
    writer, folder = Writer(site.api, cache), f"/api/v1/namespaces/{site.name}/pods"
    tasks.append(asyncio.create_task(cache.run()))
    await cache.synced()

    async def create(name, scheduler=site.name, **more):
        spec = {"schedulerName": scheduler, "terminationGracePeriodSeconds": 9, **more}
        spec["containers"] = [{"name": "c", "image": "i"}]
        made = decode.pod(
            await site.api.call("POST", folder, {"metadata": {"name": name}, "spec": spec})
        )
        return await eventually(
            lambda: cache.pods.get(made.uid) or cache.foreign_pods.get(made.uid)
        )

    pod, unbound = await create("p"), await create("unbound")
    node = next(each for each in cache.nodes.all if each.name == site.nodes[0])
    await writer.publish(pod, Placeholder(1, "n"), Waiting("A", "b"))
    for stale in (writer.publish(pod, None, None), writer.bind(pod, node, 0, "")):
        with pytest.raises(ConflictError):
            await stale
    await writer.publish(cache.pods.get(pod.uid), None, None)
    pod = cache.pods.get(pod.uid)
    assert (pod.placeholder, pod.waiting) == (None, Waiting("A", "b"))
    await writer.bind(pod, node, 0, "", dry_run=True)
    await writer.bind(pod, node, 0, "")
    await eventually(lambda: cache.pods.get(pod.uid).node)
    for each in (pod, unbound):
        await writer.evict(cache.pods.get(each.uid), "A", "b")
    going = await reads.find_pod(site.api, pod.member)
    assert (going.terminating, going.deletion_grace, going.waiting) == (True, 9, None)
    await eventually(lambda: cache.pods.get(unbound.uid) is None)
    with pytest.raises(NotFoundError):
        await writer.publish(unbound, None, None)
    foreign = await create("foreign", "other", nodeName=node.name)
    done = {"status": {"phase": "Succeeded"}}
    await site.api.call(
        "PATCH", f"{folder}/foreign/status", done, content_type="application/merge-patch+json"
    )
    await eventually(lambda: cache.foreign_pods.get(foreign.uid) is None)


async def jobs_pack_queue_and_end(site, tasks):
    owner = Owner(site.name, "c")
    slurm = SlurmAllocator(site.connection, owner, fast_path=False, sweep_seconds=600)
    tasks.append(asyncio.create_task(slurm.run()))
    await eventually(lambda: slurm.trouble is None)
    plain = Request(name="n", partition=site.partition, cpus=2, memory_mib=8)

    async def ask(group, request, phase):
        await slurm.request(request, Claim(group, group, (), request.terms))
        return await eventually(
            lambda: next((j for j in slurm.jobs(group) if j.phase is phase), None)
        )

    packed = replace(plain, members=3, packed=True, excluded=(site.nodes[0],), time_limit=2)
    first = await ask("first", packed, Phase.RUNNING)
    assert sorted(share.cpus for share in first.shares.values()) == [2, 4]
    assert (site.nodes[0] in first.shares, first.end_time - first.start_time) == (False, 120)
    assert await slurm.amend(first, replace(packed, account="x")) == "too late"
    wide = replace(plain, cpus=4, min_nodes=3, max_nodes=3)
    body = {"job": {**jobs.describe(wide, "", external=True), "immediate": True}}
    with pytest.raises(RefusedError):
        await site.connection.call("POST", "job/allocate", wire.Created, body=body)
    second = await ask("second", wide, Phase.PENDING)
    assert await slurm.amend(second, replace(wide, time_limit=5)) == "done"
    for _ in range(2):
        await slurm.release(first)
    await eventually(lambda: slurm.jobs("second")[0].phase is Phase.RUNNING)
    assert (await slurm.observe(first.id)).state == "CANCELLED"
    assert await slurm.observe(first.id + 9999) is None
    async with asyncio.timeout(40):
        while await slurm.fate(first.id, "first") != "CANCELLED":  # noqa: ASYNC110
            await asyncio.sleep(0.2)
    assert await slurm.fate(second.id, "second") is None
    await slurm.fleet.drain(site.nodes[0], "why")
    assert slurm.fleet.status(site.nodes[0]).our_cause == "why"
    await slurm.fleet.read("nonesuch")


CASES = (pods_are_patched_bound_and_deleted, jobs_pack_queue_and_end)


async def hold(case, site):
    tasks = []
    try:
        await case(site, tasks)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

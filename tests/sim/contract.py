"""Calls to the API server and slurmrestd, which the fakes must answer as the real daemons do."""

import asyncio
import time
from dataclasses import dataclass

import pytest

from bridge.k8s import decode, reads
from bridge.k8s.api import Api, ConflictError, NotFoundError
from bridge.k8s.cache import Cache
from bridge.k8s.writes import Writer
from bridge.model.errors import RefusedError
from bridge.model.gres import DEFAULT_TABLE
from bridge.model.job import JobRef, Request
from bridge.model.pod import Taint, Waiting
from bridge.model.resources import Size
from bridge.slurmrest.api import wire
from bridge.slurmrest.api.connection import Connection
from bridge.slurmrest.jobs import job_mapping
from bridge.slurmrest.nodes import node_mapping
from tests.contract.waiting import eventually


@dataclass
class Site:
    """It has three idle external nodes with no kubelet, in one partition.

    Each has 2 cores of 2 threads, 16,000 MiB and 2 GPUs.
    """

    api: Api
    connection: Connection
    name: str  # of a namespace, and of a scheduler
    partition: str
    nodes: list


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
    await writer.set_status(pod, JobRef(1, "n"), Waiting("A", "b"))
    for stale in (writer.set_status(pod, None, None), writer.bind(pod, node, 0, "")):
        with pytest.raises(ConflictError):
            await stale
    await writer.set_status(cache.pods.get(pod.uid), None, None)
    pod = cache.pods.get(pod.uid)
    assert (pod.job_ref, pod.waiting) == (None, Waiting("A", "b"))
    for key in ("first", "second"):
        await writer.tolerate(pod, Taint(key, "", "NoSchedule"))
        with pytest.raises(ConflictError):
            await writer.tolerate(pod, Taint("stale", "", "NoSchedule"))
        pod = cache.pods.get(pod.uid)
    assert [each.key for each in pod.needs.tolerations][-2:] == ["first", "second"]
    await writer.bind(pod, node, 0, "", dry_run=True)
    await writer.bind(pod, node, 0, "")
    await eventually(lambda: cache.pods.get(pod.uid).node)
    for each in (pod, unbound):
        await writer.evict(cache.pods.get(each.uid), "A", "b")
    going = await reads.find_pod(site.api, pod.member)
    assert (going.terminating, going.deletion_grace, going.waiting) == (True, 9, None)
    await eventually(lambda: cache.pods.get(unbound.uid) is None)
    with pytest.raises(NotFoundError):
        await writer.set_status(unbound, None, None)
    foreign = await create("foreign", "other", nodeName=node.name)
    done = {"status": {"phase": "Succeeded"}}
    await site.api.call(
        "PATCH", f"{folder}/foreign/status", done, content_type="application/merge-patch+json"
    )
    await eventually(lambda: cache.foreign_pods.get(foreign.uid) is None)


class _Anything(wire.Reply, extra="allow"):
    pass


class _Rest:
    """Calls to slurmrestd as they are, with none of the bridge's logic."""

    def __init__(self, site):
        self._site = site

    async def call(self, method, route, body=None, **options):
        reply = await self._site.connection.call(method, route, _Anything, body=body, **options)
        return reply.model_extra

    async def create(self, route, user=None, **fields):
        request = Request(name="n", partition=self._site.partition, cpus=1, memory_mib=8)
        job = {**job_mapping.describe(request, "", external=True), "immediate": route == "allocate"}
        del job["admin_comment"]
        reply = await self.call("POST", f"job/{route}", {"job": job | fields}, user=user)
        return await self.job(reply["job_id"])

    async def job(self, job_id):
        return (await self.call("GET", f"job/{job_id}"))["jobs"][0]

    async def cancel(self, *names):
        body = {"jobs": [*map(str, names)], "signal": "SIGKILL", "flags": ["FULL_JOB"]}
        status = (await self.call("DELETE", "jobs/", body))["status"]
        return {int(each["step_id"]): each["error"]["code"] for each in status}


async def _refusal(call):
    with pytest.raises(RefusedError) as refused:
        await call
    return refused.value.code


async def _until(read):
    async with asyncio.timeout(20):
        while not await read():  # noqa: ASYNC110
            await asyncio.sleep(0.1)


def _number(value):
    return {"set": True, "number": value}


async def a_users_job_is_allocated_updated_and_cancelled(site, _):
    await site.connection.discover()
    slurm, began, mark = _Rest(site), int(time.time()), f"/{site.name}"
    assert await _refusal(slurm.create("allocate", "alice", admin_comment="c")) == 2002
    job = await slurm.create(
        "allocate",
        "alice",
        argv=[mark],
        current_working_directory=mark,
        priority=_number(77),
        comment="new",
    )
    assert job["comment"] == "new"
    assert job["priority"]["number"] != 77
    assert job["submit_time"]["number"] >= began
    job_id, route = job["job_id"], f"job/{job['job_id']}"
    for body in ({}, {"admin_comment": "c", "comment": ""}, {"user_id": "alice"}):
        await slurm.call("POST", route, body)
    as_the_user = {"user_id": str(job["user_id"]), "admin_comment": "d"}
    assert await _refusal(slurm.call("POST", route, as_the_user)) == 2002
    job = await slurm.job(job_id)
    shown = ("job_state", "user_name", "command", "current_working_directory", "admin_comment")
    assert [job[key] for key in shown] == [["RUNNING"], "alice", mark, mark, "c"]
    assert job["comment"] == ""

    other = (await slurm.create("allocate"))["job_id"]
    failures = await slurm.cancel(job["step_id"]["sluid"], other, other + 9999)
    assert failures == {other + 9999: 2017}
    for each in (job_id, other):
        assert (await slurm.job(each))["job_state"] == ["CANCELLED"]
    assert await slurm.cancel(other) == {other: 2021}
    assert await _refusal(slurm.call("POST", route, {})) == 2084

    async def is_in_the_accounts():
        query = f"jobs/?users=alice&start_time={began - 1}&end_time={began + 60}"
        found = (await slurm.call("GET", query, service="slurmdb"))["jobs"]
        records = [(r["job_id"], r["working_directory"], r["time"]["submission"]) for r in found]
        return (job_id, mark, job["submit_time"]["number"]) in records

    await _until(is_in_the_accounts)
    sluid = job["step_id"]["sluid"]
    assert await _refusal(slurm.call("POST", f"job/{sluid}", {})) == 2017
    assert await _refusal(slurm.call("POST", f"job/{sluid}", {"step_id": {"sluid": sluid}})) == 2084

    async def ended_record():
        found = (await slurm.call("GET", f"jobs/?step={sluid}", service="slurmdb"))["jobs"]
        return next((each for each in found if each["state"]["current"] == ["CANCELLED"]), None)

    await _until(ended_record)
    change = {"job_id_list": [sluid], "job_rec": {"comment": {"job": "Completed"}}}
    await slurm.call("POST", "jobs/", change, service="slurmdb")
    assert (await ended_record())["comment"]["job"] == "Completed"
    assert (await slurm.call("GET", "conf"))["slurm_conf"]["MinJobAge"] > 0


async def resources_and_rank_decide_what_starts(site, _):
    await site.connection.discover()
    slurm, there = _Rest(site), {"required_nodes": [site.nodes[1]]}
    gpus, memory = {"tres_per_node": "gres/gpu:2"}, {"memory_per_node": _number(9000)}
    first = await slurm.create("allocate", **there, **gpus, **memory)
    (share,) = first["job_resources"]["nodes"]["allocation"]
    assert (share["name"], share["memory"]["allocated"]) == (site.nodes[1], 9000)
    nodes = (await slurm.call("GET", "nodes/"))["nodes"]
    (node,) = (each for each in nodes if each["name"] == site.nodes[1])
    assert node_mapping.used(wire.Node(**node)) == Size(2, 9000, 2)  # a whole core

    held = await slurm.create("submit", priority=_number(0))
    for lacking in (gpus, memory):
        assert await _refusal(slurm.create("allocate", **there, **lacking)) == 2016
    assert (await slurm.job(held["job_id"] + 1))["job_state"] == ["FAILED"]
    await _refusal(slurm.create("allocate", cpus_per_task=4, minimum_nodes=3, maximum_nodes=3))
    await slurm.create("submit", **there, **gpus, priority=_number(4_000_000_000))
    assert await _refusal(slurm.create("allocate")) == 2013
    await slurm.create("allocate", priority=_number(4_000_000_001))

    async def passes():
        return (await slurm.call("GET", "diag/"))["statistics"]["schedule_cycle_total"]

    # A job that waits for its required node holds back no job that can run elsewhere.
    behind = (await slurm.create("submit"))["job_id"]

    async def has_started():
        return (await slurm.job(behind))["job_state"] == ["RUNNING"]

    async def has_passed_again():
        return await passes() > before

    await _until(has_started)
    assert (await slurm.job(behind))["nodes"] != site.nodes[1]
    before = await passes()
    await slurm.call("POST", f"node/{site.nodes[1]}", {})
    await _until(has_passed_again)
    assert (await slurm.call("GET", f"node/{site.nodes[1]}"))["nodes"][0]["reason"] == ""


CASES = (
    pods_are_patched_bound_and_deleted,
    a_users_job_is_allocated_updated_and_cancelled,
    resources_and_rank_decide_what_starts,
)


async def hold(case, site):
    tasks = []
    try:
        await case(site, tasks)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

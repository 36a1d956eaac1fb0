"""The forms of `admin_comment` that SchedMD's slurm-bridge has written."""

import json
from types import SimpleNamespace

import httpx
import pytest

from bridge.slurmrest.jobs.take_over import adoptable_jobs


def job(job_id, comment, leader=0):
    het = {"het_job_id": leader, "het_job_offset": job_id - leader} if leader else {}
    numbers = {key: {"set": True, "number": value} for key, value in het.items()}
    fields = {"job_state": ["RUNNING"], "admin_comment": json.dumps(comment), **numbers}
    return {"job_id": job_id, **fields}


async def found(*jobs):
    async def get(_path, read, **_):
        await read(httpx.Response(200, json={"jobs": jobs}))

    adoptable = await adoptable_jobs(SimpleNamespace(get=get, cluster=""))
    return [(each.id, [*each.components], pods) for each, pods in adoptable]


@pytest.mark.parametrize(
    ("comment", "pods"),
    [
        ({"pods": ["ns/a", "ns/b"]}, ["ns/a", "ns/b"]),
        ({"pods": ["ns/a", "ns/b"], "podUIDs": {"ns/a": "1"}}, ["ns/a/1", "ns/b"]),
        ({"pods": "ns/a/1,ns/b/2", "podGroup": {"name": "g"}}, ["ns/a/1", "ns/b/2"]),
        ({"pods": ""}, []),
    ],
)
async def test_each_form(comment, pods):
    assert await found(job(7, comment), job(8, {"pods": 3}), job(9, "a note")) == [(7, [], pods)]


async def test_a_heterogeneous_job_is_one_job_and_its_leader_says_whose():
    second = job(8, {"pods": "ns/b/2"}, leader=7)
    whole = await found(job(7, {"pods": "ns/a/1"}, leader=7), second)
    assert whole == [(7, [7, 8], ["ns/a/1", "ns/b/2"])]
    assert await found(job(7, {"slurmBridge": 1}, leader=7), second) == []

"""What `doctor` says about the mirror of native jobs."""

import asyncio
from types import SimpleNamespace

import pytest

from bridge.config import Settings
from bridge.doctor.mirror import check_mirror
from bridge.k8s.api import NoRouteError, RejectedError


def findings(*, has_crd=True, denied=(), namespaces=("hpc",), **settings):
    async def call(method, _path, body=None):
        if method == "POST":
            return {"status": {"allowed": body["spec"]["resourceAttributes"]["verb"] not in denied}}
        if not has_crd:
            raise NoRouteError("404")
        return {}

    async def pages(*_):
        if namespaces is None:
            raise RejectedError("forbidden")
        yield {"items": [{"metadata": {"name": each}} for each in namespaces]}

    settings = Settings(**{"mirror_jobs": "true", "mirror_namespace": "hpc", **settings})
    access = SimpleNamespace(settings=settings, api=SimpleNamespace(call=call, pages=pages))
    return asyncio.run(check_mirror(access, "system:bridge"))


@pytest.mark.parametrize(
    ("site", "status", "text"),
    [
        ({}, "ok", "has its CRD"),
        ({"has_crd": False}, "FAIL", "lacks the SlurmJob CRD"),
        ({"denied": ("patch", "create")}, "FAIL", "system:bridge may not create, patch slurmjobs"),
        ({"namespaces": ()}, "FAIL", "hpc, does not exist"),
        ({"namespaces": None}, "skip", "may not list namespaces"),
        ({"mirror_namespace": None}, "WARN", "No native job has a namespace"),
    ],
)
def test_each_fault_is_named(site, status, text):
    (found,) = findings(**site)

    assert found.status == status
    assert text in found.text


def test_nothing_is_said_with_the_mirror_off():
    assert findings(mirror_jobs="false", has_crd=False) == []

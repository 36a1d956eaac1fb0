"""The webhook with several clusters."""

import asyncio
import copy

import pytest

from bridge.admission.clusters import Cluster
from bridge.admission.review import Reviewer
from bridge.config import Settings
from bridge.formats import names
from bridge.k8s import job_condition
from tests.unit import samples
from tests.unit.two_slurms import granted

HANGS = object()


def raw(clusters=None, *, spec=None, **job):
    pod = samples.raw_pod(job=job, **(spec or {}))
    pod["metadata"]["annotations"] |= {names.CLUSTERS_ANNOTATION: clusters} if clusters else {}
    return {"kind": "Pod", **pod}


def running_in(cluster, **options):
    pod, message = raw(**options), job_condition.write(granted(cluster, 1))
    pod["spec"]["nodeName"], pod["metadata"]["labels"] = "n1", {names.CLUSTER_LABEL: cluster}
    pod["status"] = {
        "conditions": [{"type": names.JOB_CONDITION, "status": "True", "message": message}]
    }
    return pod


async def refusal(pod, before=None, *, east=("cpu",), own=None, **shared):
    def partitions(found):
        async def get():
            if found is HANGS:
                await asyncio.Event().wait()
            return found and frozenset(found)

        return get

    entries = [
        {"name": "east", "slurmRestApi": "unix:///east"},
        {"name": "west", "slurmRestApi": "unix:///west", **(own or {})},
    ]
    settings, known = Settings(clusters=entries, **shared), {"east": east, "west": ("gpu",)}
    clusters = {n: Cluster(s.policy, partitions(known[n])) for n, s in settings.by_cluster.items()}
    request = {"object": pod, "oldObject": before, "namespace": "ns"}
    async with asyncio.timeout(10):
        answer = await Reviewer(settings.policy, clusters).validate(request)
    return answer.get("status", {}).get("message")


@pytest.mark.parametrize("partition", ["cpu", "gpu"])
async def test_one_cluster_that_accepts_is_enough(partition):
    assert await refusal(raw(partition=partition)) is None


async def test_a_refusal_gives_each_clusters_reason():
    text = await refusal(raw(partition="none"))
    assert text.startswith("east: ")
    assert " west: " in text
    assert "east: " not in await refusal(raw(timelimit="soon"))


async def test_only_the_clusters_that_the_pod_may_use_count():
    assert await refusal(raw("east", partition="gpu"))
    assert await refusal(raw(partition="gpu"), tenants={"ns": {"clusters": ["east"]}})


async def test_each_cluster_has_its_own_tenants():
    pod = raw(**{"user-id": "alice"})
    assert await refusal(pod)
    assert await refusal(pod, own={"tenants": {"ns": {"user": "alice"}}}) is None


async def test_a_cluster_that_does_not_answer_neither_refuses_nor_delays():
    assert await refusal(raw(partition="none"), east=None) is None
    assert await refusal(raw(partition="gpu"), east=HANGS) is None


async def test_an_unknown_or_forbidden_cluster_is_refused_even_beside_a_good_one():
    rule = {"ns": {"clusters": ["east"]}}
    assert "did you mean west?" in await refusal(raw("east,wset"))
    assert "may not use the cluster west" in await refusal(raw("east,west"), tenants=rule)
    assert await refusal(raw("East"), tenants=rule) is None
    assert await refusal(raw("east,west"), raw("east,west"), tenants=rule) is None


async def test_a_resize_is_judged_by_the_pods_cluster():
    larger, own = {"containers": [samples.asking({"memory": "2Gi"})]}, {"default_memory": "4Gi"}
    for cluster, is_refused in (("east", True), ("west", False)):
        found = await refusal(running_in(cluster, spec=larger), running_in(cluster), own=own)
        assert bool(found) == is_refused


async def test_only_the_bridge_changes_the_label_of_a_pods_cluster():
    after = copy.deepcopy(before := running_in("east"))
    after["metadata"]["labels"][names.CLUSTER_LABEL] = "west"
    assert "Only slurm-bridge writes the label" in await refusal(after, before)

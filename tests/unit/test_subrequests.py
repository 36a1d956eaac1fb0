"""Which size under `firstAvailable` a group asks Slurm for."""

from dataclasses import replace
from types import SimpleNamespace

import pytest

from bridge.k8s.cache import Cache
from bridge.model.errors import RefusedError
from bridge.model.gres import DEFAULT_TABLE
from bridge.model.inventory import MachineStatus
from bridge.model.job import Phase
from bridge.model.node import Taint
from bridge.model.policy import Policy
from bridge.model.resources import Size
from bridge.reconcile.groups.caches.cluster import cluster_snapshot
from bridge.reconcile.groups.caches.group_index import GroupIndex
from bridge.reconcile.groups.caches.subrequests import SubrequestResolver
from bridge.reconcile.groups.retries import Attempt
from bridge.reconcile.planning import group_spec_of
from tests.unit import dra, samples
from tests.unit.dra import claim, wanting
from tests.unit.test_device_requests import gpus, model

FULL = Size(1, 0, 2)


async def requests(*, busy=(), partition="batch", taints=(), count=1, jobs=(), attempt=None):
    """Of pods that want one of the node h's two GPUs, or else both of the node a's."""
    cache, policy, names = Cache(None, ["slurm-bridge"], DEFAULT_TABLE), Policy(), range(count)
    claims = [claim([wanting(1, model("h")), wanting(2)], name=f"c{n}") for n in names]
    slices = [dra.resource_slice(name, gpus(name, name)) for name in "ha"]
    cache.devices = await dra.filled(slices, [dra.device_class()], claims)
    backend = SimpleNamespace(
        jobs=lambda _: jobs,
        usage=dict.fromkeys(busy, FULL),
        nodes=SimpleNamespace(status=lambda _: MachineStatus(state="idle")),
    )
    groups = GroupIndex(cache.pods, cache.parents)
    resolver = SubrequestResolver(cache, policy, lambda: None, backend, groups)
    for name, own in (("h", taints), ("a", ())):
        cache.nodes.set(f"uid-{name}", samples.node(name, taints=(policy.taint, *own)))
    known = samples.inventory(samples.machine("h", partitions=[partition]), samples.machine("a"))
    cluster, found = cluster_snapshot(known, cache, policy), []
    for n in names:
        pod = samples.pod(f"p{n}", {"partition": "batch"}, device_claims=(f"c{n}",))
        cache.pods.set(pod.uid, pod)
        resolver.choose_subrequests(groups.key_of(pod), cluster, attempt)
        found.append(group_spec_of(resolver.resolve([pod]), "p", cluster, policy).request)
    return found


@pytest.mark.parametrize(
    ("state", "counts"),
    [
        ({"count": 4}, [1, 1, 2, 1]),
        ({"busy": "h"}, [2]),
        ({"busy": "ha"}, [1]),
        ({"busy": "a", "partition": "other"}, [2]),
        ({"busy": "a", "taints": [Taint("reserved", "", "NoSchedule")]}, [2]),
        ({"busy": "h", "attempt": Attempt(samples.request(), 0, error=RefusedError("no"))}, [1]),
    ],
)
async def test_the_first_that_is_free_or_else_the_first_that_the_pod_may_use(state, counts):
    assert [each.gpus for each in await requests(**state)] == counts


@pytest.mark.parametrize(("before", "after"), [("h", "a"), ("a", "h")])
async def test_a_job_keeps_its_choice_until_it_ends(before, after):
    (first,) = await requests(busy=before)
    job = samples.job(Phase.PENDING, asked=first)

    assert await requests(busy=after, jobs=[job]) == [first]
    (again,) = await requests(busy=after, jobs=[replace(job, phase=Phase.ENDED)])
    assert again.gpus != first.gpus

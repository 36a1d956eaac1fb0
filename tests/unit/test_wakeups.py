"""What wakes a pod that waits for a volume or a device, though no node has changed."""

from types import SimpleNamespace

import pytest

from bridge.k8s.cache import Cache
from bridge.model.devices import Device, DeviceClaim
from bridge.model.gres import DEFAULT_TABLE
from bridge.model.policy import Policy
from bridge.model.storage import VolumeClaim, VolumeSpec
from bridge.reconcile.groups.caches.group_index import GroupIndex
from bridge.reconcile.groups.caches.pod_needs import NeedsResolver
from bridge.reconcile.groups.group import Group
from bridge.reconcile.groups.wakeups import Wakeups
from tests.unit.deciding import snapshot_of
from tests.unit.samples import pod

ONE_POD = VolumeClaim(
    namespace="ns", name="c", uid="c", spec=VolumeSpec(modes=frozenset({"ReadWriteOncePod"}))
)
HELD = DeviceClaim(
    namespace="x", name="d", uid="d", devices=(Device("d", "p", "0"),), reserved_for=("uid-f",)
)


def mount(cache):
    cache.foreign_pods.set("uid-m", pod("m", node="elsewhere", volume_claims=(("c", False),)))


@pytest.mark.parametrize(
    ("change", "woken"),
    [(mount, "volume"), (lambda cache: cache.devices.claims.set("d", None), "device")],
)
async def test_another_schedulers_pod_wakes_those_that_wait_for_what_it_uses(change, woken):
    cache, keys, reviews = Cache(None, ["slurm-bridge"], DEFAULT_TABLE), [], []
    groups, resolver = GroupIndex(cache.pods, cache.parents), NeedsResolver(cache, Policy())
    queue = SimpleNamespace(add=lambda key, **_: keys.append(key))
    wakeups = Wakeups(cache, groups, resolver, queue, lambda: reviews.append(True))
    cluster = snapshot_of([], []).cluster
    cache.volumes.claims.set("c", ONE_POD)
    cache.foreign_pods.set("uid-f", pod("f", node="n1"))
    cache.devices.claims.set("d", HELD)
    await wakeups.review(cluster, None)
    waiting = (pod("volume", volume_claims=(("c", False),)), pod("device", device_claims=("own",)))
    for each in (*waiting, pod("plain")):
        cache.pods.set(each.uid, each)
        group = Group.of(groups.key_of(each), resolver.resolve([each]))
        wakeups.note(SimpleNamespace(group=group, cluster=cluster, outage=None, jobs=[]))
    reviews.clear()

    change(cache)
    await wakeups.review(cluster, None)

    assert (reviews, keys) == ([True], [f"pod/ns/{woken}/uid-{woken}"])

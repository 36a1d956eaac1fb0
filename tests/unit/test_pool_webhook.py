"""What the webhook checks of a pooled pod."""

import asyncio

import pytest

from bridge.admission import clusters
from bridge.admission.review import Reviewer
from bridge.model.policy import Policy
from tests.unit.pool_samples import POOL, bound, waiting


def review(after, before=None):
    request = {"object": after, "oldObject": before, "namespace": "ns"}
    return asyncio.run(Reviewer(Policy(), {"": clusters.Cluster(Policy(), None)}).validate(request))


@pytest.mark.parametrize(
    ("size", "allowed"),
    [({}, True), ({"cpu": "100m"}, True), ({"cpu": "251m"}, False), ({"memory": "65Mi"}, False)],
)
def test_the_webhook_lets_a_pooled_pod_shrink_but_not_grow(size, allowed):
    assert review(bound("p", **size), bound("p"))["allowed"] == allowed
    assert review(waiting("p", **size), waiting("p"))["allowed"]


def test_the_webhook_checks_the_name_of_a_pool():
    pod = waiting("p", annotations={POOL: "a/b"})
    meta = {"name": "d", "annotations": {POOL: "a/b"}}
    deployment = {"kind": "Deployment", "metadata": meta, "spec": {"template": waiting("p")}}

    for each in (pod, deployment):
        assert "write a name of up to 63" in review(each)["status"]["message"]
    assert review(waiting("p", annotations={POOL: "none"}))["allowed"]

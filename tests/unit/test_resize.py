"""A resize in place: the room that Kubernetes counts for a pod, and what the pod holds."""

import pytest

from bridge.k8s import decode
from bridge.k8s.store import Store
from bridge.model.gres import DEFAULT_TABLE
from bridge.model.resources import Size
from bridge.reconcile.groups.caches.unallocated_use import UnallocatedUse
from tests.unit.samples import asking, raw_pod


def cpu(count):
    return {"cpu": str(count)}


def status_of(allocated, actuated, name="main", limits=None):
    found = {"name": name, **(asking(cpu(actuated), limits) if actuated else {})}
    return found | ({"allocatedResources": cpu(allocated)} if allocated else {})


def pending(reason):
    return {"conditions": [{"type": "PodResizePending", "status": "True", "reason": reason}]}


def resized(spec, allocated, actuated, **status):
    status["containerStatuses"] = [status_of(allocated, actuated)]
    return raw_pod(nodeName="n1", containers=[asking(cpu(spec), name="main")], status=status)


def counted_and_held(raw):
    pod = decode.pod(raw)
    assert decode.foreign_pod(raw).needs.requests == pod.needs.requests
    return dict(pod.needs.requests)["cpu"] / 1000, pod.size.cpus


@pytest.mark.parametrize(
    ("raw", "counted", "held"),
    [
        pytest.param(resized(4, None, None), 4, 4, id="not started"),
        pytest.param(resized(4, 2, 2), 4, 2, id="not answered"),
        pytest.param(resized(4, 2, 2, **pending("Deferred")), 4, 2, id="deferred"),
        pytest.param(resized(4, 2, 2, **pending("Infeasible")), 2, 2, id="infeasible"),
        pytest.param(resized(4, None, 2, resize="Infeasible"), 2, 2, id="before 1.33"),
        pytest.param(resized(4, 2, None, **pending("Infeasible")), 2, 2, id="restarting"),
        pytest.param(resized(4, 4, 2), 4, 4, id="granted"),
        pytest.param(resized(1, 2, 2), 2, 2, id="shrink not answered"),
        pytest.param(resized(1, 1, 2), 2, 2, id="shrink not applied"),
        pytest.param(resized(1, 1, 1), 1, 1, id="shrunk"),
    ],
)
def test_each_stage(raw, counted, held):
    assert counted_and_held(raw) == (counted, held)


@pytest.mark.parametrize(("enforced", "held"), [(2, 2), (8, 8)])
def test_a_limit_counts_once_it_is_in_force_and_devices_stay(enforced, held):
    container = asking(cpu(1), {**cpu(8), "nvidia.com/gpu": "1"}, name="main")
    status = {"containerStatuses": [status_of(1, 1, limits=cpu(enforced))]}
    pod = decode.pod(raw_pod(nodeName="n1", containers=[container], status=status))
    assert pod.size == Size(held, 0, 1)


def test_cpus_that_move_from_a_sidecar_to_a_container_count_once():
    status = {
        "containerStatuses": [status_of(3, 1)],
        "initContainerStatuses": [status_of(1, 3, "side")],
    }
    raw = raw_pod(
        nodeName="n1",
        containers=[asking(cpu(3), name="main")],
        initContainers=[asking(cpu(1), name="side", restartPolicy="Always")],
        status=status,
    )
    assert counted_and_held(raw) == (4, 4)


@pytest.mark.parametrize(("reason", "counted"), [("Deferred", 8), ("Infeasible", 2)])
def test_pod_level_resources(reason, counted):
    status = {**status_of(2, 2), **pending(reason)}
    raw = raw_pod(nodeName="n1", status=status, **asking(cpu(8)))
    assert counted_and_held(raw) == (counted, 2)


def test_the_webhook_judges_what_is_asked_for():
    raw = resized(4, 2, 2, **pending("Deferred"))
    assert decode.unsaved_pod(raw, "ns", DEFAULT_TABLE).size == Size(4)


def test_a_pod_has_grown_only_once_kubelet_grants_it():
    pods = Store()
    unallocated_use = UnallocatedUse(pods)
    pods.set("uid-p", decode.pod(resized(2, 2, 2)))
    unallocated_use.watching = True
    for status in ({}, pending("Infeasible"), pending("Deferred")):
        pods.set("uid-p", decode.pod(resized(4, 2, 2, **status)))
        assert not unallocated_use.of(pods.all)
    pods.set("uid-p", decode.pod(resized(4, 4, 2)))
    assert "uid-p" in unallocated_use.of(pods.all)


def test_other_changes_of_the_status_reuse_the_derived_fields():
    ready = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
    assert decode.pod(resized(2, 2, 2)).needs is decode.pod(resized(2, 2, 2, **ready)).needs

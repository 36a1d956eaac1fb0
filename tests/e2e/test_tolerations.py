"""Autoscalers must find the toleration of our taint on a pod that waits for nodes."""

from tests.e2e.harness.kube import POLICIES, TAINT
from tests.e2e.harness.waiting import until


def ours(pod):
    return [each for each in pod.get()["spec"]["tolerations"] if each.get("key") == TAINT]


def asking(cpus):
    return {"requests": {"cpu": str(cpus)}}


def refuse_tolerations(kube, cluster_objects, pod):
    name = pod.pods.namespace
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["UPDATE"]}
    this = f"object.metadata.uid == '{pod.uid}'"
    check = f"!({this}) || object.spec.tolerations == oldObject.spec.tolerations"
    policy = {
        "matchConstraints": {"resourceRules": [{**rule, "resources": ["pods"]}]},
        "validations": [{"expression": check}],
    }
    cluster_objects(f"{POLICIES}ies", name, spec=policy)
    binding = {"policyName": name, "validationActions": ["Deny"]}
    cluster_objects(f"{POLICIES}ybindings", name, spec=binding)
    more = [*pod.get()["spec"]["tolerations"], {"key": "probe", "operator": "Exists"}]
    until(lambda: kube.refusal("PATCH", pod.path, {"spec": {"tolerations": more}}))


def test_only_an_unschedulable_pod_gets_the_toleration(
    bridge, pods, kube, cluster_objects, pool, name
):
    pool(cpus=4)
    refused = pods.create("refused", resources=asking(99))
    refuse_tolerations(kube, cluster_objects, refused)
    bridge.start(partition=name)
    first = pods.create("first", resources=asking(4))
    until(first.node)
    queued, huge = pods.create("queued"), pods.create("huge", resources=asking(99))

    for pod in (huge, queued):
        until(lambda pod=pod: pod.condition("PodScheduled").get("reason") == "Unschedulable")
        assert ours(pod) == [{"key": TAINT, "operator": "Equal", "value": name}]
    assert refused.waits("can take it")["reason"] == "Unschedulable"
    assert ours(first) == ours(refused) == []

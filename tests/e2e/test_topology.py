"""A gang in one rack, whether Slurm picks the rack by its features or the bridge does."""

import pytest

from tests.e2e.harness.gangs import Gang, bound, shared_job_id, size
from tests.e2e.harness.waiting import until

RACK = "example.com/rack"


def asking(rule):
    return {"annotations": {f"kueue.x-k8s.io/podset-{rule}-topology": RACK}, "resources": size(8)}


@pytest.fixture
def racks(lab, kube, pool, name):
    """Makes two racks of two nodes, such that Slurm's own order of the nodes alternates."""

    def make(*, features):
        nodes = pool(4)
        found = {"a": nodes[::2], "b": nodes[1::2]}
        for rack, names in found.items():
            for node in names:
                kube.patch_node(node, {"metadata": {"labels": {RACK: rack}}})
            if features:
                both = (f"{kind}Features={name},{name}-{rack}" for kind in ("Available", "Active"))
                lab.slurm.run("scontrol", "update", f"NodeName={','.join(names)}", *both)
        return found["a"], found["b"]

    return make


def occupy(pods, node):
    pod = pods.create(node, resources=size(1), nodeSelector={"kubernetes.io/hostname": node})
    until(pod.node)
    return pod


@pytest.mark.parametrize("features", [True, False])
def test_a_required_rack_is_whichever_frees_first(
    bridge, pods, slurm, admin, racks, name, features
):
    a, b = racks(features=features)
    bridge.start(partition=name)
    _, in_b = occupy(pods, a[0]), occupy(pods, b[0])
    members = Gang(pods, 2).fill(**asking("required"))
    job_id = shared_job_id(members)
    members[0].waits("(Resources)")
    job = slurm.job(job_id)
    assert job["features"] == (f"[{name}-a|{name}-b]" if features else "")
    assert bool(job["excluded_nodes"]) != features
    assert admin.json("explain", "gang-0")[0]["partitions"][0]["fits"] == "later"

    in_b.finish()

    assert sorted(bound(members)) == b
    assert shared_job_id(members) == job_id


@pytest.mark.parametrize(("features", "fast"), [(True, True), (False, False)])
def test_a_preferred_rack_is_taken_only_if_it_is_free(
    bridge, pods, slurm, racks, name, features, fast
):
    a, b = racks(features=features)
    bridge.start(partition=name, fastPath=fast)
    occupy(pods, a[0])

    first = Gang(pods, 2, "first").fill(**asking("preferred"))
    assert sorted(bound(first)) == b
    for member in first:
        member.finish()
    occupy(pods, b[0])
    second = Gang(pods, 2, "second").fill(**asking("preferred"))

    assert sorted(bound(second)) == [a[1], b[1]]
    assert len(slurm.ids(name, live=False)) == 4


def test_a_gang_that_no_rack_can_hold_says_why(bridge, pods, slurm, admin, racks, name):
    racks(features=False)
    bridge.start(partition=name)

    members = Gang(pods, 3).fill(**asking("required"))

    condition = members[0].waits(f"one {RACK}, and none of the 2 can hold the pods")
    assert condition["reason"] == "Unschedulable"
    assert "2 of 4 nodes" in condition["message"]
    assert slurm.ids(name, live=False) == []
    (fit, *_) = admin.json("explain", "gang-0", code=None)[0]["partitions"]
    assert f"{fit['why']}." == condition["message"]


def test_registered_nodes_get_a_feature_for_their_rack(bridge, pods, slurm, kube, labelled_node):
    a1, b1, a2, b2 = (labelled_node(labels={RACK: rack}) for rack in ("a", "b", "a", "old"))
    bridge.start(topologyLabels=[RACK])
    until(lambda: all(map(slurm.node, (a1, b1, a2, b2))))
    occupy(pods, a1)
    earlier = occupy(pods, b2)

    kube.patch_node(b2, {"metadata": {"labels": {RACK: "b"}}})

    until(lambda: "label/rack=b" in slurm.node(b2)["active_features"])
    assert "label/rack=old" not in slurm.node(b2)["features"]
    assert (earlier.untouched(), slurm.drain(b2)) == (True, None)
    members = Gang(pods, 2).fill(**asking("required"))
    assert slurm.job(shared_job_id(members))["features"] == "[label/rack=a|label/rack=b]"
    earlier.finish()
    assert sorted(bound(members)) == [b1, b2]

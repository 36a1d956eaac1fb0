"""Drains, taints and the choice of nodes on a real Flux broker."""

import pytest

from tests.e2e.harness.flux import HYBRID, WHOLE_NODE, cordon, placed, queued
from tests.e2e.harness.gangs import size
from tests.e2e.harness.kube import TAINT
from tests.e2e.harness.waiting import until

pytestmark = pytest.mark.flux


def test_a_cordon_is_a_drain_and_an_admins_drain_is_left_alone(flux_site, bridge, pods, kube):
    flux = flux_site({}, {})
    ours, theirs = flux.nodes
    flux.run("resource", "drain", theirs, "bad fan")
    bridge.start()

    for node in (theirs, ours):
        cordon(kube, node)
    assert "cordoned" in until(lambda: flux.drains().get(ours))
    pod = pods.create()
    until(lambda: pod.condition("PodScheduled"))
    bridge.kill()
    for node in (theirs, ours):
        cordon(kube, node, on=False)
    bridge.start()

    assert until(pod.node) == ours
    assert flux.drains() == {theirs: "bad fan"}
    until(lambda: "bad fan" in str(kube.node(theirs)["metadata"].get("annotations")))


def test_a_drain_of_ours_that_an_admin_takes_over_outlasts_the_cordon(flux_site, bridge, kube):
    flux = flux_site({}, {})
    taken, other = flux.nodes
    bridge.start()
    for node in flux.nodes:
        cordon(kube, node)
    until(lambda: len(flux.drains()) == 2)

    flux.run("resource", "drain", "--force", taken, "bad fan")
    until(lambda: "bad fan" in str(kube.node(taken)["metadata"].get("annotations")))
    for node in flux.nodes:
        cordon(kube, node, on=False)

    until(lambda: other not in flux.drains())
    assert flux.drains() == {taken: "bad fan"}


def test_only_fluxs_nodes_are_tainted_and_other_taints_are_kept_to(
    flux_site, bridge, pods, kube, name
):
    flux = flux_site({}, {})
    reserved, plain = flux.nodes
    kube.patch_node(reserved, {"spec": {"taints": [{"key": "site", "effect": "NoSchedule"}]}})
    bridge.start()

    ours = f"{TAINT}={name}:NoSchedule"
    until(lambda: [*map(kube.taints, flux.nodes)] == [{ours, "site=:NoSchedule"}, {ours}])
    assert kube.taints(HYBRID) == set()
    assert until(pods.create("first", resources=WHOLE_NODE).node) == plain
    queued(flux, second := pods.create("second", resources=WHOLE_NODE))
    tolerant = [{"key": "site", "operator": "Exists"}]
    second.patch({"spec": {"tolerations": second.get()["spec"]["tolerations"] + tolerant}})
    assert until(second.node) == reserved


def test_selectors_constraints_and_gpus_choose_the_node(flux_site, bridge, pods, kube):
    flux = flux_site({}, {"properties": ("fast", "new")}, {"gpus": 2}, {"properties": ("fast",)})
    labelled, new, with_gpus, spare = flux.nodes
    kube.patch_node(labelled, {"metadata": {"labels": {"disk": "ssd"}}})
    bridge.start()

    gpu = pods.create("gpu", resources=size(1, gpus=1))
    assert until(gpu.node) == with_gpus
    assert flux.job(placed(gpu))["ncores"] == 4  # the whole node
    assert until(pods.create("selects", nodeSelector={"disk": "ssd"}).node) == labelled
    assert until(pods.create("both", job={"constraints": "fast&(new|old)"}).node) == new

    nowhere = pods.create("nowhere", nodeSelector={"disk": "tape"})
    nowhere.waits("nodeSelector")
    kube.patch_node(spare, {"metadata": {"labels": {"disk": "tape"}}})
    assert until(nowhere.node) == spare

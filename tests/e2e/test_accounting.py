"""slurmdbd stops or hangs, and scheduling goes on."""

import pytest

from tests.e2e.harness.waiting import until


@pytest.fixture
def slurmdbd(lab, network):
    daemon = lab.daemons["slurmdbd"]
    yield daemon
    daemon.resume()
    daemon.start()


def warnings(bridge):
    return [each for each in bridge.records() if "slurmdbd does not answer" in each["event"]]


@pytest.mark.parametrize("fault", [pytest.param("stop", marks=pytest.mark.core), "pause"])
def test_a_bridge_that_starts_without_accounting_works_and_doctor_names_it(
    slurmdbd, bridge, pods, slurm, admin, fault
):
    getattr(slurmdbd, fault)()
    bridge.start()

    pod = pods.create()
    assert until(pod.node) == "h1"
    slurm.cancel(pod.job_id())
    pod.event("SlurmJobCancelled")

    assert (bridge.metric("accounting_up"), bridge.metric("slurm_up")) == (0, 1)
    assert len(warnings(bridge)) == 1
    found = {each["check"]: each["status"] for each in admin.json("doctor")}
    assert (found["slurmdbd"], found["slurmrestd"]) == ("WARN", "ok")


@pytest.mark.parametrize("fault", ["stop", "pause"])
def test_a_running_bridge_still_sees_nodes_change(slurmdbd, bridge, lab, kube, pool, name, fault):
    (node,) = pool()
    bridge.start(partition=name)
    assert bridge.metric("accounting_up") == 1

    getattr(slurmdbd, fault)()
    lab.slurm.run("scontrol", "update", f"NodeName={node}", "State=DRAIN", "Reason=bad fan")

    until(lambda: kube.node_annotation(node, "reason") == "bad fan")
    assert (bridge.metric("accounting_up"), len(warnings(bridge))) == (0, 1)
    if fault == "pause":  # the call that hung now gets its answer
        slurmdbd.resume()
        until(lambda: bridge.metric("accounting_up") == 1)

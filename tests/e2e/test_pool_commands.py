"""The commands, on pods that share the jobs of a pool."""

import json

import pytest

from tests.e2e.harness.commands import Cli
from tests.e2e.harness.kube import EXITS_ON_SIGTERM
from tests.e2e.harness.waiting import until

POOL = "slurm-bridge/pool"
MIB = 2**20


@pytest.fixture
def web(kube, pods, bridge):
    """Puts the namespace in the pool `web`, before the bridge has read it."""
    kube.call("PATCH", pods.path, {"metadata": {"annotations": {POOL: "web"}}})
    bridge.settings["poolIdleSeconds"] = 3600


def requesting(cpu):
    return {"requests": {"cpu": cpu, "memory": "32Mi"}}


@pytest.mark.usefixtures("web")
def test_queue_explain_and_uninstall_show_a_pools_jobs(
    bridge, pods, pool, slurm, name, user, admin
):
    (node,) = pool(cpus=1)
    bridge.start(partition=name)
    first = pods.create("first", resources=requesting("300m"))
    until(first.node)
    second = pods.create("second", resources=requesting("250m"))
    until(second.node)
    job_id = first.job_id()
    small = {**pods.manifest(resources=requesting("200m")), "apiVersion": "v1", "kind": "Pod"}

    (found,) = admin.json("explain", "-f", "-", stdin_text=json.dumps(small))

    request = {each["name"]: (each["value"], each["origin"]) for each in found["request"]}
    assert request["pool"] == ("web", f"the annotation pool of the Namespace {name}")
    assert request["CPUs"][0] == "0.2"
    fit = found["partitions"][0]
    assert (fit["fits"], fit["why"]) == ("now", f"the pool's job {job_id} has room")

    large = pods.create("large", resources=requesting("900m"))
    large.waits("is queued")
    listed = json.loads(user.run("queue", "-ojson").stdout)
    assert [(row["name"], row["pool"], row["jobId"]) for row in listed["items"]] == [
        ("first", "web", job_id),
        ("second", "web", job_id),
        ("large", "web", None),
    ]
    (job,) = listed["poolJobs"]
    assert (job["jobId"], job["node"], job["pods"]) == (job_id, node, 2)
    assert (job["millicores"], job["memoryBytes"]["used"]) == (
        {"used": 550, "booked": 1000},
        64 * MIB,
    )
    assert f"web {job_id} RUNNING 2 0.55 of 1 64 of " in user.text("explain", "large")
    assert " PENDING 0 0 of 1 " in admin.text("queue")

    # With the bridge stopped, the job stays, however long it is empty.
    bridge.stop()
    for pod in (first, second, large):
        pod.delete(0)
    assert f"web {job_id} RUNNING 0 0 of 1 " in admin.text("queue")
    assert "belongs to the pool web, and has no pods" in admin.text("logs", job_id, code=1)
    output = Cli(bridge.env, f"--config={bridge.config}").run("uninstall").stdout
    assert f"Cancel Slurm job {job_id} of the pool web\n" in output
    until(lambda: not slurm.ids(name))


@pytest.mark.usefixtures("web")
def test_logs_and_cancel_take_one_pod_a_job_or_the_pool(bridge, pods, slurm, user):
    bridge.start()
    first = pods.create("a", f"echo from a; {EXITS_ON_SIGTERM}")
    until(first.node)
    second = pods.create("b", f"echo from b; {EXITS_ON_SIGTERM}")
    job_id = first.running()
    assert second.running() == job_id
    gated = pods.create("gated", schedulingGates=[{"name": "example.org/later"}])

    one = user.run("logs", "b")

    assert one.stdout == "from b\nup\n"
    assert f"Slurm job {job_id} of the pool web has 2 pods, with 0.2 of " in one.stderr
    for what in (job_id, "pool/web"):
        assert user.run("logs", what).stdout == "[a] from a\n[a] up\n[b] from b\n[b] up\n"

    assert [each["name"] for each in user.json("cancel", "a")] == ["a"]
    until(lambda: first.get() is None)
    assert (second.untouched(), slurm.state(job_id)) == (True, "RUNNING")
    assert [each["name"] for each in user.json("cancel", "pool/web")] == ["gated", "b"]
    until(lambda: second.get() is None and gated.get() is None)

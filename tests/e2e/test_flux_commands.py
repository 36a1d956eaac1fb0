"""The commands and the webhook on a real Flux broker."""

import os

import pytest

from bridge.flux.command_queries import FluxQueries
from bridge.model.job import JobRef
from lab.flux import Flux, Node
from tests.e2e.harness.clusters import CLUSTERS
from tests.e2e.harness.commands import Cli
from tests.e2e.harness.flux import HYBRID, MEMORY_MIB, placed
from tests.e2e.harness.gangs import size
from tests.e2e.harness.waiting import until
from tests.e2e.harness.webhook import refusal
from tests.e2e.test_cluster_commands import is_tainted, picked
from tests.e2e.test_pools import small

pytestmark = pytest.mark.flux

GUEST = 65534


def test_a_pod_that_really_runs(flux_site, bridge, pods, admin, user):
    flux = flux_site({"name": HYBRID, "cores": 2})
    bridge.start()
    pod = pods.create("talks", "echo hello; sleep 600")
    until(lambda: pod.get()["status"]["phase"] == "Running")
    job_id = until(pod.job_id)
    f58 = flux.f58(job_id)

    assert f"{f58} talks 1 RUNNING" in user.text("queue")
    assert f"QUEUE NAME PODS STATE START NODES(REASON) {f58} default talks" in admin.text("queue")
    row = picked(admin.json("queue"), "jobId", "fluxJobId", "slurmState", "user")
    assert row == [(job_id, f58, "RUN", "root")]
    until(lambda: user.text("logs", f58) == "hello")
    for form in ("f58plain", "dec", "hex", "dothex"):
        assert user.text("logs", flux.run("job", "id", f"--to={form}", job_id)) == "hello"
    native = flux.f58(flux.submit("--urgency=0"))
    assert f"Flux job {native} is not a pod's job" in admin.text("cancel", native, code=1)
    assert "No pod in" in admin.text("cancel", "0xffffffffffffffff", code=1)

    report = admin.text("doctor", "--smoke", f"--image={pods.image}")
    assert "ok owner" in report
    assert "A pod ran on h1 as Flux job ƒ" in report
    assert "Slurm" not in report

    user.run("cancel", f58)
    flux.result(job_id)


def test_queues_pools_and_uninstall(flux_site, bridge, pods, kube, admin):
    queues = {"batch": {"policy": {"limits": {"duration": "2h"}}}}
    flux = flux_site({"properties": ("batch",)}, queues=["batch"], config={"queues": queues})
    (node,) = flux.nodes
    bridge.start(tenants={"other": {"user": "2001"}})
    until((pooled := small(pods, "pooled", job={"timelimit": "30"})).node)
    waits = pods.create("waits", resources=size(4), job={"timelimit": "30"})
    f58 = flux.f58(job_id := until(waits.job_id))

    (found,) = admin.json("explain", f58)
    assert picked(found["partitions"], "partition", "fits") == [("batch", "later")]
    assert "Slurm" not in admin.text("explain", f58)
    (row,) = (each for each in admin.json("nodes")["nodes"] if each["name"] == node)
    assert row["memoryMib"] == {"free": MEMORY_MIB * row["cpus"]["free"] // 4, "total": MEMORY_MIB}
    assert 0 < row["cpus"]["free"] < 4
    flux.run("queue", "stop", "batch")
    report = admin.text("doctor")
    assert "batch is stopped. Fix: Run `flux queue start batch`." in report
    assert "ok allow-guests" in report

    pool_job = placed(pooled)
    bridge.stop()
    pooled.remove()
    (empty,) = admin.run("queue").stdout.splitlines()[-1:]
    assert empty.split()[1:4] == [flux.f58(pool_job), "RUNNING", "0"]
    uninstall = Cli(bridge.env, f"--config={bridge.config}")
    flux.run("cancel", pool_job)
    flux.run("queue", "start", "batch")
    until(lambda: flux.job(job_id)["state"] == "RUN")
    assert f"Would cancel Flux job {f58}" in uninstall.text("uninstall", "--dry-run")
    assert " start" not in flux.run("job", "eventlog", job_id)
    assert "Slurm" not in uninstall.text("uninstall")
    assert (flux.result(job_id)[0], is_tainted(kube, node)) == ("CANCELED", False)


def test_beside_slurm(flux, webhook, bridge, pods, pool, lab, admin, user, name):
    pool(cpus=4)
    east = {"name": "east", "slurmRestApi": lab.slurm.url, "partition": name}
    east["tokenFile"] = str(lab.slurm.token_file)
    webhook(clusters=[east, {"name": "west", "fluxUri": bridge.settings.pop("fluxUri")}])
    refused = refusal(pods, job={"partition": "none-such"})
    assert "east: Slurm has no partition" in refused
    assert "west: Flux has no queue" in refused
    assert not refusal(pods, job={"partition": "default"}, meta={"annotations": {CLUSTERS: "west"}})
    made = {
        n: pods.create(f"in-{n}", meta={"annotations": {CLUSTERS: n}}) for n in ("east", "west")
    }
    until(made["east"].node)
    f58 = flux.f58(placed(made["west"]))

    states = {row["name"]: row["slurmState"] for row in admin.json("queue")}
    assert (states["in-east"], states["in-west"]) == ("RUNNING", "RUN")
    assert f"as Flux job west/{f58}" in user.text("explain", f"west/{f58}")
    assert "ok socket west:" in admin.text("doctor", code=None)
    flux.relay.unreachable = True
    assert "Continuing without the cluster west" in admin.text("nodes")
    assert admin.text("cancel", f"west/{f58}").startswith(f"Cancelled Pod {name}/in-west")


@pytest.mark.usefixtures("can_host")
async def test_a_guest_may_ask_every_question():
    flux = Flux([Node("n0", gpus=2)], config={"access": {"allow-guest-user": True}})
    queries = FluxQueries(flux.uri, 30, "")
    try:
        flux.start()
        flux.directory.chmod(0o755)
        test_job = (
            "submit",
            "--setattr=exec.test.run_duration=1h",
            "--cwd=/",
            "-c3",
            "-g1",
            "true",
        )
        job_id = int(flux.run("job", "id", flux.run(*test_job)))
        flux.run("job", "wait-event", job_id, "start")
        os.seteuid(GUEST)  # the broker knows a client by who has connected
        try:
            await queries.open()
        finally:
            os.seteuid(0)

        assert not (await queries.site()).acts_as_owner
        node = (await queries.overview()).nodes["n0"]
        assert (node.free.cpus, node.free_gres("gpu", None)) == (1, 1)
        assert (await queries.listing_of(JobRef(job_id, ""))).state == "RUN"
        assert (await queries.listing(job_id)).record is None
        assert await queries.listing(job_id + 1) is None
        assert await queries.pool_jobs("slurm-bridge", None) == []
    finally:
        await queries.close()
        flux.remove()

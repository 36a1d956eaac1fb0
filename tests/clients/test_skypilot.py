from datetime import UTC, datetime

from tests.clients.site import PATIENCE
from tests.e2e.harness.waiting import until

BEYOND_THE_DEFAULT_TIMEOUT = 20  # seconds; SkyPilot would give up on pending pods after 10


def age(pod):
    created = datetime.fromisoformat(pod["metadata"]["creationTimestamp"])
    return (datetime.now(UTC) - created).total_seconds()


def test_a_cluster_queues_as_one_gang_runs_its_task_and_goes_down(site, bridge):
    site.load("skypilot")
    # The example's own binding is for the namespace `default`.
    grant = ("--clusterrole=skypilot", f"--serviceaccount={site.namespace}:skypilot")
    site.kubectl("create", "clusterrolebinding", site.namespace, *grant)
    native = ("--parsable", "--exclusive", "--nodelist=h2", "--output=/dev/null", "--chdir=/tmp")
    blocker = site.lab.slurm.run("sbatch", *native, "--wrap=exec sleep 1800").strip()
    until(lambda: site.job(blocker, "%T") == "RUNNING")

    site.apply("skypilot")

    until(lambda: f"{site.namespace}/hello" in site.queue(), PATIENCE)
    until(lambda: min(map(age, site.pods("hello")), default=0) > BEYOND_THE_DEFAULT_TIMEOUT, 60)
    assert [pod["spec"].get("nodeName") for pod in site.pods("hello")] == [None, None]
    pending = ("--noheader", "--states=PENDING", f"--name={site.namespace}/hello", "--format=%i")
    [job_id] = map(int, site.lab.slurm.run("squeue", *pending).split())

    site.lab.slurm.run("scancel", blocker)

    assert sorted(site.placements("hello", 2)) == [("h1", job_id), ("h2", job_id)]
    [client] = site.succeeded("client")
    for rank in range(2):
        assert f"node {rank} of 2 ran the task" in site.logs(client)
    until(lambda: not site.queue(), 120)
    assert not site.pods("hello")

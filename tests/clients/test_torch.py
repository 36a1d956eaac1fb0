from tests.e2e.harness.waiting import until


def test_a_gang_on_two_nodes_finds_its_peers_by_dns_and_reduces(site, bridge):
    site.load("torch")
    native = ("--parsable", "--exclusive", "--nodelist=h2", "--output=/dev/null", "--chdir=/tmp")
    blocker = site.lab.slurm.run("sbatch", *native, "--wrap=exec sleep 600").strip()

    site.apply("torch")

    until(lambda: f"{site.namespace}/allreduce" in site.queue())
    assert [pod["spec"].get("nodeName") for pod in site.pods()] == [None, None]

    site.lab.slurm.run("scancel", blocker)

    for rank, pod in enumerate(site.succeeded("allreduce", 2)):
        assert f"rank {rank} of 2 has the sum 3\n" in site.logs(pod)
    first, second = sorted(site.placements("allreduce", 2))
    assert (first.node, second.node) == ("h1", "h2")
    assert first.job_id == second.job_id
    until(lambda: not site.queue())

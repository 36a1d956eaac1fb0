"""A restart with another list of clusters disturbs no pod and no job."""

import pytest

from tests.sim.cluster_scenarios import fill
from tests.sim.cluster_steps import cluster_of, in_two_clusters, pod_of, restart, states
from tests.sim.guarantees import condition
from tests.sim.scripted import play
from tests.sim.two_clusters import TwoClusterWorld


@pytest.mark.parametrize(
    ("before", "after", "name"),
    [
        ("east", {"west": {}, "east": {}}, "east"),
        ({"east": {}, "west": {}}, "east", None),
    ],
)
def test_a_move_between_the_two_forms_keeps_running_pods_and_queued_jobs(before, after, name):
    async def steps(sim):
        fill(sim.slurm.west, 1000)
        sim.world.failover = 1000
        await restart(sim, before)
        sim.pod("alone", 3)
        sim.world.pod("pooled", "100m", pool="a")
        sim.world.gang("g", 2, 4)
        await sim.wait(8)
        sim.pod("queued", 3)
        await sim.wait(5)
        jobs = states(sim.slurm.east)
        assert sorted(jobs) == ["PENDING", *["RUNNING"] * 3]

        await restart(sim, after)
        await sim.wait(60)
        assert (states(sim.slurm.east), len(sim.world.containers)) == (jobs, 4)
        assert [cluster_of(sim, each) for each in ("alone", "pooled", "g-1")] == [name] * 3
        assert not any("UnreadableRecord" in line for line in sim.world.log)

        sim.world.delete("alone")
        await sim.wait(20)
        assert sim.node_of("queued")
        assert len(states(sim.slurm.east)) == 4

    play(steps, kind=TwoClusterWorld)


@pytest.mark.parametrize("seconds", [20, 100])  # Slurm lists the job, or only its accounting does
@pytest.mark.parametrize(
    ("before", "after"), [("east", {"west": {}, "east": {}}), ({"east": {}, "west": {}}, "east")]
)
def test_a_job_that_ended_during_the_move_still_ends_its_pod(before, after, seconds):
    async def steps(sim):
        await restart(sim, before)
        sim.pod("p")
        await sim.wait(3)
        sim.world.entries = after
        sim.world.crash(seconds)
        sim.world.scancel("p")
        await sim.wait(seconds + 40)
        assert ("pods", "p") not in sim.kube.objects

    play(steps, kind=TwoClusterWorld)


@in_two_clusters
async def test_a_list_that_lacks_the_earlier_cluster_leaves_its_pod_and_its_taint(sim):
    await restart(sim, "east")
    sim.pod("p")
    await sim.wait(3)
    await restart(sim, {"west": {}})
    await sim.wait(60)
    assert (len(sim.world.containers), sim.slurm.west.history) == (1, [])
    assert sim.kube.objects["nodes", "n1"]["spec"]["taints"]


@pytest.mark.parametrize("entries", [{"west": {}}, "west"])
def test_removing_a_cluster_kills_nothing_and_is_explained(entries):
    async def steps(sim):
        sim.world.gang("g", 3, 4)
        await sim.wait(5)
        sim.pod("queued")
        await sim.wait(2)
        sim.world.pod("g-late", 1, gang=("g", 3))
        await restart(sim, entries)
        await sim.wait(200)
        assert states(sim.slurm.east)[:2] == ["RUNNING", "PENDING"]
        assert (len(sim.world.containers), sim.node_of("queued")) == (4, "w1")
        assert sim.kube.objects["nodes", "n1"]["spec"]["taints"]
        log = "".join(sim.world.log)
        assert "UnreadableRecord" in log
        assert "SlurmJobLeftBehind" in log

    play(steps, kind=TwoClusterWorld)


@in_two_clusters
async def test_two_entries_that_lead_to_one_slurm_release_no_job_of_each_other(sim):
    sim.pod("p")
    await sim.wait(3)
    sim.slurm.by_name["west"] = sim.slurm.east
    await restart(sim, sim.world.entries)
    await sim.wait(60)
    assert states(sim.slurm.east) == ["RUNNING"]
    assert not condition(pod_of(sim, "p"), "DisruptionTarget")

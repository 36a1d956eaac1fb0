"""Two Slurm clusters under one bridge: the order, failover, outages and cancels."""

import pytest

from bridge.reconcile.clusters import dispatcher
from tests.sim import cluster_scenarios
from tests.sim.cluster_scenarios import fill
from tests.sim.cluster_steps import cluster_of, in_two_clusters, pod_of, restart, states
from tests.sim.guarantees import is_ours, job_ref
from tests.sim.scripted import play
from tests.sim.test_guarantees import pytest_generate_tests  # noqa: F401
from tests.sim.two_clusters import CLUSTER, TwoClusterWorld, statuses
from tests.sim.world import Site, simulate

CLUSTERS = "slurm-bridge/clusters"


def annotate(sim, name, value):
    sim.kube.patch("pods", name, {"metadata": {"annotations": {CLUSTERS: value}}})


def only_in(sim, name, value, **options):
    sim.pod(name, job={"clusters": value}, **options)


async def fill_both(sim, seconds=1000):
    fill(sim.slurm.east, seconds)
    fill(sim.slurm.west, seconds)
    await sim.wait(12)


@pytest.mark.parametrize("scenario", cluster_scenarios.SCRIPTED, ids=lambda each: each.__name__)
@pytest.mark.slow
def test_a_crash_after_each_write(scenario):
    writes = simulate(scenario, kind=TwoClusterWorld).writes
    for crash_after in range(12, writes + 1):  # the first twelve are to the nodes
        simulate(scenario, crash_after=crash_after, kind=TwoClusterWorld)


def test_random_runs(seeds):
    # In 233, a gang's member names the losing cluster's job only after that has been cancelled.
    for seed in (*seeds[::3], 233):
        cluster_scenarios.random_run(seed)


@pytest.mark.slow
def test_the_checks_catch_a_gang_that_two_clusters_may_win(monkeypatch):
    def scenario(world):
        world.gang("g", 2, 4)
        world.later(5, lambda: [world.pod(f"g-{n}", 4, gang=("g", 2)) for n in range(2, 6)])

    monkeypatch.setattr(dispatcher, "_winner", lambda _: None)
    with pytest.raises(AssertionError, match="spans clusters"):
        simulate(scenario, kind=TwoClusterWorld)


@in_two_clusters
async def test_a_pod_goes_to_the_first_cluster_or_to_the_one_that_it_names(sim):
    sim.pod("plain")
    only_in(sim, "named", " West, east")
    await sim.wait(30)
    assert (cluster_of(sim, "plain"), cluster_of(sim, "named")) == ("east", "west")
    assert (states(sim.slurm.east), states(sim.slurm.west)) == (["RUNNING"], ["RUNNING"])
    assert job_ref(pod_of(sim, "plain"))["jobId"] == job_ref(pod_of(sim, "named"))["jobId"]


@in_two_clusters
async def test_a_pod_keeps_its_first_job_and_adds_one_after_the_failover_time(sim):
    await fill_both(sim)
    sim.pod("p")
    await sim.wait(9)
    assert (states(sim.slurm.east), states(sim.slurm.west)) == (["PENDING"], [])
    await sim.wait(2)
    assert (states(sim.slurm.east), states(sim.slurm.west)) == (["PENDING"], ["PENDING"])
    assert sim.message_of("p").startswith("east: Slurm job 4 is queued")
    assert "Expected start: not known yet. west: Slurm job 4 is queued" in sim.message_of("p")

    sim.slurm.west.end(sim.slurm.west.jobs[1], "COMPLETED")
    await sim.wait(5)
    assert (states(sim.slurm.east), states(sim.slurm.west)) == (["CANCELLED"], ["RUNNING"])
    assert cluster_of(sim, "p") == "west"
    assert not statuses(pod_of(sim, "p"))


@in_two_clusters
async def test_a_restart_does_not_begin_the_failover_time_again(sim):
    await fill_both(sim)
    sim.world.failover = 60
    await restart(sim, sim.world.entries)
    sim.pod("p")
    await sim.wait(25)
    await restart(sim, sim.world.entries)
    assert states(sim.slurm.west) == []
    await sim.wait(7)
    assert (states(sim.slurm.east), states(sim.slurm.west)) == (["PENDING"], ["PENDING"])


@pytest.mark.parametrize("pool", [None, "a"])
@pytest.mark.parametrize("how", ["refuses", "too small", "is down", "hangs"])
def test_a_cluster_that_is_of_no_use_is_passed_at_once(how, pool):
    async def steps(sim):
        if how == "refuses":
            sim.slurm.east._create = lambda *_: (422, {"errors": [{"error_number": 2045}]})
        elif how != "too small":
            sim.world.fail("east", how, 100)
        await sim.wait(7)
        sim.world.pod("p", 6 if how == "too small" else 1, pool=pool)
        await sim.wait(3 if pool else 1)
        assert cluster_of(sim, "p") == "west"

    play(steps, kind=TwoClusterWorld, site=Site({"n1": 4, "w1": 8}, {}))


@in_two_clusters
async def test_a_held_job_or_a_short_gang_does_not_fail_over(sim):
    sim.world.pod("held", priority="0")
    sim.world.pod("g-0", gang=("g", 2))
    await sim.wait(60)
    assert sim.message_of("g-0").startswith("The gang ns/g has 1 of its 2 pods")
    sim.world.pod("g-1", gang=("g", 2))
    await sim.wait(40)
    assert (cluster_of(sim, "g-0"), states(sim.slurm.west)) == ("east", [])


@in_two_clusters
async def test_a_cancel_withdraws_a_pod_from_one_cluster_and_the_last_deletes_it(sim):
    await fill_both(sim)
    sim.pod("p")
    await sim.wait(2)
    sim.world.scancel("p")
    await sim.wait(3)
    assert (states(sim.slurm.east), states(sim.slurm.west)) == (["CANCELLED"], ["PENDING"])
    await restart(sim, sim.world.entries)
    assert sim.message_of("p").startswith("east: Slurm job 4 was cancelled, so the pod no longer")
    assert states(sim.slurm.east) == ["CANCELLED"]

    sim.world.scancel("p")
    await sim.wait(3)
    assert ("pods", "p") not in sim.kube.objects


@in_two_clusters
async def test_an_edit_of_the_annotation_moves_a_waiting_pod_and_a_bad_one_keeps_its_place(sim):
    await fill_both(sim)
    only_in(sim, "p", "west")
    await sim.wait(30)
    annotate(sim, "p", "wets")
    await sim.wait(5)
    assert "names 'wets', which is not one of the bridge's clusters (did you" in sim.message_of("p")
    assert (states(sim.slurm.east), states(sim.slurm.west)) == ([], ["PENDING"])

    annotate(sim, "p", "east")
    await sim.wait(5)
    assert (states(sim.slurm.east), states(sim.slurm.west)) == (["PENDING"], ["CANCELLED"])
    annotate(sim, "p", "west")
    await sim.wait(5)
    assert states(sim.slurm.west) == ["CANCELLED", "PENDING"]


@in_two_clusters(site=Site({"n1": 4, "w1": 4}, {"physics": "alice"}))
async def test_a_tenant_has_its_own_clusters_and_its_own_user_in_each(sim):
    own = {"physics": {"clusters": ["west"], "account": "far"}}
    await restart(sim, {"east": {"tenants": own}, "west": {"tenants": own}})
    sim.world.pod("p", namespace="physics")
    sim.world.pod("q", namespace="physics", clusters="east")
    await sim.wait(30)
    [job] = sim.slurm.west.history
    assert (job.user, job.spec["account"], cluster_of(sim, "p")) == ("alice", "far", "west")
    assert "may not use the cluster east" in sim.message_of("q")
    assert sim.slurm.east.history == []


@in_two_clusters(site=Site({"n1": 4, "w1": 4}, {}))
async def test_each_cluster_has_its_own_names_for_devices(sim):
    await restart(sim, {"east": {}, "west": {"gres": {"example.com/fpga": "fpga"}}})
    for node in ("n1", "w1"):
        sim.kube.patch("nodes", node, {"status": {"allocatable": {"example.com/fpga": "1"}}})
    sim.slurm.west.node_fields["w1"]["gres"] = "fpga:1"
    await sim.wait(15)
    for name in ("east", "west"):
        only_in(sim, name, name, requests={"example.com/fpga": "1"})
    await sim.wait(5)
    asked = ["fpga" in str(each.history[-1].spec) for each in sim.slurm.by_name.values()]
    assert asked == [False, True]


@in_two_clusters
async def test_a_gangs_late_member_waits_for_the_gangs_cluster(sim):
    sim.world.gang("g", 3, 4)
    await sim.wait(5)
    sim.world.pod("g-late", 4, gang=("g", 3))
    await sim.wait(60)
    assert (states(sim.slurm.east), states(sim.slurm.west)) == (["RUNNING", "PENDING"], [])


@in_two_clusters
async def test_anti_affinity_counts_the_pods_of_the_other_cluster(sim):
    for node in sim.slurm.nodes:
        zone = "b" if node == "w3" else "a"
        sim.kube.patch("nodes", node, {"metadata": {"labels": {"zone": zone}}})
    term = {"topologyKey": "zone", "labelSelector": {"matchLabels": {"app": "db"}}}
    affinity = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    for name in "ab":
        sim.pod(name, labels={"app": "db"}, affinity=affinity)
        await sim.wait(5)
    assert (sim.node_of("a"), sim.node_of("b")) == ("n1", "w3")


@pytest.mark.parametrize("how", ["hangs", "is down"])
def test_a_cluster_that_fails_costs_no_pod_and_blocks_no_start(how):
    async def steps(sim):
        sim.pod("running", 4)
        await sim.wait(2)
        fill(sim.slurm.east, 1000)
        await sim.wait(5)
        sim.pod("left", 2)
        await sim.wait(2)
        sim.world.fail("east", how, 300)
        await restart(sim, sim.world.entries)
        assert cluster_of(sim, "left") == "west"
        assert not any(sim.world._replica.outages().values())
        only_in(sim, "stays", "east")
        await sim.wait(100)
        assert sim.message_of("stays").startswith("east: Slurm cannot be asked at present")

        await sim.wait(220)
        assert states(sim.slurm.east) == ["RUNNING", "CANCELLED", "PENDING"]
        assert sim.world.containers.keys() >= {pod_of(sim, "running")["metadata"]["uid"]}
        assert sim.kube.objects["nodes", "n1"]["spec"]["taints"]

    play(steps, kind=TwoClusterWorld)


@in_two_clusters(site=Site({"n1": 4, "w1": 1}, {}))
async def test_a_node_that_both_know_is_used_only_once_it_has_a_label(sim):
    sim.slurm.west.nodes["n1"] = 4
    sim.world.guarantees._on_bind = lambda *_: None
    await sim.wait(15)
    sim.pod("p", 2)
    await sim.wait(20)
    assert "known in the clusters east and west, with no label" in sim.message_of("p")
    sim.world.fail("west", "is down", 30)
    await restart(sim, sim.world.entries)
    await sim.wait(10)
    assert sim.node_of("p") is None

    sim.kube.patch("nodes", "n1", {"metadata": {"labels": {CLUSTER: "west"}}})
    await sim.wait(5)
    assert (sim.node_of("p"), cluster_of(sim, "p"), states(sim.slurm.east)) == ("n1", "west", [])


def cancel_all(sim, *slurms):
    for slurm in slurms:
        for job in (each for each in slurm.history if is_ours(each) and each.state == "PENDING"):
            sim.world.guarantees.cancelled.add(job.sluid)
            slurm.end(job, "CANCELLED")


@in_two_clusters
async def test_a_gang_whose_jobs_are_cancelled_together_is_deleted_whole(sim):
    await fill_both(sim)
    sim.world.guarantees._on_delete = lambda _: None  # the job that it names may be either
    for number in range(6):
        sim.world.gang(f"g{number}", 6)
        await sim.wait(15)
        cancel_all(sim, sim.slurm.east, sim.slurm.west)
        await sim.wait(20)
        assert sim.kube.all("pods") == []


@in_two_clusters
async def test_a_cancel_of_one_members_own_job_costs_the_others_nothing(sim):
    await fill_both(sim)
    for name in "abc":
        sim.world.pod(name, gang=("g", 1))
    await sim.wait(5)
    sim.world.scancel("a")
    await sim.wait(30)
    assert sorted(states(sim.slurm.east)) == ["CANCELLED", "PENDING", "PENDING"]


@in_two_clusters
async def test_a_cancel_of_a_late_members_job_deletes_it(sim):
    sim.world.gang("g", 3, 4)
    await sim.wait(5)
    sim.world.pod("g-late", 4, gang=("g", 3))
    await sim.wait(20)
    cancel_all(sim, sim.slurm.east)
    await sim.wait(20)
    assert (len(sim.kube.all("pods")), states(sim.slurm.east)) == (3, ["RUNNING", "CANCELLED"])


@in_two_clusters
async def test_a_held_job_is_not_passed_while_its_cluster_is_down(sim):
    sim.world.pod("held", priority="0")
    await sim.wait(5)
    sim.world.fail("east", "is down", 20)
    await sim.wait(40)
    assert states(sim.slurm.west) == []


@in_two_clusters
async def test_a_gang_that_is_labelled_together_from_two_clusters_still_takes_members(sim):
    sim.world.guarantees._on_bind = lambda *_: None
    labels = {"scheduling.x-k8s.io/pod-group": "g", "fluence.group-size": "1"}
    for name in ("east", "west"):
        only_in(sim, name, name)
        await sim.wait(5)
        sim.kube.patch("pods", name, {"metadata": {"labels": labels}})
    sim.world.pod("new", gang=("g", 1))
    sim.world.pod("picky", gang=("g", 1), clusters="west")
    await sim.wait(20)
    assert cluster_of(sim, "new") == "east"
    assert "The pod's gang is in the cluster east" in sim.message_of("picky")

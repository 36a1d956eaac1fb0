"""`uninstall` with several clusters, after the real scheduler has run on the simulation's fakes."""

import asyncio
import time

import pytest

from bridge.formats import names
from bridge.model.errors import BridgeError
from bridge.uninstall import uninstall
from tests.sim.cluster_scenarios import fill
from tests.sim.guarantees import is_ours, job_ref
from tests.sim.network import FakeApi
from tests.sim.scripted import play
from tests.sim.two_clusters import TwoClusterWorld, statuses
from tests.sim.world import SETTINGS

BOTH = {"east": {}, "west": {}}


def in_two_clusters(steps):
    def test():
        play(steps, kind=TwoClusterWorld)

    return test


async def uninstalled(sim, *only, dry_run=False):
    """Stops the bridge first. Returns what is printed."""
    sim.world.crash(down_for=10**6)
    await asyncio.sleep(0)
    settings, factories = sim.world._connect(SETTINGS, None)
    settings, lines = settings.model_copy(update={"leader_election": False}), []
    api = FakeApi(sim.kube, sim.world.network)
    await uninstall(settings, api, factories, lines.append, only=only, dry_run=dry_run)
    return lines


async def waiting_in_both(sim):
    fill(sim.slurm.east, 1000)
    fill(sim.slurm.west, 1000)
    await sim.wait(12)
    sim.pod("p")
    await sim.wait(20)
    assert with_jobs(sim) == ["east", "west"]


def with_jobs(sim):
    return [
        name
        for name, slurm in sim.slurm.by_name.items()
        if any(is_ours(job) and job.state in ("PENDING", "RUNNING") for job in slurm.history)
    ]


def tainted(sim):
    nodes = (each["metadata"] for each in sim.kube.all("nodes"))
    return sorted(n["name"] for n in nodes if names.TAINT_OWNER_ANNOTATION in n["annotations"])


@in_two_clusters
async def test_all_clusters(sim):
    await waiting_in_both(sim)
    assert "west: Would untaint w1" in await uninstalled(sim, dry_run=True)
    assert with_jobs(sim) == ["east", "west"]

    await uninstalled(sim)

    assert (with_jobs(sim), tainted(sim)) == ([], [])
    assert (await uninstalled(sim))[1:] == ["  Pod ns/p", "Nothing is left to remove."]
    sim.world.start()
    await sim.wait(30)
    assert with_jobs(sim) == ["east", "west"], "our cancels were taken for a person's"


@in_two_clusters
async def test_one_cluster_leaves_a_pods_place_in_the_other(sim):
    await waiting_in_both(sim)
    before = statuses(sim.kube.objects["pods", "p"])["west"]

    await uninstalled(sim, "east")

    pod = sim.kube.objects["pods", "p"]
    assert (with_jobs(sim), tainted(sim)) == (["west"], ["w1", "w2", "w3"])
    assert (statuses(pod), job_ref(pod)) == ({"west": before}, before["job"])


@in_two_clusters
async def test_only_the_clusters_own_running_pods_stop_it(sim):
    sim.pod("p")
    await sim.wait(5)
    for only in ((), ("east",)):
        with pytest.raises(BridgeError, match="1 pod would be left running"):
            await uninstalled(sim, *only)
    await uninstalled(sim, "west")
    assert (with_jobs(sim), tainted(sim)) == (["east"], ["n1", "n2", "n3"])


@in_two_clusters
async def test_records_from_before_the_clusters_had_names(sim):
    sim.world.entries = "east"
    sim.world.crash()
    await sim.wait(30)
    sim.pod("p")
    await sim.wait(5)
    sim.world.entries = BOTH
    assert "backendCluster" not in job_ref(sim.kube.objects["pods", "p"])

    with pytest.raises(BridgeError, match="1 pod would be left running"):
        await uninstalled(sim, "east")
    await uninstalled(sim, "west")

    assert (with_jobs(sim), tainted(sim)) == (["east"], ["n1", "n2", "n3"])


@in_two_clusters
async def test_a_cluster_that_hangs_keeps_its_taints_and_stops_no_other(sim):
    await waiting_in_both(sim)
    sim.world.fail("east", "hangs", 1000)
    began = time.monotonic()

    with pytest.raises(BridgeError, match="east: Cannot use Slurm"):
        await uninstalled(sim)

    assert time.monotonic() - began < SETTINGS.slurm_timeout_seconds + 5
    assert (with_jobs(sim), tainted(sim)) == (["east"], ["n1", "n2", "n3"])


@in_two_clusters
async def test_the_nodes_of_a_removed_cluster_are_untainted_only_with_all_others(sim):
    sim.world.entries = {"east": {}}
    await uninstalled(sim, "east")
    assert tainted(sim) == ["w1", "w2", "w3"]
    await uninstalled(sim)
    assert tainted(sim) == []

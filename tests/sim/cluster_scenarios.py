"""Scenarios for two clusters: races between their jobs, and outages of one."""

from tests.sim import scenarios
from tests.sim.two_clusters import BUSY_TWICE, TwoClusterWorld
from tests.sim.world import simulate


def fill(slurm, seconds):
    """Native jobs hold all of its nodes, and then end together."""
    limit = {"time_limit": {"number": seconds / 60}}
    for node, cpus in slurm.nodes.items():
        slurm.submit({"cpus_per_task": cpus, "required_nodes": [node], **limit})


def both_start_together(world):
    for slurm in world.slurm.by_name.values():
        fill(slurm, 20)
    world.later(3, lambda: world.gang("g", 3, 3, runs_for=10))
    world.later(3, lambda: world.pod("p", 1, runs_for=10))


def the_second_wins(world):
    fill(world.slurm.east, 50)
    world.later(3, lambda: world.gang("g", 2, 3))
    world.later(3, world.pod, "p")
    world.later(3, lambda: world.pod("pooled", "100m", pool="a"))


def a_user_cancels_one_job(world):
    for slurm in world.slurm.by_name.values():
        fill(slurm, 40)
    world.later(3, lambda: world.gang("g", 2, 3))
    world.later(3, world.pod, "p")
    for at, name in ((8, "p"), (20, "p"), (20, "g-0")):
        world.later(at, world.scancel, name)


def a_job_is_left_in_a_cluster_that_hangs(world):
    fill(world.slurm.east, 20)
    world.later(3, lambda: world.gang("g", 2, 3))
    world.later(3, world.pod, "p")
    world.later(6, world.fail, "east", "hangs", 45)


SCRIPTED = (
    both_start_together,
    the_second_wins,
    a_user_cancels_one_job,
    a_job_is_left_in_a_cluster_that_hangs,
)


def random_run(seed):
    """The random events of one cluster, with outages, and with either cluster full for a while."""

    def scenario(world):
        rng = world.rng
        for name, slurm in world.slurm.by_name.items():
            if rng.random() < 0.7:
                fill(slurm, rng.choice((20, 20, 40)))
            if rng.random() < 0.3:
                how, seconds = rng.choice(("hangs", "is down")), rng.uniform(3, 40)
                world.later(rng.uniform(0, 40), world.fail, name, how, seconds)
        (scenarios.random_pools if seed % 5 == 0 else scenarios.random_events)(world)

    faults = scenarios.ALL_FAULTS if seed % 3 else None
    site = BUSY_TWICE if seed % 2 else None
    return simulate(scenario, seed, faults, site=site, kind=TwoClusterWorld)

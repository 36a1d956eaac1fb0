"""What users and admins do. Each scenario takes a world, and schedules a minute of events in it."""

import time

from tests.sim.guarantees import job_meta
from tests.sim.network import Faults
from tests.sim.shrink_scenarios import an_owner_scales_down, members_finish, random_shrinks
from tests.sim.world import BUSY, simulate

ALL_FAULTS = Faults(
    lost_request=0.03, lost_reply=0.05, stale_list=0.2, broken_watch=0.05, slow_watch=0.05
)
OTHER_INSTANCE_COMMENT = (
    '{"slurmBridge":1,"instance":"other","cluster":"cluster","group":"g","nonce":"n",'
    '"members":[],"terms":{}}'
)


def single_pods(world):
    world.native(2, OTHER_INSTANCE_COMMENT)
    for name in "abcd":
        world.pod(name, 4, runs_for=5 if name != "d" else None)


def deletions(world):
    for name in "abcde":
        world.pod(name, 4)
    world.later(5, world.delete, "a")
    world.later(6, lambda: world.delete("b", force=True))
    world.later(7, world.pod, "b", 2)


def gangs(world):
    world.gang("g", 3, 3)
    world.gang("h", 2, 4, runs_for=5)
    world.pod("short-0", gang=("short", 2))
    world.later(8, world.delete, "g-1")
    world.later(9, lambda: world.pod("g-new", 3, gang=("g", 3)))
    world.later(40, world.scancel, "g-0")


def job_terminations(world):
    world.pod("limited", 4, timelimit="1")
    world.pod("cancelled", 4)
    world.pod("held", priority="0")
    world.later(5, world.scancel, "cancelled")
    world.later(5, world.pod, "successor", 4)
    world.later(6, world.annotate, "held", "timelimit", "9")
    world.later(7, world.annotate, "held", "mem-per-node", "1Gi")
    world.later(20, world.scancel, "held")


def wipe(world):
    world.note("Slurm loses its state")
    world.guarantees.lost |= {
        job_meta(job).get("nonce"): time.time() for job in world.slurm.jobs.values()
    }
    world.slurm.wipe()
    world.native(1)  # it takes the first id


def slurm_state_loss(world):
    world.pod("a", 2)
    world.gang("g", 2, 3)
    world.later(25, wipe, world)


def pools(world):
    for number in range(5):
        world.pod(f"p{number}", "400m", pool="a", runs_for=None if number % 2 else 12)
    world.later(6, lambda: world.delete("p1", force=True))
    world.later(7, lambda: world.pod("q", "1500m", pool="a", timelimit="1"))
    world.later(8, lambda: world.pod("r", "600m", pool="a"))
    world.later(25, world.scancel, "p3")


SCRIPTED = (single_pods, deletions, gangs, job_terminations, slurm_state_loss, pools)
SCRIPTED += (members_finish, an_owner_scales_down)


def tenants(world):
    """For the BUSY site."""
    world.later(2, lambda: world.pod("a", 1, gpus=2, namespace="physics", runs_for=10))
    world.later(3, lambda: world.gang("g", 2, 1, memory=3000, namespace="biology", runs_for=5))
    world.later(4, world.submit_copy)
    world.later(5, lambda: world.pod("b", 3, gpus=2, namespace="biology"))


def beside_foreign_pods(world):
    """For the BUSY site. Slurm sees 16 free CPUs, and there are 7."""
    for node, cpus in {"n1": 3, "n2": 2, "n3": 4}.items():
        world.foreign_pod(f"on-{node}", node, cpus)
    for number in range(8):
        world.later(2, world.pod, f"p{number}")


def random_events(world):
    rng, names = world.rng, ["a", "b", "c", "d", "g-0", "g-1", "g-2"]
    busy = bool(world.site.users)

    def size():
        if not busy:
            return {}
        return {"memory": rng.choice((6, 6, 1500, 3000)), "gpus": rng.choice((0, 0, 0, 1))}

    def details():
        return size() | {"namespace": rng.choice(("ns", *world.site.users))}

    def pod():
        runs_for, limit = rng.choice((None, 3, 20)), rng.choice(("", "", "1"))
        name, cpus = rng.choice("abcd"), rng.randint(1, 4)
        world.pod(name, cpus, runs_for=runs_for, timelimit=limit, **details())

    def foreign_pod():
        name, node = f"f{len(world.log)}", rng.choice(("n1", "n2", "n3"))
        runs_for = rng.choice((None, 10, 40))
        world.foreign_pod(name, node, rng.randint(1, 3), runs_for=runs_for, **size())

    gang = details()

    def cordon():
        world.cordon(node := rng.choice(("n1", "n2", "n3")), on=True)
        world.later(rng.uniform(1, 20), lambda: world.cordon(node, on=False))

    steps = {
        pod: 8,
        cordon: 1,
        lambda: world.gang("g", 3, 2, runs_for=rng.choice((None, 10)), **gang): 3,
        lambda: world.delete(rng.choice(names), force=rng.random() < 0.3): 4,
        lambda: world.scancel(rng.choice(names)): 2,
        lambda: world.annotate(rng.choice("abcd"), "account", rng.choice("xy")): 1,
        lambda: world.native(rng.randint(1, 4), rng.choice(("", OTHER_INSTANCE_COMMENT))): 2,
        lambda: world.crash(rng.choice((1, 1, 60))): 1,
        lambda: wipe(world): 0.2,
        foreign_pod: 2 * busy,
        world.submit_copy: busy,
    }
    for _ in range(rng.randint(0, 3) * busy):
        foreign_pod()
    for step in rng.choices(list(steps), list(steps.values()), k=20):
        world.later(rng.uniform(0, 55), step)


def random_pools(world):
    """The random events, with small pods in two pools among them."""
    rng, names = world.rng, [f"p{number}" for number in range(16)]
    random_events(world)

    def pods():
        options = {
            "pool": rng.choice("aab"),
            "namespace": rng.choice(("ns", "ns", *world.site.users)),
            "memory": rng.choice((6, 6, 900)),
            "timelimit": rng.choice(("", "", "", "1")),
        }
        cpus = rng.choice(("100m", "300m", "700m", "2500m"))
        for name in rng.sample(names, rng.randint(1, 5)):
            world.pod(name, cpus, runs_for=rng.choice((None, 3, 20)), **options)

    steps = {
        pods: 6,
        lambda: world.delete(rng.choice(names), force=rng.random() < 0.5): 6,
        lambda: world.scancel(rng.choice(names)): 1,
        lambda: world.crash(rng.choice((1, 1, 60))): 0.5,
        lambda: wipe(world): 0.2,
    }
    for step in rng.choices(list(steps), list(steps.values()), k=14):
        world.later(rng.uniform(0, 55), step)


def with_shrinks(world):
    random_shrinks(world)
    random_events(world)


def random_run(seed):
    """Three seeds in four have the busy site, and two in three have faults.

    Of five seeds, two have pools and one has a gang that shrinks.
    """
    site, faults = BUSY if seed % 4 else None, ALL_FAULTS if seed % 3 else None
    events = {0: random_pools, 2: random_pools, 4: with_shrinks}.get(seed % 5, random_events)
    return simulate(events, seed, faults, site=site, progress=True)

"""What users and admins do. Each scenario takes a world, and schedules a minute of events in it."""

import time

from tests.sim.promises import claim

ANOTHERS = (
    '{"slurmBridge":1,"instance":"other","cluster":"cluster","group":"g","nonce":"n",'
    '"members":[],"terms":{}}'
)


def lone_pods(world):
    world.native(2, ANOTHERS)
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


def endings(world):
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
    world.promises.lost |= {
        claim(job).get("nonce"): time.time() for job in world.slurm.jobs.values()
    }
    world.slurm.wipe()
    world.native(1)  # it takes the first id


def amnesia(world):
    world.pod("a", 2)
    world.gang("g", 2, 3)
    world.later(25, wipe, world)


SCRIPTED = (lone_pods, deletions, gangs, endings, amnesia)


def at_random(world):
    rng, names = world.rng, ["a", "b", "c", "d", "g-0", "g-1", "g-2"]

    def pod():
        runs_for, limit = rng.choice((None, 3, 20)), rng.choice(("", "", "1"))
        world.pod(rng.choice("abcd"), rng.randint(1, 4), runs_for=runs_for, timelimit=limit)

    def cordon():
        world.cordon(node := rng.choice(("n1", "n2", "n3")), on=True)
        world.later(rng.uniform(1, 20), lambda: world.cordon(node, on=False))

    steps = {
        pod: 8,
        cordon: 1,
        lambda: world.gang("g", 3, 2, runs_for=rng.choice((None, 10))): 3,
        lambda: world.delete(rng.choice(names), force=rng.random() < 0.3): 4,
        lambda: world.scancel(rng.choice(names)): 2,
        lambda: world.annotate(rng.choice("abcd"), "account", rng.choice("xy")): 1,
        lambda: world.native(rng.randint(1, 4), rng.choice(("", ANOTHERS))): 2,
        lambda: world.crash(rng.choice((1, 1, 60))): 1,
        lambda: wipe(world): 0.2,
    }
    for step in rng.choices(list(steps), list(steps.values()), k=20):
        world.later(rng.uniform(0, 55), step)

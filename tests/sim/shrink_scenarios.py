"""Gangs whose members finish at different times, on nodes that can leave a job."""

from functools import partial

from bridge.formats.nodes import owner_mark
from tests.sim.shrink_guarantees import SIZE
from tests.sim.slurm_job import PARTITION

EXTERNAL = "scheduler.slinky.slurm.net/external-node"


def prepare_nodes(world, registered=()):
    """The bridge has registered these external nodes. The others run slurmd."""
    world.slurm.with_slurmd = world.slurm.nodes.keys() - registered
    for name in registered:
        features = [PARTITION, owner_mark("slurm-bridge", "cluster")]
        world.slurm.node_fields[name] |= {"features": features, "address": "127.0.0.1"}
        metadata = {
            "labels": {EXTERNAL: "true"},
            "annotations": {f"{EXTERNAL}-partitions": PARTITION},
        }
        status = {"addresses": [{"type": "InternalIP", "address": "127.0.0.1"}]}
        world.kube.patch("nodes", name, {"metadata": metadata, "status": status})


def gang(world, name, *lifetimes, cpus=4, **options):
    """Each member finishes after so many seconds, or with None runs on."""
    options.setdefault("exclusive", "false")  # only a job that shares its nodes can shrink
    for rank, seconds in enumerate(lifetimes):
        world.pod(f"{name}-{rank}", cpus, gang=(name, len(lifetimes)), runs_for=seconds, **options)


def declare_size(world, name, size):
    for pod in world.kube.all("pods"):
        if pod["metadata"]["name"].startswith(f"{name}-") and pod["spec"].get("nodeName"):
            labels = {SIZE: str(size)}
            world.kube.patch("pods", pod["metadata"]["name"], {"metadata": {"labels": labels}})


def members_finish(world):
    prepare_nodes(world, ["n2"])
    gang(world, "g", 5, 5, None)
    for name in "ab":
        world.later(8, world.pod, name, 4)


def an_owner_scales_down(world):
    prepare_nodes(world, ["n1", "n2", "n3"])
    gang(world, "g", None, None, None)
    world.later(8, declare_size, world, "g", 2)
    world.later(9, lambda: world.delete("g-2", force=True))
    world.later(10, world.delete, "g-0")
    world.later(10, world.pod, "a", 4)
    world.later(55, lambda: world.pod("g-new", 4, gang=("g", 2)))


def random_shrinks(world):
    """To go with other events. The fake cannot register a node that has GPUs."""
    rng, slurm = world.rng, world.slurm
    plain = [name for name in slurm.nodes if not slurm.shape(name).gpus]
    prepare_nodes(world, [name for name in plain if rng.random() < 0.7])
    size, cpus = rng.choice(((3, 4), (3, 3), (5, 2)))
    gpus = int(size == 3 and len(plain) == 1 and rng.random() < 0.3)
    # Beside slurmd a pod takes a whole node by default, which the checks of progress do not know.
    world.pod = partial(world.pod, exclusive="false")
    gang(world, "s", *rng.choices((None, 3, 3, 20), k=size), cpus=cpus, gpus=gpus)

    def delete():
        world.delete(f"s-{rng.randrange(size)}", force=rng.random() < 0.3)

    def add():
        world.pod(f"s-{rng.randrange(size + 1)}", cpus, gang=("s", size), gpus=gpus)

    def scale_down():
        declare_size(world, "s", size - 1)
        delete()

    for step in rng.choices((delete, add, scale_down), k=rng.randint(0, 3)):
        world.later(rng.uniform(5, 55), step)

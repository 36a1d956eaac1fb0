"""Steps that the scripted tests of two clusters share."""

from tests.sim.guarantees import is_ours
from tests.sim.scripted import play
from tests.sim.two_clusters import CLUSTER, TwoClusterWorld


def in_two_clusters(steps=None, **options):
    def test():
        play(steps, kind=TwoClusterWorld, **options)

    return test if steps else lambda steps: in_two_clusters(steps, **options)


def pod_of(sim, name):
    return sim.kube.objects["pods", name]


def cluster_of(sim, name):
    return pod_of(sim, name)["metadata"]["labels"].get(CLUSTER)


def states(slurm):
    return [job.state for job in slurm.history if is_ours(job) and job.state != "FAILED"]


async def restart(sim, entries):
    sim.world.entries = entries
    sim.world.crash()
    await sim.wait(30)

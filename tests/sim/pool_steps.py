"""Sites and steps that the scripted tests of pools share."""

from tests.sim.guarantees import job_ref, pool_of_job
from tests.sim.slurmctld import Shape
from tests.sim.world import Site

ONE_NODE = Site({"n1": Shape(8, 16000)}, {})
LARGE = Site({f"n{number}": Shape(10, 64000) for number in range(20)}, {})


def small(sim, *names, cpus="100m", spec=(), labels=(), **job):
    for name in names:
        sim.pod(name, cpus, job={"pool": "web", **job}, labels=labels, **dict(spec))


def numbered(count, prefix="p"):
    return [f"{prefix}{number}" for number in range(count)]


def job_id(sim, name):
    return job_ref(sim.kube.objects["pods", name]).get("jobId")


def booked(sim):
    running = (job for job in sim.slurm.jobs.values() if job.state == "RUNNING")
    return sum(sum(job.cpus.values()) for job in running if pool_of_job(job))

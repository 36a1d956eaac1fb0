"""Guarantee 10: a pod that fits is bound after few jobs, and a freed node is used at once."""

import time
from collections import Counter

from tests.sim.guarantees import (
    foreign_pods_node,
    free_slots,
    is_ours,
    is_unbound,
    job_meta,
    pool_of_pod,
)

JOBS_A_POD = 6
RECORDS_A_POD = 3  # on average, counting fast path misses and jobs for foreign pods
PASS_WITHIN = 6  # seconds: the bridge batches its releases, and Slurm waits 3 s between passes
RECOVERY = 30  # seconds after a fault or a crash during which delays are allowed


class Progress:
    def __init__(self, world):
        self._world, self._check = world, world.guarantees.check

    def on_write(self, side, method):
        if (side, method) == ("slurm", "DELETE"):
            running = [job for job in self._world.slurm.jobs.values() if job.state == "RUNNING"]
            self._world.later(0, self._after_a_cancel, running)
        elif side == "slurm":
            self._world.later(0, self._count_jobs)

    def _after_a_cancel(self, were_running):
        if any(job.ended for job in were_running) and self._world.slurm.would_start_a_job():
            self._world.later(PASS_WITHIN, self._expect_a_pass, time.time())

    def _expect_a_pass(self, released_at):
        slurm = self._world.slurm
        recent_fault = self._world.network.last_fault_at > released_at - RECOVERY
        prompt = slurm.passed_at > released_at or not slurm.would_start_a_job()
        self._check(prompt or recent_fault, "10. A freed node is used at once")

    def _count_jobs(self):
        world = self._world
        ours = [*filter(is_ours, world.slurm.history)]
        jobs = Counter(each["uid"] for job in ours for each in job_meta(job).get("members", ()))
        del jobs[""]  # a pool's job is for no one pod
        self._check(max(jobs.values(), default=0) <= JOBS_A_POD, "10. A pod takes too many jobs")
        pods = sum(kind == "pods" and not before for kind, before, *_ in world.kube.history)
        self._check(len(ours) <= RECORDS_A_POD * pods, "10. There are too many job records")

    def at_rest(self):
        world = self._world
        for pod in world.kube.all("pods"):
            if is_unbound(pod) and pool_of_pod(pod):
                fits = free_slots(world, pod, lambda each: not foreign_pods_node(each))
                self._check(not fits, "10. A pooled pod that fits is not bound")
            job = is_unbound(pod) and world.guarantees.job_of(pod)
            if job and job.state == "PENDING":
                spec = job_meta(job)["terms"]
                members = spec.get("members", 1)
                # A known limit: a gang that is not packed waits for the same room on each node.
                even = members > 1 and "packed" not in spec
                fits = free_slots(world, pod, lambda each: not foreign_pods_node(each)) >= members
                self._check(even or not (fits and job.priority), "10. A pod that fits is not bound")

"""The fake Slurm's nodes and queue, scheduled when a stock slurmctld would."""

import math
import time
from collections import Counter, defaultdict
from typing import NamedTuple

from tests.sim.slurm_job import Job

MIN_JOB_AGE = 40
# The defaults of SchedulerParameters.
BATCH_SCHED_DELAY, SCHED_INTERVAL, BF_INTERVAL, DEFAULT_QUEUE_DEPTH = 3, 60, 30, 100


class Shape(NamedTuple):
    cpus: int
    memory: int = 64000  # MiB
    gpus: int = 0
    threads: int = 1


class Slurmctld:
    def __init__(self, nodes):
        """`nodes` has a Shape, or a count of CPUs, by name."""
        self._shapes = {name: each for name, each in nodes.items() if isinstance(each, Shape)}
        self.nodes = {name: getattr(each, "cpus", each) for name, each in nodes.items()}  # CPUs
        self.drains = {}
        self.with_slurmd = set()  # the others are external
        self.down = {}  # when Slurm resumes each by itself
        self.not_responding = set()  # for good, since slurmctld sends its message again and again
        self.on_drop = lambda job, node: None  # before a call takes a node from a job
        self.node_fields = defaultdict(dict)  # what has been set on each, such as its features
        self.jobs = {}
        self.accounts = []  # the jobs that have ended
        self.history = []  # every job that there has been
        self._last_id = self._serial = 0
        self.passed_at = 0  # when the main scheduler last ran
        self._passes, self._asked = 0, False
        self._full_pass_at = self._backfilled_at = time.time()

    def shape(self, node):
        return self._shapes.get(node, Shape(0))._replace(cpus=self.nodes[node])

    def used(self, node):
        return self.usage(node)[0]

    def usage(self, node, counts=lambda _: True):
        running = (job for job in self.jobs.values() if job.state == "RUNNING" and node in job.cpus)
        shares = (job.shares.get(node, (job.cpus[node], 0, 0)) for job in running if counts(job))
        return [*map(sum, zip((0, 0, 0), *shares, strict=True))]

    def submit(self, spec):
        self._asked = True
        return self._record(spec)

    def _record(self, spec):
        self._last_id, self._serial = self._last_id + 1, self._serial + 1
        self.jobs[self._last_id] = Job(self._last_id, f"s{self._serial}", dict(spec))
        self.history.append(self.jobs[self._last_id])
        return self.jobs[self._last_id]

    def end(self, job, state):
        job.state, job.ended = state, time.time()
        self.accounts.append(job)
        self._asked |= bool(job.cpus) and "EXTERNAL_JOB" not in job.spec.get("flags", ())

    def excise(self, job, node):
        del job.cpus[node], job.shares[node]
        job.resized = time.time()

    def running_on(self, node):
        return [job for job in self.jobs.values() if job.state == "RUNNING" and node in job.cpus]

    def set_down(self, node, resume_after=math.inf):
        self.down[node] = time.time() + resume_after
        for job in self.running_on(node):
            if job.spec.get("kill_on_node_fail", True) or len(job.cpus) == 1:
                self.end(job, "NODE_FAIL")
            else:
                self.excise(job, node)

    def resume(self, node):
        self.down.pop(node, None)
        self.drains.pop(node, None)

    def wipe(self):
        self.jobs, self.drains, self.down, self._last_id = {}, {}, {}, 0

    def _place(self, job, reserved=(), counts=lambda _: True):
        """The job's share of each node, if it fits beside the running jobs that count."""
        spec, shares = job.spec, {}
        left = spec.get("tasks") or spec.get("minimum_nodes", 1)
        closed = {*self.drains, *self.down, *self.not_responding, *reserved}
        closed.update(spec.get("excluded_nodes", ()))
        listed = Counter(spec["required_nodes"] if spec.get("distribution") == "arbitrary" else ())
        for name in dict.fromkeys(spec.get("required_nodes") or self.nodes):
            if name in closed or name not in self.nodes:
                continue
            shape, used = self.shape(name), self.usage(name, counts)
            for tasks in range(listed[name] or (left if "tasks" in spec else 1), 0, -1):
                share = job.share(shape, tasks)
                if all(map(lambda a, b, most: a + b <= most, used, share, shape)):
                    shares[name], left = share, left - tasks
                    break
            if not left:
                return shares
        return None

    def _start(self, job, reserved=()):
        if shares := self._place(job, reserved):
            job.state, job.shares, job.started = "RUNNING", shares, time.time()
            job.cpus = {name: share[0] for name, share in shares.items()}
        return bool(shares)

    def _main_pass(self, start, depth=None):
        """Yields the jobs for which `start` succeeds, until one has to wait for resources."""
        reserved = set()
        for job in self._queue()[:depth]:
            if start(job, reserved):
                yield job
            elif required := job.spec.get("required_nodes"):
                reserved.update(required)
            elif self._place(job, counts=lambda _: False):  # else it waits for a node, not for room
                return

    def would_start_a_job(self):
        return any(self._main_pass(self._place, DEFAULT_QUEUE_DEPTH))

    def _queue(self):
        pending = (job for job in self.jobs.values() if job.state == "PENDING" and job.priority)
        return sorted(pending, key=lambda job: (-job.priority, job.id))

    def tick(self):
        for job in list(self.jobs.values()):
            if job.state == "RUNNING" and job.limit and time.time() > job.started + job.limit * 60:
                self.end(job, "TIMEOUT")
            elif job.ended and time.time() > job.ended + MIN_JOB_AGE:
                del self.jobs[job.id]
        now = time.time()
        full = now - self._full_pass_at >= SCHED_INTERVAL
        if full or (self._asked and now - self.passed_at >= BATCH_SCHED_DELAY):
            self._passes, self._asked, self.passed_at = self._passes + 1, False, now
            self._full_pass_at = now if full else self._full_pass_at
            list(self._main_pass(self._start, None if full else DEFAULT_QUEUE_DEPTH))
        if now - self._backfilled_at >= BF_INTERVAL:  # it plans nothing: whatever fits starts
            self._backfilled_at = now
            for node in [node for node, at in self.down.items() if at <= now]:  # as often
                self.resume(node)
            for job in self._queue():
                self._start(job)

    def find(self, name):
        return next((job for job in self.jobs.values() if name in (str(job.id), job.sluid)), None)

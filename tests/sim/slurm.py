"""Slurm in memory, behind slurmrestd's routes. It counts only CPUs. contract.py keeps it true."""

import time
from dataclasses import dataclass, field

MIN_JOB_AGE = 40
PARTITION = "batch"


def number(value):
    return {"set": value is not None, "number": int(value or 0)}


def error(status, code):
    return status, {"errors": [{"error_number": code, "error": f"Error {code}"}]}


@dataclass
class Job:
    id: int
    sluid: str
    spec: dict
    state: str = "PENDING"
    cpus: dict = field(default_factory=dict)  # by node
    started: float | None = None
    ended: float | None = None

    @property
    def comment(self):
        return self.spec.get("admin_comment", "")

    @property
    def priority(self):
        return self.spec.get("priority", {}).get("number", 1)

    @property
    def limit(self):
        return self.spec.get("time_limit", {}).get("number") or None

    def view(self):
        memory = self.spec.get("memory_per_node", {}).get("number", 0)
        allocation = [
            {"name": name, "cpus": {"count": count}, "memory": {"allocated": memory}}
            for name, count in self.cpus.items()
        ]
        end = self.ended or (self.started and self.limit and self.started + self.limit * 60)
        waiting = "Resources" if self.priority else "JobHeldUser"
        return {
            "job_id": self.id,
            "job_state": [self.state],
            "step_id": {"sluid": self.sluid},
            "admin_comment": self.comment,
            "partition": PARTITION,
            "state_reason": waiting if self.state == "PENDING" else "None",
            "job_resources": {"nodes": {"allocation": allocation}},
            "start_time": number(self.started),
            "end_time": number(end),
            "time_limit": number(self.limit),
        }


class Slurm:
    def __init__(self, nodes):
        self.nodes = dict(nodes)  # CPUs, by name
        self.drains = {}
        self.jobs = {}
        self.accounts = []
        self._last_id = self._serial = 0

    def used(self, node):
        return sum(job.cpus.get(node, 0) for job in self.jobs.values() if job.state == "RUNNING")

    def submit(self, spec):
        self._last_id, self._serial = self._last_id + 1, self._serial + 1
        self.jobs[self._last_id] = Job(self._last_id, f"s{self._serial}", dict(spec))
        return self.jobs[self._last_id]

    def end(self, job, state):
        job.state, job.ended = state, time.time()
        self.accounts.append(job)

    def wipe(self):
        self.jobs, self.drains, self._last_id = {}, {}, 0

    def _start(self, job):
        spec, cpus = job.spec, {}
        each, left = spec["cpus_per_task"], spec.get("tasks") or spec.get("minimum_nodes", 1)
        for name, size in self.nodes.items():
            if name not in (*self.drains, *spec.get("excluded_nodes", ())):
                tasks = min(
                    (size - self.used(name)) // each, left if "tasks" in spec else min(left, 1)
                )
                left -= tasks
                cpus |= {name: tasks * each} if tasks else {}
        if not left:
            job.state, job.cpus, job.started = "RUNNING", cpus, time.time()
        return not left

    def _queue(self):
        pending = (job for job in self.jobs.values() if job.state == "PENDING" and job.priority)
        return sorted(pending, key=lambda job: (-job.priority, job.id))

    def tick(self):
        for job in list(self.jobs.values()):
            if job.state == "RUNNING" and job.limit and time.time() > job.started + job.limit * 60:
                self.end(job, "TIMEOUT")
            elif job.ended and time.time() > job.ended + MIN_JOB_AGE:
                del self.jobs[job.id]
        for job in self._queue():
            self._start(job)

    def _node(self, name):
        used = self.used(name)
        return {
            "name": name,
            "state": [
                "MIXED" if used else "IDLE",
                "EXTERNAL",
                *(["DRAIN"] * (name in self.drains)),
            ],
            "reason": self.drains.get(name, ""),
            "partitions": [PARTITION],
            "effective_cpus": self.nodes[name],
            "real_memory": 64000,
            "alloc_cpus": used,
        }

    def find(self, name):
        return next((job for job in self.jobs.values() if name in (str(job.id), job.sluid)), None)

    def _create(self, how, spec):
        job = self.submit(spec)
        if how == "allocate" and not (self._queue()[0] is job and self._start(job)):
            self.end(job, "FAILED")
            return error(422, 2016)
        return 200, {"job_id": job.id}

    def _job(self, method, name, body):
        job = self.find(name)
        if method == "DELETE":
            code = 2017 if job is None else 2021 if job.ended else 0
            if not code:
                self.end(job, "CANCELLED")
            return 200, {"meta": {}, "status": [{"error": {"code": code}}]}
        if job is None:
            return error(404, 2017)
        if method == "GET":
            return 200, {"jobs": [job.view()]}
        if job.state != "PENDING":
            return error(422, 2021 if job.ended else 2073)
        job.spec |= body
        return 200, {"meta": {}}

    def _reads(self, route):
        match route:
            case ["ping"]:
                return {"meta": {"slurm": {"release": "26.05.5"}}}
            case ["conf"]:
                return {"slurm_conf": {}}
            case ["partitions"]:
                return {"partitions": [{"name": PARTITION, "partition": {"state": ["UP"]}}]}
            case ["nodes"]:
                return {"nodes": [*map(self._node, self.nodes)]}
            case ["node", name]:
                return {"nodes": [self._node(name)]} if name in self.nodes else error(200, 0)[1]
            case ["jobs"]:
                return {"jobs": [job.view() for job in self.jobs.values()]}
            case ["jobs", "state"]:
                return {
                    "jobs": [{"job_id": str(j.id), "state": [j.state]} for j in self.jobs.values()]
                }
        raise NotImplementedError(route)

    def handle(self, method, path, body):
        service, _, *route = path.strip("/").split("/")
        match service, method, route:
            case "slurmdb", _, ["job", name]:
                found = (job for job in self.accounts if str(job.id) == name)
                records = [
                    {"comment": {"administrator": job.comment}, "state": {"current": [job.state]}}
                    for job in found
                ]
                return 200, {"jobs": records}
            case _, "POST", ["job", ("submit" | "allocate") as how]:
                return self._create(how, body["job"])
            case _, _, ["job", name]:
                return self._job(method, name, body)
            case _, "POST", ["node", name]:
                self.drains.pop(name, None)
                self.drains |= {name: body["reason"]} if body["state"] == ["DRAIN"] else {}
                return 200, {"meta": {}}
        return 200, self._reads(route)

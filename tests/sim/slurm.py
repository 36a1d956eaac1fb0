"""Slurm in memory, behind slurmrestd's routes. contract.py and tests/contract/ keep it true."""

import shlex
import time
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple
from urllib.parse import parse_qsl

MIN_JOB_AGE = 40
PARTITION = "batch"
LICENSE = "solver"  # of which there are enough
SLURM_USER = "slurm"  # whose token the bridge has
UIDS = {"root": 0, SLURM_USER: 64030, "alice": 1001, "bob": 1002}
# The defaults of SchedulerParameters.
BATCH_SCHED_DELAY, SCHED_INTERVAL, BF_INTERVAL, DEFAULT_QUEUE_DEPTH = 3, 60, 30, 100


class Shape(NamedTuple):
    cpus: int
    memory: int = 64000  # MiB
    gpus: int = 0
    threads: int = 1


def number(value):
    return {"set": value is not None, "number": int(value or 0)}


def error(status, code):
    return status, {"errors": [{"error_number": code, "error": f"Error {code}"}]}


def user_name(name_or_uid):
    return next((name for name, uid in UIDS.items() if str(name_or_uid) in (name, str(uid))), None)


@dataclass(eq=False)
class Job:
    id: int
    sluid: str
    spec: dict
    state: str = "PENDING"
    cpus: dict = field(default_factory=dict)  # by node
    started: float | None = None
    ended: float | None = None
    submitted: float = field(default_factory=lambda: time.time())  # noqa: PLW0108
    shares: dict = field(default_factory=dict)  # CPUs, memory and GPUs, by node
    route: str = ""  # "submit" or "allocate" if it came through slurmrestd, as only the bridge's do

    def __post_init__(self):
        self.first_spec = dict(self.spec)

    @property
    def user(self):
        return user_name(self.spec.get("user_id", SLURM_USER))

    @property
    def directory(self):
        return self.spec.get("current_working_directory", "/")

    @property
    def comment(self):
        return self.spec.get("admin_comment", "")

    @property
    def priority(self):
        return self.spec.get("priority", {}).get("number", 1)

    @property
    def limit(self):
        return self.spec.get("time_limit", {}).get("number") or None

    def share(self, shape, tasks):
        """The CPUs, memory and GPUs that so many tasks take of a node. CPUs go by the core."""
        spec = self.spec
        cpus = -(-tasks * spec["cpus_per_task"] // shape.threads) * shape.threads
        memory = cpus * spec.get("memory_per_cpu", {}).get("number", 0)
        if "memory_per_node" in spec:
            memory = spec["memory_per_node"]["number"] or shape.memory
        per_node, per_task = (
            int(spec.get(key, "").rpartition(":")[2] or 0)
            for key in ("tres_per_node", "tres_per_task")
        )
        gpus = per_node + per_task * tasks
        if spec.get("shared") == ["none"]:
            return max(cpus, shape.cpus), memory, max(gpus, shape.gpus)
        return cpus, memory, gpus

    def view(self):
        shares = {name: self.shares.get(name, (count, 0, 0)) for name, count in self.cpus.items()}
        allocation = [
            {"name": name, "cpus": {"count": cpus}, "memory": {"allocated": memory}}
            for name, (cpus, memory, _) in shares.items()
        ]
        end = self.ended or (self.started and self.limit and self.started + self.limit * 60)
        waiting = "Resources" if self.priority else "JobHeldUser"
        return {
            "job_id": self.id,
            "job_state": [self.state],
            "step_id": {"sluid": self.sluid},
            "name": self.spec.get("name", ""),
            "admin_comment": self.comment,
            "comment": self.spec.get("comment", ""),
            "partition": PARTITION,
            "priority": number(self.priority),
            "nodes": ",".join(self.cpus),
            "excluded_nodes": ",".join(self.spec.get("excluded_nodes", ())),
            "flags": self.spec.get("flags", []),
            "user_id": UIDS[self.user],
            "user_name": self.user,
            "command": self.spec.get("argv", [""])[0],
            "current_working_directory": self.directory,
            "submit_time": number(self.submitted),
            "state_reason": waiting if self.state == "PENDING" else "None",
            "job_resources": {"nodes": {"allocation": allocation}},
            "gres_detail": [f"gpu:{gpus}" for _, _, gpus in shares.values() if gpus],
            "start_time": number(self.started),
            "end_time": number(end),
            "time_limit": number(self.limit),
        }


class Slurm:
    def __init__(self, nodes):
        """`nodes` has a Shape, or a count of CPUs, by name."""
        self._shapes = {name: each for name, each in nodes.items() if isinstance(each, Shape)}
        self.nodes = {name: getattr(each, "cpus", each) for name, each in nodes.items()}  # CPUs
        self.drains = {}
        self.node_fields = defaultdict(dict)  # what has been set on each, such as its features
        self.shows_cores = False  # since only devices need them, and they are slow to encode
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

    def wipe(self):
        self.jobs, self.drains, self._last_id = {}, {}, 0

    def _place(self, job, reserved=(), counts=lambda _: True):
        """The job's share of each node, if it fits beside the running jobs that count."""
        spec, shares = job.spec, {}
        left = spec.get("tasks") or spec.get("minimum_nodes", 1)
        closed = {*self.drains, *reserved, *spec.get("excluded_nodes", ())}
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
            for job in self._queue():
                self._start(job)

    def _node(self, name):
        shape, (used, memory, gpus) = self.shape(name), self.usage(name)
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
            "threads": shape.threads,
            "real_memory": shape.memory,
            "gres": f"gpu:{shape.gpus}" if shape.gpus else "",
            "alloc_cpus": used,
            "alloc_memory": memory,
            "gres_used": f"gpu:{gpus}" if shape.gpus else "",
            **self.node_fields[name],
        }

    def _create_node(self, line):
        conf = dict(each.split("=", 1) for each in shlex.split(line))
        name, cpus = conf["NodeName"], int(conf["CPUs"])
        self.nodes[name] = cpus
        self._shapes[name] = Shape(cpus, int(conf["RealMemory"]), 0, int(conf["ThreadsPerCore"]))
        self.node_fields[name] = {
            "address": conf["NodeAddr"],
            "features": conf["Feature"].split(","),
            "gres": conf.get("Gres", ""),
        }
        return 200, {"meta": {}}

    def _view(self, job):
        view = job.view()
        for share in view["job_resources"]["nodes"]["allocation"] if self.shows_cores else ():
            cores = share["cpus"]["count"] // self.shape(share["name"]).threads
            share["sockets"] = [{"cores": [{"status": ["ALLOCATED"]}] * cores}]
        return view

    def find(self, name):
        return next((job for job in self.jobs.values() if name in (str(job.id), job.sluid)), None)

    def _create(self, how, spec, user):
        if user != SLURM_USER and "admin_comment" in spec:
            return error(422, 2002)
        if user != SLURM_USER and spec.get("priority", {}).get("number"):
            del spec["priority"]
        if how == "allocate" or user != SLURM_USER:
            spec["user_id"] = user
        if not self.nodes.keys() >= {*spec.get("required_nodes", ())}:
            return error(422, 2018)
        if user_name(spec.get("user_id", user)) is None:
            return error(422, 2010)
        if spec.get("partition", PARTITION) != PARTITION:
            return error(422, 2000)
        if spec.get("licenses", LICENSE) != LICENSE:
            return error(422, 2048)
        job = self.submit(spec) if how == "submit" else self._record(spec)
        job.route = how
        if how == "allocate":
            behind = self._queue()[:1] != [job]
            if behind or not self._start(job):
                self.end(job, "FAILED")
                return error(422, 2013 if behind else 2016)
        return 200, {"job_id": job.id}

    def _cancel(self, names):
        failures = []
        for name in names:
            job = self.find(name)
            if job and not job.ended:
                self.end(job, "CANCELLED")
                continue
            code, job_id = (2021, job.id) if job else (2017, None)
            problem = {"code": code, "message": f"Error {code}"}
            failures.append(
                {"job_id": number(job_id), "step_id": str(job_id or name), "error": problem}
            )
        return 200, {"meta": {}, "status": failures}

    def _update(self, job, changes, user):
        user = user_name(changes.pop("user_id", user))
        changes.pop("argv", None)
        if user not in (SLURM_USER, job.user):
            return error(422, 2010)
        if job.ended:
            return error(422, 2084)
        if user != SLURM_USER and "admin_comment" in changes:
            return error(422, 2002)
        if job.state != "PENDING" and changes.keys() - {"admin_comment", "comment"}:
            return error(422, 2073)
        if changes.pop("hold", None) is False:
            del job.spec["priority"]
        job.spec |= changes
        self._asked = True
        return 200, {"meta": {}}

    def _job(self, method, name, body, user):
        if method == "DELETE":
            return self._cancel([name])
        if (job := self.find(name)) is None:
            return error(404, 2017)
        return (
            (200, {"jobs": [self._view(job)]}) if method == "GET" else self._update(job, body, user)
        )

    def _update_node(self, name, changes):
        self._asked = True
        if name not in self.nodes:
            return error(422, 2018)
        if "address" in changes:
            self.node_fields[name]["address"] = changes["address"][0]
        if "features" in changes:
            self.node_fields[name]["features"] = changes["features"]
        if "state" in changes:
            self.drains.pop(name, None)
            self.drains |= {name: changes["reason"]} if changes["state"] == ["DRAIN"] else {}
        return 200, {"meta": {}}

    def _accounting(self, route, query):
        match route:
            case ["job", name]:
                return [
                    {"comment": {"administrator": job.comment}, "state": {"current": [job.state]}}
                    for job in self.accounts
                    if str(job.id) == name
                ]
            case ["jobs"]:
                return [
                    {
                        "job_id": job.id,
                        "working_directory": job.directory,
                        "time": {"submission": int(job.submitted)},
                    }
                    for job in self.history
                    if job.user == user_name(query.get("users", job.user))
                    and int(job.submitted) <= int(query["end_time"])
                    and (job.ended or time.time()) >= int(query["start_time"])
                ]
        raise NotImplementedError(route)

    def _reads(self, route):
        match route:
            case ["ping"]:
                return {"meta": {"slurm": {"release": "26.05.5"}}}
            case ["conf"]:
                return {"slurm_conf": {"MinJobAge": MIN_JOB_AGE}}
            case ["diag"]:
                return {"statistics": {"schedule_cycle_total": self._passes}}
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

    def handle(self, method, path, body, user=SLURM_USER):
        path, _, query = path.partition("?")
        service, _, *route = path.strip("/").split("/")
        match service, method, route:
            case "slurmdb", _, _:
                return 200, {"jobs": self._accounting(route, dict(parse_qsl(query)))}
            case _, "POST", ["job", ("submit" | "allocate") as how]:
                return self._create(how, body["job"], user_name(user))
            case _, "DELETE", ["jobs"]:
                return self._cancel(body["jobs"])
            case _, _, ["job", name]:
                return self._job(method, name, body or {}, user)
            case _, "POST", ["new", "node"]:
                return self._create_node(body["node_conf"])
            case _, "DELETE", ["node", name]:
                del self.nodes[name]
                return 200, {"meta": {}}
            case _, "POST", ["node", name]:
                return self._update_node(name, body or {})
        return 200, self._reads(route)

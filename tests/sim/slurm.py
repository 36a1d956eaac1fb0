"""Slurm in memory, behind slurmrestd's routes. contract.py and tests/contract/ keep it true."""

import shlex
import time
from urllib.parse import parse_qs, parse_qsl

from tests.sim.slurm_job import PARTITION, SLURM_USER, number, user_name
from tests.sim.slurmctld import MIN_JOB_AGE, Shape, Slurmctld

LICENSE = "solver"  # of which there are enough


def error(status, code):
    return status, {"errors": [{"error_number": code, "error": f"Error {code}"}]}


class Slurm(Slurmctld):
    shows_cores = False  # since only devices need them, and they are slow to encode
    reservations = ()  # they are only listed, and keep no job off a node

    def _node(self, name):
        shape, (used, memory, gpus) = self.shape(name), self.usage(name)
        return {
            "name": name,
            "state": [
                "DOWN" if name in self.down else "MIXED" if used else "IDLE",
                *(["EXTERNAL"] * (name not in self.with_slurmd)),
                *(["NOT_RESPONDING"] * (name in self.not_responding)),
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

    def _shrink(self, job, kept):
        if job.spec.get("distribution") == "arbitrary":
            return error(500, 2036)
        if not (kept and job.cpus.keys() >= {*kept}):
            return error(500, 2018)
        for node in [node for node in reversed(job.cpus) if node not in kept]:
            self.on_drop(job, node)
            self.excise(job, node)
            self.not_responding |= {node} - self.with_slurmd
        self._asked = True
        return 200, {"meta": {}}

    def _update(self, job, changes, user):
        user = user_name(changes.pop("user_id", user))
        changes.pop("argv", None)
        changes.pop("step_id", None)
        if user not in (SLURM_USER, job.user):
            return error(422, 2010)
        if job.ended:
            return error(422, 2084)
        if user != SLURM_USER and "admin_comment" in changes:
            return error(422, 2002)
        if job.state == "RUNNING" and "required_nodes" in changes:
            return self._shrink(job, changes["required_nodes"])
        if job.state == "RUNNING" and {*changes} == {"time_limit"} and user == SLURM_USER:
            job.spec |= changes
            return 200, {"meta": {}}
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
        if method == "POST" and not name.isdecimal():  # a sluid counts only in the body
            name = body.get("step_id", {}).get("sluid")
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
        match changes.get("state"):
            case ["DRAIN"]:
                self.drains[name] = changes["reason"]
            case ["UNDRAIN"]:
                self.drains.pop(name, None)
            case ["DOWN"]:
                for job in self.running_on(name):
                    self.on_drop(job, name)
                self.set_down(name, changes["resume_after"]["number"])
            case ["RESUME"]:
                if name not in (*self.drains, *self.down):
                    return error(422, 2180)
                self.resume(name)
        return 200, {"meta": {}}

    def _accounting(self, route, query):
        match route:
            case ["job", name]:
                records = [(job, "RESIZING") for job in self.history if job.resized]
                return [
                    {"comment": {"administrator": job.comment}, "state": {"current": [state]}}
                    for job, state in (*records, *((job, job.state) for job in self.accounts))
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

    def _records(self, sluids):
        return [
            {
                "job_id": job.id,
                "sluid": job.sluid,
                "state": {"current": [job.state]},
                "comment": {"administrator": job.comment, **job.modified.get("comment", {})},
            }
            for job in self.accounts
            if job.sluid in sluids
        ]

    def _modify(self, sluids, change):
        for job in (each for each in self.accounts if each.sluid in sluids):
            job.modified = change
        return 200, {"meta": {}}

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
            case ["reservations"]:
                return {"reservations": self.reservations}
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
            case "slurmdb", "POST", ["jobs"]:
                return self._modify(body["job_id_list"], body["job_rec"])
            case "slurmdb", _, ["jobs"] if sluids := parse_qs(query).get("step"):
                return 200, {"jobs": self._records(sluids)}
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

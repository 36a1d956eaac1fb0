"""A job's record in the fake Slurm, and the room that it takes of a node."""

import time
from dataclasses import dataclass, field

PARTITION = "batch"
SLURM_USER = "slurm"  # whose token the bridge has
UIDS = {"root": 0, SLURM_USER: 64030, "alice": 1001, "bob": 1002}


def number(value):
    return {"set": value is not None, "number": int(value or 0)}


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
    resized: float | None = None
    route: str = ""  # "submit" or "allocate" if it came through slurmrestd, as only the bridge's do
    modified: dict = field(default_factory=dict)  # what was last written to its record in slurmdbd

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
            "required_nodes": ",".join(self.spec.get("required_nodes", ())),
            "resize_time": number(self.resized or 0),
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
            "time_limit": number(self.limit) if self.limit else {"infinite": True},
        }

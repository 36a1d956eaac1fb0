"""A Flux broker for the commands. Like a real one for a guest, it refuses all other topics."""

import asyncio
import errno
import json

from bridge.flux import frames, jobspec
from bridge.flux.connection import Connection

OWNER = 0
STATES = {"SCHED": 8, "RUN": 16}


def resources(hosts):
    """`hosts` has a name, cores and GPUs for each rank."""
    ranks = [
        {"rank": str(rank), "children": {"core": cores, **({"gpu": gpus} if gpus else {})}}
        for rank, (_, cores, gpus) in enumerate(hosts)
    ]
    return {"execution": {"R_lite": ranks, "nodelist": [name for name, _, _ in hosts]}}


class Broker:
    def __init__(self, monkeypatch):
        self.hosts, self.allocated = [("w1", "0-7", "0-3")], []
        self.config, self.queue = {"queues": {"gpu": {}}}, {"enable": True, "start": True}
        self.jobs, self.signed, self.topics = {}, {}, []
        self.user, self.verdict, self.is_missing = OWNER, 0, False
        self.transport = self  # this is also the writer of each connection
        monkeypatch.setattr(Connection, "_connect", lambda _: self._connect())

    def job(self, job_id, state="SCHED", record="", mechanism="none"):
        listed = {
            "state": STATES[state],
            "queue": "gpu",
            "bank": "art",
            "userid": 2**31,
            "cwd": "/",
        }
        self.jobs[job_id] = {"id": job_id, **listed}
        signed = jobspec.wrap({"attributes": {"user": {"slurm-bridge": record}}}, OWNER)
        self.signed[job_id] = signed if mechanism == "none" else signed[signed.index(".") :]

    async def _connect(self):
        if self.is_missing:
            raise FileNotFoundError(errno.ENOENT, "")
        self.reader = asyncio.StreamReader()
        self.reader.feed_data(bytes([self.verdict]))
        return self.reader, self

    def abort(self):
        pass

    def write(self, data):
        request = frames.decode(data[frames.PREFIX_BYTES :])
        self.topics.append(request.topic)
        answer = self._answer(request.topic, json.loads(request.payload))
        code, payload = (answer, "") if isinstance(answer, int) else (0, json.dumps(answer))
        response = frames.Message(
            kind=frames.RESPONSE,
            topic=request.topic,
            payload=payload.encode(),
            tag=request.tag,
            code=code,
        )
        self.reader.feed_data(frames.encode(response))

    def _answer(self, topic, body):
        if "id" in body and body["id"] not in self.jobs:
            return errno.ENOENT
        stored = {"J": self.signed.get(body.get("id")), "eventlog": ""}
        return {
            "broker.ping": {"userid": self.user, "rolemask": 1 if self.user == OWNER else 2},
            "attr.get": {"value": str(OWNER)},
            "config.get": self.config,
            "resource.status": {"R": resources(self.hosts), "online": "0-9"},
            "resource.sched-status": {"allocated": resources(self.allocated)},
            "job-manager.queue-status": self.queue,
            "job-list.list": {"jobs": [*self.jobs.values()]},
            "job-list.list-id": {"job": self.jobs.get(body.get("id"))},
            "job-info.lookup": stored if self.user == OWNER else errno.EPERM,
        }.get(topic, errno.EPERM)

"""The bridge's two clients, connected to the fakes by a network that injects faults."""

import asyncio
import contextlib
import json
import time
from collections import defaultdict, deque
from dataclasses import dataclass

import httpx

from bridge.k8s.api import Api, KubeError
from bridge.model.errors import NotSentError, OutcomeUnknownError
from bridge.slurmrest.api.connection import Connection
from tests.sim.kube import copy

LISTS = ("/jobs/state/", "/nodes/")


@dataclass
class Faults:
    """The probability of each fault, for one call or one watch event."""

    lost_request: float = 0
    lost_reply: float = 0
    stale_list: float = 0
    broken_watch: float = 0
    slow_watch: float = 0


class Response:
    """The part of httpx.Response that the bridge uses. The real one slows a run by a tenth."""

    headers = httpx.Headers()

    def __init__(self, status_code, reply):
        self.status_code, self.content = status_code, json.dumps(reply).encode()

    async def aread(self):
        return self.content

    async def aiter_text(self):
        yield self.content.decode()

    async def aclose(self):
        pass


class Network:
    """`on_write(side, method, path, body)` is called when a write from the bridge arrives."""

    def __init__(self, rng, on_write=lambda *_: None):
        self.rng, self.faults, self.on_write = rng, Faults(), on_write
        self.last_fault_at = 0  # an injected fault or a crash
        self.delivered_at = {}  # when each object first reached the bridge, by UID

    def injects(self, fault):
        if injected := self.rng.random() < getattr(self.faults, fault):
            self.last_fault_at = time.time()
        return injected

    def mark_delivered(self, *items):
        for each in items:
            self.delivered_at.setdefault(each.get("metadata", {}).get("uid"), time.time())

    async def round_trip(self, side, method, path, body, serve, unsent, unanswered):
        await asyncio.sleep(self.rng.uniform(0.001, 0.03))
        if self.injects("lost_request"):
            raise unsent
        if method != "GET":
            self.on_write(side, method, path, body)
        reply = serve()
        await asyncio.sleep(self.rng.uniform(0.001, 0.03))
        if self.injects("lost_reply"):
            raise unanswered
        return reply


class FakeApi(Api):
    def __init__(self, kube, network):
        super().__init__(None)
        self._kube, self._network = kube, network

    async def call(self, method, path, body=None, *, query=None, fenced=True, **_):
        if fenced and method != "GET" and not self.may_write():
            raise KubeError("not the leader")
        lost, query = KubeError("lost"), query or {}
        logged_path = f"{path}?dryRun" if "dryRun" in query else path

        def serve():
            return self._kube.handle(method, path, copy(body), query)

        reply = await self._network.round_trip("kube", method, logged_path, body, serve, lost, lost)
        self._network.mark_delivered(*reply.get("items", ()))
        return reply

    @contextlib.asynccontextmanager
    async def stream(self, path, query, limit, accept=None):
        async def events():
            async for event in self._kube.watch(path, query):
                await asyncio.sleep(2 if self._network.injects("slow_watch") else 0.005)
                if self._network.injects("broken_watch"):
                    self._kube.oldest = len(self._kube.history)  # so the event is never seen
                    raise KubeError("cut")
                self._network.mark_delivered(event["object"])
                yield event

        async with contextlib.aclosing(events()) as opened:
            yield opened


class FakeConnection(Connection):
    user = "slurm"  # whose token it would have

    def __init__(self, slurm, network, rate=None):
        super().__init__("unix:///none", None, rate=rate)
        self._slurm, self._network = slurm, network
        self._past = defaultdict(deque)

    async def _send(self, method, path, body, user):
        def serve():
            answer = self._slurm.handle(method, path, copy(body), *([user] if user else []))
            if method != "GET" or not path.endswith(LISTS):
                return answer
            past = self._past[path]
            past.append((time.monotonic(), answer))
            while past[0][0] < time.monotonic() - 30:
                past.popleft()
            return (
                self._network.rng.choice(past)[1] if self._network.injects("stale_list") else answer
            )

        unsent, unanswered = NotSentError("lost"), OutcomeUnknownError("lost")
        status, reply = await self._network.round_trip(
            "slurm", method, path, body, serve, unsent, unanswered
        )
        return Response(status, reply)

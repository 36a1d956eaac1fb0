"""Turns changes into keys, and each key into decisions."""

import time

from bridge.k8s.api import Api
from bridge.k8s.cache import Cache
from bridge.k8s.events import Events
from bridge.k8s.writes import Writer
from bridge.model.allocator import Allocator
from bridge.model.errors import BridgeError
from bridge.model.node import Node
from bridge.model.pod import Pod
from bridge.model.policy import Policy
from bridge.placement.floor import Floor
from bridge.reconcile.groups.actions import Notify, Wait
from bridge.reconcile.groups.decide import decide
from bridge.reconcile.groups.departures import Departures
from bridge.reconcile.groups.executor import Executor, Turn
from bridge.reconcile.groups.observed import Memory, Observed
from bridge.reconcile.queue import WorkQueue
from bridge.workloads.groups import group_key

_MAX_DECISIONS = 20
_ALL_WAITING = "*"
_GATHER_SECONDS = 0.5


class GroupReconciler:
    def __init__(
        self, policy: Policy, slurm: Allocator, api: Api, cache: Cache, events: Events
    ) -> None:
        self._policy = policy
        self._slurm = slurm
        self._cache = cache
        self._members = cache.pods.index(group_key)
        self._departures = Departures(cache.pods, cache.pods_on)
        self._executor = Executor(policy, slurm, api, Writer(api, cache), events, self._departures)
        self._memories: dict[str, Memory] = {}
        self._floor: Floor | None = None
        self._slurm_trouble = slurm.trouble
        self.queue = WorkQueue("group", self._reconcile)
        cache.pods.subscribe(self._on_pod)
        cache.foreign_pods.subscribe(self._on_room)
        cache.nodes.subscribe(self._on_room)
        slurm.on_group(self.queue.add)
        slurm.on_cluster(self._on_slurm)

    def _on_pod(self, before: Pod | None, after: Pod | None) -> None:
        if before != after and (pod := after or before):
            self.queue.add(group_key(pod))

    def _on_room(self, before: Pod | Node | None, after: Pod | Node | None) -> None:
        if before != after:
            self._floor = None
            self.queue.add_after(_ALL_WAITING, _GATHER_SECONDS)

    def _on_slurm(self) -> None:
        self._floor = None
        self.queue.add(_ALL_WAITING)
        if self._slurm_trouble and not self._slurm.trouble:
            for pod in self._cache.pods.all:
                self.queue.add(group_key(pod))
        self._slurm_trouble = self._slurm.trouble

    def _current_floor(self) -> Floor | None:
        inventory, cache = self._slurm.inventory, self._cache
        if inventory and not self._floor:
            self._floor = Floor(inventory, cache.nodes.all, cache.foreign_pods_on, self._policy)
        if inventory and self._floor:
            self._floor.inventory = inventory  # equal to the old one, but read later
        return self._floor

    def _observe(self, turn: Turn) -> Observed:
        return Observed(
            policy=self._policy,
            pods=self._members(turn.key),
            jobs=self._slurm.jobs(turn.key),
            memory=turn.memory,
            floor=self._current_floor(),
            neighbours=self._departures.neighbours,
            gone_by=self._departures.gone_by,
            slurm_trouble=self._slurm.trouble,
            searched_at=self._slurm.searched_at,
        )

    async def _reconcile(self, key: str) -> float | None:
        if key == _ALL_WAITING:
            for pod in self._cache.pods.all:
                if pod.node is None:
                    self.queue.add(group_key(pod))
            return None
        turn = Turn(key, self._memories.pop(key, Memory()))
        try:
            for _ in range(_MAX_DECISIONS):
                actions = decide(self._observe(turn), time.monotonic())
                turn.delay = None
                for action in actions:
                    await self._executor.perform(turn, action)
                if turn.over or all(isinstance(action, Notify | Wait) for action in actions):
                    return turn.delay
            raise BridgeError("the group does not settle")
        finally:
            if turn.memory != Memory() and self._members(key):
                self._memories[key] = turn.memory

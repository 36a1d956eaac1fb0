"""Turns changes into keys, and each key into decisions."""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from bridge.formats.keys import FOREIGN
from bridge.k8s.api import Api
from bridge.k8s.cache import Cache
from bridge.k8s.events import Events
from bridge.k8s.writes import Writer
from bridge.model.backend import Backend
from bridge.model.devices import DeviceClaim
from bridge.model.errors import BridgeError
from bridge.model.job import Phase
from bridge.model.node import Node
from bridge.model.pod import Pod
from bridge.model.policy import Policy
from bridge.model.resources import Size
from bridge.model.storage import Volume, VolumeClaim
from bridge.placement.claims import equipped
from bridge.placement.cluster import ClusterSnapshot
from bridge.placement.node_health import causes_a_drain, faults_of
from bridge.reconcile.groups.actions import at_rest
from bridge.reconcile.groups.allowance import Allowance
from bridge.reconcile.groups.brake import Brake
from bridge.reconcile.groups.crew import stage_of
from bridge.reconcile.groups.decide import decide
from bridge.reconcile.groups.departures import Departures
from bridge.reconcile.groups.executor import Executor, Turn
from bridge.reconcile.groups.flaps import Flaps
from bridge.reconcile.groups.index import Entry, GroupIndex
from bridge.reconcile.groups.misses import Misses
from bridge.reconcile.groups.observed import Memory, Observed
from bridge.reconcile.groups.outfitter import Outfitter
from bridge.reconcile.groups.rivalry import Rivalry
from bridge.reconcile.groups.submit_limits import Offer, SubmitLimits
from bridge.reconcile.groups.tally import tally
from bridge.reconcile.groups.trespass import Trespass
from bridge.reconcile.groups.wanting import slurm_sees_no_room
from bridge.reconcile.pod_jobs import jobs_of
from bridge.reconcile.queue import WorkQueue
from bridge.reconcile.unreadable_records import UnreadableRecords

_MAX_DECISIONS = 30
_ALL_WAITING, _ALLOWANCE, _HOLDS, _MISSES, _PROBE, _SWEEP = "*", "+", "~", "!", "?", "-"
_GATHER_SECONDS = 0.5
_REVIEW_SECONDS = 2
_PROBE_SECONDS = 15


def _claims_named(pod: Pod) -> list[str]:
    extended = [pod.extended_claim] if pod.device_uses else []
    claims = (*(name for name, _ in pod.volume_claims), *pod.device_claims, *extended)
    return [f"{pod.namespace}/{name}" for name in {*claims} if pod.unbound]


class GroupReconciler:
    def __init__(
        self,
        policy: Policy,
        slurm: Backend,
        api: Api,
        cache: Cache,
        group_index: GroupIndex,
        events: Events,
    ) -> None:
        self._policy = policy
        self._slurm = slurm
        self._cache = cache
        self._group_index = group_index
        self.queue = WorkQueue("group", self._reconcile)
        self._departures = Departures(
            cache.pods, cache.pods_on, self._has_live_job, partial(self.queue.add_after, _SWEEP)
        )
        self._rivalry = Rivalry(cache.pods, cache.foreign_pods, cache.nodes, self._look_again)
        self._allowance = Allowance(slurm, policy.max_job_records)
        self.taking_over = policy.take_over
        self.trespass = Trespass(cache.pods)
        self._unreadable = UnreadableRecords(cache.pods, slurm)
        self._brake = Brake(policy.breaker_jobs)
        self._claiming = cache.pods.multi_index(_claims_named)
        writer, stock = Writer(api, cache), cache.stock
        self._executor = Executor(
            policy, slurm, api, writer, events, self._departures, group_index, cache.parents,
            Outfitter(api, stock, writer), self._rivalry, self._allowance, self._brake,
        )  # fmt: skip
        self._memories: dict[str, Memory] = {}
        self._floor: ClusterSnapshot | None = None
        self._slurm_trouble = slurm.trouble
        self._flaps = Flaps(slurm.nodes, lambda seconds: self.queue.add_after(_HOLDS, seconds))
        self._misses = Misses(self._unknown_to_slurm)
        self._limits = SubmitLimits(slurm, self.queue.add)
        self._chores: dict[str, Callable[[], float | None]] = {
            _ALL_WAITING: self._wake_all,
            _ALLOWANCE: self._grant_records,
            _HOLDS: self._end_holds,
            _MISSES: self._review_misses,
            _PROBE: self._probe_limits,
            _SWEEP: self._departures.sweep,
        }
        group_index.subscribe(self._on_entry)
        tally(cache.pods)
        cache.foreign_pods.subscribe(self._on_foreign_pod)
        cache.nodes.subscribe(self._on_node)
        cache.pods.subscribe(self._on_mount)
        stock.slices.subscribe(self._on_room)
        stock.device_classes.subscribe(self._on_room)
        stock.volumes.subscribe(self._on_volume)
        stock.csi_nodes.subscribe(self._on_storage)
        stock.storage_classes.subscribe(self._on_storage)
        stock.volume_claims.subscribe(self._on_claim)
        stock.device_claims.subscribe(self._on_claim)
        stock.listeners.append(self._look_again)
        slurm.on_group(self.queue.add)
        slurm.on_cluster(self._on_slurm)

    def _has_live_job(self, pod: Pod) -> bool:
        return any(job.live for job in jobs_of(pod, self._slurm))

    def _on_entry(self, entry: Entry) -> None:
        self.queue.add(entry.key)
        if entry.gang_key:
            self.queue.add(entry.gang_key)

    def _look_again(self) -> None:
        self.queue.add_after(_ALL_WAITING, _GATHER_SECONDS)

    def _on_room(self, before: object, after: object) -> None:
        if before != after:
            self._floor = None
            self._look_again()

    def _on_foreign_pod(self, before: Pod | None, after: Pod | None) -> None:
        """Most of them come and go on nodes that Slurm does not have."""
        cluster, pod = self._floor, after or before
        if not (cluster and pod) or pod.volume_claims or cluster.machine_at(pod.node):
            self._on_room(before, after)

    def _without_our_marks(self, node: Node | None) -> Node | None:
        if node is None:
            return None
        taints = tuple(each for each in node.taints if each != self._policy.taint)
        owner = None if node.tainted_by == self._policy.instance else node.tainted_by
        return replace(node, report={}, taints=taints, tainted_by=owner)

    def _on_node(self, before: Node | None, after: Node | None) -> None:
        before, after = self._without_our_marks(before), self._without_our_marks(after)
        self._flaps.note_node(before, after)
        self._on_room(before, after)

    def _on_volume(self, before: Volume | None, after: Volume | None) -> None:
        is_free = any(each.available for each in (before, after) if each)
        (self._on_room if is_free else self._on_storage)(before, after)

    def _on_storage(self, before: object, after: object) -> None:
        if before != after:
            self._look_again()

    def _on_mount(self, before: Pod | None, after: Pod | None) -> None:
        if before and before.volume_claims and before.node and (after is None or after.stopped):
            self._look_again()  # another may wait for a claim that serves one pod

    def _on_claim(self, *states: DeviceClaim | VolumeClaim | None) -> None:
        for claim in filter(None, states):
            for pod in self._claiming(f"{claim.namespace}/{claim.name}"):
                self.queue.add(self._group_index.key_of(pod))
            users = claim.reserved_for if isinstance(claim, DeviceClaim) else ()
            if any(map(self._cache.foreign_pods.get, users)):
                self._on_room(*states)

    def _on_slurm(self) -> None:
        self._flaps.note_inventory()
        self._floor = None
        self.queue.add(_ALL_WAITING)
        if self._slurm_trouble and not self._slurm.trouble:
            for entry in self._group_index:
                self._on_entry(entry)
        self._slurm_trouble = self._slurm.trouble

    def _current_floor(self) -> ClusterSnapshot | None:
        inventory, cache = self._slurm.nodes.inventory, self._cache
        if inventory and not self._floor:
            self._floor = ClusterSnapshot(
                inventory, cache.nodes.all, cache.foreign_pods_on, self._policy, cache.stock,
                history=self._flaps.history(),
            )  # fmt: skip
        if inventory and self._floor:
            self._floor.inventory = inventory  # equal to the old one, but read later
        return self._floor

    def _equip(self, pod: Pod) -> Pod:
        pod = equipped(pod, self._cache.stock, self._policy.gres)
        barred = self._rivalry.barred(pod) if pod.unbound else None
        return replace(pod, needs=replace(pod.needs, barred=barred)) if barred else pod

    def _native_use(self, name: str) -> Size:
        status = self._slurm.nodes.status(name)
        return status.native if status else Size()

    def _runs_on_a_job(self, pod: Pod) -> bool:
        return any(job.phase is Phase.RUNNING for job in jobs_of(pod, self._slurm))

    def _pods_at(self, name: str) -> list[Pod]:
        """Those that we bound to a Slurm node, and that may be running."""
        cluster = self._current_floor()
        node = cluster.kube_node(name) if cluster else None
        neighbours = self._departures.neighbours(node.name) if node else []
        return [each.pod for each in neighbours if stage_of(each.pod) == "granted"]

    def _our_use(self, name: str) -> Size:
        return sum((p.size.granted for p in self._pods_at(name) if self._runs_on_a_job(p)), Size())

    def _foreign_use(self, name: str) -> Size:
        jobs = (job for job in self._slurm.jobs(FOREIGN + name) if job.live)
        return Size.total(job.meta.components[0].size for job in jobs)

    def _unknown_to_slurm(self, pod: Pod, name: str) -> str | None:
        """Why the pod cannot go on a candidate, though Slurm would start its job there."""
        cluster = self._current_floor()
        if not (cluster and (node := cluster.kube_node(name))):
            return None
        if objection := cluster.objection(pod.needs, name):
            # Placement leaves some faults to a drain, which may never come. It excludes the rest.
            machine = cluster.inventory.machines.get(name)
            usable = machine and not (machine.unusable or machine.sleeping)
            return objection if usable and any(map(causes_a_drain, faults_of(node))) else None
        if slurm_sees_no_room(cluster, pod, name, self._our_use(name) + self._foreign_use(name)):
            return None
        neighbours = [each.pod for each in self._departures.neighbours(node.name)]
        return cluster.crowding([pod], name, neighbours)

    async def pods_without_job(self, name: str) -> int | None:
        """How many pods may be running on a Slurm node though their job is not."""
        try:
            await self._slurm.refresh()
        except BridgeError:
            return None
        return sum(not self._runs_on_a_job(pod) for pod in self._pods_at(name))

    def _observe(self, turn: Turn) -> Observed:
        pods = self._group_index.members(turn.key)
        return Observed(
            key=turn.key,
            policy=self._policy,
            pods=[*map(self._equip, pods)],
            latecomers=[*map(self._equip, self._group_index.latecomers(turn.key))],
            jobs=self._slurm.jobs(turn.key),
            memory=turn.memory,
            cluster=self._current_floor(),
            census=self._departures,
            stock=self._cache.stock,
            equip=self._equip,
            must_wait=self._rivalry.must_wait,
            native_use=self._native_use,
            our_use=self._our_use,
            foreign_use=self._foreign_use,
            missed=self._misses.against,
            offered=turn.offered and not turn.submitted,
            taking_over=self.taking_over,
            wall=time.time(),
            trespassing=self.trespass.since,
            braked=self._brake.is_on,
            over_cap=not self._allowance.admits(turn.key, pods[0].namespace if pods else ""),
            slurm_trouble=self._slurm.trouble,
            unreadable=self._unreadable.of_group(
                turn.key, [*pods, *self._group_index.latecomers(turn.key)]
            ),
            searched_at=self._slurm.searched_at,
        )

    def _wake_all(self) -> float | None:
        for entry in self._group_index:
            if entry.pod.unbound:
                self.queue.add(entry.key, behind=True)
        return None

    def _grant_records(self) -> float | None:
        for granted in self._allowance.grant():
            self.queue.add(granted)
        return _GATHER_SECONDS if self._allowance.has_queue else None

    def _end_holds(self) -> float | None:
        self._floor = None
        self._current_floor()  # which sets the timer for the next
        return self._wake_all()

    def _review_misses(self) -> float | None:
        waiting = (
            (each.key, self._equip(each.pod)) for each in self._group_index if each.pod.unbound
        )
        for key in self._misses.review(waiting):
            self.queue.add(key, behind=True)
        return _REVIEW_SECONDS if self._misses else None

    def _probe_limits(self) -> float | None:
        self._limits.probe()
        return _PROBE_SECONDS if self._limits else None

    async def _reconcile(self, key: str) -> float | None:
        if key in self._chores:
            return self._chores[key]()
        if key.startswith(FOREIGN):  # no group's
            return None
        return await self._take_turn(key)

    async def _take_turn(self, key: str) -> float | None:
        earlier, offer = self._memories.pop(key, Memory()), self._limits.offer_for(key)
        turn = Turn(key, earlier, offered=offer is not None)
        first_members = {pod.uid for pod in self._group_index.members(key)}
        try:
            for _ in range(_MAX_DECISIONS):
                self.queue.catch_up(key)
                actions = decide(self._observe(turn), time.monotonic())
                turn.delay, turn.in_line = None, False
                await self._executor.perform_all(turn, actions)
                if turn.over or at_rest(actions):
                    return turn.delay
            if {pod.uid for pod in self._group_index.members(key)} != first_members:
                return 0  # members keep coming and going; let other groups have a turn
            raise BridgeError("the group does not settle")
        finally:
            self._end_turn(turn, earlier, offer)

    def _end_turn(self, turn: Turn, earlier: Memory, offer: Offer | None) -> None:
        key, memory, members = turn.key, turn.memory, self._group_index.members(turn.key)
        if turn.in_line:
            self.queue.add_after(_ALLOWANCE, _GATHER_SECONDS)
        else:
            self._allowance.withdraw(key)
        if memory != Memory() and members:
            self._memories[key] = memory
        # A miss is shared while its job still holds the room, so that no other starts there next.
        if (memory.blocked, memory.shunned) != (earlier.blocked, earlier.shunned):
            self._misses.report((*memory.unfit, *memory.shunned))
        if self._misses:
            self.queue.add_after(_MISSES, _REVIEW_SECONDS)
        attempt = memory.attempt if any(pod.unbound for pod in members) else None
        self._limits.settle(key, offer, attempt, submitted=turn.submitted)
        if self._limits.offer_for(key):  # it came during the turn, and `catch_up` dropped its wake
            self.queue.add(key)
        if self._limits:
            self.queue.add_after(_PROBE, _PROBE_SECONDS)

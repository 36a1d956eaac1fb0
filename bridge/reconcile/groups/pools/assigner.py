"""Sets room aside in a pool's jobs for its waiting pods, in their order. It awaits nothing."""

import heapq
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from bridge.model.policy import Policy
from bridge.model.pool import Waiter
from bridge.model.reservation import PoolRoom, Reservation
from bridge.placement.scores import preferred_queries, ranked
from bridge.reconcile.groups.caches.cluster import ClusterCache
from bridge.reconcile.groups.caches.group_index import GroupIndex
from bridge.reconcile.groups.caches.pod_needs import NeedsResolver
from bridge.reconcile.groups.pools.cache import Pool, PoolCache
from bridge.reconcile.groups.pools.node_rooms import NodeRooms
from bridge.reconcile.groups.pools.packing import PoolJob, suits
from bridge.reconcile.groups.pools.waiting_queue import Turn
from bridge.reconcile.reservations import Reservations

_PROMISE_SECONDS = 120
_PLACING_SECONDS = 3  # for which one pod's bind may hold up those whose rules count it
_PREFERENCE_SECONDS = 5  # for which a pod waits for a job on a free node that it prefers


@dataclass(kw_only=True)
class PoolAssigner:
    policy: Policy
    cache: PoolCache
    cluster: ClusterCache
    groups: GroupIndex
    resolver: NeedsResolver
    rooms: NodeRooms
    reservations: Reservations
    wake: Callable[[str], None]  # takes the key of a pod's group
    on_waiting: Callable[[str], None] = lambda _: None  # takes a pool's key
    _promises: dict[str, tuple[Pool, Reservation]] = field(default_factory=dict)  # by that key

    def join(self, key: str, waiter: Waiter) -> bool:
        """Returns whether the pod has room at once."""
        earlier = self.cache.turns.get(key)
        if earlier is None or earlier.waiter.pool != waiter.pool:
            self.leave(key)
            earlier = None
        pool = self.cache.pool(waiter.pool)
        was_empty = not pool.queue
        turn = self.cache.turns[key] = pool.queue.add(key, waiter, time.monotonic(), earlier)
        if not (has_room := was_empty and self._place(pool, turn)):
            self.on_waiting(pool.key)
        return has_room

    def leave(self, key: str) -> None:
        """The pod is bound, has gone, or cannot use the room that it has."""
        if turn := self.cache.turns.pop(key, None):
            self.cache.pool(turn.waiter.pool).queue.remove(turn)
            self.on_waiting(turn.waiter.pool)
        if promise := self._promises.pop(key, None):
            pool, reservation = promise
            self.reservations.unreserve(reservation)
            if pool.placing and pool.placing[0] == key:
                pool.placing = None
                self.on_waiting(pool.key)

    def assign(self, pool: Pool) -> None:
        heap = [(turn.number, turn.kind) for turn in pool.queue.firsts()]
        while heap:
            _, kind = heapq.heappop(heap)
            turn = pool.queue.first_of(kind)
            if turn and self._is_current(turn) and self._place(pool, turn):
                self.wake(turn.key)
                if following := pool.queue.first_of(kind):
                    heapq.heappush(heap, (following.number, kind))

    def must_wait(self, pool: Pool, waiter: Waiter) -> bool:
        """Another pod is being bound, which may change this one's nodes."""
        placing = pool.placing if waiter.counts_pods else None
        return placing is not None and time.monotonic() < placing[1] + _PLACING_SECONDS

    def is_ready(self, pool: Pool, turn: Turn) -> bool:
        """A job may be asked for on what the pod last said."""
        return not self.must_wait(pool, turn.waiter) and self._is_current(turn)

    def _is_current(self, turn: Turn) -> bool:
        """If not, the pod is decided again, and joins anew."""
        pods = self.resolver.resolve(self.groups.members(turn.key))
        if pods and pods[0].unbound and turn.waiter.is_for(pods[0]):
            return True
        self.wake(turn.key)
        return False

    def choices(self, pool: Pool, waiter: Waiter) -> list[PoolJob]:
        """The jobs that could take the pod now, the fullest first."""
        now, unix_time, used = time.monotonic(), time.time(), self.cache.usage.of
        needed = waiter.booked.millicores
        views = (
            self.cache.view(state)
            for group, state in pool.jobs.items()
            if used(group).millicores + needed <= state.room.millicores
            if not state.is_closed and self.cache.can_bind(state, now)
        )
        usable = (
            each
            for each in views
            if waiter.booked.fits(each.free) and suits(each.job, waiter, unix_time)
        )
        return sorted(usable, key=lambda each: each.fullness, reverse=True)

    def _takes(self, name: str, waiter: Waiter) -> bool:
        cluster = self.cluster.current()
        machine = cluster.inventory.machines.get(name)
        return (
            machine is not None
            and not machine.unusable
            and name not in waiter.request.excluded
            and not cluster.rejection(waiter.needs, name)
            and waiter.requested.fits(self.rooms.in_kubelet(name))
        )

    def _preferred(self, turn: Turn, jobs: Sequence[PoolJob]) -> PoolJob | None:
        """None also if a better node is free, which the turn then names."""
        waiter, cluster, names = turn.waiter, self.cluster.current(), {each.node for each in jobs}
        if time.monotonic() < turn.since + _PREFERENCE_SECONDS and not waiter.request.constraints:
            rooms = self.rooms.of(waiter.request.partition).items()
            names.update(n for n, room in rooms if room.places(waiter) and self._takes(n, waiter))
        counts = self.resolver.counts.of(waiter.pod, preferred_queries(waiter.pod))
        nodes = [cluster.info(name).node for name in sorted(names)]
        tiers = ranked(waiter.pod, nodes, cluster.nodes, self.policy, counts)
        best = frozenset(node.slurm_name for node in tiers[0]) if tiers else frozenset()
        turn.preferred = best if len(tiers) > 1 else None
        return next((each for each in jobs if each.node in best), None)

    def _choose(self, pool: Pool, turn: Turn) -> PoolJob | None:
        waiter, cluster = turn.waiter, self.cluster.current()
        jobs = (each for each in self.choices(pool, waiter) if self._takes(each.node, waiter))
        fullest = next(jobs, None)
        if not waiter.preferences:
            taints = cluster.info(fullest.node).node.taints if fullest else ()
            is_avoided = any(each.effect == "PreferNoSchedule" for each in taints)
            if not (is_avoided if fullest else cluster.has_soft_taints):
                return fullest
        return self._preferred(turn, [fullest, *jobs] if fullest else [])

    def _place(self, pool: Pool, turn: Turn) -> bool:
        waiter, now = turn.waiter, time.monotonic()
        if self.must_wait(pool, waiter) or (chosen := self._choose(pool, turn)) is None:
            return False
        group = chosen.job.meta.group
        reservation = Reservation(waiter.pod.uid, PoolRoom(group), now + _PROMISE_SECONDS)
        self.reservations.reserve(reservation, self.cache.usage.promise(waiter, group, chosen.node))
        self._promises[turn.key] = pool, reservation
        pool.queue.remove(self.cache.turns.pop(turn.key))
        state = pool.jobs[group]
        state.requested_for = state.idle_since = None
        if not chosen.used.pods:
            pool.setbacks.pop(turn.kind, None)
        pool.last_placed, pool.placed_at = waiter, now
        if waiter.counts_pods:
            pool.placing = turn.key, now
        return True

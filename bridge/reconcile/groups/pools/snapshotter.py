"""Reads the caches into the snapshot from which a pool's growth is planned."""

import math
import time
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice

from bridge.model.backend import Backend
from bridge.model.job import Phase, Request
from bridge.model.policy import Policy
from bridge.model.resources import Footprint
from bridge.placement.features import may_satisfy
from bridge.reconcile.groups.pools.assigner import PoolAssigner
from bridge.reconcile.groups.pools.cache import JobState, Pool, PoolCache
from bridge.reconcile.groups.pools.growth import Demand, PoolSnapshot
from bridge.reconcile.groups.pools.job_limit import ONE_POD
from bridge.reconcile.groups.pools.node_rooms import NodeRooms
from bridge.reconcile.groups.pools.setbacks import NO_SETBACK
from bridge.reconcile.groups.pools.sizing import NodeRoom
from bridge.reconcile.groups.pools.waiting_queue import Turn, in_order

FIRST_POD_SECONDS = 2  # by then a job that has started has taken a pod, unless it is of no use
_DOUBT_SECONDS = 10  # pods wait so long for a job that is in doubt, rather than ask for another
_MAX_WAITERS = 2000  # of one demand; the rest are planned for once those have room
_OVERDUE_SECONDS = {"Resources": 15, "Priority": 70}  # the list of nodes, or backfill, is so slow


def _is_overdue(state: JobState, now: float) -> bool:
    """We cannot tell which nodes a reservation has, nor read every form of constraint."""
    job = state.job
    is_confined = "reservation" in job.meta.spec or "constraints" in job.meta.spec
    return is_confined and now - state.first_seen > _OVERDUE_SECONDS.get(job.reason, math.inf)


@dataclass(frozen=True, kw_only=True)
class PoolSnapshotter:
    policy: Policy
    backend: Backend
    cache: PoolCache
    assigner: PoolAssigner
    rooms: NodeRooms

    def take(self, pool: Pool, now: float) -> PoolSnapshot:
        firsts = pool.queue.firsts()
        states = sorted(
            (each for each in pool.jobs.values() if not each.is_closed),
            key=lambda each: (each.job.phase is Phase.PENDING, each.job.id),
        )
        return PoolSnapshot(
            demands=[*self._demands(pool, firsts, now)],
            coming=[self.cache.view(each) for each in states if self._is_coming(each, now)],
            requested_for={each.job.meta.nonce: each.requested_for for each in states},
            pinned={e.job.meta.nonce for e in states if self.rooms.is_pinned(e.job.meta.group)},
            overdue={each.job.meta.nonce for each in states if _is_overdue(each, now)},
            booked=Footprint.total(each.room for each in states),
            nodes=self._nodes(firsts[0].waiter.request) if firsts else {},
            policy=self.policy,
            unix_time=time.time(),
        )

    def _nodes(self, request: Request) -> Mapping[str, NodeRoom]:
        rooms, wanted = self.rooms.of(request.partition), request.constraints
        if not wanted:
            return rooms
        return {n: room for n, room in rooms.items() if may_satisfy(wanted, room.machine.features)}

    def _is_coming(self, state: JobState, now: float) -> bool:
        if state.job.phase is not Phase.RUNNING or state.requested_for:
            return True
        return 0 < self.cache.doubt_left(state, now) <= _DOUBT_SECONDS

    def _demands(self, pool: Pool, firsts: list[Turn], now: float) -> Iterator[Demand]:
        alike: dict[Hashable, list[Turn]] = defaultdict(list)
        for turn in firsts:
            waiter, request = turn.waiter, turn.waiter.request
            is_apart = waiter.counts_pods or pool.setbacks.get(turn.kind, NO_SETBACK).is_refusal
            apart = turn.kind if is_apart else None
            alike[request.excluded, turn.preferred, request.time_limit, waiter.grace, apart].append(
                turn
            )
        for first, *others in alike.values():
            waiter, setback = first.waiter, pool.setbacks.get(first.kind, NO_SETBACK)
            turns = in_order(pool.queue.all_of(each.kind) for each in (first, *others))
            # Where the next replica may go is known only once this one is bound.
            count = 1 if waiter.counts_pods else _MAX_WAITERS
            worse = self.rooms.of(waiter.request.partition).keys() - (first.preferred or ())
            yield Demand(
                kind=first.kind,
                waiters=[turn.waiter for turn in islice(turns, count)],
                excluded=frozenset((*waiter.request.excluded, *(worse if first.preferred else ()))),
                setback=setback,
                limit=ONE_POD if setback.is_refusal else pool.limit,
                is_paused=setback.pauses(now, self.backend.searched_at)
                or not self.assigner.is_ready(pool, first),
            )

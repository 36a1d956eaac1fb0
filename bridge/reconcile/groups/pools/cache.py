"""The pools, each with its jobs and its waiting pods. Times are monotonic.

A restart loses the order of the pods, and which jobs were closed. Neither bears on safety.
"""

import math
import time
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace

from cachetools import TTLCache

from bridge.formats.group_keys import POOL, pool_name, pool_of_group
from bridge.model.backend import Backend
from bridge.model.job import Job, Phase
from bridge.model.pool import NO_PLACE, PoolPlace, Waiter, room_of
from bridge.model.resources import Footprint, Size
from bridge.reconcile.groups.caches.cluster import ClusterCache
from bridge.reconcile.groups.caches.terminations import MARGIN_SECONDS
from bridge.reconcile.groups.group import Group
from bridge.reconcile.groups.pools.closing import is_unfit
from bridge.reconcile.groups.pools.job_limit import NO_LIMIT, JobLimit
from bridge.reconcile.groups.pools.packing import PoolJob, grace_of
from bridge.reconcile.groups.pools.setbacks import NO_SETBACK, REMEMBERED_SECONDS, Setback
from bridge.reconcile.groups.pools.usage import PoolUsage
from bridge.reconcile.groups.pools.waiting_queue import Turn, WaitingQueue

_NO_JOBS = frozenset[str]()


@dataclass(slots=True)
class JobState:
    """Of one group of a pool."""

    job: Job  # live
    room: Footprint = field(default_factory=Footprint)
    requested_for: Hashable = None  # the kind of pod, until the job has taken any
    # An earlier process may have known of a deleted pod that still runs there, for so many seconds.
    doubt_seconds: float = 0
    first_seen: float = field(default_factory=lambda: time.monotonic())  # noqa: PLW0108
    running_since: float | None = None
    idle_since: float | None = None
    too_large_since: float | None = None
    is_closed: bool = False


@dataclass
class Pool:
    key: str
    jobs: dict[str, JobState] = field(default_factory=dict)  # by group
    queue: WaitingQueue = field(default_factory=WaitingQueue)
    setbacks: TTLCache[Hashable, Setback] = field(  # by the kind of pod
        default_factory=lambda: TTLCache(math.inf, REMEMBERED_SECONDS, time.monotonic)
    )
    limited: tuple[JobLimit, float] = NO_LIMIT, 0  # with when it was set
    placing: tuple[str, float] | None = None  # a pod that others' rules count: its key, and when
    last_placed: Waiter | None = None
    placed_at: float = float("-inf")
    told_at: float = float("-inf")  # when its waiting pods were last given their reasons

    @property
    def name(self) -> str:
        return pool_name(self.key) or ""

    @property
    def limit(self) -> JobLimit:
        limit, since = self.limited
        return limit if time.monotonic() < since + REMEMBERED_SECONDS else NO_LIMIT

    def note_unused(self, state: JobState) -> None:
        """If its pods still wait, the next job would come to nothing as well."""
        kind, state.requested_for = state.requested_for, None
        if kind and self.queue.first_of(kind):
            setback = self.setbacks.get(kind, NO_SETBACK)
            self.setbacks[kind] = setback.after_unused_job(time.monotonic())


class PoolCache:
    def __init__(self, backend: Backend, cluster: ClusterCache, usage: PoolUsage) -> None:
        self._backend = backend
        self._cluster = cluster
        self.usage = usage
        self.pools: dict[str, Pool] = {}
        self.turns: dict[str, Turn] = {}  # by the key of the pod's group
        self.started_at = math.inf  # when this process had its first list of pods
        # The kind of pod, by the group of a job that this process has asked for.
        self.requested = TTLCache[str, Hashable](math.inf, REMEMBERED_SECONDS, time.monotonic)
        self.on_change: Callable[[str], None] = lambda _: None  # of a pool's jobs; takes its key
        backend.on_group(self._on_jobs)

    def pool(self, key: str) -> Pool:
        if key not in self.pools:
            self.pools[key] = Pool(key)
        return self.pools[key]

    def _state(self, group: str) -> JobState | None:
        pool = self.pools.get(pool_of_group(group))
        return pool.jobs.get(group) if pool else None

    def view(self, state: JobState) -> PoolJob:
        return PoolJob(state.job, state.room, self.usage.of(state.job.meta.group))

    def as_last_read(self, job: Job) -> Job:
        """A read that finds no change is not announced, so a state's job has an old `read_at`."""
        return next((each for each in self._backend.jobs(job.meta.group) if each == job), job)

    def doubt_left(self, state: JobState, now: float) -> float:
        """Until then the job's room is not known, so it neither takes pods nor is released."""
        return self.started_at + state.doubt_seconds - now if state.doubt_seconds else 0

    def can_bind(self, state: JobState, now: float) -> bool:
        if state.job.phase is not Phase.RUNNING or self.doubt_left(state, now) > 0:
            return False
        view = self.view(state)
        return view.used.fits(view.room) and not is_unfit(view, time.time())

    def place_of(self, group: Group) -> PoolPlace:
        if turn := self.turns.get(group.key):
            return PoolPlace(waiter=turn.waiter, reason=turn.reason)
        if group.is_gang or not group.unbound:
            return NO_PLACE
        pod = group.unbound[0]
        state = self._state(key) if (key := self.usage.group_for(pod.uid)) else None
        if state is None or not self.can_bind(state, time.monotonic()):
            return NO_PLACE
        is_granted_another = pod.stage == "granted" and not pod.refers_to(state.job)
        return NO_PLACE if is_granted_another else PoolPlace(job=self.as_last_read(state.job))

    def kept(self, group: str) -> frozenset[str]:
        """The nonces of the group's jobs, unless its pool is done with them."""
        if not group.startswith(POOL) or (state := self._state(group)) is None:
            return _NO_JOBS
        in_doubt = self.doubt_left(state, time.monotonic()) > 0
        if state.is_closed and not (in_doubt or self.usage.has_unseen(group)):
            return _NO_JOBS
        return frozenset(job.meta.nonce for job in self._backend.jobs(group))

    def _room(self, job: Job) -> Footprint:
        name, share = next(iter(job.shares.items()), ("", Size()))
        if name and not share.memory_mib:  # a whole node, where Slurm does not count memory
            machine = self._cluster.current().inventory.machines.get(name)
            share = replace(share, memory_mib=machine.size.memory_mib if machine else 0)
        return room_of(share)

    def _new_state(self, group: str, job: Job) -> JobState:
        if group in self.requested or job.phase is Phase.PENDING:
            return JobState(job, requested_for=self.requested.pop(group, None))
        return JobState(job, doubt_seconds=grace_of(job) + MARGIN_SECONDS)

    def _on_jobs(self, group: str) -> None:
        if not group.startswith(POOL):
            return
        pool = self.pool(pool_of_group(group))
        live = [job for job in self._backend.jobs(group) if job.live]
        if live:
            state = pool.jobs.get(group) or pool.jobs.setdefault(
                group, self._new_state(group, live[0])
            )
            # Any other job is a lost one's replacement, which has room for its pods and no more.
            state.is_closed |= len(live) > 1 or live[0].meta.nonce != state.job.meta.nonce
            state.job, state.room = live[0], self._room(live[0])
            if state.job.phase is Phase.RUNNING and state.running_since is None:
                state.running_since, state.idle_since = time.monotonic(), None
        elif ended := pool.jobs.pop(group, None):
            if not ended.is_closed:
                pool.note_unused(ended)
        elif group in self.requested:  # it ended before it was first read
            pool.note_unused(
                JobState(self._backend.jobs(group)[0], requested_for=self.requested.pop(group))
            )
        self.on_change(pool.key)

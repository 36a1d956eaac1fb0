"""Decides whether to try `job/allocate`, which starts a job at once or fails.

A failed try leaves a FAILED job in the accounting, and starts any preemption that the job is
entitled to. So we try only when there seems to be room and the job can preempt no other. Slurm
itself refuses a job that would overtake a pending one.
"""

import asyncio
import contextlib
import math
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator, Mapping
from dataclasses import replace

from cachetools import TTLCache

from bridge.model.errors import BackendError, OutcomeUnknownError
from bridge.model.job import Phase, PriorityKey, Request
from bridge.model.resources import Size
from bridge.model.topology import by_feature
from bridge.observe import metrics
from bridge.slurmrest.api.errors import SlurmRefusedError
from bridge.slurmrest.nodes.slurm_nodes import SlurmNodes
from bridge.slurmrest.nodes.snapshot import NodeSnapshot
from bridge.slurmrest.submit.creator import WithdrawnError
from bridge.slurmrest.submit.fast_path_backoff import FastPathBackoff
from bridge.slurmrest.tracking.tracker import Tracker

_AT_ONCE = 256
_AMPLE = 16  # with room for so many, a native job that we have not seen hardly matters
_JUST_SUCCEEDED_SECONDS = 0.05  # so soon after a success, the list need not be read again
_RECENT_SUCCESS_SECONDS = 2  # so long after a success, like requests need not go one at a time
_NEXT_PASS_SECONDS = 4  # a job that is still pending after so long is held up by something else
_NOTHING = Size()


def is_plain(request: Request) -> bool:
    """A plain user cannot choose a group or a priority, and we cannot judge room for the rest."""
    plain_gres = request.gres == (f"gres/gpu:{request.gpus}" if request.gpus else None)
    special = (
        request.user and request.priority,
        request.packed and request.required,
        request.group,
        request.constraints,
        request.licenses,
        request.reservation,
        request.others,  # only the backfill scheduler starts a heterogeneous job
    )
    return plain_gres and not any(special) and request.priority != 0


def cannot_preempt(request: Request, snapshot: NodeSnapshot) -> bool:
    qos = (request.qos or "").split(",")  # the default QOS could be any
    return snapshot.non_preempting.issuperset(request.partition.split(",")) and (
        snapshot.non_preempting_qos is None or snapshot.non_preempting_qos.issuperset(qos)
    )


def room_for(
    request: Request,
    snapshot: NodeSnapshot,
    ours_then: Mapping[str, Size],
    ours_now: Mapping[str, Size],
) -> int:
    """How many such jobs seem to fit at once. `ours_then` is our usage at the snapshot."""
    if request.one_of or request.prefer:  # an immediate allocation tries only what is preferred
        each = by_feature(request, snapshot.inventory.machines)
        return max(room_for(one, snapshot, ours_then, ours_now) for one in each)
    partitions, excluded = request.partition.split(","), set(request.excluded)
    wanted, size = request.members if request.packed else request.min_nodes, request.size
    enough = _AT_ONCE if wanted == request.max_nodes == 1 else wanted
    found = 0
    for name, used_then in snapshot.used.items():
        machine = snapshot.inventory.machines[name]
        if (
            name in excluded
            or (request.required and name not in request.required)
            or not machine.serves(partitions)
        ):
            continue
        native = (used_then - ours_then.get(name, _NOTHING)) | _NOTHING
        used = native + ours_now.get(name, _NOTHING)
        conflicting = {"node": used, "label": native, "any": _NOTHING}[request.sharing]
        cores = -(-size.cpus // machine.threads) * machine.threads
        places = (
            replace(size, cpus=cores).places(machine.size - used) if not conflicting.cpus else 0
        )
        several = request.packed or (enough > wanted and request.sharing != "node")
        found += places if several else min(places, 1)
        if found >= enough:
            return enough // wanted
    return found // wanted


def _shape(request: Request) -> object:
    """All that `room_for` looks at, but for the size."""
    where = (request.partition, request.excluded, request.required, request.sharing)
    features = (request.one_of, request.prefer)
    return where, features, request.members, request.packed, request.min_nodes, request.max_nodes


class FastPath:
    def __init__(self, tracker: Tracker, nodes: SlurmNodes) -> None:
        self._tracker = tracker
        self._nodes = nodes
        self._backoff = FastPathBackoff()
        self._failed_at = self._succeeded_at = 0.0
        self._recently_succeeded = TTLCache[PriorityKey, bool](
            math.inf, _RECENT_SUCCESS_SECONDS, time.monotonic
        )
        self._queueing: Counter[str] = Counter()  # by partition
        self._turn = asyncio.Lock()
        self._all_answered = asyncio.Event()
        self._in_flight = 0
        # Requests are sent concurrently while the room that was counted for the first lasts.
        self._first: Request | None = None
        self._room = 0

    @contextlib.contextmanager
    def queueing(self, request: Request) -> Iterator[None]:
        """Around a submit: Slurm cannot keep a job's place before it has the job."""
        partitions = Counter(request.partition.split(",") if request.priority != 0 else ())
        self._queueing += partitions
        try:
            yield
        finally:
            self._queueing -= partitions

    @property
    def nodes_are_stale(self) -> bool:
        return max(self._tracker.natives_changed_at, self._failed_at) > self._nodes.read_at

    def _may_try(self, request: Request) -> bool:
        return (
            self._queueing.keys().isdisjoint(request.partition.split(","))
            and not self._tracker.cache.queued[request.priority_key]
            and not (self._tracker.cache.top_priority[request.partition] and not request.required)
            and self._backoff.allows(request.partition, request.priority_key)
            and (snapshot := self._nodes.latest) is not None
            and not snapshot.defers
            and cannot_preempt(request, snapshot)
        )

    def _count_room(self, request: Request) -> int:
        if (snapshot := self._nodes.latest) is None:
            return 0
        return room_for(request, snapshot, self._nodes.our_usage_at_read, self._tracker.cache.usage)

    def _can_join(self, request: Request) -> bool:
        first = self._first
        return (
            first is not None
            and self._room > 0
            and _shape(request) == _shape(first)
            and request.size.fits(first.size)
            and (request.priority_key in self._recently_succeeded or self._tracker.queue_is_empty)
        )

    async def _take_room(self, request: Request, refresh: Callable[[], Awaitable[None]]) -> bool:
        if self._in_flight and not self._can_join(request):
            await self._all_answered.wait()
        if not self._in_flight:
            if not self._may_try(request):
                return False
            self._first, self._room = request, self._count_room(request)
            tight = (
                self._room < _AMPLE and not request.required
            )  # few jobs compete for a named node
            if tight or self._failed_at > self._nodes.read_at:
                self._room = await self._count_afresh(request, refresh)
        self._room -= 1
        return self._room >= 0

    async def _count_afresh(self, request: Request, refresh: Callable[[], Awaitable[None]]) -> int:
        """A native job may have taken the room a moment ago, or be about to."""
        try:
            if (
                time.monotonic() - self._succeeded_at > _JUST_SUCCEEDED_SECONDS
                or self.nodes_are_stale
            ):
                await refresh()
        except BackendError:
            return 0
        native_queued = time.monotonic() - self._tracker.native_queued_at < _NEXT_PASS_SECONDS
        unknown = self.nodes_are_stale or (native_queued and not self._tracker.queue_is_empty)
        return 0 if unknown else self._count_room(request)

    def _note_success(self, request: Request) -> None:
        self._succeeded_at = time.monotonic()
        self._backoff.record_success(request.partition, request.priority_key)
        self._recently_succeeded[request.priority_key] = True

    def _note_failure(self, request: Request, code: int = 0) -> None:
        self._failed_at = time.monotonic()
        self._backoff.record_failure(request.partition, request.priority_key, code)

    async def attempt(
        self,
        request: Request,
        refresh: Callable[[], Awaitable[None]],
        allocate: Callable[[Callable[[], bool]], Awaitable[Phase]],
    ) -> bool:
        """Returns whether a job was created. `allocate` asks, at its turn, whether to go on."""
        if not (is_plain(request) and self._may_try(request)):
            return False
        async with self._turn:  # or several would count on the same room
            if not await self._take_room(request, refresh):
                return False
            self._in_flight += 1
            self._all_answered.clear()
        failed_at = self._failed_at
        try:
            phase = await allocate(lambda: self._failed_at == failed_at and self._may_try(request))
        except WithdrawnError:
            return False
        except BackendError as error:
            refused = isinstance(error, SlurmRefusedError)
            self._note_failure(request, error.code if isinstance(error, SlurmRefusedError) else 0)
            if isinstance(error, OutcomeUnknownError):
                raise
            metrics.FAST_PATH_MISSES.inc(refused)
            return False
        finally:
            self._in_flight -= 1
            if not self._in_flight:
                self._all_answered.set()
        # Slurm queues even an immediate request, if that is over a partition's limit.
        (self._note_failure if phase is Phase.PENDING else self._note_success)(request)
        return True

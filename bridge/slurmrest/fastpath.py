"""Whether to try an immediate allocation.

A miss leaves a FAILED job in the accounts, and starts any preemption that the job is entitled to.
So try only when there seems to be room, and a miss could harm nobody. Slurm itself refuses a job
that would overtake a pending one.
"""

import asyncio
import contextlib
import math
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator, Mapping
from dataclasses import replace

from cachetools import TTLCache

from bridge.model.errors import OutcomeUnknownError, RefusedError, SlurmError
from bridge.model.job import Phase, PriorityKey, Request
from bridge.model.resources import Size
from bridge.observe import metrics
from bridge.slurmrest.creation import WithdrawnError
from bridge.slurmrest.misses import MissBudget
from bridge.slurmrest.nodes import SlurmNodes
from bridge.slurmrest.survey import Survey
from bridge.slurmrest.tracker import Tracker

_AT_ONCE = 256
_AMPLE = 16  # with room for so many, a native job that we have not seen hardly matters
_STREAK_SECONDS = 0.05  # so soon after a hit, that is news enough
_PROVEN_SECONDS = 2  # so long after a hit, requests of its kind need not go one at a time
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


def is_harmless(request: Request, survey: Survey) -> bool:
    qos = (request.qos or "").split(",")  # the default QOS could be any
    return survey.harmless.issuperset(request.partition.split(",")) and (
        survey.harmless_qos is None or survey.harmless_qos.issuperset(qos)
    )


def room_for(
    request: Request, survey: Survey, ours_then: Mapping[str, Size], ours_now: Mapping[str, Size]
) -> int:
    """How many such jobs seem to fit at once. `ours_then` is our usage at the survey."""
    partitions, excluded = request.partition.split(","), set(request.excluded)
    wanted, size = request.members if request.packed else request.min_nodes, request.size
    enough = _AT_ONCE if wanted == request.max_nodes == 1 else wanted
    found = 0
    for name, used_then in survey.used.items():
        machine = survey.inventory.machines[name]
        if (
            name in excluded
            or (request.required and name not in request.required)
            or not machine.serves(partitions)
        ):
            continue
        native = (used_then - ours_then.get(name, _NOTHING)) | _NOTHING
        used = native + ours_now.get(name, _NOTHING)
        rivals = {"node": used, "label": native, "any": _NOTHING}[request.sharing]
        cores = -(-size.cpus // machine.threads) * machine.threads
        places = replace(size, cpus=cores).places(machine.size - used) if not rivals.cpus else 0
        several = request.packed or (enough > wanted and request.sharing != "node")
        found += places if several else min(places, 1)
        if found >= enough:
            return enough // wanted
    return found // wanted


def _shape(request: Request) -> object:
    """All that `room_for` looks at, but for the size."""
    where = (request.partition, request.excluded, request.required, request.sharing)
    return where, request.members, request.packed, request.min_nodes, request.max_nodes


class FastPath:
    def __init__(self, tracker: Tracker, fleet: SlurmNodes) -> None:
        self._tracker = tracker
        self._fleet = fleet
        self._budget = MissBudget()
        self._missed_at = self._hit_at = 0.0
        self._proven = TTLCache[PriorityKey, bool](math.inf, _PROVEN_SECONDS, time.monotonic)
        self._queueing: Counter[str] = Counter()  # by partition
        self._turn = asyncio.Lock()
        self._landed = asyncio.Event()
        self._in_flight = 0
        # Requests fly together for as long as the room that was counted for the first lasts.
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
    def wants_a_survey(self) -> bool:
        return max(self._tracker.natives_changed_at, self._missed_at) > self._fleet.surveyed_at

    def _may_try(self, request: Request) -> bool:
        return (
            self._queueing.keys().isdisjoint(request.partition.split(","))
            and not self._tracker.ledger.queued[request.priority_key]
            and not (self._tracker.ledger.urgent[request.partition] and not request.required)
            and self._budget.allows(request.partition, request.priority_key)
            and (survey := self._fleet.latest) is not None
            and not survey.defers
            and is_harmless(request, survey)
        )

    def _count_room(self, request: Request) -> int:
        if (survey := self._fleet.latest) is None:
            return 0
        return room_for(request, survey, self._fleet.ours_at_survey, self._tracker.ledger.usage)

    def _can_join(self, request: Request) -> bool:
        first = self._first
        return (
            first is not None
            and self._room > 0
            and _shape(request) == _shape(first)
            and request.size.fits(first.size)
            and (request.priority_key in self._proven or self._tracker.queue_is_empty)
        )

    async def _take_room(self, request: Request, refresh: Callable[[], Awaitable[None]]) -> bool:
        if self._in_flight and not self._can_join(request):
            await self._landed.wait()
        if not self._in_flight:
            if not self._may_try(request):
                return False
            self._first, self._room = request, self._count_room(request)
            tight = self._room < _AMPLE and not request.required  # that one has few rivals
            if tight or self._missed_at > self._fleet.surveyed_at:
                self._room = await self._count_afresh(request, refresh)
        self._room -= 1
        return self._room >= 0

    async def _count_afresh(self, request: Request, refresh: Callable[[], Awaitable[None]]) -> int:
        """A native job may have taken the room a moment ago, or be about to."""
        try:
            if time.monotonic() - self._hit_at > _STREAK_SECONDS or self.wants_a_survey:
                await refresh()
        except SlurmError:
            return 0
        rival = time.monotonic() - self._tracker.native_queued_at < _NEXT_PASS_SECONDS
        unknown = self.wants_a_survey or (rival and not self._tracker.queue_is_empty)
        return 0 if unknown else self._count_room(request)

    def _note_hit(self, request: Request) -> None:
        self._hit_at = time.monotonic()
        self._budget.hit(request.partition, request.priority_key)
        self._proven[request.priority_key] = True

    def _note_miss(self, request: Request, code: int = 0) -> None:
        self._missed_at = time.monotonic()
        self._budget.miss(request.partition, request.priority_key, code)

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
            self._landed.clear()
        missed_at = self._missed_at
        try:
            phase = await allocate(lambda: self._missed_at == missed_at and self._may_try(request))
        except WithdrawnError:
            return False
        except SlurmError as error:
            refused = isinstance(error, RefusedError)
            self._note_miss(request, error.code if isinstance(error, RefusedError) else 0)
            if isinstance(error, OutcomeUnknownError):
                raise
            metrics.FAST_PATH_MISSES.inc(refused)
            return False
        finally:
            self._in_flight -= 1
            if not self._in_flight:
                self._landed.set()
        # Slurm queues even an immediate request, if that is over a partition's limit.
        (self._note_miss if phase is Phase.PENDING else self._note_hit)(request)
        return True

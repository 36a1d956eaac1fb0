"""Whether to try an immediate allocation.

A miss leaves a FAILED job in the accounts, and starts any preemption that the job is entitled to.
So try only when it should succeed, and could harm nobody if it did not.
"""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable, Iterator, Mapping
from dataclasses import replace

from bridge.model.errors import RefusedError, SlurmError
from bridge.model.job import Request
from bridge.model.resources import Size
from bridge.observe import metrics
from bridge.slurmrest.creation import WithdrawnError
from bridge.slurmrest.fleet import SlurmFleet
from bridge.slurmrest.survey import Survey
from bridge.slurmrest.tracker import Tracker

_AT_ONCE = 256
_STREAK_SECONDS = 0.05  # so soon after a hit, that is news enough
_NOTHING = Size()


def is_plain(request: Request) -> bool:
    """An allocate ignores the user, and we cannot judge room for the rest."""
    plain_gres = request.gres == (f"gres/gpu:{request.gpus}" if request.gpus else None)
    special = (
        request.user,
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
        if name in excluded or not machine.serves(partitions):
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


class FastPath:
    def __init__(self, tracker: Tracker, fleet: SlurmFleet) -> None:
        self._tracker = tracker
        self._fleet = fleet
        self._queued_at = self._missed_at = self._hit_at = 0.0
        self._turn = asyncio.Lock()
        self._landed = asyncio.Event()
        self._in_flight = self._queueing = 0
        # Requests of one shape fly together, for as long as the room that was counted lasts.
        self._shape: Request | None = None
        self._room = 0

    def note_queued(self) -> None:
        self._queued_at = time.monotonic()

    @contextlib.contextmanager
    def queueing(self) -> Iterator[None]:
        """Around a submit: Slurm may have the job well before we have the reply."""
        self._queueing += 1
        try:
            yield
        finally:
            self._queueing -= 1

    @property
    def _queue_is_empty(self) -> bool:
        seen_since = self._tracker.polled_at > self._queued_at and not self._queueing
        return self._tracker.queue_is_empty and seen_since

    @property
    def wants_a_survey(self) -> bool:
        changed_at = max(self._tracker.natives_changed_at, self._missed_at)
        return self._queue_is_empty and changed_at > self._fleet.surveyed_at

    def _survey(self, request: Request) -> Survey | None:
        survey = self._fleet.latest
        current = survey and self._queue_is_empty and not self.wants_a_survey
        return survey if survey and current and is_harmless(request, survey) else None

    async def _take_room(self, request: Request, refresh: Callable[[], Awaitable[None]]) -> bool:
        try:  # a native job may have taken the room a moment ago
            if time.monotonic() - self._hit_at > _STREAK_SECONDS or self.wants_a_survey:
                await refresh()
        except SlurmError:
            self.note_queued()
        shape = replace(request, name="", edition=None)
        if self._in_flight and (shape != self._shape or self._room <= 0):
            await self._landed.wait()
        if (survey := self._survey(request)) is None:
            return False
        if not self._in_flight:
            ours = (self._fleet.ours_at_survey, self._tracker.ledger.usage)
            self._shape, self._room = shape, room_for(request, survey, *ours)
        self._room -= 1
        return self._room >= 0

    async def attempt(
        self,
        request: Request,
        refresh: Callable[[], Awaitable[None]],
        allocate: Callable[[Callable[[], bool]], Awaitable[None]],
    ) -> bool:
        """Returns whether a job was created. `allocate` asks, at its turn, whether to go on."""
        if not is_plain(request):
            return False
        async with self._turn:  # or several would count on the same room
            if not (self._queue_is_empty and await self._take_room(request, refresh)):
                return False
            self._in_flight += 1
            self._landed.clear()
        missed_at = self._missed_at
        try:
            await allocate(lambda: self._missed_at == missed_at and self._queue_is_empty)
        except WithdrawnError:
            return False
        except SlurmError as error:
            self._missed_at = time.monotonic()
            if not isinstance(error, RefusedError):
                raise
            metrics.FAST_PATH_MISSES.inc()
            return False
        finally:
            self._in_flight -= 1
            if not self._in_flight:
                self._landed.set()
        self._hit_at = time.monotonic()
        return True

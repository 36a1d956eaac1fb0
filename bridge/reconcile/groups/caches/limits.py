"""The cluster's limits, for the users whose groups want them. No group waits for a read."""

import time
from collections.abc import Callable, Mapping

import structlog

from bridge.model.backend import Backend
from bridge.model.errors import BackendError
from bridge.reconcile.groups.snapshot import LimitsRead

log = structlog.get_logger()

_MAX_AGE_SECONDS = 60
_GAP_SECONDS = 2  # between two reads, however many users are new


class LimitsCache:
    def __init__(
        self, backend: Backend, wake: Callable[[str], None], refresh_after: Callable[[float], None]
    ) -> None:
        self.by_user: Mapping[str, LimitsRead] = {}  # a change replaces the value
        self._backend = backend
        self._wake = wake
        self._refresh_after = refresh_after
        self._wanted: dict[str, dict[str, float]] = {}  # by group and user, how recent a read
        self._read_at = float("-inf")

    def _is_missing(self, user: str, since: float) -> bool:
        return user not in self.by_user or self.by_user[user].at < since

    def want(self, key: str, user: str, since: float) -> None:
        """Wake the group after a read that is later than `since`, and after each change."""
        self._wanted.setdefault(key, {})[user] = since
        if self._is_missing(user, since):
            self._refresh_after(max(0, self._read_at + _GAP_SECONDS - time.monotonic()))

    def forget(self, key: str) -> None:
        self._wanted.pop(key, None)

    async def _read(self, users: set[str]) -> dict[str, LimitsRead]:
        try:
            limits = await self._backend.limits(users)
        except BackendError as error:
            if not any(each.error for each in self.by_user.values()):
                log.warning("cannot read the limits", error=str(error))
            known = {user: each.limits for user, each in self.by_user.items()}
            return {u: LimitsRead(known.get(u), time.monotonic(), str(error)) for u in users}
        return {user: LimitsRead(limits.of_user(user), time.monotonic()) for user in users}

    async def refresh(self) -> float | None:
        """Returns the seconds after which to call it again, if at all."""
        oldest = time.monotonic() - _MAX_AGE_SECONDS
        wanted = [pair for each in self._wanted.values() for pair in each.items()]
        is_due = any(self._is_missing(user, max(since, oldest)) for user, since in wanted)
        if is_due and (left := self._read_at + _GAP_SECONDS - time.monotonic()) > 0:
            return left
        read = await self._read({user for user, _ in wanted}) if is_due else {}
        self._read_at = time.monotonic() if read else self._read_at
        changed = {
            u for u in read if u not in self.by_user or read[u].limits != self.by_user[u].limits
        }
        for key, users in self._wanted.items():
            if any(
                u in changed or (u in read and self._is_missing(u, at)) for u, at in users.items()
            ):
                self._wake(key)
        self.by_user = {u: each for u, each in self.by_user.items() if each.at > oldest} | read
        first = min((each.at for each in self.by_user.values()), default=None)
        return first and max(first + _MAX_AGE_SECONDS - time.monotonic(), _GAP_SECONDS)

"""Groups that Slurm refused for a limit such as MaxSubmitJobs, and which of them tries next.

Slurm gives one error for every limit of its accounting, so a group in the queue may be one that no
free place can help. Such a group goes to the back, and its turn to one that asks for another size.
"""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from typing import NamedTuple

from bridge.formats.job_spec import JobSpec
from bridge.model.backend import Backend
from bridge.reconcile.groups.retries import Attempt

_TRIES_A_PLACE = 3
_SHAPE = ("partition", "cpus", "memory_mib", "gres", "min_nodes", "members", "time_limit")


class _Owner(NamedTuple):
    user: Hashable
    account: Hashable
    qos: Hashable

    @classmethod
    def of(cls, spec: JobSpec) -> "_Owner":
        return cls(*map(spec.get, ("user", "account", "qos")))

    def may_share_a_limit(self, other: "_Owner") -> bool:
        named = (self.account and self.account == other.account, self.qos and self.qos == other.qos)
        return self.user == other.user or any(named)


@dataclass(frozen=True)
class Offer:
    """A turn to submit, ahead of the group's back-off."""

    owner: _Owner
    probe: bool  # no job is known to have ended
    tried: frozenset[Hashable] = frozenset()  # the shapes that were refused this place


class SubmitLimits:
    def __init__(self, backend: Backend, wake: Callable[[str], None]) -> None:
        self._backend = backend
        self._wake = wake
        self._queues: dict[_Owner, dict[str, Hashable]] = {}  # each group's shape, in their order
        self._owners: dict[str, _Owner] = {}  # of the groups that wait
        self._offers: dict[str, Offer] = {}
        self._probed: dict[_Owner, frozenset[Hashable]] = {}  # shapes, in this round
        self._live: dict[str, dict[str, _Owner]] = {}  # by group and nonce
        backend.on_group(self._on_jobs)

    def __bool__(self) -> bool:
        return bool(self._queues)

    def _on_jobs(self, key: str) -> None:
        jobs = (job.meta for job in self._backend.jobs(key) if job.live)
        live = {meta.nonce: _Owner.of(meta.spec) for meta in jobs}
        earlier = self._live.pop(key, {})
        if live:
            self._live[key] = live
        for owner in (owner for nonce, owner in earlier.items() if nonce not in live):
            related = (each for each in self._queues if each.may_share_a_limit(owner))
            if found := owner if owner in self._queues else next(related, None):
                self._offer(Offer(found, probe=False))

    def _offer(self, offer: Offer) -> bool:
        for key, shape in self._queues.get(offer.owner, {}).items():
            if key not in self._offers and shape not in offer.tried:
                self._offers[key] = offer
                self._wake(key)
                return True
        return False

    def probe(self) -> None:
        """The end of a native job shows only in that Slurm takes a job again."""
        for owner in self._queues:
            if not self._offer(Offer(owner, probe=True, tried=self._probed[owner])):
                self._probed[owner] = frozenset()
                self._offer(Offer(owner, probe=True))

    def offer_for(self, key: str) -> Offer | None:
        return self._offers.get(key)

    def _leave(self, key: str) -> None:
        if owner := self._owners.pop(key, None):
            del self._queues[owner][key]
            if not self._queues[owner]:
                del self._queues[owner], self._probed[owner]

    def _join(self, key: str, spec: JobSpec) -> None:
        owner = _Owner.of(spec)
        if self._owners.get(key) != owner:
            self._leave(key)
        self._owners[key] = owner
        self._queues.setdefault(owner, {})[key] = tuple(map(spec.get, _SHAPE))
        self._probed.setdefault(owner, frozenset())

    def settle(
        self, key: str, offer: Offer | None, attempt: Attempt | None, *, submitted: bool
    ) -> None:
        """After a group's cycle, which began with `offer`. `attempt` is None unless it waits."""
        refused = attempt if attempt and attempt.hit_a_limit else None
        if offer:
            del self._offers[key]
        if refused is None or (offer and not (offer.probe and submitted)):
            self._leave(key)
        if refused:
            self._join(key, refused.request.spec)
        if offer is None:
            return
        if refused is None:
            if offer.probe or not submitted:  # more places may be free, or this one still is
                self._offer(offer)
            return
        tried = offer.tried | {self._queues[self._owners[key]][key]}
        if not offer.probe and len(tried) < _TRIES_A_PLACE:
            self._offer(replace(offer, tried=tried))
        elif offer.probe and offer.owner in self._probed:
            self._probed[offer.owner] = tried

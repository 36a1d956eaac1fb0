"""Which topology domains the waiting gangs are queued in, and what room that leaves for others.

A restart loses only the pace of the moves. Each job's domains are in its own record.
"""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from bridge.formats.job_spec import JobSpec, split_spec
from bridge.model.backend import Backend
from bridge.model.backoff import backoff
from bridge.model.errors import RefusalCause, RefusedError
from bridge.model.job import Component, Job, Phase
from bridge.model.resources import Size
from bridge.model.topology import (
    NO_DOMAIN_STATE,
    Domain,
    DomainState,
    PodSet,
    could_start_elsewhere,
    domains_of,
)
from bridge.placement.domains import Wanted, commonest_domain, nodes_of_domain, room_taken
from bridge.placement.member_rules import have_member_rules
from bridge.reconcile.groups.caches.cluster import ClusterCache
from bridge.reconcile.groups.caches.group_index import GroupIndex
from bridge.reconcile.groups.group import Group
from bridge.reconcile.groups.retries import Attempt
from bridge.workloads.pod_sets import pod_set_of

_REVIEW_SECONDS = 2
_NEW_SECONDS = 5  # by then Slurm has made a scheduling pass
_STALLED_SECONDS = 65  # by then its backfill scheduler has made two
_MOVE_SECONDS = (2, 300)  # between a job's moves: at first, and at most
_NOTHING = Size()


def _domains(spec: JobSpec) -> frozenset[Domain]:
    return frozenset(pair for labels in domains_of(spec) for pair in labels.items())


@dataclass
class _Waiter:
    """A group that asks for a topology, and has pods that wait."""

    spec: JobSpec = field(default_factory=dict)  # of its pending job, or of a request in flight
    domains: frozenset[Domain] = frozenset()  # those in `spec`
    since: float = 0  # when it got them
    moves: int = 0
    is_held: bool = False  # by something other than a lack of nodes
    claim: dict[str, Size] = field(default_factory=dict)  # the free room that it is about to take
    has_room_since: float | None = None
    stalled: frozenset[Domain] = frozenset()
    refused: frozenset[Domain] = frozenset()
    was_refused: bool = False
    decided_on: object = None

    def follow(self, spec: JobSpec, now: float) -> None:
        self.spec, domains = spec, _domains(spec)
        if domains != self.domains:
            self.moves += bool(domains and self.domains)
            self.domains, self.since, self.has_room_since = domains, now, None

    def is_new(self, now: float) -> bool:
        return now - self.since < _NEW_SECONDS

    def may_move(self, now: float) -> bool:
        return now - self.since >= backoff(self.moves + 1, *_MOVE_SECONDS)


class DomainCache:
    def __init__(
        self,
        backend: Backend,
        cluster: ClusterCache,
        groups: GroupIndex,
        wake: Callable[[str], None],
        review_after: Callable[[float], None],
    ) -> None:
        """`wake` takes a group's key. `review_after` asks for a call of `review`."""
        self._backend = backend
        self._cluster = cluster
        self._groups = groups
        self._wake = wake
        self._review_after = review_after
        self._waiters: dict[str, _Waiter] = {}  # the earliest first
        self._free: dict[str, Size] = {}

    def state_of(self, group: Group, jobs: Sequence[Job], attempt: Attempt | None) -> DomainState:
        """For a snapshot. `attempt` is the group's latest request."""
        waiting = (pod for pod in (*group.unbound, *group.late_members) if pod.unbound)
        if not (any(map(pod_set_of, waiting)) or have_member_rules(group.ready)):
            self._waiters.pop(group.key, None)
            return NO_DOMAIN_STATE
        job = next((each for each in jobs if each.phase is Phase.PENDING), None)
        if job is None and any(each.live for each in jobs):
            self._waiters.pop(group.key, None)
            return DomainState(running=self._running(group))
        waiter, now = self._waiters.setdefault(group.key, _Waiter()), time.monotonic()
        waiter.follow(job.meta.spec if job else {}, now)
        waiter.is_held = job is not None and not could_start_elsewhere(job)
        if job:
            waiter.refused -= waiter.domains
        elif attempt and _lacked_nodes(attempt):
            waiter.refused |= _domains(attempt.request.spec)
            waiter.was_refused = True
        self._share_out(now)
        waiter.decided_on = self._what_matters(waiter, now)
        others = (each for each in self._waiters.values() if each is not waiter)
        return DomainState(
            free=self._free | {n: self._free[n] + size for n, size in waiter.claim.items()},
            queued=Counter(domain for each in others for domain in each.domains),
            running=self._running(group),
            failed=waiter.refused | waiter.stalled,
            was_refused=waiter.was_refused,
            is_new=waiter.is_new(now),
            may_move=waiter.may_move(now),
        )

    def note(self, key: str, spec: JobSpec) -> None:
        """A group is about to request or update its job. No other may count on the same room."""
        if waiter := self._waiters.get(key):
            waiter.follow(spec, time.monotonic())

    def review(self) -> None:
        """Wake each gang that might now choose other domains."""
        now = time.monotonic()
        self._share_out(now)
        for key, waiter in self._waiters.items():
            if waiter.domains and waiter.decided_on != self._what_matters(waiter, now):
                self._wake(key)

    def _what_matters(self, waiter: _Waiter, now: float) -> object:
        """On a full cluster the free room changes all the time, and is of no use to a gang."""
        if not waiter.domains:
            return None
        self._review_after(_REVIEW_SECONDS)
        needed = Size.total(Component.of(each).total for each in split_spec(waiter.spec))
        room = Size.total((*self._free.values(), *waiter.claim.values()))
        could_move = waiter.may_move(now) and not waiter.is_held and needed.fits(room)
        return waiter.is_new(now), waiter.stalled, self._free if could_move else None

    def _running(self, group: Group) -> dict[PodSet, str]:
        """The domain of each pod set that has running members, on whichever job."""
        cluster, nodes = self._cluster.current(), defaultdict(list)
        gangs = {pod.workload.gang.key for pod in group.pods if pod.workload.gang}
        for pod in (pod for key in gangs for pod in self._groups.declaring(key) if pod.active):
            if (pod_set := pod_set_of(pod)) and (machine := cluster.machine_at(pod.node)):
                nodes[pod_set].append(machine.name)
        found = {each: commonest_domain(cluster, names, each.key) for each, names in nodes.items()}
        return {pod_set: value for pod_set, value in found.items() if value}

    def _share_out(self, now: float) -> None:
        """Each gang in turn claims the room that its job would take in its own domains."""
        machines, free = self._cluster.current().inventory.machines, dict(self._unused())
        for waiter in self._waiters.values():
            whole, claim = waiter.spec.get("sharing") == "node", None
            if waiter.domains and not waiter.is_held:
                claim = room_taken(self._wanted(waiter.spec), free, machines, whole_nodes=whole)
            if claim is None:
                waiter.has_room_since, waiter.stalled = None, frozenset()
            elif waiter.has_room_since is None:
                waiter.has_room_since = now
            elif now - waiter.has_room_since >= _STALLED_SECONDS:
                waiter.stalled |= waiter.domains
            waiter.claim = claim if claim and not waiter.domains <= waiter.stalled else {}
            free |= {name: free[name] - size for name, size in waiter.claim.items()}
        if free != self._free:  # so that comparing it with an earlier one usually costs nothing
            self._free = free

    def _unused(self) -> Iterator[tuple[str, Size]]:
        ours, nodes = self._backend.usage, self._backend.nodes
        for name, machine in self._cluster.current().inventory.machines.items():
            if machine.unusable or (status := nodes.status(name)) is None:
                continue
            if name in ours or status.native.cpus:
                yield name, (machine.size - status.native - ours.get(name, _NOTHING)) | _NOTHING
            else:
                yield name, machine.size

    def _wanted(self, spec: JobSpec) -> Iterator[Wanted]:
        """The components that are confined to a domain."""
        cluster = self._cluster.current()
        for each, labels in zip(split_spec(spec), domains_of(spec), strict=True):
            lists = [nodes_of_domain(cluster, domain) for domain in labels.items()]
            if lists:
                part, partitions = Component.of(each), str(each["partition"]).split(",")
                names = sorted(set(lists[0]).intersection(*lists[1:]))
                usable = (n for n in names if cluster.inventory.machines[n].serves(partitions))
                yield part, dict.fromkeys(usable, part.members if part.packed else 1)


def _lacked_nodes(attempt: Attempt) -> bool:
    error = attempt.error
    return isinstance(error, RefusedError) and error.cause is RefusalCause.TOO_FEW_NODES

"""Keeps track of the clusters that are open to each pod or gang, and of which one has won it."""

import time
from collections import Counter
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field

from bridge.model.backend import Backend
from bridge.model.cluster_status import statuses_of
from bridge.model.errors import InvalidRequestError
from bridge.model.job import Phase
from bridge.model.pod import Pod
from bridge.model.policy import Policy
from bridge.reconcile.clusters.dispatch import Contest, Dispatch, dispatch
from bridge.reconcile.clusters.health import Health
from bridge.reconcile.clusters.pod_views import PodViews
from bridge.reconcile.groups.caches.group_index import Entry, GroupIndex
from bridge.reconcile.queue import WorkQueue
from bridge.workloads.annotations import options_of
from bridge.workloads.clusters import cluster_order
from bridge.workloads.group_key import lone_key

_BATCH_SECONDS = 0.01
_CLAIM_SECONDS = 2  # for the writes that record a gang's winner to show in the cache


def _key(pod: Pod) -> str:
    """A gang's late members have jobs of their own, and still belong in the gang's cluster."""
    recorded = pod.job_ref.gang if pod.job_ref and not pod.in_pool else ""
    gang = pod.workload.gang.key if pod.workload.gang else ""
    return (recorded or gang if pod.stage == "granted" else gang or recorded) or lone_key(pod)


def _winner(pod: Pod | None) -> str | None:
    has_won = pod and pod.stage == "granted" and not pod.done
    return pod.job_ref.cluster if pod and pod.job_ref and has_won else None


def _wanted(pod: Pod) -> tuple[str, ...] | InvalidRequestError | None:
    try:
        return options_of(pod).clusters
    except InvalidRequestError as error:
        return error


@dataclass
class Unit:
    """A pod, or all the pods of a gang."""

    waiting: dict[str, Pod] = field(default_factory=dict)  # by UID, with their workloads
    wanted: dict[str, tuple[str, ...] | InvalidRequestError | None] = field(default_factory=dict)
    winners: Counter[str] = field(default_factory=Counter)  # pods, by cluster
    claim: tuple[str, float] | None = None  # a cluster that is recording its win, and until when
    order: Sequence[str] = ()
    dispatch: Dispatch = field(default_factory=Dispatch)

    @property
    def winner(self) -> str | None:
        """There can be two after a crash, or if running pods are labelled into one gang."""
        return min(self.winners, default=None)

    def open_to(self, pod: Pod) -> Set[str]:
        """A pod that has been withdrawn from all that it may now use is asked for again."""
        withdrawn = {each.cluster for each in pod.clusters if each.withdrawn}
        opened = self.dispatch.opened_at.keys()
        return opened if withdrawn.issuperset(self.order) else opened - withdrawn

    @property
    def claimant(self) -> str | None:
        return self.claim[0] if self.claim and time.monotonic() < self.claim[1] else None


class Dispatcher:
    """A pod that has won a job is shown at once, so no cluster's view of it is ever behind."""

    def __init__(
        self,
        policies: Mapping[str, Policy],
        backends: Mapping[str, Backend],
        groups: GroupIndex,
        views: PodViews,
        health: Health,
    ) -> None:
        self.queue = WorkQueue("cluster", self._reconcile)
        self._policies = policies
        self._backends = backends
        self._groups = groups
        self._views = views
        self._health = health
        self._failover = next(iter(policies.values())).failover
        self._units: dict[str, Unit] = {}
        self._keys: dict[str, str] = {}  # by UID

    def start(self) -> None:
        """Call this once the caches hold their first lists."""
        for entry in self._groups:
            self._add(entry.pod)
        for key in self._units:
            self._dispatch(key)
        for entry in self._groups:
            self._show(entry.pod)
        self._groups.follow(self._on_entry)
        self._health.on_change = self._on_health
        for backend in self._backends.values():
            backend.on_group(self._on_jobs)

    def unit_of(self, pod: Pod) -> Unit:
        return self._units.get(self._keys.get(pod.uid, "")) or Unit()

    def claim(self, pod: Pod, cluster: str) -> bool:
        """Whether the cluster may record a win. For a moment after a yes, no other may write."""
        unit = self.unit_of(pod)
        if {unit.winner or cluster, unit.claimant or cluster} != {cluster}:
            return False
        unit.claim = cluster, time.monotonic() + _CLAIM_SECONDS
        return True

    def _add(self, pod: Pod) -> None:
        if pod.unbound or _winner(pod) is not None:
            key = self._keys[pod.uid] = _key(pod)
            unit = self._units.setdefault(key, Unit())
            if (winner := _winner(pod)) is not None:
                unit.winners[winner] += 1
            else:
                unit.waiting[pod.uid], unit.wanted[pod.uid] = pod, _wanted(pod)

    def _remove(self, pod: Pod) -> str | None:
        if key := self._keys.pop(pod.uid, None):
            unit = self._units[key]
            if (winner := _winner(pod)) is not None:
                unit.winners -= Counter([winner])
            else:
                del unit.waiting[pod.uid], unit.wanted[pod.uid]
        return key

    def _on_entry(self, before: Entry | None, after: Entry | None) -> None:
        earlier = self._remove(before.pod) if before else None
        if after:
            self._add(after.pod)
        for key in filter(None, {earlier, self._keys.get(after.uid) if after else None}):
            self._review(key)
        if after:
            self._show(after.pod)
        elif before:
            self._views.hide(before.uid)

    def _on_jobs(self, key: str) -> None:
        if key in self._units and self._units[key].waiting:
            self.queue.add(key)

    def _on_health(self) -> None:
        for key in self._units:
            self._on_jobs(key)

    def _review(self, key: str) -> None:
        """A gang's pods change together, and one dispatch serves them all."""
        unit = self._units[key]
        if len(unit.waiting) > 1:
            self.queue.add_after(key, _BATCH_SECONDS)
        elif unit.waiting or unit.winners:
            self._dispatch(key)
        else:
            del self._units[key]

    async def _reconcile(self, key: str) -> None:
        if key in self._units:
            self._dispatch(key)

    def _show(self, pod: Pod) -> None:
        self._views.show(pod, self.unit_of(pod).open_to(pod))

    def _dispatch(self, key: str) -> None:
        unit, now = self._units[key], time.time()
        earlier = unit.dispatch.opened_at.keys(), unit.order
        unit.dispatch = dispatch(self._contest(key, unit), now) if unit.waiting else Dispatch()
        if unit.dispatch.due_at:
            self.queue.add_after(key, max(unit.dispatch.due_at - now, _BATCH_SECONDS))
        for pod in (
            [*unit.waiting.values()]
            if earlier != (unit.dispatch.opened_at.keys(), unit.order)
            else ()
        ):
            self._show(pod)

    def _contest(self, key: str, unit: Unit) -> Contest:
        statuses = [each for pod in unit.waiting.values() for each in statuses_of(pod).values()]
        unit.order = self._order(unit, {each.cluster for each in statuses})
        jobs = {
            name: [job for job in self._backends[name].jobs(key) if job.live] for name in unit.order
        }
        # A gang whose members have all ended keeps its job for their replacements.
        holding = {
            name
            for name in jobs.keys() - self._health.down.keys()
            for job in jobs[name]
            if job.phase is Phase.RUNNING and job.meta.owner
            if unit.waiting.keys().isdisjoint(each.uid for each in job.meta.members)
        }
        if (winner := unit.winner) is None:
            winner = None if statuses else min(holding, default=None)
        elif winner not in self._policies:  # it is removed, so any other leaves the gang alone
            winner = next(iter(self._policies))
        return Contest(
            order=unit.order,
            statuses=statuses,
            winner=winner,
            with_job={name for name, live in jobs.items() if live},
            opened_at=unit.dispatch.opened_at,
            down=self._health.down.keys(),
            failover=self._failover,
        )

    def _order(self, unit: Unit, begun: set[str]) -> Sequence[str]:
        """While the annotations are in doubt, the pods stay where they are."""
        pods, stated = unit.waiting.values(), {*unit.wanted.values()} - {None}
        namespace, wanted = next(iter(pods)).namespace, next(iter(stated), None)
        unread = any(pod.workload.unread or pod.workload.owner_error for pod in pods)
        if isinstance(wanted, InvalidRequestError) or len(stated) > 1 or unread:
            wanted = None
        elif {*(wanted or ())} <= self._policies.keys():
            return cluster_order(wanted, namespace, self._policies)
        usual = cluster_order(wanted, namespace, self._policies)
        return [name for name in self._policies if name in begun] or usual[:1]

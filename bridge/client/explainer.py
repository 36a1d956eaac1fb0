"""Works out what pods request from a cluster and where it fits, with the scheduler's own code."""

import functools
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from bridge.client import pool_request
from bridge.client.access import Access
from bridge.client.fit import Fit, Judge, fit_of
from bridge.client.limits import with_time_limit, within_limits
from bridge.client.pod_clusters import backend_of
from bridge.client.pool_jobs import PoolJobRow
from bridge.client.pool_members import full_pool, pool_joined, row_key
from bridge.client.queue_rows import Row
from bridge.client.request_origins import RequestValue, request_values
from bridge.client.terms import terms_of
from bridge.formats.group_keys import LONE
from bridge.k8s.cache import Cache
from bridge.model.command_queries import Overview
from bridge.model.errors import InvalidRequestError
from bridge.model.inventory import Inventory
from bridge.model.job import Request
from bridge.model.limits import Limits
from bridge.model.native_job import NativeJob
from bridge.model.pod import Pod, Waiting
from bridge.model.pool import booked_for
from bridge.model.reasons.base import Code
from bridge.model.tenancy import Choice, Priorities, Tenancy, Tenant
from bridge.model.topology import DomainState
from bridge.placement.cluster import ClusterSnapshot
from bridge.reconcile.groups.caches.pod_needs import NeedsResolver
from bridge.reconcile.planning import group_spec_of, plan_request
from bridge.workloads.annotation_values import MAX_NUMBER
from bridge.workloads.annotations import warnings_of
from bridge.workloads.ranks import in_rank_order
from bridge.workloads.request import GroupSpec, read_group_spec
from bridge.workloads.tenancy import Rules

_UNKNOWN_INVENTORY = Inventory({}, frozenset(), partitions_are_known=False)
_ANYONE = dict.fromkeys(("user", "group"), Choice(allowed=("*",)))
_NO_RULES = Tenancy((Tenant("*", _ANYONE, Priorities(most=MAX_NUMBER)),))
_UNCHECKED = ("constraints", "licenses", "reservation")
_PERMANENT_REASONS = (Code.INVALID_REQUEST, Code.NOT_ALLOWED, Code.REFUSED_BY_SLURM)


@dataclass
class Explanation:
    name: str
    status: Row | None = None  # of pods that exist
    problem: str | None = None  # why it cannot be scheduled as it is
    request: list[RequestValue] = field(default_factory=list)
    partitions: list[Fit] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    pool: str | None = None  # the one that it is in, or would join
    pool_jobs: list[PoolJobRow] = field(default_factory=list)
    cluster: str | None = None  # the one that `request` is for
    clusters: list["Explanation"] = field(default_factory=list)  # of each that has a name
    unknown: str | None = None  # why one of those could not be asked where it fits
    backend: str = ""
    excluded: frozenset[str] = frozenset()  # the nodes that its request rules out
    holders: list[NativeJob] = field(default_factory=list)  # of the nodes that it waits for


@dataclass(frozen=True)
class Explainer:
    """For one cluster."""

    access: Access
    view: Overview | None
    notes: Sequence[str]
    # These three are set if the user may list nodes and pods:
    cache: Cache | None = None
    resolver: NeedsResolver | None = None
    cluster: ClusterSnapshot | None = None
    limits: Limits | None = None  # on the pods that are being explained

    def _plan(self, members: Sequence[Pod], spec: GroupSpec) -> Request | str:
        if self.cluster and self.cache:
            storage = self.cache.volumes.snapshot()
            usage = self._as_if_drained(self.view).nodes if self.view else {}
            domains = DomainState(free={name: each.free for name, each in usage.items()})
            found = plan_request(
                spec, members, self.cluster, storage, self.access.policy, domains=domains
            )
            return found if isinstance(found, Request) else Waiting.of(found).message
        count = sum(demand.role.count for demand in spec.demands)
        nodes = count if spec.spread.one_a_node else spec.spread.least or 1
        packed = count > 1 and not spec.spread.one_a_node
        return replace(spec.request, members=count, packed=packed, min_nodes=nodes)

    def _fit(
        self, members: Sequence[Pod], spec: GroupSpec, view: Overview, name: str, judge: Judge
    ) -> Fit:
        requested = any(name in each.partition.split(",") for each in spec.demands)
        try:
            Rules(self.access.policy.tenancy, members[0].namespace).check("partition", name)
        except InvalidRequestError:
            return Fit(name, requested, "never", "the namespace may not use it")
        demands = tuple(replace(demand, partition=name) for demand in spec.demands)
        if isinstance(request := self._plan(members, replace(spec, demands=demands)), str):
            return Fit(name, requested, "never", request.rstrip("."))
        return judge(request, self._as_if_drained(view), name, requested=requested)

    def _judge(self, found: Explanation, pod: Pod, request: Request | str) -> Judge:
        if not found.pool:
            return fit_of
        policy, with_room = self.access.policy, None
        if isinstance(request, Request):
            with_room = pool_request.job_with_room(
                pod, request, found.pool_jobs, policy, time.time()
            )
        return functools.partial(pool_request.pooled_fit, booked_for(pod, policy), with_room)

    def _as_if_drained(self, view: Overview) -> Overview:
        """Marks cordoned and not Ready nodes as unusable.

        Requests do not exclude such nodes, because the bridge drains them.
        """
        nodes = dict(view.nodes)
        for name, each in view.nodes.items():
            kube_node = self.cluster.kube_node(name) if self.cluster else None
            if kube_node and (kube_node.cordoned or not (kube_node.ready or each.machine.sleeping)):
                nodes[name] = replace(each, usable=False)
        return replace(view, nodes=nodes)

    def _evaluate(self, found: Explanation, members: Sequence[Pod], *, placed: bool) -> None:
        policy, view = self.access.policy, self.view
        configured = bool(self.access.settings.address or policy.clusters)
        if not configured:  # the admin's rules are unknown, so none is applied
            policy = replace(policy, tenancy=_NO_RULES)
        if self.cluster:
            spec = group_spec_of(members, found.name, self.cluster, policy)
        else:
            spec = read_group_spec(
                members, found.name, policy, view.inventory if view else _UNKNOWN_INVENTORY
            )
        request = self._plan(members, spec)
        planned = request if self.cluster and not isinstance(request, str) else None
        first = members[0]
        terms = terms_of(found.backend)
        values = request_values(members, spec, planned, policy, terms, configured=configured)
        found.request = (
            [*pool_request.pooled_values(first, found.pool, values, policy, configured=configured)]
            if found.pool
            else [
                *pool_request.own_job_values(first),
                *with_time_limit([*values], members, spec.request, self.limits),
            ]
        )
        if view is None or placed:
            return
        usable = policy.allowed_partitions or view.partitions
        judge = within_limits(self._judge(found, first, request), self.limits, first)
        fits = (self._fit(members, spec, view, n, judge) for n in view.partitions if n in usable)
        found.partitions = sorted(fits, key=lambda fit: (not fit.requested, fit.partition))
        if isinstance(request, str):
            found.problem = request
            return
        found.excluded = frozenset.intersection(
            *(frozenset(c.excluded) for c in request.components)
        )
        for part in request.components:
            names = [name for name in part.partition.split(",") if name in view.partitions]
            if all(judge(part, view, name, requested=True).fits == "never" for name in names):
                found.problem = "It fits no partition that it asks for."
        if queries := self.access.queries:
            found.problem = queries.refusal(request, view.inventory) or found.problem
        if not view.knows_memory:
            found.notes.append("The fit does not count memory, which only Kubernetes knows.")
        if unchecked := [term for term in _UNCHECKED if request.spec.get(term)]:
            found.notes.append(f"The fit does not count its {' or '.join(unchecked)}.")

    def explain(
        self, pods: Sequence[Pod], status: Row | None, pool_jobs: Sequence[PoolJobRow]
    ) -> Explanation:
        first, policy = pods[0], self.access.policy
        gang = None if row_key(first).startswith(LONE) else first.workload.gang
        found = Explanation(gang.name if gang else first.path, status)
        found.backend = backend_of(self.access, pods)
        found.notes = [*dict.fromkeys(text for pod in pods for text in warnings_of(pod))]
        found.pool, found.pool_jobs = pool_joined(first), [*pool_jobs]
        if first.scheduler not in policy.scheduler_names and not first.job_ref:
            fix = f"Set `schedulerName: {policy.scheduler_names[0]}` in the pod's spec."
            # A file has no status, and the webhook may yet set its scheduler.
            if status and first.unbound and not first.waiting:
                found.problem = f"Its scheduler is {first.scheduler}. {fix}"
            else:
                found.notes.append(fix)
        members = in_rank_order([pod for pod in pods if not pod.done] or pods)
        members += _missing_members(pods, members) if gang else []
        placed = any(pod.node for pod in pods)
        if self.resolver:
            members = list(self.resolver.resolve(members))
        try:
            self._evaluate(found, members, placed=placed)
        except InvalidRequestError as error:
            found.problem = None if placed else str(error)
            found.notes += [str(error)] if placed else []
        if gang and gang.problem and not placed:
            found.problem = found.problem or gang.problem
        for waiting in (pod.waiting for pod in pods if pod.unbound and pod.waiting):
            is_queued = (status and status.job_id) or full_pool(first)
            unplaceable = waiting.reason == Code.UNSCHEDULABLE and not is_queued
            if waiting.reason in _PERMANENT_REASONS or unplaceable:
                found.problem = waiting.message
        if not placed and status and status.never_starts:
            found.problem = status.message
        found.notes += self.notes
        return _worded(found)


def _worded(found: Explanation) -> Explanation:
    worded = terms_of(found.backend).wording.of
    return replace(
        found,
        problem=found.problem and worded(found.problem),
        partitions=[replace(fit, why=worded(fit.why)) for fit in found.partitions],
        notes=[*map(worded, found.notes)],
    )


def _missing_members(pods: Sequence[Pod], members: Sequence[Pod]) -> list[Pod]:
    """Copies that stand for a gang's pods that do not exist yet, in each of its PodGroups."""
    counts = Counter(pod.pod_group for pod in pods)
    return [
        replace(last, uid=f"{name}/{number}")
        for name, last in {pod.pod_group: pod for pod in members}.items()
        if (gang := last.workload.gang)
        for number in range((gang.size or 0) - counts[name])
    ]

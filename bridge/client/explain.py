"""Works out what pods request from Slurm and where that fits, with the scheduler's own code."""

import asyncio
import contextlib
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass, field, replace

from bridge import manifest
from bridge.client.access import Access
from bridge.client.fit import Fit, fit_of
from bridge.client.lookup import find_pod, our_pods, with_workloads
from bridge.client.manifest_pods import pods_in_manifest
from bridge.client.queue import Row, row_of, with_slurm
from bridge.client.request_origins import RequestValue, request_values
from bridge.formats.group_keys import LONE
from bridge.k8s.cache import Cache
from bridge.k8s.owner_cache import OwnerCache
from bridge.model.errors import BridgeError, ConfigError, InvalidRequestError
from bridge.model.inventory import Inventory
from bridge.model.job import Request
from bridge.model.pod import Pod, Waiting
from bridge.model.reasons.base import Code
from bridge.model.tenancy import Choice, Priorities, Tenancy, Tenant
from bridge.model.topology import DomainState
from bridge.model.workload import Lookup, Ref
from bridge.placement.cluster import ClusterSnapshot
from bridge.reconcile.groups.caches.cluster import cluster_snapshot
from bridge.reconcile.groups.caches.pod_needs import NeedsResolver
from bridge.reconcile.planning import group_spec_of, plan_request
from bridge.slurmrest.command_queries import Overview, overview
from bridge.workloads.annotation_values import MAX_NUMBER
from bridge.workloads.annotations import warnings_of
from bridge.workloads.group_key import group_key
from bridge.workloads.owners import describe
from bridge.workloads.ranks import in_rank_order
from bridge.workloads.request import GroupSpec, read_group_spec
from bridge.workloads.tenancy import Rules

_READ_SECONDS = 120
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


@dataclass(frozen=True)
class _Explainer:
    access: Access
    view: Overview | None
    notes: Sequence[str]
    # These three are set if the user may list nodes and pods:
    cache: Cache | None = None
    resolver: NeedsResolver | None = None
    cluster: ClusterSnapshot | None = None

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

    def _fit(self, members: Sequence[Pod], spec: GroupSpec, view: Overview, name: str) -> Fit:
        requested = any(name in each.partition.split(",") for each in spec.demands)
        try:
            Rules(self.access.policy.tenancy, members[0].namespace).check("partition", name)
        except InvalidRequestError:
            return Fit(name, requested, "never", "the namespace may not use it")
        demands = tuple(replace(demand, partition=name) for demand in spec.demands)
        if isinstance(request := self._plan(members, replace(spec, demands=demands)), str):
            return Fit(name, requested, "never", request.rstrip("."))
        return fit_of(request, self._as_if_drained(view), name, requested=requested)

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
        configured = bool(self.access.settings.slurm_rest_api)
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
        found.request = [*request_values(members, spec, planned, policy, configured=configured)]
        if view is None or placed:
            return
        usable = policy.allowed_partitions or view.partitions
        fits = (self._fit(members, spec, view, name) for name in view.partitions if name in usable)
        found.partitions = sorted(fits, key=lambda fit: (not fit.requested, fit.partition))
        if isinstance(request, str):
            found.problem = request
            return
        for part in request.components:
            names = [name for name in part.partition.split(",") if name in view.partitions]
            if all(fit_of(part, view, name, requested=True).fits == "never" for name in names):
                found.problem = "It fits no partition that it asks for."
        if unchecked := [term for term in _UNCHECKED if request.spec.get(term)]:
            found.notes.append(f"The fit does not count its {' or '.join(unchecked)}.")

    def explain(self, pods: Sequence[Pod], status: Row | None) -> Explanation:
        first, policy = pods[0], self.access.policy
        gang = None if group_key(first).startswith(LONE) else first.workload.gang
        found = Explanation(gang.name if gang else first.path, status)
        found.notes = [*dict.fromkeys(text for pod in pods for text in warnings_of(pod))]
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
            unplaceable = waiting.reason == Code.UNSCHEDULABLE and not (status and status.job_id)
            if waiting.reason in _PERMANENT_REASONS or unplaceable:
                found.problem = waiting.message
        found.notes += self.notes
        return found


async def _read_cluster(access: Access, cache: Cache, stack: contextlib.AsyncExitStack) -> None:
    for path in ("/api/v1/nodes", "/api/v1/pods"):  # fail now, since a cache would retry for ever
        await access.api.call("GET", path, query={"limit": "1"})
    running = asyncio.create_task(cache.run())
    stack.push_async_callback(asyncio.wait, [running])
    stack.callback(running.cancel)
    try:
        async with asyncio.timeout(_READ_SECONDS):
            await cache.synced()
    except TimeoutError:
        raise BridgeError(cache.error) from None


@contextlib.asynccontextmanager
async def _explainer(access: Access) -> AsyncIterator[_Explainer]:
    if access.slurm is None:
        note = "With the bridge's --config and a SLURM_JWT, this also shows where it fits."
        yield _Explainer(access, None, [note])
        return
    view = await overview(access.slurm)
    async with contextlib.AsyncExitStack() as stack:
        try:
            cache = Cache(access.api, access.policy.scheduler_names, access.policy.gres)
            resolver = NeedsResolver(cache, access.policy)
            await _read_cluster(access, cache, stack)
        except BridgeError:
            note = "Only sizes are compared, since Kubernetes' nodes and pods cannot be listed."
            yield _Explainer(access, view, [note])
            return
        cluster = cluster_snapshot(view.inventory, cache, access.policy)
        yield _Explainer(access, view, [], cache, resolver, cluster)


def _missing_members(pods: Sequence[Pod], members: Sequence[Pod]) -> list[Pod]:
    """Copies that stand for a gang's pods that do not exist yet, in each of its PodGroups."""
    counts = Counter(pod.pod_group for pod in pods)
    return [
        replace(last, uid=f"{name}/{number}")
        for name, last in {pod.pod_group: pod for pod in members}.items()
        if (gang := last.workload.gang)
        for number in range((gang.size or 0) - counts[name])
    ]


def _groups(pods: Sequence[Pod]) -> list[list[Pod]]:
    groups = defaultdict(list)
    for pod in pods:
        groups[group_key(pod)].append(pod)
    return list(groups.values())


async def explain_pod(access: Access, text: str) -> Explanation:
    owner_cache = OwnerCache(access.api)
    pods = await with_workloads(access, owner_cache, [await find_pod(access, text)])
    if not (key := group_key(pods[0])).startswith(LONE):
        others = [p for p in await our_pods(access, pods[0].namespace) if p.uid != pods[0].uid]
        others = await with_workloads(access, owner_cache, others)
        pods += [pod for pod in others if group_key(pod) == key]
    status = await with_slurm(access, row_of(pods), pods)
    async with _explainer(access) as explainer:
        return explainer.explain(pods, status)


async def explain_file(access: Access, source: str, data: bytes) -> list[Explanation]:
    contents = pods_in_manifest(
        manifest.read(data, source), source, access.namespace, access.policy.gres
    )
    try:
        pods = await with_workloads(access, OwnerCache(access.api), contents.pods, contents.parents)
    except ConfigError:  # there is no cluster to ask
        absent, precedence = Lookup(absence="is not in the file"), access.policy.precedence

        def find(ref: Ref) -> Lookup:
            return contents.parents.get(ref, absent)

        pods = [replace(pod, workload=describe(pod, find, precedence)[0]) for pod in contents.pods]
    async with _explainer(access) as explainer:
        found = [explainer.explain(group, None) for group in _groups(pods)]
    found[0].notes += contents.notes
    return found

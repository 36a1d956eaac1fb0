"""From a group's pods and the cluster to a Request. Pure; the scheduler and `explain` share it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from types import MappingProxyType

from bridge.model.job import Component, Job, Request, Sharing
from bridge.model.pod import Pod
from bridge.model.policy import Policy
from bridge.model.reasons.base import Rejection, WaitReason
from bridge.model.reasons.claims import VOLUME_CLAIM, Provisioning
from bridge.model.reasons.waiting import ClaimsNotReady
from bridge.model.storage import Storage
from bridge.placement.cluster import ClusterSnapshot
from bridge.placement.diagnosis import diagnose
from bridge.placement.gres_types import with_gres_types
from bridge.placement.layout import ComponentPlan, Layout, LayoutPlanner
from bridge.placement.local_volumes import Pins, pinned_plan, pins_of, unpinned
from bridge.placement.volumes import too_few_free
from bridge.workloads.request import GroupSpec, read_group_spec, sharing


def group_spec_of(
    members: Sequence[Pod], name: str, cluster: ClusterSnapshot, policy: Policy
) -> GroupSpec:
    """Raises InvalidRequestError."""
    pods = unpinned(members) if pins_of(members, cluster) else members
    return read_group_spec(pods, name, policy, cluster.inventory)


def plan_request(
    spec: GroupSpec,
    members: Sequence[Pod],
    cluster: ClusterSnapshot,
    storage: Storage,
    policy: Policy,
    *,
    avoided: Mapping[str, Rejection] = MappingProxyType({}),
    job: Job | None = None,
    trusts_foreign_jobs: bool = True,
) -> Request | WaitReason:
    """The request excludes each node that fails a filter, and each that is `avoided`."""
    inventory, pins = cluster.inventory, pins_of(members, cluster)
    if reason := _claims_not_ready(members, storage):
        return reason
    demands = tuple(with_gres_types(each, cluster, policy.gres) for each in spec.demands)
    spec = replace(spec, demands=demands)
    planner = LayoutPlanner(
        cluster, avoided, False, inventory.capabilities.heterogeneous and policy.heterogeneous_jobs
    )
    machines = (each for demand in demands for each in planner.candidates(demand).machines)
    mode = sharing(spec.options, policy, inventory, machines)
    if job and mode == "any" and spec.options.exclusive is None:
        # A hybrid node that drops out for a moment must not cost the job its place in the queue.
        mode = job.meta.sharing
    planner = replace(planner, whole_nodes=mode == "node", trusts_foreign_jobs=trusts_foreign_jobs)
    layout = _pinned_layout(planner, spec, pins) if pins else _layout(planner, spec, mode, job)
    if isinstance(layout, WaitReason):
        return layout
    base = spec.request if mode == spec.request.sharing else replace(spec.request, sharing=mode)
    first, *others = (component(base, plan, cluster) for plan in layout)
    if not (others or spec.spread.most):
        return first
    return replace(
        first,
        max_nodes=(spec.spread.most if len(members) == 1 else None) or first.max_nodes,
        # Slurm takes licences on the first component only.
        others=tuple(replace(other, licenses=None) for other in others),
    )


def component(base: Request, plan: ComponentPlan, cluster: ClusterSnapshot) -> Request:
    nodes = 1 if plan.packed else plan.nodes
    return replace(
        base,
        partition=plan.partition,
        constraints=plan.constraints,
        cpus=plan.size.cpus,
        memory_mib=plan.size.memory_mib,
        gpus=plan.size.gpus,
        gres=",".join(map(str, plan.gres)) or None,
        min_nodes=nodes,
        max_nodes=nodes,
        excluded=tuple(sorted(plan.excluded - cluster.being_removed)),
        members=plan.members,
        packed=plan.packed,
    )


def _claims_not_ready(members: Sequence[Pod], storage: Storage) -> WaitReason | None:
    for pod in members:
        provisioning = (Provisioning(VOLUME_CLAIM, name) for name in pod.provisioning[:1])
        if problems := pod.claim_problems or tuple(provisioning):
            return ClaimsNotReady(problems, pod.name if len(members) > 1 else "")
    problem = too_few_free(members, storage)
    return ClaimsNotReady((problem,)) if problem else None


def _form(layout: Layout) -> tuple[Component, ...]:
    return tuple(Component(p.size, p.members, p.packed, 1 if p.packed else p.nodes) for p in layout)


def _choose(
    planner: LayoutPlanner, spec: GroupSpec, current: tuple[Component, ...]
) -> Layout | None:
    """A pending job keeps its form while that can work, and so its place in the queue."""
    best = None
    for layout in planner.layouts(spec.demands, spec.spread):
        if not current or _form(layout) == current:
            return layout
        best = best or layout
    return best


def _layout(
    planner: LayoutPlanner, spec: GroupSpec, mode: Sharing, job: Job | None
) -> Layout | WaitReason:
    def choose(cluster: ClusterSnapshot, current: tuple[Component, ...]) -> Layout | None:
        avoided, trusts = frozenset(planner.avoided), planner.trusts_foreign_jobs
        return cluster.cached(
            (spec.demands, spec.spread, mode, avoided, trusts, current),
            lambda: _choose(replace(planner, cluster=cluster), spec, current),
        )

    cluster = planner.cluster
    if (layout := choose(cluster, tuple(job.meta.components) if job else ())) is None:
        return diagnose(planner, spec.demands, spec.spread)
    # A drain must change no exclusion. But components share out only the nodes that are up.
    if len(layout) > 1 or cluster.after_drains is cluster:
        return layout
    steady = choose(cluster.after_drains, _form(layout))
    return steady if steady and _form(steady) == _form(layout) else layout


def _pinned_layout(planner: LayoutPlanner, spec: GroupSpec, pins: Pins) -> Layout | WaitReason:
    plan = pinned_plan(planner, spec.demands, pins)
    return plan if isinstance(plan, WaitReason) else (plan,)

"""From a group's pods and the cluster to a Request. Pure; the scheduler and `explain` share it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import repeat
from types import MappingProxyType

from bridge.model.job import Job, Request
from bridge.model.pod import Pod
from bridge.model.policy import Policy
from bridge.model.reasons.base import Rejection, WaitReason
from bridge.model.reasons.claims import VOLUME_CLAIM, Provisioning
from bridge.model.reasons.gangs import MinResourcesTooLarge
from bridge.model.reasons.topology import VolumesOutsideDomain
from bridge.model.reasons.waiting import ClaimsNotReady
from bridge.model.resources import Size
from bridge.model.role import Demand, NodeRange
from bridge.model.storage import Storage
from bridge.model.topology import NO_DOMAIN_STATE, DomainState, list_domain
from bridge.placement.cluster import ClusterSnapshot
from bridge.placement.diagnosis import diagnose
from bridge.placement.domain_search import DomainSearch
from bridge.placement.gres_types import with_gres_types
from bridge.placement.layout import ComponentPlan, Form, Layout, LayoutPlanner, form_of
from bridge.placement.local_volumes import Pins, pinned_plan, pins_of, unpinned
from bridge.placement.member_rules import have_member_rules, without_order
from bridge.placement.node_search import NodeSearch
from bridge.placement.topology import Placement, misplaced, place
from bridge.placement.volumes import too_few_free
from bridge.workloads.min_resources import room_for
from bridge.workloads.pod_sets import check_topology, pod_set_of, pod_sets_of, required_pod_set
from bridge.workloads.ranks import in_rank_order
from bridge.workloads.request import GroupSpec, read_group_spec, sharing


def group_spec_of(
    members: Sequence[Pod], name: str, cluster: ClusterSnapshot, policy: Policy
) -> GroupSpec:
    """Raises InvalidRequestError."""
    check_topology(members)
    pods = unpinned(members) if pins_of(members, cluster) else members
    pods = without_order(pods) if have_member_rules(members) else pods
    spec, gang = read_group_spec(pods, name, policy, cluster.inventory), members[0].workload.gang
    # A late member has its own name, and a job of its own size.
    if gang and gang.name == name and (room := room_for(members, policy.gres)):
        return replace(spec, spread=replace(spec.spread, room=room))
    return spec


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
    domains: DomainState = NO_DOMAIN_STATE,
) -> Request | WaitReason:
    """The request excludes each node that fails a filter, and each that is `avoided`."""
    inventory, pins = cluster.inventory, pins_of(members, cluster)
    if reason := _claims_not_ready(members, storage):
        return reason
    exclusive = sharing(spec.options, policy, inventory, ()) == "node"
    alone = 0 if not exclusive else 1 if spec.spread.one_a_node else len(members)
    demands = tuple(with_gres_types(each, cluster, policy.gres, alone) for each in spec.demands)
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
    if spec.spread.room:
        chooses_nodes = bool(pins) or have_member_rules(members)
        holds = not chooses_nodes and _can_hold(planner, spec, spec.spread.room)
        if isinstance(holds, WaitReason):
            return holds
        spread = spec.spread if holds else replace(spec.spread, room=None)
        spec = replace(spec, spread=spread, request=replace(spec.request, spare=holds))
    if have_member_rules(members):
        search = node_search(spec, members, planner, policy, domains)
        placement = _searched_placement(search, job)
    elif pins:
        placement = _pinned_placement(planner, spec, pins, domains)
    else:
        placement = _placement(planner, spec, job, domains)
    if isinstance(placement, WaitReason):
        return placement
    base = spec.request if mode == spec.request.sharing else replace(spec.request, sharing=mode)
    first, *others = _components(base, placement, cluster)
    if not (others or spec.spread.most):
        return first
    return replace(
        first,
        max_nodes=(spec.spread.most if len(members) == 1 else None) or first.max_nodes,
        # Slurm takes licences on the first component only.
        others=tuple(replace(other, licenses=None) for other in others),
    )


def node_search(
    spec: GroupSpec,
    members: Sequence[Pod],
    planner: LayoutPlanner,
    policy: Policy,
    domains: DomainState,
) -> NodeSearch:
    """For a gang that has rules among its members."""
    return NodeSearch(
        planner=planner,
        policy=policy,
        members=in_rank_order(members),
        demands=spec.demands,
        spread=spec.spread,
        pod_sets={pod.uid: each for pod in members if (each := required_pod_set(pod))},
        pins=pins_of(members, planner.cluster) or {},
        state=domains,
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


def _components(base: Request, placement: Placement, cluster: ClusterSnapshot) -> list[Request]:
    if placement.one_of or placement.prefer:
        base = replace(base, one_of=placement.one_of, prefer=placement.prefer)
    return [
        component(replace(base, domains=domains) if domains else base, plan, cluster)
        for plan, domains in zip(placement.layout, placement.domains or repeat(()), strict=False)
    ]


def _claims_not_ready(members: Sequence[Pod], storage: Storage) -> WaitReason | None:
    for pod in members:
        provisioning = (Provisioning(VOLUME_CLAIM, name) for name in pod.provisioning[:1])
        if problems := pod.claim_problems or tuple(provisioning):
            return ClaimsNotReady(problems, pod.name if len(members) > 1 else "")
    problem = too_few_free(members, storage)
    return ClaimsNotReady((problem,)) if problem else None


def _layout(
    planner: LayoutPlanner, spread: NodeRange, demands: tuple[Demand, ...], form: Form
) -> Layout | None:
    def choose(cluster: ClusterSnapshot, current: Form) -> Layout | None:
        return cluster.cached(
            (demands, spread, planner.settings, current),
            lambda: replace(planner, cluster=cluster).choose(demands, spread, current),
        )

    cluster = planner.cluster
    layout = choose(cluster, form)
    # A drain must change no exclusion. But components share out only the nodes that are up.
    if layout is None or len(layout) > 1 or cluster.after_drains is cluster:
        return layout
    steady = choose(cluster.after_drains, form_of(layout))
    return steady if steady and form_of(steady) == form_of(layout) else layout


def _can_hold(planner: LayoutPlanner, spec: GroupSpec, room: Size) -> bool | WaitReason:
    """False if the room exists only where these pods cannot go, or they fit nowhere themselves."""
    cluster, partition = planner.cluster, spec.demands[0].partition
    if _layout(planner, spec.spread, spec.demands, ()):
        return True
    if not _layout(planner, replace(spec.spread, room=None), spec.demands, ()):
        return False
    repaired = replace(planner, cluster=cluster.after_repairs, avoided={})
    machines = (m for m in cluster.inventory.machines.values() if m.serves(partition.split(",")))
    exists = room.fits(Size.total(machine.size for machine in machines))
    if exists and not _layout(repaired, spec.spread, spec.demands, ()):
        return False
    return MinResourcesTooLarge(room, partition)


def _placement(
    planner: LayoutPlanner, spec: GroupSpec, job: Job | None, domains: DomainState
) -> Placement | WaitReason:
    lay_out = partial(_layout, planner, spec.spread)
    if (layout := lay_out(spec.demands, tuple(job.meta.components) if job else ())) is None:
        return diagnose(planner, spec.demands, spec.spread)
    if not (pod_sets := pod_sets_of(spec.demands)):
        return Placement(layout)
    search = DomainSearch(
        planner=planner, demands=spec.demands, spread=spec.spread, pod_sets=pod_sets,
        state=domains, lay_out=lay_out,
    )  # fmt: skip
    return place(search, layout, job)


def _searched_placement(search: NodeSearch, job: Job | None) -> Placement | WaitReason:
    plan = search.plan(job)
    return (
        plan if isinstance(plan, WaitReason) else Placement((plan,), ((list_domain(plan.places),),))
    )


def _pinned_placement(
    planner: LayoutPlanner, spec: GroupSpec, pins: Pins, domains: DomainState
) -> Placement | WaitReason:
    members = ((pod_set_of(pod), pins[pod.uid]) for each in spec.demands for pod in each.role.pods)
    for name, (pod_set, why) in misplaced(planner.cluster, members, domains.running).items():
        return VolumesOutsideDomain(pod_set, name, why)
    plan = pinned_plan(planner, spec.demands, pins)
    return plan if isinstance(plan, WaitReason) else Placement((plan,))

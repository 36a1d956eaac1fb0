"""The request that a group's pods make of Slurm, given the nodes as they are."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

from bridge.model.errors import InvalidRequestError
from bridge.model.job import Component, Job, Request, Sharing
from bridge.model.pod import Pod, Waiting
from bridge.model.policy import Policy
from bridge.model.resources import Size
from bridge.model.stock import Stock
from bridge.placement.cluster import ClusterSnapshot
from bridge.placement.diagnosis import diagnose
from bridge.placement.gres_types import with_gres_types
from bridge.placement.layout import Layout, Part, Planner
from bridge.placement.local_volumes import Pins, pinned_part, pins_of, unpinned
from bridge.reconcile.groups import words
from bridge.reconcile.groups.observed import Memory, Observed
from bridge.reconcile.groups.refusals import given_up, refusals_of
from bridge.workloads.request import GroupSpec, read_group_spec, sharing

SHUN_SECONDS = 10
_DOUBT_SECONDS = (SHUN_SECONDS, 40, 160, 300)
_NONE: Mapping[str, str] = {}


def doubt_seconds(memory: Memory) -> float:
    """After a job is given back, before a gang relies again on the jobs for others' pods."""
    return _DOUBT_SECONDS[min(max(memory.given_back, 1), len(_DOUBT_SECONDS)) - 1]


def slurm_sees_no_room(cluster: ClusterSnapshot, pod: Pod, name: str, used: Size) -> bool:
    """`used` is what our jobs hold there. If they leave no room, the pod can queue for the node."""
    machine = cluster.inventory.machines.get(name)
    return bool(machine and used.cpus and not (used + pod.size.granted).fits(machine.size))


def _still_shunned(
    seen: Observed, cluster: ClusterSnapshot, pod: Pod, name: str, now: float
) -> str | None:
    """A node that we gave back stays out for a moment, and then while Slurm misjudges it."""
    since, why = seen.memory.shunned[name]
    if now - since < SHUN_SECONDS:
        foreign = seen.foreign_use(name)
        told = foreign.cpus and slurm_sees_no_room(cluster, pod, name, foreign + seen.our_use(name))
        return None if told else why
    machine = cluster.inventory.machines.get(name)
    if machine is None or machine.unusable or machine.sleeping:
        return None
    return cluster.objection(pod.needs, name)


def _shunned(seen: Observed, cluster: ClusterSnapshot, pod: Pod, now: float) -> Mapping[str, str]:
    own = ((name, _still_shunned(seen, cluster, pod, name, now)) for name in seen.memory.shunned)
    return {**seen.missed(pod), **{name: reason for name, reason in own if reason}}


def _claims(members: Sequence[Pod]) -> Waiting | None:
    for pod in members:
        whose = f"Pod {pod.name}: " if len(members) > 1 else ""
        if pod.hindrance:
            return Waiting(words.CLAIMS, whose + pod.hindrance)
        for name in pod.provisioning:
            return Waiting(
                words.CLAIMS, f"{whose}The PersistentVolumeClaim {name} awaits its volume."
            )
    return None


def _too_few_volumes(members: Sequence[Pod], stock: Stock) -> Waiting | None:
    """A volume that several nodes can reach counts on each of them, so count them all once too."""
    claims = {
        name: want
        for pod in members
        for name, want in zip(pod.unbound_claims, pod.needs.volume_requests, strict=True)
    }
    wishes = Counter(want.spec for want in claims.values() if want.made_on == ())
    for spec, count in wishes.items() if len(claims) > 1 else ():
        if (free := sum(each.grants(spec) for each in stock.available_volumes())) < count:
            text = (
                f"{count} claims of the class {spec.storage_class} have only {free} free volumes."
            )
            return Waiting(words.CLAIMS, text)
    return None


def _forms(layout: Layout) -> tuple[Component, ...]:
    return tuple(Component(p.size, p.members, p.packed, 1 if p.packed else p.nodes) for p in layout)


def _choose(planner: Planner, order: GroupSpec, current: tuple[Component, ...]) -> Layout | None:
    """A pending job keeps its form while that can work, and so its place in the queue."""
    best = None
    for layout in planner.layouts(order.demands, order.spread):
        if not current or _forms(layout) == current:
            return layout
        best = best or layout
    return best


def _free(planner: Planner, order: GroupSpec, mode: Sharing, job: Job | None) -> Layout | str:
    def choose(cluster: ClusterSnapshot, current: tuple[Component, ...]) -> Layout | None:
        question = (
            order.demands,
            order.spread,
            mode,
            frozenset(planner.shunned),
            planner.hopeful,
            current,
        )
        return cluster.remembered(
            question, lambda: _choose(replace(planner, cluster=cluster), order, current)
        )

    cluster = planner.cluster
    if (layout := choose(cluster, tuple(job.meta.components) if job else ())) is None:
        return diagnose(planner, order.demands, order.spread)
    # A drain must change no exclusion. But components share out only the nodes that are up.
    if len(layout) > 1 or cluster.undrained is cluster:
        return layout
    steady = choose(cluster.undrained, _forms(layout))
    return steady if steady and _forms(steady) == _forms(layout) else layout


def _pinned(planner: Planner, order: GroupSpec, pins: Pins) -> Layout | str:
    part = pinned_part(planner, order.demands, pins)
    return part if isinstance(part, str) else (part,)


def component(base: Request, part: Part, cluster: ClusterSnapshot) -> Request:
    nodes = 1 if part.packed else part.nodes
    return replace(
        base,
        partition=part.partition,
        constraints=part.constraints,
        cpus=part.size.cpus,
        memory_mib=part.size.memory_mib,
        gpus=part.size.gpus,
        gres=",".join(map(str, part.gres)) or None,
        min_nodes=nodes,
        max_nodes=nodes,
        excluded=tuple(sorted(part.excluded - cluster.closed)),
        members=part.members,
        packed=part.packed,
    )


def order_of(
    members: Sequence[Pod], name: str, cluster: ClusterSnapshot, policy: Policy
) -> GroupSpec:
    """Raises InvalidRequestError."""
    return read_group_spec(
        unpinned(members) if pins_of(members, cluster) else members, name, policy, cluster.inventory
    )


def wanted(
    seen: Observed,
    cluster: ClusterSnapshot,
    members: Sequence[Pod],
    name: str,
    now: float,
    job: Job | None = None,
) -> Request | Waiting:
    try:
        order = order_of(members, name, cluster, seen.policy)
    except InvalidRequestError as error:
        return words.invalid(error)
    if waiting := given_up(seen.memory, members):
        return waiting
    shunned = _shunned(seen, cluster, members[0], now)
    doubt = doubt_seconds(seen.memory)
    hopeful = all(now >= since + doubt for since, _ in seen.memory.shunned.values())
    if refusals := refusals_of(seen.memory, members):  # a node that has not refused it comes first
        untried = {**refusals.errors, **shunned}
        request = laid_out(
            order, members, cluster, seen.policy, seen.stock, untried, job, hopeful=hopeful
        )
        if isinstance(request, Request):
            return request
    return laid_out(order, members, cluster, seen.policy, seen.stock, shunned, job, hopeful=hopeful)


def laid_out(
    order: GroupSpec,
    members: Sequence[Pod],
    cluster: ClusterSnapshot,
    policy: Policy,
    stock: Stock,
    shunned: Mapping[str, str] = _NONE,
    job: Job | None = None,
    *,
    hopeful: bool = True,
) -> Request | Waiting:
    inventory, pins = cluster.inventory, pins_of(members, cluster)
    if waiting := _claims(members) or _too_few_volumes(members, stock):
        return waiting
    order = replace(
        order, demands=tuple(with_gres_types(d, cluster, policy.gres) for d in order.demands)
    )
    planner = Planner(
        cluster, shunned, False, inventory.heterogeneous and policy.heterogeneous_jobs
    )
    machines = (each for demand in order.demands for each in planner.candidates(demand).machines)
    mode = sharing(order.options, policy, inventory, machines)
    if job and mode == "any" and order.options.exclusive is None:
        # A hybrid node that drops out for a moment must not cost the job its place in the queue.
        mode = job.meta.sharing
    planner = replace(planner, whole_nodes=mode == "node", hopeful=hopeful)
    layout = _pinned(planner, order, pins) if pins else _free(planner, order, mode, job)
    if isinstance(layout, str):
        return Waiting(words.UNSCHEDULABLE, layout)
    base = order.request if mode == order.request.sharing else replace(order.request, sharing=mode)
    first, *others = (component(base, part, cluster) for part in layout)
    if not (others or order.spread.most):
        return first
    return replace(
        first,
        max_nodes=(order.spread.most if len(members) == 1 else None) or first.max_nodes,
        # Slurm takes licences on the first component only.
        others=tuple(replace(other, licenses=None) for other in others),
    )

"""Steers a group's first request to the best nodes that are free now. Pure.

Slurm takes no preferences, only exclusions. So the first request excludes all but the best free
nodes. If its job is still pending after Slurm's next pass, the Queued step lifts those exclusions
in place, and the job keeps its place in the queue.

The same choice lets replicas under one spread constraint be in flight together: each is expected
in one domain, which the others count. Where nothing is free, only one of them is queued at a time,
or Slurm would start them all on the first node that frees.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from bridge.model.inventory import Machine
from bridge.model.job import Job, Request
from bridge.model.node import Node
from bridge.model.pod import Pod
from bridge.model.pod_rules import domain
from bridge.model.reasons.base import WaitReason
from bridge.model.reasons.waiting import ReplicaPlacedFirst, ReplicaQueuedFirst
from bridge.model.reservation import ANYWHERE, ExpectedNode
from bridge.model.resources import Size
from bridge.placement import inter_pod
from bridge.placement.domains import gres_rejection
from bridge.placement.scores import preferred_queries, ranked
from bridge.reconcile.groups.retries import Attempt
from bridge.reconcile.groups.snapshot import Forecast, Snapshot
from bridge.workloads.annotations import options_of

_PASS_SECONDS = 4.5  # slurmctld's passes are 3 s apart, and at times 4
EXPECTED_SECONDS = 6  # for that pass, and for the bind


@dataclass(frozen=True, slots=True)
class Choice:
    request: Request
    expected: ExpectedNode | None = None  # for other pods to count, until this one is bound


def choose(snapshot: Snapshot, members: Sequence[Pod], request: Request) -> Choice | WaitReason:
    """`request` allows every node that passes the filters."""
    if (forecast := snapshot.forecast) is None:
        return Choice(request)
    pod, is_lone = members[0], len(members) == 1
    ordering = inter_pod.ordering_queries(pod, forecast.bound) if is_lone else []
    if not (ordering or pod.preferences or snapshot.cluster.has_soft_taints):
        return Choice(request)
    in_flight = [node for query in ordering for node in forecast.expected[query]]
    if ordering and pod.queued_replicas - forecast.placed:
        return ReplicaQueuedFirst()
    if ANYWHERE.node in in_flight:
        return ReplicaPlacedFirst()
    if _can_steer(snapshot, members, request) and (
        choice := _steered(snapshot, forecast, members, request)
    ):
        return choice
    return ReplicaPlacedFirst() if in_flight else Choice(request, ANYWHERE if ordering else None)


def seconds_to_keep(attempt: Attempt | None, job: Job, request: Request, now: float) -> float:
    """For how much longer a pending job keeps its first choice, in place of `request`."""
    if not (attempt and attempt.is_first_choice and attempt.request.spec == job.meta.spec):
        return 0
    first = attempt.request
    still_allowed = replace(request, excluded=first.excluded) == first and {*request.excluded} <= {
        *first.excluded
    }
    return attempt.at + _PASS_SECONDS - now if still_allowed and not job.reason else 0


def _can_steer(snapshot: Snapshot, members: Sequence[Pod], request: Request) -> bool:
    """Only Slurm knows which nodes meet a constraint, or belong to a reservation."""
    first = snapshot.group.ready[0]  # whose rules the forecast counts for
    alike = all((p.preferences, p.needs) == (first.preferences, first.needs) for p in members)
    placed = request.required or request.others or request.domains
    special = (
        placed or request.constraints or request.reservation or request.one_of or request.prefer
    )
    return alike and not special and request.priority != 0 and snapshot.retries.attempt is None


def _steered(
    snapshot: Snapshot, forecast: Forecast, members: Sequence[Pod], request: Request
) -> Choice | None:
    """None if too little is free."""
    cluster, pod = snapshot.cluster, members[0]
    found = cluster.candidates(pod.needs, request.size, request.partition)
    excluded = set(request.excluded)
    usable = [m for m in found.machines if not (m.unusable or m.sleeping or m.name in excluded)]
    if gres := options_of(pod).gres:  # no filter knows of these
        usable = [machine for machine in usable if not gres_rejection(gres, machine)]
    missing = request.members if request.packed else request.min_nodes
    chosen: list[Node] = []
    for tier in _tiers(snapshot, forecast, pod, usable):
        chosen += tier
        for node in tier:
            missing -= _places(request, cluster.inventory.machines[node.slurm_name], forecast)
            if missing > 0:
                continue
            if len(members) == 1:
                chosen = _same_domains(pod, node, chosen if request.min_nodes > 1 else tier)
            others = {m.name for m in found.machines} - {each.slurm_name for each in chosen}
            if any(machine.name in others for machine in usable):
                excluded |= (others | found.rejected.keys()) - cluster.being_removed
            expected = ExpectedNode(node.name, request.size) if len(members) == 1 else None
            return Choice(replace(request, excluded=tuple(sorted(excluded))), expected)
    return None


def _tiers(
    snapshot: Snapshot, forecast: Forecast, pod: Pod, machines: Sequence[Machine]
) -> list[list[Node]]:
    cluster, policy = snapshot.cluster, snapshot.policy

    def work_out() -> list[list[Node]]:
        nodes, bound, expected = cluster.nodes, forecast.bound, forecast.expected
        ruled_out = inter_pod.ruled_out(pod, nodes, policy, bound, expected)
        candidates = (cluster.info(machine.name).node for machine in machines)
        allowed = [node for node in candidates if node.name not in ruled_out]
        both = {query: Counter(bound[query]) + Counter(expected[query]) for query in bound}
        return ranked(pod, allowed, nodes, policy, both)

    # Replicas that wait all ask the same. Digests keep the cache's keys small.
    names = hash(tuple(machine.name for machine in machines))
    counts = tuple(
        (query, query.matches(pod), _digest(bound), _digest(forecast.expected[query]))
        for query, bound in forecast.bound.items()
    )
    needs = pod.needs if counts else pod.needs.tolerations
    itself = tuple(each.term.matches(pod.namespace, pod.labels) for each in pod.needs.spread)
    return cluster.cached((needs, pod.preferences, names, counts, itself), work_out)


def _digest(counts: Mapping[str, int]) -> int:
    return hash(frozenset(counts.items()))


def _places(request: Request, machine: Machine, forecast: Forecast) -> int:
    """How many of the request's nodes or tasks Slurm seems able to start there now."""
    native = forecast.native.get(machine.name, Size())
    used = native + forecast.used.get(machine.name, Size())
    if {"node": used, "label": native, "any": Size()}[request.sharing].cpus:
        return 0
    cpus = -(-request.cpus // machine.threads) * machine.threads
    places = replace(request.size, cpus=cpus).places(machine.size - used)
    return places if request.packed else min(places, 1)


def _same_domains(pod: Pod, node: Node, nodes: Sequence[Node]) -> list[Node]:
    """Slurm may choose among the nodes that are all the same to the pod's replicas."""
    topologies = {*_own_topologies(pod)}
    return [n for n in nodes if all(domain(n, key) == domain(node, key) for key in topologies)]


def _own_topologies(pod: Pod) -> Iterator[str]:
    for query in (*inter_pod.required_queries(pod.needs), *preferred_queries(pod)):
        if query.matches(pod):
            yield from (term.topology for term in query.terms)

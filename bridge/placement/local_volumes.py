"""Gangs whose members each have one node that their volumes allow, as with local disks.

No two such members are alike, and Slurm has no choice to make. So the job is an even one for
exactly those nodes, and each member goes to its own.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from bridge.model.job import Job
from bridge.model.pod import Pod
from bridge.model.reasons.rejections import OutsidePartition
from bridge.model.reasons.unschedulable import Unschedulable, VolumeNodeRejected, VolumeNodesDiffer
from bridge.model.resources import Size
from bridge.model.role import Demand
from bridge.model.selector import admits
from bridge.placement.assignment import NodeAssignment
from bridge.placement.cluster import ClusterSnapshot
from bridge.placement.layout import ComponentPlan, LayoutPlanner

Pins = Mapping[str, str]  # Slurm's name for the node, by the pod's UID


def pins_of(members: Sequence[Pod], cluster: ClusterSnapshot) -> Pins | None:
    pins = {}
    for pod in members if len(members) > 1 else ():
        selectors = sorted(pod.needs.volumes, key=len)
        nodes = cluster.admitted(selectors[0]) if selectors else []
        nodes = [node for node in nodes if all(admits(each, node) for each in selectors)]
        if len(nodes) != 1:
            return None
        pins[pod.uid] = nodes[0].slurm_name
    return pins or None


def unpinned(members: Sequence[Pod]) -> list[Pod]:
    return [replace(pod, needs=replace(pod.needs, volumes=frozenset())) for pod in members]


def pinned_plan(
    planner: LayoutPlanner, demands: Sequence[Demand], pins: Pins
) -> ComponentPlan | Unschedulable:
    counts = [Counter(pins[pod.uid] for pod in demand.role.pods) for demand in demands]
    nodes = sorted({*pins.values()})
    for demand, wanted in zip(demands, counts, strict=True):
        candidates = planner.candidates(demand)
        for name in sorted(wanted.keys() - {each.name for each in candidates.machines}):
            reason = candidates.rejected.get(name, OutsidePartition(demand.partition))
            return VolumeNodeRejected(name, reason)
    per_node = {name: tuple(wanted[name] for wanted in counts) for name in nodes}
    return planner.even_on(demands, per_node) or VolumeNodesDiffer()


def assign_pinned(members: Sequence[Pod], pins: Pins, job: Job) -> NodeAssignment | None:
    """None if the job was not made for these nodes."""
    on_node = defaultdict(list)
    for pod in members:
        on_node[pins[pod.uid]].append(pod)
    fits = on_node.keys() == job.shares.keys() and all(
        sum((pod.size.granted for pod in pods), Size()).fits(job.shares[name])
        for name, pods in on_node.items()
    )
    return [(name, on_node[name]) for name in job.shares] if fits else None

"""Builds the request for a job that takes the place of a lost one. Pure."""

import contextlib
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace

from bridge.formats.group_keys import pool_name, pool_of_group
from bridge.model.errors import InvalidRequestError
from bridge.model.job import TOP_PRIORITY, JobRef, Request
from bridge.model.pod import Pod
from bridge.model.pool import booked_for
from bridge.model.reasons.base import Reason
from bridge.model.reasons.events import NodesMissing, NoSingleJob
from bridge.model.reasons.waiting import Invalid
from bridge.model.resources import Footprint
from bridge.placement.gres_types import with_gres_types
from bridge.placement.layout import LayoutPlanner
from bridge.reconcile.groups.snapshot import Snapshot
from bridge.reconcile.planning import component
from bridge.workloads.pools import job_name, waiter_of
from bridge.workloads.request import read_group_spec, sharing


def _least_edited(snapshot: Snapshot, pods: Sequence[Pod], name: str, lost: JobRef) -> Pod:
    """One pod's edit must not move a pool's job to another account, nor keep it from having one."""
    policy, inventory, pools = snapshot.policy, snapshot.cluster.inventory, defaultdict(list)
    for pod in pods:
        with contextlib.suppress(InvalidRequestError):
            request = read_group_spec([pod], name, policy, inventory, running=True).request
            pools[waiter_of(pod, request, policy).pool].append(pod)
    return (pools.get(pool_of_group(lost.gang)) or max(pools.values(), key=len, default=pods))[0]


def recovery_request(snapshot: Snapshot, pods: Sequence[Pod], lost: JobRef) -> Request | Reason:
    """For the same nodes and the time that was left, ahead of every other job."""
    cluster, policy, gang = snapshot.cluster, snapshot.policy, pods[0].workload.gang
    machines = {pod.uid: cluster.machine_at(pod.node) for pod in pods}
    nodes = {uid: machine.name for uid, machine in machines.items() if machine}
    if len(nodes) < len(pods):
        return NodesMissing()
    name = gang.name if gang and lost.gang else pods[0].path
    if pool := pool_name(lost.gang):
        name = job_name(pods[0].namespace, pool)
    try:
        asking = [_least_edited(snapshot, pods, name, lost)] if pool else pods
        spec = read_group_spec(asking, name, policy, cluster.inventory, running=True)
    except InvalidRequestError as error:
        return Invalid(error)
    demands = [with_gres_types(demand, cluster, policy.gres) for demand in spec.demands]
    counts = [Counter(nodes[pod.uid] for pod in demand.role.pods) for demand in demands]
    per_node = {node: tuple(each[node] for each in counts) for node in nodes.values()}
    used = [cluster.inventory.machines[node] for node in per_node]
    # Slurm may choose other devices this time, and give a native job the pod's.
    whole = any(pod.uses_devices for pod in pods) and not all(each.external for each in used)
    minutes_left = lost.end_time and max(1, -int((snapshot.unix_time - lost.end_time) // 60))
    base = replace(
        spec.request,
        sharing="node" if whole else sharing(spec.options, policy, cluster.inventory, used),
        priority=TOP_PRIORITY,
        time_limit=minutes_left or spec.request.time_limit,
        recovers=lost.nonce,
    )
    if pool:
        size = Footprint.total(booked_for(pod, policy) for pod in pods).size
        return replace(
            base,
            cpus=size.cpus,
            memory_mib=size.memory_mib,
            time_limit=minutes_left or None,
            required=(used[0].name,),
            annotation_hash=None,
        )
    planner = LayoutPlanner(cluster, {}, False, False)
    # An even job asks for the largest share on every node, and a smaller node may not have that.
    uneven = len(demands) == 1 and len({*per_node.values()}) > 1 and base.sharing != "node"
    if uneven and (plan := planner.packed_on(demands[0], counts[0])):
        return replace(component(base, plan, cluster), required=tuple(sorted(nodes.values())))
    plan = planner.even_on(demands, per_node)
    return component(base, plan, cluster) if plan else NoSingleJob()

"""Taints the nodes that Slurm schedules, so that other schedulers keep off them."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from bridge.formats.names import TAINT
from bridge.model.inventory import Machine
from bridge.model.node import Node, Taint
from bridge.model.pod import Pod
from bridge.model.policy import Policy


def _is_another_clusters(node: Node, pods: Iterable[Pod], policy: Policy) -> bool:
    """That cluster may have been removed from the settings, and its pods may still run."""
    named = (pod.job_ref.cluster for pod in pods if pod.job_ref)
    return any(each not in (None, policy.cluster) for each in (node.tainted_for, *named))


def cluster_of(
    node: Node, machine: Machine | None, owner: str | None, policy: Policy
) -> str | None:
    """The cluster to record beside the owner of the taint."""
    if owner == policy.instance and machine:
        return policy.cluster or None
    return node.tainted_for if owner else None


def decide(
    node: Node, machine: Machine | None, pods: Sequence[Pod], policy: Policy
) -> tuple[tuple[Taint, ...], str | None]:
    """The taints that the node should have, and the instance that owns ours among them."""
    others = tuple(taint for taint in node.taints if taint.key != TAINT)
    foreign = node.tainted_by is not None or others != node.taints
    if foreign and node.tainted_by != policy.instance:
        return node.taints, node.tainted_by
    if machine is None and node.wants_registration:  # it may be between two registrations
        return node.taints, node.tainted_by
    if machine is None and _is_another_clusters(node, pods, policy):
        return node.taints, node.tainted_by
    ours = [pod for pod in pods if pod.job_ref or pod.unreadable_record]
    if machine is None or not machine.serves(policy.allowed_partitions):
        return (node.taints, node.tainted_by) if ours else (others, None)
    taint = policy.taint
    if any(replace(each, time_added=None) == taint for each in node.taints):
        return node.taints, policy.instance
    if any(not pod.terminating and not pod.needs.tolerates(taint) for pod in ours):
        taint = replace(taint, effect="NoSchedule")  # until our own pods have their toleration
    return (node.taints if taint in node.taints else (*others, taint)), policy.instance

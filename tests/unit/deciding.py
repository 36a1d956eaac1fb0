"""Builds a snapshot from the few values that a test cares about, and calls `decide` on it."""

from bridge.model.devices import Devices
from bridge.model.job import QueueStatus
from bridge.model.pod import Waiting
from bridge.model.policy import Policy
from bridge.model.reasons.queued import Queued
from bridge.model.resources import Size
from bridge.model.storage import Storage
from bridge.placement.claims import with_claims
from bridge.placement.cluster import ClusterSnapshot
from bridge.reconcile.groups.actions import WantLimits
from bridge.reconcile.groups.allocation import Allocation, Terminations
from bridge.reconcile.groups.decide import decide
from bridge.reconcile.groups.group import Group
from bridge.reconcile.groups.retries import Retries
from bridge.reconcile.groups.snapshot import Snapshot, Usage
from bridge.reconcile.groups.snapshotter import nodes_to_bind, nodes_to_measure
from tests.unit.samples import NOW, inventory, node


def _allocation(job, pods, deleted, gone_by, last_exit):
    deleted = tuple(each for each in deleted if each.pod.job_ref.nonce == job.meta.nonce)
    times = {each.pod.uid: each.stops_by for each in deleted}
    absent = [each for each in job.meta.members if each.uid not in {pod.uid for pod in pods}]
    times |= {each.uid: gone_by for each in absent if each.uid not in times}
    terminations = Terminations(
        stopping={},
        deleted=deleted,
        unseen=tuple(each for each in absent if times[each.uid] is None),
        gone_by=max(filter(None, times.values()), default=None),
        last_exit=last_exit,
    )
    return Allocation.of(job, pods, terminations, NOW)


def snapshot_of(
    pods, jobs, *, key="pod/ns/p/uid-p", late_members=(), known=None, nodes=None, occupants=(),
    deleted=(), gone_by=None, last_exit=None, searched_at=NOW, outage=None, storage=None,
    breaker_open=False, native=None, ours=None, foreign=None, reservations=(), **retries,
):  # fmt: skip
    storage, retries, policy = storage or Storage(), Retries(**retries), Policy()
    pods = tuple(with_claims(pod, storage, Devices(), policy.gres) for pod in pods)
    group = Group.of(key, pods, tuple(late_members))
    everyone = (*pods, *late_members)
    allocations = tuple(_allocation(job, everyone, deleted, gone_by, last_exit) for job in jobs)
    cluster = ClusterSnapshot(known or inventory(), nodes or [node()], policy, storage=storage)
    usage = Usage(native or Size(), ours or Size(), foreign or Size())
    return Snapshot(
        group=group,
        allocations=allocations,
        reservations=reservations,
        retries=retries,
        policy=policy,
        unix_time=NOW,
        cluster=cluster,
        nodes_read_at=cluster.inventory.read_at,
        storage=storage,
        devices=Devices(),
        occupants={
            name: [each for each in occupants if each.pod.node in (None, name)]
            for name in nodes_to_bind(group, allocations)
        },
        usage=dict.fromkeys(nodes_to_measure(group, retries, cluster), usage),
        breaker_open=breaker_open,
        searched_at=searched_at,
        outage=outage,
    )


def run(pods, jobs, **values):
    """Without the wish for the limits, which goes with every pending job."""
    actions = decide(snapshot_of(pods, jobs, **values), NOW)
    return [each for each in actions if not isinstance(each, WantLimits)]


def kinds(actions):
    return [type(action) for action in actions]


def queued(job):
    """What a pod says while this job is pending."""
    return Waiting.of(Queued(job.id, QueueStatus.of(job)))

"""Converts between a pod's status in each cluster and the condition that stores it."""

from collections.abc import Iterable

from bridge.formats import clusters_condition
from bridge.formats.clusters_condition import ClustersV1, EntryV1
from bridge.formats.versions import Unreadable
from bridge.k8s import job_condition
from bridge.model.pod import ClusterStatus, Waiting
from bridge.model.reasons.base import Outlook


def _stored(status: ClusterStatus) -> EntryV1:
    waiting = status.waiting or Waiting("", "")
    return EntryV1(
        name=status.cluster,
        job=job_condition.to_stored(status.job_ref) if status.job_ref else None,
        reason=waiting.reason,
        message=waiting.message,
        outlook=waiting.outlook.value,
        since=status.since,
        withdrawn=status.withdrawn,
    )


def _status(stored: EntryV1) -> ClusterStatus:
    return ClusterStatus(
        stored.name,
        job_condition.from_stored(stored.job) if stored.job else None,
        Waiting(stored.reason, stored.message, Outlook(stored.outlook)) if stored.reason else None,
        stored.since,
        stored.withdrawn,
    )


def write(statuses: Iterable[ClusterStatus]) -> str:
    return clusters_condition.encode(ClustersV1(version=1, clusters=(*map(_stored, statuses),)))


def read(message: str) -> tuple[ClusterStatus, ...] | Unreadable:
    stored = clusters_condition.decode(message)
    return stored if isinstance(stored, Unreadable) else (*map(_status, stored.clusters),)

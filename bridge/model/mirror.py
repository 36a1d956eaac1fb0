"""What the admin has set for the mirror of native jobs."""

from collections.abc import Mapping
from dataclasses import dataclass

from bridge.model.tenancy import Tenancy


@dataclass(frozen=True, slots=True)
class MirroredCluster:
    tenancy: Tenancy
    namespace: str | None  # for the jobs that are no tenant's


@dataclass(frozen=True, slots=True, kw_only=True)
class MirrorPolicy:
    instance: str
    clusters: Mapping[str, MirroredCluster]  # only those whose jobs are shown
    max_jobs: int
    ended_seconds: float
    rate: float  # of the reads of each cluster, and of the writes to Kubernetes
    list_share: float  # of the time, in which a cluster may be listing its jobs for the mirror

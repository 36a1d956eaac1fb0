"""Every metric. Each label has a small, fixed set of values."""

from collections.abc import Callable, Collection, Iterable, Sequence
from functools import partial
from typing import Any, TypeVar, cast

from prometheus_client import Counter, Gauge, Histogram, disable_created_metrics

from bridge.observe.by_cluster import ByCluster, Overall

disable_created_metrics()  # type: ignore[no-untyped-call]

_SECONDS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 30)
_leader_gauges: list[tuple[Callable[[], Iterable[Gauge]], bool]] = []  # with whether it has labels
_by_cluster: list[ByCluster[Any]] = []

M = TypeVar("M", Counter, Gauge, Histogram)


def _per_cluster(
    kind: Callable[..., M], *arguments: object, overall: Overall | None = None, **options: object
) -> M:
    """Use it only within `working_for`, or with one cluster that has no name."""
    _by_cluster.append(ByCluster(partial(kind, *arguments, **options, registry=None), overall))
    return cast("M", _by_cluster[-1])


def _leader_gauge(name: str, help_text: str, labels: Sequence[str] = ()) -> Gauge:
    """A gauge that `end_term` resets."""
    gauge = Gauge(name, help_text, labels)
    _leader_gauges.append((lambda: [gauge], bool(labels)))
    return gauge


def _cluster_gauge(
    name: str, help_text: str, labels: Sequence[str] = (), overall: Overall | None = None
) -> Gauge:
    """Likewise, with a copy for each cluster."""
    gauge, family = _per_cluster(Gauge, name, help_text, labels, overall=overall), _by_cluster[-1]
    _leader_gauges.append((lambda: family.copies.values(), bool(labels)))  # noqa: PLW0108
    return gauge


SLURM_REQUESTS = _per_cluster(
    Counter, "slurm_bridge_slurm_requests_total", "Calls to slurmrestd.", ["call", "outcome"]
)
SLURM_SECONDS = _per_cluster(
    Histogram,
    "slurm_bridge_slurm_request_seconds",
    "Time for a call to slurmrestd.",
    ["call"],
    buckets=_SECONDS,
)
KUBERNETES_REQUESTS = Counter(
    "slurm_bridge_kubernetes_requests_total", "Calls to the API server.", ["method", "code"]
)
JOBS = _cluster_gauge("slurm_bridge_jobs", "The bridge's live jobs in Slurm.", ["phase"])
JOBS_REQUESTED = _per_cluster(
    Counter, "slurm_bridge_jobs_requested_total", "Jobs created.", ["path"]
)
FAST_PATH_MISSES = _per_cluster(
    Counter, "slurm_bridge_fast_path_misses_total", "Immediate allocations that Slurm turned down."
)
JOBS_RELEASED = _per_cluster(
    Counter, "slurm_bridge_jobs_released_total", "Jobs that the bridge released.", ["cause"]
)
OUTCOMES = _per_cluster(
    Counter, "slurm_bridge_outcomes_total", "Outcomes of jobs, for slurmdbd.", ["result"]
)
NODES_RELEASED = _per_cluster(
    Counter,
    "slurm_bridge_nodes_released_total",
    "Nodes that gangs released while their jobs ran on.",
)
SCHEDULER_WAKES = _per_cluster(
    Counter,
    "slurm_bridge_scheduler_wakes_total",
    "Empty updates that asked Slurm for a scheduling pass.",
)
UNREADABLE = Counter(
    "slurm_bridge_unreadable_total",
    "Objects skipped because they could not be read, by kind.",
    ["kind"],
)
ACCOUNTING_UP = _cluster_gauge("slurm_bridge_accounting_up", "0 while slurmdbd does not answer.")
PODS_BOUND = _per_cluster(Counter, "slurm_bridge_pods_bound_total", "Pods bound to a node.")
PODS_DELETED = _per_cluster(
    Counter, "slurm_bridge_pods_deleted_total", "Pods deleted because their job ended.", ["state"]
)
NODE_CHANGES = _per_cluster(
    Counter,
    "slurm_bridge_node_changes_total",
    "Changes that the bridge made to Slurm's nodes.",
    ["action"],
)
RECONCILE_ERRORS = Counter(
    "slurm_bridge_reconcile_errors_total", "Reconciles that failed and will be retried.", ["queue"]
)
TOKEN_REJECTED = _cluster_gauge(
    "slurm_bridge_slurm_token_rejected", "1 while Slurm rejects the token."
)
LEADER = _leader_gauge("slurm_bridge_leader", "1 while this replica schedules.")
JOBS_VANISHED = _per_cluster(
    Counter, "slurm_bridge_jobs_vanished_total", "Jobs of running pods that Slurm no longer knew."
)
CIRCUIT_BREAKER = _cluster_gauge(
    "slurm_bridge_brake",
    "1 while the circuit breaker stops the deletion of pods whose jobs vanished.",
)
GROUPS_OVER_CAP = _cluster_gauge(
    "slurm_bridge_groups_over_cap", "Pods and gangs that wait for a job record."
)
PREEMPTION_ROUND = _cluster_gauge(
    "slurm_bridge_preemption_round_seconds", "The age of the oldest read of a preemptible job."
)
POOL_JOBS = _cluster_gauge("slurm_bridge_pool_jobs", "The live jobs of pools.")
POOL_PODS = _cluster_gauge("slurm_bridge_pool_pods", "Pods that take room in the jobs of pools.")
POOL_CPUS = _cluster_gauge(
    "slurm_bridge_pool_cpus", "CPUs that pools have booked, and that their pods use.", ["state"]
)
POOL_MEMORY = _cluster_gauge(
    "slurm_bridge_pool_memory_bytes",
    "Memory that pools have booked, and that their pods use.",
    ["state"],
)
PODS_WAITING = _leader_gauge("slurm_bridge_pods_waiting", "Pods that wait for a node.", ["reason"])
MIRROR_JOBS = _leader_gauge(
    "slurm_bridge_mirror_jobs", "Native jobs that the mirror shows or leaves out.", ["state"]
)
TIME_TO_BIND = _per_cluster(
    Histogram,
    "slurm_bridge_time_to_bind_seconds",
    "Time from a pod's creation until it is bound.",
    buckets=(1, 2, 5, 10, 30, 60, 300, 900, 3600, 4 * 3600, 86400),
)
# Released alerts say `slurm_bridge_leader == 1 and slurm_bridge_slurm_up == 0`. PromQL's `and`
# needs the same labels on both sides, so they would never fire without the overall series.
SLURM_UP = _cluster_gauge(
    "slurm_bridge_slurm_up", "1 while this replica leads and Slurm answers.", overall=min
)
TOKEN_EXPIRY = _per_cluster(
    Gauge, "slurm_bridge_slurm_token_expiry_timestamp_seconds", "When the Slurm token expires."
)
ADMISSION_REVIEWS = Counter(
    "slurm_bridge_admission_reviews_total", "Answers of the webhook.", ["hook", "verdict"]
)
CERTIFICATE_EXPIRY = Gauge(
    "slurm_bridge_webhook_certificate_expiry_timestamp_seconds",
    "When the webhook's certificate expires, or 0 if there is none.",
)


def serve_clusters(names: Collection[str]) -> None:
    """Each has its series from the start, so that their first rise shows."""
    for family in _by_cluster:
        family.serve(names)


def end_term() -> None:
    """A standby reports nothing of the queue, so that a sum over replicas is right."""
    for gauge, labelled in ((g, labelled) for copies, labelled in _leader_gauges for g in copies()):
        if labelled:
            gauge.clear()
        else:
            vars(gauge).pop("_child_samples", None)  # undoes set_function, which outranks set
            gauge.set(0)

"""Which clusters a pod may wait in, and in what order."""

from collections.abc import Mapping, Sequence

from bridge.formats.names import CLUSTERS_ANNOTATION
from bridge.model.errors import InvalidRequestError, NotAllowedError
from bridge.model.policy import Policy
from bridge.model.text import quoted, suggestion
from bridge.workloads.tenancy import Rules


def check_clusters(wanted: Sequence[str] | None, namespace: str, policy: Policy) -> None:
    """For a request to `policy.cluster`. Raises InvalidRequestError."""
    for name in (each for each in wanted or () if policy.clusters and each not in policy.clusters):
        raise InvalidRequestError(
            f"The annotation {CLUSTERS_ANNOTATION} names {quoted(name)}, which is not one of the "
            f"bridge's clusters{suggestion(name, policy.clusters)}. They are: "
            f"{', '.join(policy.clusters)}."
        )
    if policy.cluster and wanted and policy.cluster not in wanted:
        raise InvalidRequestError(
            f"The pod's gang is in the cluster {policy.cluster}, which its annotation "
            f"{CLUSTERS_ANNOTATION} does not name. Make the gang's pods agree."
        )
    if policy.cluster and not Rules(policy.tenancy, namespace).allows_cluster(policy.cluster):
        raise NotAllowedError(
            f"The namespace {namespace} may not use the cluster {policy.cluster}. Change the "
            f"annotation {CLUSTERS_ANNOTATION}, or ask the admin to add the cluster to the "
            "namespace's `clusters` in the setting `tenants`."
        )


def cluster_order(
    wanted: Sequence[str] | None, namespace: str, policies: Mapping[str, Policy]
) -> tuple[str, ...]:
    """`wanted` is the annotation. It is never empty: if none will do, its one cluster says why."""
    named = [*wanted] if wanted else [*policies]
    if any(name not in policies for name in named):
        return (next((name for name in named if name in policies), next(iter(policies))),)
    allowed = (n for n in named if Rules(policies[n].tenancy, namespace).allows_cluster(n))
    return (*allowed,) or (named[0],)

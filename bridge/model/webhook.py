"""The admin's choices for the admission webhook."""

from dataclasses import dataclass

from bridge.model.selector import Requirement

SYSTEM_PREFIX = "kube-"  # Kubernetes reserves these namespaces


@dataclass(frozen=True, slots=True, kw_only=True)
class Webhook:
    address: str  # to listen on
    name: str  # of its Service and its two configurations
    namespace: str  # the bridge's own
    secret: str
    url: str | None = None  # for a bridge outside the cluster, in place of the Service
    managed: tuple[Requirement, ...] = ()  # selects namespaces; empty for none
    creator_namespaces: tuple[str, ...] = ()  # the patterns of the tenants that have `creators`
    creator_operators: tuple[str, ...] = ()  # Kubernetes users that may pass on a creator

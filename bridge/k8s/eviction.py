"""The Eviction API: a deletion that the API server refuses if it would break a budget."""

from bridge.k8s.api import Api
from bridge.model.pod import Pod


async def evict(api: Api, pod: Pod) -> None:
    """A PodDisruptionBudget's refusal is a 429, and so a plain KubeError."""
    eviction = {
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"name": pod.name, "namespace": pod.namespace},
        "deleteOptions": {"preconditions": {"uid": pod.uid}},
    }
    await api.call("POST", f"/api/v1/namespaces/{pod.namespace}/pods/{pod.name}/eviction", eviction)

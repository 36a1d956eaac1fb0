"""Direct reads, for answers that a cache cannot give."""

from bridge.k8s import decode
from bridge.k8s.api import Api, NotFoundError, RejectedError, status_error
from bridge.model.job import Member
from bridge.model.node import Taint
from bridge.model.pod import Pod


async def cluster_id(api: Api) -> str:
    """The UID of kube-system, which is the usual name for a cluster."""
    namespace = await api.call("GET", "/api/v1/namespaces/kube-system")
    if not (uid := namespace.get("metadata", {}).get("uid")):
        raise status_error(200, None)
    return str(uid)


async def namespace_is_gone(api: Api, name: str) -> bool:
    try:
        await api.call("GET", f"/api/v1/namespaces/{name}")
    except RejectedError as error:
        return isinstance(error, NotFoundError)
    return False


async def find_pod(api: Api, member: Member) -> Pod | None:
    """None is a positive answer: that very pod no longer exists."""
    try:
        raw = await api.call("GET", f"/api/v1/namespaces/{member.namespace}/pods/{member.name}")
    except NotFoundError:
        return None
    pod = decode.pod(raw)
    return pod if pod.uid == member.uid else None


async def intolerant_daemon_sets(api: Api, taint: Taint) -> list[str]:
    found = (await api.call("GET", "/apis/apps/v1/daemonsets")).get("items") or []
    pods = (
        decode.pod({**each["spec"]["template"], "metadata": each["metadata"]}) for each in found
    )
    return [pod.path for pod in pods if not pod.needs.tolerates(taint)]

"""Direct reads, for answers that a cache cannot give."""

import contextlib

from bridge.k8s import decode
from bridge.k8s.api import Api, KubeError, NotFoundError, RejectedError, status_error
from bridge.model.job import Member
from bridge.model.node import Taint
from bridge.model.pod import Pod


async def cluster_id(api: Api) -> str:
    """The UID of kube-system, which is the usual name for a cluster."""
    namespace = await api.call("GET", "/api/v1/namespaces/kube-system")
    if not (uid := namespace.get("metadata", {}).get("uid")):
        raise status_error(200, None)
    return str(uid)


async def own_user(api: Api) -> str:
    """The name by which the API server knows the caller."""
    review = {"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"}
    reply = await api.call("POST", "/apis/authentication.k8s.io/v1/selfsubjectreviews", review)
    return str(reply["status"]["userInfo"]["username"])


async def namespace_is_gone(api: Api, name: str) -> bool:
    try:
        await api.call("GET", f"/api/v1/namespaces/{name}")
    except RejectedError as error:
        return isinstance(error, NotFoundError)
    return False


async def find_pod(api: Api, member: Member) -> Pod | None:
    """Returns None only if the API server confirms that the pod with this UID is gone."""
    try:
        raw = await api.call("GET", f"/api/v1/namespaces/{member.namespace}/pods/{member.name}")
    except NotFoundError:
        return None
    if not (uid := raw.get("metadata", {}).get("uid")):
        raise status_error(200, None)
    try:
        return decode.pod(raw) if uid == member.uid else None
    except ValueError:
        raise KubeError(f"the pod {member.namespace}/{member.name} cannot be decoded") from None


async def intolerant_daemon_sets(api: Api, taint: Taint) -> list[str]:
    found = (await api.call("GET", "/apis/apps/v1/daemonsets")).get("items") or []
    names = []
    for each in found:
        with contextlib.suppress(Exception):  # this is only advice; its pods will be reported
            pod = decode.pod({**each["spec"]["template"], "metadata": each["metadata"]})
            if not pod.needs.tolerates(taint):
                names.append(pod.path)
    return names

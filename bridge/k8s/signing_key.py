"""A key that all replicas of an instance share, and that outlasts them and their Slurm tokens.

It is the UID of an empty Lease in the bridge's own namespace: random, and closed to tenants. Its
holder could have the bridge cancel a job of the holder's own, count a pod in a pool's job, or
charge a pod to another of a tenant's `creators`.
"""

from bridge.formats.leases import key_from, key_lease_name
from bridge.k8s.api import Api, NotFoundError, status_error


async def signing_key(api: Api, namespace: str, instance: str, *, create: bool) -> bytes | None:
    """None if there is none, and none is to be made."""
    collection = f"/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases"
    name = key_lease_name(instance)
    try:
        lease = await api.call("GET", f"{collection}/{name}")
    except NotFoundError:
        if not create:
            return None
        lease = await api.call("POST", collection, {"metadata": {"name": name}, "spec": {}})
    if not (uid := lease.get("metadata", {}).get("uid")):
        raise status_error(200, None)
    return key_from(str(uid))

"""Which pool a pod is in or waits for, and the pods of a pool that a user names."""

import re

from bridge.client.access import Access
from bridge.client.lookup import our_objects, with_workloads
from bridge.client.namespace_pools import NamespacePools
from bridge.formats.group_keys import POOL, pool_name
from bridge.k8s import decode
from bridge.k8s.api import Json
from bridge.k8s.owner_cache import OwnerCache
from bridge.model.errors import BridgeError, InputError
from bridge.model.pod import Pod
from bridge.model.reasons.pools import PoolCannotGrow
from bridge.model.text import quoted, suggestion
from bridge.workloads import annotation_values
from bridge.workloads.group_key import group_key, lone_key
from bridge.workloads.pools import pool_of

# The sentence that begins each reason which a pool gives. A waiting pod has no other record of it.
_NO_ROOM = re.compile(
    re.escape(PoolCannotGrow.template.removesuffix("{cause}")).replace(r"\{pool\}", r"(\S+)")
)


def row_key(pod: Pod) -> str:
    """As `group_key`, but pods that share a pool's job stay apart."""
    return lone_key(pod) if pod.in_pool else group_key(pod)


def full_pool(pod: Pod) -> str | None:
    """The pool that has told a waiting pod that it has no room for it yet."""
    reasons = (pod.waiting, *(each.waiting for each in pod.clusters)) if pod.unbound else ()
    matches = (_NO_ROOM.match(each.message) for each in reasons if each)
    return next((match[1] for match in matches if match), None)


def pool_joined(pod: Pod) -> str | None:
    """Once a pod has a job, no edit of an annotation moves it."""
    if pod.job_ref and (pod.node or pod.stage != "returned"):
        return pool_name(pod.job_ref.gang)
    if pod.node:
        return None
    return full_pool(pod) or (pool if isinstance(pool := pool_of(pod), str) else None)


def parse_pool(text: str) -> str | None:
    """The name in `pool/NAME`, or None for any other kind of argument."""
    if not (text := text.strip()).lower().startswith(POOL):
        return None
    try:
        name = annotation_values.pool(text[len(POOL) :])
    except ValueError:
        name = ""
    if not name:
        raise InputError(f"{quoted(text)} does not name a pool. `queue` shows the pools.")
    return name


async def pods_of_pool(access: Access, name: str) -> list[tuple[Pod, Json]]:
    """Those that wait, run or have ended, each with its object. All are in one namespace."""
    objects = [raw async for raw in our_objects(access)]
    pods = [decode.pod(raw, access.policy.gres) for raw in objects]
    unplaced = await with_workloads(access, OwnerCache(access.api), (p for p in pods if not p.node))
    described = {pod.uid: pod for pod in await NamespacePools(access).apply(unplaced)}
    pods = [described.get(pod.uid, pod) for pod in pods]
    pools = [*map(pool_joined, pods)]
    found = [(p, raw) for p, raw, pool in zip(pods, objects, pools, strict=True) if pool == name]
    if not found:
        hint = suggestion(name, filter(None, pools))
        raise BridgeError(f"No pod in {access.scope} is in the pool {name}{hint}.")
    if len(namespaces := sorted({pod.namespace for pod, _ in found})) > 1:
        raise BridgeError(
            f"There is a pool {name} in {' and '.join(namespaces[:5])}; choose one with -n."
        )
    return found

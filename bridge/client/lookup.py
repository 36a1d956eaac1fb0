"""Lists the bridge's pods, and reads their owners."""

import re
from collections.abc import AsyncIterator, Iterable, Mapping
from dataclasses import replace

from bridge.client.access import Access
from bridge.k8s import decode
from bridge.k8s.api import Json
from bridge.k8s.owner_cache import OwnerCache
from bridge.model.errors import InputError
from bridge.model.pod import Pod
from bridge.model.text import quoted
from bridge.model.workload import POD, Lookup, Ref
from bridge.reconcile.parallel import in_parallel
from bridge.workloads.owners import describe


def parse_object_name(text: str) -> str:
    if not re.fullmatch(r"[a-z0-9][a-z0-9.-]{0,252}", name := text.strip().lower()):
        raise InputError(f"{quoted(text)} is not a valid Kubernetes name.")
    return name


async def list_objects(access: Access, path: str, **query: str) -> list[Json]:
    return [raw async for page in access.api.pages(path, query) for raw in page["items"]]


async def our_objects(
    access: Access, namespace: str | None = None, selector: str = ""
) -> AsyncIterator[Json]:
    """The pods that name this scheduler. `selector` is a further field selector."""
    for name in access.policy.scheduler_names:
        query = {"fieldSelector": f"spec.schedulerName={name}{selector and ','}{selector}"}
        async for page in access.api.pages(access.path("pods", namespace), query):
            for raw in page["items"]:
                yield raw


async def our_pods(access: Access, namespace: str | None = None, selector: str = "") -> list[Pod]:
    objects = our_objects(access, namespace, selector)
    return [decode.pod(raw, access.policy.gres) async for raw in objects]


async def with_workloads(
    access: Access,
    owner_cache: OwnerCache,
    pods: Iterable[Pod],
    known: Mapping[Ref, Lookup] | None = None,
) -> list[Pod]:
    """Reads the pods' owners as the scheduler does, but with the user's permissions.

    The objects in `known` are not read again.
    """

    def find(ref: Ref) -> Lookup:
        return (known or {}).get(ref) or (Lookup() if ref.kind == POD else owner_cache.find(ref))

    precedence = access.policy.precedence
    described = [replace(pod, workload=describe(pod, find, precedence)[0]) for pod in pods]
    if unread := list({ref for pod in described for ref in pod.workload.unread}):
        await in_parallel(owner_cache.read, unread)
        return await with_workloads(access, owner_cache, described, known)
    return described

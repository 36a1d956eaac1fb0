"""Looks up pods by `kind/name` of any object above them, as kubectl would take that."""

import contextlib

from bridge.client.access import Access
from bridge.client.job_ids import NoSuchNameError, parse_job_id
from bridge.client.lookup import our_pods, parse_object_name, with_workloads
from bridge.k8s.api import KubeError
from bridge.k8s.discovery import discover
from bridge.k8s.owner_cache import OwnerCache
from bridge.model.errors import BridgeError
from bridge.model.pod import Pod
from bridge.model.text import quoted
from bridge.model.workload import Kind
from bridge.workloads.owners import describe


def names_an_owner(text: str) -> bool:
    """A pod and a Job are found by a selector, which costs less."""
    kind, slash, _ = text.strip().lower().partition("/")
    return bool(slash) and kind not in ("pod", "job") and not parse_job_id(text)


async def _is_called(access: Access, kind: Kind, text: str) -> bool:
    word, _, group = text.partition(".")
    if group and not f".{group}".endswith(f".{kind.group}"):  # a version may come first
        return False
    if word == kind.name.lower():
        return True
    with contextlib.suppress(KubeError, ValueError):
        if resource := await discover(access.api, kind):
            return word in (resource.plural, *resource.short_names)
    return False


async def pods_of_owner(access: Access, text: str) -> list[Pod]:
    word, _, name = text.strip().lower().partition("/")
    name, owners = parse_object_name(name), OwnerCache(access.api)
    by_kind: dict[Kind, list[Pod]] = {}
    for pod in await with_workloads(access, owners, await our_pods(access)):
        above = describe(pod, owners.find)[1]
        for kind in {ref.kind for ref in above if ref.name == name}:
            by_kind.setdefault(kind, []).append(pod)
    found = [p for k, pods in by_kind.items() if await _is_called(access, k, word) for p in pods]
    if len({pod.namespace for pod in found}) > 1:
        raise BridgeError(f"Several namespaces have a {quoted(text)}; choose one with -n.")
    if found:
        return found
    others = " or ".join(sorted(f"{kind.name.lower()}/{name}" for kind in by_kind))
    fix = f"Did you mean {others}?" if others else "`queue -A` lists them all."
    scheduler = access.policy.scheduler_names[0]
    raise NoSuchNameError(f"{quoted(text)} has no pod under {scheduler} in {access.scope}. {fix}")

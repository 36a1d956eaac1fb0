"""Finds the pods that a user asks about, in Kubernetes or in a manifest, and explains them."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from bridge import manifest
from bridge.client.access import Access
from bridge.client.deleted_lookup import find_deleted
from bridge.client.explain_clusters import explainers
from bridge.client.explainer import Explanation
from bridge.client.holders import Holders
from bridge.client.job_ids import NoSuchPodError
from bridge.client.lookup import our_pods, with_workloads
from bridge.client.manifest_creator import with_creator
from bridge.client.manifest_pods import pods_in_manifest
from bridge.client.namespace_pools import NamespacePools
from bridge.client.owned_pods import names_an_owner, pods_of_owner
from bridge.client.pod_clusters import StrayRecords, is_covered, listings
from bridge.client.pod_names import pods_named
from bridge.client.pool_members import parse_pool, pods_of_pool, pool_joined, row_key
from bridge.client.queue_rows import jobs_in, row_of, with_listings
from bridge.formats.group_keys import LONE
from bridge.k8s import decode
from bridge.k8s.owner_cache import OwnerCache
from bridge.model.errors import ConfigError
from bridge.model.pod import Pod
from bridge.model.workload import Lookup, Ref
from bridge.workloads.annotations import sources_of
from bridge.workloads.owners import describe


def _groups(pods: Sequence[Pod]) -> list[list[Pod]]:
    groups = defaultdict(list)
    for pod in pods:
        groups[row_key(pod)].append(pod)
    return list(groups.values())


async def _find_pod(access: Access, text: str) -> Pod:
    """If several match, the oldest one that is waiting."""
    if pool := parse_pool(text):
        pods = [pod for pod, _ in await pods_of_pool(access, pool)]
    elif names_an_owner(text):
        pods = await pods_of_owner(access, text)
    else:
        pods = [decode.pod(raw, access.policy.gres) for raw in await pods_named(access, text)]
    pods = [pod for pod in pods if is_covered(access, pod)] or pods
    return min(pods, key=lambda pod: (not pod.unbound, pod.done, pod.created, pod.name))


def _namespace_notes(pod: Pod, namespace_pools: NamespacePools) -> list[str]:
    is_decided = pod.node or pod.job_ref or pool_joined(pod) or "pool" in sources_of(pod)
    if is_decided or pod.workload.gang or pod.namespace not in namespace_pools.unreadable:
        return []
    return [f"The namespace {pod.namespace} cannot be read, so any pool that it names is ignored."]


async def explain_pod(access: Access, text: str) -> Explanation:
    try:
        chosen = await _find_pod(access, text)
    except NoSuchPodError as error:
        row, notes = await find_deleted(access, text, error)
        return Explanation(f"{row.namespace}/{row.name}", row, notes=notes, pool=row.pool)
    owner_cache, namespace_pools = OwnerCache(access.api), NamespacePools(access)
    pods = await with_workloads(access, owner_cache, [chosen])
    if not (key := row_key(pods[0])).startswith(LONE):
        others = [p for p in await our_pods(access, pods[0].namespace) if p.uid != pods[0].uid]
        others = await with_workloads(access, owner_cache, others)
        pods += [pod for pod in others if row_key(pod) == key]
    pods = await StrayRecords(access).corrected(await namespace_pools.apply(pods))
    status = row_of(pods, access.target.covers)
    status = status if access.target.covers(status.cluster) else row_of(pods)
    status = with_listings(status, await listings(access, jobs_in(status)))
    async with explainers(access) as explainer:
        found = await explainer.explain(pods, status)
        found = await Holders(access, explainer.by_cluster).add_to(found, pods)
    found.notes += _namespace_notes(pods[0], namespace_pools)
    return found


async def explain_file(access: Access, source: str, data: bytes) -> list[Explanation]:
    contents = pods_in_manifest(
        manifest.read(data, source), source, access.namespace, access.policy.gres
    )
    try:
        pods = await with_workloads(access, OwnerCache(access.api), contents.pods, contents.parents)
    except ConfigError:  # there is no cluster to ask
        absent, precedence = Lookup(absence="is not in the file"), access.policy.precedence

        def find(ref: Ref) -> Lookup:
            return contents.parents.get(ref, absent)

        pods = [replace(pod, workload=describe(pod, find, precedence)[0]) for pod in contents.pods]
    namespace_pools = NamespacePools(access, contents.namespace_pools)
    pods = await with_creator(access, await namespace_pools.apply(pods))
    async with explainers(access) as explainer:
        holders = Holders(access, explainer.by_cluster)
        found = [
            await holders.add_to(await explainer.explain(group, None), group)
            for group in _groups(pods)
        ]
    unread = (text for pod in pods for text in _namespace_notes(pod, namespace_pools))
    found[0].notes += [*contents.notes, *dict.fromkeys(unread)]
    return found

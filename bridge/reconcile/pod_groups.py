"""Keeps each PodGroup's status in step with its pods."""

from collections.abc import Sequence
from dataclasses import replace

import structlog

from bridge.k8s import pod_groups
from bridge.k8s.api import Api, RejectedError
from bridge.k8s.owner_cache import OwnerCache
from bridge.model.pod import Pod
from bridge.model.workload import WORKLOAD, Progress, Ref
from bridge.reconcile.groups.caches.group_index import Entry, GroupIndex
from bridge.reconcile.queue import WorkQueue

log = structlog.get_logger()

_BATCH_SECONDS = 0.5


def progress(pods: Sequence[Pod], size: int) -> Progress:
    succeeded = sum(pod.succeeded for pod in pods)
    running, failed = sum(pod.running for pod in pods), sum(pod.stopped for pod in pods) - succeeded
    counts = Progress(phase="waiting", running=running, succeeded=succeeded, failed=failed)
    unbound = [pod for pod in pods if pod.unbound]
    placed = sum(pod.node is not None and not pod.stopped for pod in pods)
    if all(pod.done for pod in pods) and succeeded + failed:
        return replace(counts, phase="failed" if failed and succeeded < size else "succeeded")
    if placed + succeeded >= size or (placed and not unbound):
        return replace(counts, phase="running" if running + succeeded >= size else "bound")
    queued = [pod for pod in unbound if pod.job_ref and pod.job_ref.stage != "returned"]
    message = next((pod.waiting.message for pod in (*queued, *unbound) if pod.waiting), "")
    return replace(counts, phase="queued" if queued else "waiting", message=message)


def _groups(pods: Sequence[Pod]) -> dict[Ref, tuple[int | None, list[Pod]]]:
    """A gang's PodGroups and CompositePodGroups, each with its size and the pods below it."""
    found: dict[Ref, tuple[int | None, list[Pod]]] = {}
    for pod in pods:
        if (gang := pod.workload.gang) and gang.pod_group:
            # No pod of a CompositePodGroup is bound before it has its minimum, so one is proof.
            sizes = {level.ref: 1 for level in gang.levels} | {gang.pod_group: gang.size}
            for ref, size in sizes.items():
                found.setdefault(ref, (size, []))[1].append(pod)
    return found


class PodGroupReconciler:
    """Writes when the pods change, never in answer to a write: a controller may write too."""

    def __init__(self, api: Api, owner_cache: OwnerCache, group_index: GroupIndex) -> None:
        self._api = api
        self._owner_cache = owner_cache
        self._group_index = group_index
        self._reported: dict[str, dict[Ref, tuple[Progress, str | None]]] = {}
        self.queue = WorkQueue("podgroup", self._reconcile)
        group_index.subscribe(self._on_entry)

    def _on_entry(self, entry: Entry) -> None:
        gang = entry.pod.workload.gang
        if gang and gang.pod_group and gang.pod_group.kind != WORKLOAD:  # which has no status
            self.queue.add_after(gang.key, _BATCH_SECONDS)

    async def _reconcile(self, key: str) -> float | None:
        groups = _groups(self._group_index.declaring(key))
        earlier = self._reported.pop(key, {})
        if not groups:
            return None
        reported = self._reported[key] = {ref: earlier[ref] for ref in groups.keys() & earlier}
        for ref, (size, pods) in groups.items():
            found = self._owner_cache.find(ref)
            group, resource = found.parent, self._owner_cache.resource(ref.kind)
            state = progress(pods, size or len(pods)), group.uid if group else None
            if reported.get(ref) == state:
                continue
            if found.due:
                await self._owner_cache.read(ref)
                return 0
            if (
                group
                and resource
                and (status := pod_groups.changes(ref, resource, group, state[0]))
            ):
                try:
                    await pod_groups.report(self._api, ref, resource, group, status)
                except RejectedError as error:
                    log.warning("cannot write a PodGroup's status", error=str(error))
            reported[ref] = state
        return None

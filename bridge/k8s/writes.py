"""Our writes to pods and nodes.

Each names the version that it was decided on, so one based on a stale view fails with
ConflictError. Each puts its result in the cache, which would otherwise lag.
"""

import asyncio
import contextlib
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from bridge.formats import names
from bridge.formats.clusters_condition import REASON
from bridge.k8s import clusters_condition, decode, job_condition
from bridge.k8s.api import MERGE, METADATA, Api, Json, KubeError, RejectedError
from bridge.k8s.cache import Cache
from bridge.k8s.wire import Metadata, as_seen
from bridge.model.job import JobRef
from bridge.model.node import Node, Taint
from bridge.model.pod import ClusterStatus, Pod, Waiting
from bridge.model.text import timestamp

_READS, _READ_SECONDS = 3, 1
_STRATEGIC_MERGE = "application/strategic-merge-patch+json"


def _path(pod: Pod) -> str:
    return f"/api/v1/namespaces/{pod.namespace}/pods/{pod.name}"


def _condition(kind: str, status: str, reason: str, message: str, *, transitioned: bool) -> Json:
    since = {"lastTransitionTime": timestamp(time.time())} if transitioned else {}
    return {"type": kind, "status": status, "reason": reason, "message": message, **since}


def _record(job_ref: JobRef | None, *, first: bool) -> Json:
    if job_ref is None:
        return {"type": names.JOB_CONDITION, "$patch": "delete"}
    reason, message = job_condition.reason(job_ref), job_condition.write(job_ref)
    return _condition(names.JOB_CONDITION, "True", reason, message, transitioned=first)


def _metadata(job_ref: JobRef | None) -> Json:
    """What goes with the condition."""
    held = job_ref if job_ref and job_ref.stage != "returned" else None
    end = timestamp(held.ends_at) if held and held.ends_at else None
    cluster = held.cluster if held and held.cluster and held.stage == "granted" else None
    return {
        "labels": {
            names.JOB_ID_LABEL: str(held.job_id) if held else None,
            names.CLUSTER_LABEL: cluster,
        },
        "annotations": {
            names.END_TIME_ANNOTATION: end,
            names.RECORD_ANNOTATION: None,
            names.CLUSTER_ANNOTATION: cluster,
        },
    }


def _statuses(statuses: Sequence[ClusterStatus], *, first: bool) -> Json:
    if not statuses:
        return {"type": names.CLUSTERS_CONDITION, "$patch": "delete"}
    message = clusters_condition.write(statuses)
    return _condition(names.CLUSTERS_CONDITION, "True", REASON, message, transitioned=first)


class Writer:
    def __init__(self, api: Api, cache: Cache) -> None:
        self._api = api
        self._cache = cache

    async def _patch(self, pod: Pod, part: str, patch: object, content_type: str) -> Pod:
        reply = await self._api.call("PATCH", _path(pod) + part, patch, content_type=content_type)
        self._cache.pods.advance(patched := self._cache.decode_pod(reply))
        return patched

    async def set_status(self, pod: Pod, job_ref: JobRef | None, waiting: Waiting | None) -> None:
        """Record a pod's job and its reason for waiting, in one write."""
        await self._set_status(pod, job_ref, waiting, ())

    async def _set_status(
        self,
        pod: Pod,
        job_ref: JobRef | None,
        waiting: Waiting | None,
        clusters: tuple[ClusterStatus, ...],
    ) -> None:
        metadata, conditions, stored = as_seen(pod), [], self._cache.pods.get(pod.uid)
        if clusters or pod.clusters:
            conditions.append(_statuses(clusters, first=not pod.clusters))
        if not pod.has_on_record(job_ref):
            conditions.append(_record(job_ref, first=pod.job_ref is None or pod.lacks_condition))
            metadata |= _metadata(job_ref)
        status: Json = {"conditions": conditions}
        if pod.node is None:
            # `kubectl describe` shows this message but not a condition's, and events expire.
            status["message"] = waiting.message if waiting else None
            if waiting:
                first = pod.waiting is None
                conditions.append(
                    _condition(
                        "PodScheduled", "False", waiting.reason, waiting.message, transitioned=first
                    )
                )
        patch, path = {"metadata": metadata, "status": status}, f"{_path(pod)}/status"
        # The patch names its version, so the rest of the pod is known, and not worth decoding.
        reply = await self._api.call(
            "PATCH", path, patch, content_type=_STRATEGIC_MERGE, accept=METADATA
        )
        meta = Metadata.model_validate(reply.get("metadata"))
        if stored:
            published = replace(
                stored,
                version=meta.resource_version,
                labels=meta.labels,
                job_ref=job_ref,
                lacks_condition=False,
                clusters=clusters,
                waiting=waiting if waiting and pod.node is None else stored.waiting,
            )
            self._cache.pods.assume(published)

    async def tolerate(self, pod: Pod, taint: Taint) -> None:
        toleration = (
            {"key": taint.key, "operator": "Exists"}  # so that no change of its value evicts
            if taint.effect == "NoExecute"
            else {"key": taint.key, "operator": "Equal", "value": taint.value}
        )
        addition = (
            {"op": "add", "path": "/spec/tolerations/-", "value": toleration}
            if pod.needs.tolerations
            else {"op": "add", "path": "/spec/tolerations", "value": [toleration]}
        )
        version = {"op": "replace", "path": "/metadata/resourceVersion", "value": str(pod.version)}
        patched = await self._patch(pod, "", [version, addition], "application/json-patch+json")
        if not patched.needs.tolerates(taint):
            raise RejectedError(f"an admission webhook removes the toleration of {taint.key}")

    async def drop_finalizer(self, pod: Pod) -> None:
        removal = {"$deleteFromPrimitiveList/finalizers": [names.SCHEDMD_FINALIZER]}
        await self._patch(pod, "", {"metadata": {"uid": pod.uid, **removal}}, _STRATEGIC_MERGE)

    async def annotate(self, pod: Pod, key: str, value: str) -> None:
        patch = {"metadata": {"uid": pod.uid, "annotations": {key: value}}}
        await self._patch(pod, "", patch, _STRATEGIC_MERGE)

    async def drop_gates(self, pod: Pod, gates: Iterable[str]) -> None:
        removal = {"schedulingGates": [{"name": name, "$patch": "delete"} for name in gates]}
        await self._patch(
            pod, "", {"metadata": {"uid": pod.uid}, "spec": removal}, _STRATEGIC_MERGE
        )

    @contextlib.contextmanager
    def recording(self, pod: Pod, job_ref: JobRef) -> Iterator[None]:
        """Within this, a bind of the pod carries its record, and `store_record` must follow.

        If either fails, the pod may be bound all the same. It then counts as having the job, until
        a write that names its version settles that.
        """
        pods, in_flight = self._cache.pods, self._cache.provisional.in_flight
        in_flight[pod.uid] = job_ref
        try:
            yield
        finally:
            stored = pods.get(pod.uid)
            if in_flight.pop(pod.uid, None) and stored and stored.job_ref in (None, job_ref):
                pods.advance(replace(stored, job_ref=job_ref, lacks_condition=True))

    async def store_record(self, pod: Pod) -> None:
        """This names no version, since kubelet has begun to write to the pod."""
        job_ref = self._cache.provisional.in_flight[pod.uid]
        metadata = {"uid": pod.uid, **_metadata(job_ref)}
        patch = {"metadata": metadata, "status": {"conditions": [_record(job_ref, first=True)]}}
        await self._patch(pod, "/status", patch, _STRATEGIC_MERGE)
        del self._cache.provisional.in_flight[pod.uid]

    def assume_bound(self, pod: Pod, node: Node, rank: int = 0) -> Callable[[], None]:
        """Counts the pod as bound to the node from now on. Returns an undo."""
        stored = self._cache.pods.get(pod.uid) or pod  # without what was filled in for the decision
        job_ref = self._cache.provisional.in_flight.get(pod.uid, stored.job_ref)
        bound = replace(stored, node=node.name, rank=rank, job_ref=job_ref, version=pod.version + 1)
        return self._cache.pods.assume(bound)

    async def refresh(self, pod: Pod) -> None:
        """Rereads a pod after a write whose outcome is unknown, without waiting for the watch."""
        for _ in range(_READS):
            with contextlib.suppress(KubeError, TimeoutError):
                async with asyncio.timeout(_READ_SECONDS):
                    found = await self._api.call("GET", _path(pod))
                self._cache.pods.advance(self._cache.decode_pod(found))
                return

    async def name_claim(self, pod: Pod) -> None:
        """Tell kubelet which devices of the pod's claim go to which container."""
        mappings = [
            {
                "containerName": use.container,
                "resourceName": use.resource,
                "requestName": use.request.name,
            }
            for use in pod.device_uses
            if use.request.count  # a resource has one mapping, which gives a container all its CPUs
        ]
        named = {"resourceClaimName": pod.extended_claim, "requestMappings": mappings}
        patch = {"metadata": as_seen(pod), "status": {"extendedResourceClaimStatus": named}}
        if not (await self._patch(pod, "/status", patch, MERGE)).has_extended_claim_status:
            raise RejectedError("the feature gate DRAExtendedResource is off")

    async def bind(
        self, pod: Pod, node: Node, rank: int, node_list: str, *, dry_run: bool = False
    ) -> None:
        # A Binding's annotations land on the pod in the same write, so kubelet sees them at once.
        annotations = {
            names.NODE_ANNOTATION: node.slurm_name,
            names.NODE_LIST_ANNOTATION: node_list,
            names.RANK_ANNOTATION: str(rank),
        }
        if job_ref := self._cache.provisional.in_flight.get(pod.uid):
            record = self._cache.provisional.annotation(pod, node.name, job_ref)
            annotations[names.RECORD_ANNOTATION] = record
            if job_ref.ends_at:
                annotations[names.END_TIME_ANNOTATION] = timestamp(job_ref.ends_at)
        binding = {
            "apiVersion": "v1",
            "kind": "Binding",
            "metadata": {**as_seen(pod), "name": pod.name, "annotations": annotations},
            "target": {"kind": "Node", "name": node.name},
        }
        query = {"dryRun": "All"} if dry_run else None
        await self._api.call("POST", f"{_path(pod)}/binding", binding, query=query)

    async def evict(self, pod: Pod, reason: str, message: str) -> bool:
        """Mark a pod as disrupted, and delete it with its full grace period.

        Returns whether it did, which a subclass need not.
        """
        disruption = _condition("DisruptionTarget", "True", reason, message, transitioned=True)
        patch = {"metadata": as_seen(pod), "status": {"conditions": [disruption]}}
        pod = await self._patch(pod, "/status", patch, _STRATEGIC_MERGE)
        await self._api.call("DELETE", _path(pod), {"preconditions": {"uid": pod.uid}})
        terminating = replace(
            pod, terminating=True, deletion_grace=pod.grace, version=pod.version + 1
        )
        self._cache.pods.assume(terminating)
        return True

    async def set_taints(
        self, node: Node, taints: Sequence[Taint], owner: str | None, cluster: str | None = None
    ) -> None:
        entries = [
            {"key": t.key, "value": t.value, "effect": t.effect, "timeAdded": t.time_added}
            for t in taints
        ]
        marks = {names.TAINT_OWNER_ANNOTATION: owner, names.TAINT_CLUSTER_ANNOTATION: cluster}
        metadata = {**as_seen(node), "annotations": marks}
        await self._patch_node(node, {"metadata": metadata, "spec": {"taints": entries}})

    async def set_claimants(self, node: Node, clusters: Sequence[str]) -> None:
        annotations = {names.CLAIMANTS_ANNOTATION: ",".join(clusters) or None}
        await self._patch_node(node, {"metadata": {**as_seen(node), "annotations": annotations}})

    async def report(self, node: Node, report: Mapping[str, str]) -> None:
        """Writes Slurm's state into the node's annotations, whatever the node's version."""
        annotations = {key: report.get(key) for key in names.NODE_REPORT}
        await self._patch_node(node, {"metadata": {"uid": node.uid, "annotations": annotations}})

    async def _patch_node(self, node: Node, patch: Json) -> None:
        path = f"/api/v1/nodes/{node.name}"
        reply = await self._api.call("PATCH", path, patch, content_type=MERGE)
        with contextlib.suppress(ValueError):  # the informer reports a node that cannot be decoded
            self._cache.nodes.advance(decode.node(reply))

"""Our writes to ResourceClaims. Kubernetes frees them when their pod has stopped."""

from collections.abc import Callable
from dataclasses import replace

from bridge.formats.names import CLAIM_FINALIZER
from bridge.k8s import devices, wire
from bridge.k8s.api import MERGE, Api, Json
from bridge.k8s.store import Store
from bridge.model.devices import Assignment, DeviceClaim
from bridge.model.pod import Pod


def _path(namespace: str) -> str:
    return f"{devices.PREFIX}/namespaces/{namespace}/resourceclaims"


def _allocation(assignment: Assignment) -> Json:
    claim = assignment.claim
    config = [
        {**each, "source": "FromClass", "requests": [request.name]}
        for request in claim.requests
        for each in assignment.classes[request.device_class].config
    ]
    config += [{**each, "source": "FromClaim"} for each in claim.config]
    results = [
        {"request": request.name, "driver": each.driver, "pool": each.pool, "device": each.name}
        for request, each in assignment.devices
    ]
    on_node = {"key": "metadata.name", "operator": "In", "values": [assignment.node]}
    return {
        "devices": {"results": results, "config": config},
        "nodeSelector": {"nodeSelectorTerms": [{"matchFields": [on_node]}]},
    }


class ClaimWriter:
    def __init__(self, api: Api, claims: Store[DeviceClaim]) -> None:
        self._api = api
        self._claims = claims

    async def _patch(self, claim: DeviceClaim, status: Json | None, **metadata: object) -> None:
        path = f"{_path(claim.namespace)}/{claim.name}{'/status' if status else ''}"
        patch = {"metadata": {**wire.as_seen(claim), **metadata}, "status": status or {}}
        reply = await self._api.call("PATCH", path, patch, content_type=MERGE)
        self._claims.advance(devices.device_claim(reply))

    async def create(self, pod: Pod) -> None:
        """Creates the claim for a pod's extended resources.

        The name is fixed, so a second attempt is a conflict.
        """
        owner = {"apiVersion": "v1", "kind": "Pod", "name": pod.name, "uid": pod.uid}
        metadata = {
            "name": pod.extended_claim,
            "ownerReferences": [{**owner, "controller": True}],
            "annotations": {"resource.kubernetes.io/extended-resource-claim": "true"},
            "finalizers": [CLAIM_FINALIZER],
        }
        requests = [
            {
                "name": each.name,
                "exactly": {"deviceClassName": each.device_class, "count": each.count},
            }
            for each in dict.fromkeys(use.request for use in pod.device_uses)
        ]
        body = {"metadata": metadata, "spec": {"devices": {"requests": requests}}}
        made = devices.device_claim(await self._api.call("POST", _path(pod.namespace), body))
        if self._claims.get(made.uid) is None:
            self._claims.set(made.uid, made)

    async def add_finalizer(self, claim: DeviceClaim) -> None:
        """The controller frees only a claim that has this finalizer."""
        await self._patch(claim, None, finalizers=[*claim.finalizers, CLAIM_FINALIZER])

    def assume_allocated(self, assignment: Assignment, pod: Pod) -> Callable[[], None]:
        claim, held = assignment.claim, tuple(device for _, device in assignment.devices)
        return self._claims.assume(
            replace(claim, devices=held, reserved_for=(pod.uid,), version=claim.version + 1)
        )

    async def allocate(self, assignment: Assignment, pod: Pod) -> None:
        user = {"resource": "pods", "name": pod.name, "uid": pod.uid}
        status = {"allocation": _allocation(assignment), "reservedFor": [user]}
        await self._patch(assignment.claim, status)

    async def free(self, claim: DeviceClaim) -> None:
        await self._patch(claim, {"allocation": None, "reservedFor": None, "devices": None})

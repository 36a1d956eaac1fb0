"""Our writes to ResourceClaims. Kubernetes frees them when their pod has stopped."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace

from bridge.formats.names import CLAIM_FINALIZER
from bridge.k8s import cpu_groups, devices, wire
from bridge.k8s.api import MERGE, Api, Json
from bridge.k8s.store import Store
from bridge.model.devices import Assignment, DeviceClaim
from bridge.model.pod import Pod


def _path(namespace: str) -> str:
    return f"{devices.PREFIX}/namespaces/{namespace}/resourceclaims"


def _results(assignment: Assignment, pod: Pod) -> Iterator[tuple[Json, list[Json]]]:
    """Each with its own config. The driver wants a request for each group of CPUs."""
    claim, shares = assignment.claim, defaultdict(list)
    for request, device in assignment.devices:
        shares[request.name, device.whole].append(device)
    spare = (use.request.name for use in pod.device_uses if not use.request.count)
    with_cpus = set()
    for (name, device), parts in shares.items():
        result = {"driver": device.driver, "pool": device.pool, "device": device.name}
        if parts[0].cpu is None:
            yield {"request": name, **result}, []
        else:
            own = next(spare, name) if name in with_cpus else name
            with_cpus.add(name)
            fields, config = cpu_groups.share(claim.uid, own, parts)
            yield {"request": own, **result, **fields}, [config]


def _allocation(assignment: Assignment, pod: Pod) -> Json:
    requests = dict.fromkeys(request for request, _ in assignment.devices)
    names = {name for each in requests for name in (each.name, each.parent)}
    config = [
        {**each, "source": "FromClass", "requests": [request.name]}
        for request in requests
        for each in assignment.classes[request.device_class].config
    ]
    for each in assignment.claim.config:
        targets = each.get("requests")
        if not (isinstance(targets, list) and targets and names.isdisjoint(targets)):
            config.append({**each, "source": "FromClaim"})
    results = []
    for result, own_config in _results(assignment, pod):
        results.append(result)
        config += own_config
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
                "exactly": {"deviceClassName": each.device_class, "count": each.count or 1},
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
        served = frozenset(request.name for request, _ in assignment.devices)
        allocated = replace(claim, devices=held, served=served, reserved_for=(pod.uid,))
        return self._claims.assume(replace(allocated, version=claim.version + 1))

    async def allocate(self, assignment: Assignment, pod: Pod) -> None:
        user = {"resource": "pods", "name": pod.name, "uid": pod.uid}
        status = {"allocation": _allocation(assignment, pod), "reservedFor": [user]}
        await self._patch(assignment.claim, status)

    async def free(self, claim: DeviceClaim) -> None:
        await self._patch(claim, {"allocation": None, "reservedFor": None, "devices": None})

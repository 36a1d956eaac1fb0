"""Fills in what a pod's claims add to its needs."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace

from bridge.formats.names import DEVICE_CLASS_PREFIX
from bridge.model.devices import DeviceClaim
from bridge.model.gres import CPU, GresTable, merged
from bridge.model.pod import Pod
from bridge.model.resources import Gres, Size
from bridge.model.stock import Stock
from bridge.placement.volumes import footing_of

_MAX_CLAIM_DEVICES = 32  # Kubernetes' AllocationResultsMaxSize


def claims_of(pod: Pod, stock: Stock) -> list[DeviceClaim]:
    """Those that exist, the one for its extended resources included."""
    found = [stock.device_claim(pod.namespace, name) for name in pod.device_claims if name]
    extended = stock.device_claim(pod.namespace, pod.extended_claim) if pod.device_uses else None
    return [*filter(None, found), *([extended] if extended and extended.owner == pod.uid else [])]


def _claim_hindrances(pod: Pod, stock: Stock) -> Iterator[str]:
    for name in (*pod.device_claims, *([pod.extended_claim] if pod.device_uses else [])):
        claim, ours = stock.device_claim(pod.namespace, name or ""), name == pod.extended_claim
        if name is None:
            yield "A ResourceClaim has not been made from its template yet. Does that exist?"
        elif claim is None:
            yield from [] if ours else [f"The ResourceClaim {name} does not exist."]
        elif claim.deleting:
            yield f"The ResourceClaim {name} is being deleted."
        elif ours and claim.owner != pod.uid:
            yield f"The ResourceClaim {name} was not made for this pod; delete it."
        elif claim.devices is not None and pod.uid not in claim.reserved_for:
            yield f"The ResourceClaim {name} is in use. Here a claim serves one pod at a time."


def _unsupported(
    claims: Iterable[DeviceClaim], classes: Iterable[str], stock: Stock, table: GresTable
) -> Iterator[str]:
    for claim in claims:
        yield from (f"{field} in the ResourceClaim {claim.name}" for field in claim.unsupported)
    for name in classes:
        if table.find(DEVICE_CLASS_PREFIX + name) is None:
            yield f"the DeviceClass {name}, which is not in the admin's `gres` table"
        elif (found := stock.device_class(name)) and found.tests is None:
            yield f"the DeviceClass {name}, whose selectors are more than tests of equality"


def _oversized(pod: Pod, claims: Iterable[DeviceClaim]) -> Iterator[str]:
    wishes = {f"the ResourceClaim {claim.name}": claim.requests for claim in claims}
    wishes["the claim for its extended resources"] = (*{use.request for use in pod.device_uses},)
    for name, requests in wishes.items():
        if (count := sum(request.count for request in requests)) > _MAX_CLAIM_DEVICES:
            yield f"{count} devices in {name}, since a claim holds at most {_MAX_CLAIM_DEVICES}"


def _with_devices(pod: Pod, stock: Stock, table: GresTable) -> Pod:
    if trouble := stock.unreadable(devices=True):
        return replace(pod, hindrance=f"The pod's devices cannot be allocated: {trouble}.")
    claims = [claim for claim in claims_of(pod, stock) if claim.name in pod.device_claims]
    claimed: Counter[str] = Counter()
    for request in (request for claim in claims for request in claim.requests):
        claimed[DEVICE_CLASS_PREFIX + request.device_class] += request.count
    requests = Counter(dict(pod.needs.requests)) + claimed
    classes = [
        r.removeprefix(DEVICE_CLASS_PREFIX) for r in requests if r.startswith(DEVICE_CLASS_PREFIX)
    ]
    absent = (f"The DeviceClass {c} does not exist." for c in classes if not stock.device_class(c))
    added, gres = table.measure(claimed)
    cpu_users = [
        u
        for u in pod.device_uses
        if table.find(DEVICE_CLASS_PREFIX + u.request.device_class) == Gres(CPU)
    ]
    # Their claim would be one, and the driver gives a claim to one container.
    shared = ("CPUs by extended resource in several containers",) if len(cpu_users) > 1 else ()
    return replace(
        pod,
        needs=replace(pod.needs, requests=tuple(sorted(requests.items()))),
        size=(pod.size + Size(gpus=added.gpus)) | Size(table.measure(requests)[0].cpus),
        gres=merged((*pod.gres, *gres)),
        unsupported=(
            *pod.unsupported,
            *shared,
            *_oversized(pod, claims),
            *_unsupported(claims, classes, stock, table),
        ),
        hindrance=" ".join((*_claim_hindrances(pod, stock), *absent)),
    )


def equipped(pod: Pod, stock: Stock, table: GresTable) -> Pod:
    if pod.uses_devices:
        pod = _with_devices(pod, stock, table)
    if pod.volume_claims and pod.node is None:
        footing = footing_of(pod, stock)
        pod = replace(
            pod,
            needs=replace(
                pod.needs,
                volumes=frozenset(footing.selectors),
                volume_requests=tuple(footing.volume_requests.values()),
            ),
            hindrance=" ".join((pod.hindrance, *footing.hindrances)).strip(),
            unbound_claims=tuple(footing.volume_requests),
            provisioning=tuple(footing.provisioning),
        )
    return pod

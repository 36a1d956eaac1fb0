"""Fills in what a pod's claims add to its needs."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace

from bridge.formats.names import DEVICE_CLASS_PREFIX
from bridge.model.devices import DeviceClaim, Devices
from bridge.model.gres import CPU, GresTable, merged
from bridge.model.pod import Pod
from bridge.model.reasons import claims as problems
from bridge.model.reasons.base import ClaimProblem
from bridge.model.reasons.claims import DEVICE_CLAIM, DEVICE_CLASS
from bridge.model.resources import Gres, Size
from bridge.model.storage import Storage
from bridge.placement.volumes import volumes_of

_MAX_CLAIM_DEVICES = 32  # Kubernetes' AllocationResultsMaxSize


def claims_of(pod: Pod, devices: Devices) -> list[DeviceClaim]:
    """Those that exist, the one for its extended resources included."""
    found = [devices.claim(pod.namespace, name) for name in pod.device_claims if name]
    extended = devices.claim(pod.namespace, pod.extended_claim) if pod.device_uses else None
    return [*filter(None, found), *([extended] if extended and extended.owner == pod.uid else [])]


def _claim_problems(pod: Pod, devices: Devices) -> Iterator[ClaimProblem]:
    for name in (*pod.device_claims, *([pod.extended_claim] if pod.device_uses else [])):
        claim, ours = devices.claim(pod.namespace, name or ""), name == pod.extended_claim
        if name is None:
            yield problems.NotCreatedYet()
        elif claim is None:
            yield from [] if ours else [problems.Missing(DEVICE_CLAIM, name)]
        elif claim.deleting:
            yield problems.BeingDeleted(DEVICE_CLAIM, name)
        elif ours and claim.owner != pod.uid:
            yield problems.NotOwned(DEVICE_CLAIM, name)
        elif claim.devices is not None and pod.uid not in claim.reserved_for:
            yield problems.InUse(DEVICE_CLAIM, name)


def _unsupported(
    claims: Iterable[DeviceClaim], classes: Iterable[str], devices: Devices, table: GresTable
) -> Iterator[str]:
    for claim in claims:
        yield from (f"{field} in the ResourceClaim {claim.name}" for field in claim.unsupported)
    for name in classes:
        if table.find(DEVICE_CLASS_PREFIX + name) is None:
            yield f"the DeviceClass {name}, which is not in the admin's `gres` table"
        elif (found := devices.device_class(name)) and found.tests is None:
            yield f"the DeviceClass {name}, whose selectors are more than tests of equality"


def _oversized(pod: Pod, claims: Iterable[DeviceClaim]) -> Iterator[str]:
    by_claim = {f"the ResourceClaim {claim.name}": claim.requests for claim in claims}
    by_claim["the claim for its extended resources"] = (*{use.request for use in pod.device_uses},)
    for name, requests in by_claim.items():
        if (count := sum(request.count for request in requests)) > _MAX_CLAIM_DEVICES:
            yield f"{count} devices in {name}, since a claim holds at most {_MAX_CLAIM_DEVICES}"


def _with_devices(pod: Pod, devices: Devices, table: GresTable) -> Pod:
    if devices.error:
        return replace(pod, claim_problems=(problems.DevicesUnreadable(devices.error),))
    claims = [claim for claim in claims_of(pod, devices) if claim.name in pod.device_claims]
    claimed: Counter[str] = Counter()
    for request in (request for claim in claims for request in claim.requests):
        claimed[DEVICE_CLASS_PREFIX + request.device_class] += request.count
    requests = Counter(dict(pod.needs.requests)) + claimed
    classes = [
        r.removeprefix(DEVICE_CLASS_PREFIX) for r in requests if r.startswith(DEVICE_CLASS_PREFIX)
    ]
    absent = (problems.Missing(DEVICE_CLASS, c) for c in classes if not devices.device_class(c))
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
            *_unsupported(claims, classes, devices, table),
        ),
        claim_problems=(*_claim_problems(pod, devices), *absent),
    )


def with_claims(pod: Pod, storage: Storage, devices: Devices, table: GresTable) -> Pod:
    if pod.uses_devices:
        pod = _with_devices(pod, devices, table)
    if pod.volume_claims and pod.node is None:
        found = volumes_of(pod, storage)
        requests = tuple(found.requests.values())
        pod = replace(
            pod,
            needs=replace(pod.needs, volumes=frozenset(found.selectors), volume_requests=requests),
            claim_problems=(*pod.claim_problems, *found.problems),
            unbound_claims=tuple(found.requests),
            provisioning=tuple(found.provisioning),
        )
    return pod

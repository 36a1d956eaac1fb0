"""Fills in what a pod's claims add to its needs."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from bridge.formats.names import DEVICE_CLASS_PREFIX
from bridge.model.devices import (
    MAX_CLAIM_DEVICES,
    ClaimSpec,
    DeviceClaim,
    DeviceRequest,
    Devices,
    combination_digest,
)
from bridge.model.gres import GresTable, merged
from bridge.model.pod import Pod
from bridge.model.reasons import claims as problems
from bridge.model.reasons.base import ClaimProblem
from bridge.model.reasons.claims import DEVICE_CLAIM, DEVICE_CLASS
from bridge.model.resources import Size
from bridge.model.storage import Storage
from bridge.placement.device_choices import (
    DeviceChoices,
    combinations,
    count_combinations,
    first_combination,
)
from bridge.placement.devices import gres_of, is_of_cpus
from bridge.placement.extended_resources import with_extended_resources
from bridge.placement.volumes import volumes_of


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


def _selector_problems(
    claims: Iterable[DeviceClaim], classes: Iterable[str], devices: Devices
) -> Iterator[ClaimProblem]:
    for claim in claims:
        for selectors in dict.fromkeys(each.selectors for each in claim.requests if each.selectors):
            if (selection := devices.selections.get(selectors)) is None:
                yield problems.SelectorsPending()
            elif selection.failure:
                yield problems.BadSelector(DEVICE_CLAIM, claim.name, selection.failure)
    for name in classes:
        if (found := devices.device_class(name)) is None:
            yield problems.Missing(DEVICE_CLASS, name)
        elif selection := devices.selections.get(found.selectors):
            errors = () if selection.matches else selection.errors.values()
            if error := selection.failure or next(iter(errors), None):
                yield problems.BadSelector(DEVICE_CLASS, name, error)


def _unsupported(
    claims: Sequence[DeviceClaim], specs: Sequence[ClaimSpec], devices: Devices, table: GresTable
) -> Iterator[str]:
    for claim in claims:
        yield from (f"{field} in the ResourceClaim {claim.name}" for field in claim.unsupported)
    for name in dict.fromkeys(each.device_class for spec in specs for each in spec.requests):
        if gres_of(name, devices, table) is None:
            yield f"the DeviceClass {name}, which is not in the admin's `gres` table"
    for spec in specs:
        requests = [several[0] for several in spec.alternatives]
        if spec.extended and devices.cpu_groups:  # a group is one device, however many CPUs it has
            requests = [r for r in requests if not is_of_cpus(r, devices, table)]
        if (count := sum(each.count for each in requests)) > MAX_CLAIM_DEVICES:
            name = f"the ResourceClaim {spec.name}"
            name = "the claim for its extended resources" if spec.extended else name
            yield f"{count} devices in {name}, since a claim holds at most {MAX_CLAIM_DEVICES}"


def _too_large_to_search(specs: Sequence[ClaimSpec]) -> Iterator[str]:
    """Each node is searched for each distinct pod, in the loop that serves all pods."""
    sizes = (
        (sum(len(each.requests) for each in specs), 16, "requests and subrequests"),
        (sum(len(each.constraints) for each in specs), 8, "constraints"),
        (count_combinations(specs), 16, "combinations of classes and counts under firstAvailable"),
    )
    if not all(each.is_plain for each in specs):
        yield from (f"claims with more than {most} {what}" for n, most, what in sizes if n > most)


def _spec(claim: DeviceClaim, devices: Devices, table: GresTable) -> ClaimSpec:
    """It leaves out each subrequest that cannot be used, or is unlike the one that has devices."""
    kept: list[DeviceRequest] = []
    for several in ClaimSpec(claim.name, claim.requests).alternatives:
        served = {(each.device_class, each.count) for each in several if each.name in claim.served}
        kept += (
            [each for each in several if (each.device_class, each.count) in served]
            or [each for each in several if gres_of(each.device_class, devices, table)]
            or several[:1]
        )
    selected = (
        replace(each, selection=devices.selections.get(each.selectors)) if each.selectors else each
        for each in kept
    )
    return ClaimSpec(claim.name, tuple(selected), claim.constraints)


def combinations_of(pod: Pod, devices: Devices, table: GresTable) -> tuple[str, ...]:
    """The digests of the combinations of subrequests that a pod can choose from, if several."""
    claims = (claim for claim in claims_of(pod, devices) if claim.name in pod.device_claims)
    specs = [_spec(claim, devices, table) for claim in claims]
    if count_combinations(specs) == 1 or any(_too_large_to_search(specs)):
        return ()
    return tuple(map(combination_digest, combinations(specs)))


def extended_spec(pod: Pod) -> ClaimSpec:
    requests = dict.fromkeys(use.request for use in pod.device_uses if use.request.count)
    return ClaimSpec(pod.extended_claim, tuple(requests), extended=True)


def _with_amounts(pod: Pod, specs: Iterable[ClaimSpec], devices: Devices, table: GresTable) -> Pod:
    """Counts the claims' devices in place of the extended resources that they provide."""
    requests, claimed = Counter(dict(pod.needs.requests)), Counter[str]()
    replaced = {name: requests.pop(name, 0) for name in {use.resource for use in pod.device_uses}}
    for request, *_ in (several for spec in specs for several in spec.alternatives):
        claimed[DEVICE_CLASS_PREFIX + devices.counted_as(request.device_class)] += request.count
    requests += claimed
    (before, old_gres), (after, gres) = table.measure(replaced), table.measure(claimed)
    return replace(
        pod,
        needs=replace(pod.needs, requests=tuple(sorted(requests.items()))),
        size=(pod.size + Size(gpus=after.gpus - before.gpus)) | Size(after.cpus),
        gres=merged((*pod.gres, *(replace(each, count=-each.count) for each in old_gres), *gres)),
    )


def _with_devices(pod: Pod, devices: Devices, table: GresTable, choices: DeviceChoices) -> Pod:
    if devices.error:
        return replace(pod, claim_problems=(problems.DevicesUnreadable(devices.error),))
    claims = [claim for claim in claims_of(pod, devices) if claim.name in pod.device_claims]
    specs = tuple(_spec(claim, devices, table) for claim in claims)
    if unsupported := [*_too_large_to_search(specs)]:
        specs = first_combination(specs)
    elif count_combinations(specs) > 1:
        specs = choices.first_available(pod.needs, specs, pod.subrequests)
    specs += (extended_spec(pod),) if pod.device_uses else ()
    requests = [each for spec in specs for each in spec.requests]
    cpu_users = {u.container for u in pod.device_uses if is_of_cpus(u.request, devices, table)}
    if len(cpu_users) > 1:  # their claim would be one, and the driver gives it to one container
        unsupported.append("CPUs by extended resource in several containers")
    grouped = devices.cpu_groups and any(is_of_cpus(each, devices, table) for each in requests)
    if not unsupported and (grouped or not all(each.is_plain for each in specs)):
        pod = replace(pod, needs=replace(pod.needs, device_claims=specs))
    classes = dict.fromkeys(each.device_class for each in requests)
    return replace(
        _with_amounts(pod, specs, devices, table),
        unsupported=(*pod.unsupported, *unsupported, *_unsupported(claims, specs, devices, table)),
        claim_problems=(
            *_claim_problems(pod, devices),
            *dict.fromkeys(_selector_problems(claims, classes, devices)),
        ),
    )


def with_claims(
    pod: Pod,
    storage: Storage,
    devices: Devices,
    table: GresTable,
    choices: DeviceChoices | None = None,
) -> Pod:
    choices = choices or DeviceChoices((), devices)
    pod = with_extended_resources(pod, devices, table, choices)
    if pod.device_claims or pod.device_uses:
        pod = _with_devices(pod, devices, table, choices)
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

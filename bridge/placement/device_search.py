"""Finds devices of one node for a pod's claims, under their selectors and constraints."""

import functools
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence

from bridge.model.devices import ClaimSpec, Device, DeviceRequest
from bridge.model.reasons import rejections
from bridge.model.reasons.base import Rejection

_MAX_STEPS = 256

Picked = list[tuple[DeviceRequest, Device]]  # for one claim
Offer = Callable[[DeviceRequest], Sequence[Device]]  # the devices of its class that it may have

# The search knows devices, constraints and values only by number, so alike nodes share an answer.
_Alternative = tuple[int, tuple[int, ...], tuple[int, ...]]  # count, devices and constraints
_Requests = tuple[tuple[_Alternative, ...], ...]
_Values = tuple[tuple[int | None, ...], ...]  # of each constraint's attribute, on each device
_Choice = tuple[int, Sequence[int]]  # which alternative, and the devices that it may take
_Answer = tuple[list[int], dict[int, int]]  # each request's alternative, and each device's request


def _take(at: int, choices: Sequence[_Choice], owners: dict[int, int], seen: set[int]) -> bool:
    """Gives a request one more device, if need be by moving another request to a different one."""
    seen.add(at)
    for device in sorted(choices[at][1], key=owners.__contains__):
        other = owners.get(device)
        if other is None or (other not in seen and _take(other, choices, owners, seen)):
            owners[device] = at
            return True
    return False


def _options(
    alternatives: Sequence[_Alternative], values: _Values, fixed: dict[int, int]
) -> Iterator[tuple[_Choice, int, dict[int, int]]]:
    """The ways to serve a request, with the count and the constraints' values for each."""
    for number, (count, devices, constraints) in enumerate(alternatives):
        alike = defaultdict(list)
        for device in devices:
            own = [(each, v) for each in constraints if (v := values[each][device]) is not None]
            if len(own) == len(constraints) and all(fixed.get(c, v) == v for c, v in own):
                alike[tuple(own)].append(device)
        for key, group in alike.items():
            if len(group) >= count:
                yield (number, group), count, fixed | dict(key)


@functools.lru_cache(maxsize=1024)
def _search(requests: _Requests, values: _Values) -> _Answer | Rejection:
    steps = 0

    def extend(
        choices: list[_Choice], owners: dict[int, int], fixed: dict[int, int]
    ) -> _Answer | None:
        nonlocal steps
        if (at := len(choices)) == len(requests):
            return [number for number, _ in choices], owners
        for choice, count, now_fixed in _options(requests[at], values, fixed):
            if (steps := steps + 1) > _MAX_STEPS:
                break
            more, taken = [*choices, choice], dict(owners)
            served = all(_take(at, more, taken, set()) for _ in range(count))
            if served and (answer := extend(more, taken, now_fixed)):
                return answer
        return None

    if answer := extend([], {}, {}):
        return answer
    if steps > _MAX_STEPS:
        return rejections.DeviceSearchTooLong(_MAX_STEPS)
    return rejections.NoMatchingDevices()


def _values(devices: Sequence[Device], attribute: str) -> tuple[int | None, ...]:
    numbers: dict[object, int] = {}
    found = (device.attributes.get(attribute) for device in devices)
    return tuple(
        None if each is None else numbers.setdefault((type(each), each), len(numbers))
        for each in found
    )


def _numbered(claims: Sequence[ClaimSpec], offer: Offer) -> tuple[list[Device], _Requests, _Values]:
    numbers: dict[Device, int] = {}
    constraints = [(at, each) for at, claim in enumerate(claims) for each in claim.constraints]

    def alternative(claim: int, request: DeviceRequest) -> _Alternative:
        matching = (numbers.setdefault(d, len(numbers)) for d in offer(request) if request.takes(d))
        covering = (n for n, (at, c) in enumerate(constraints) if at == claim and c.covers(request))
        return request.count, tuple(matching), tuple(covering)

    requests = tuple(
        tuple(alternative(at, each) for each in several)
        for at, claim in enumerate(claims)
        for several in claim.alternatives
    )
    devices = list(numbers)
    values = {name: _values(devices, name) for name in {c.attribute for _, c in constraints}}
    return devices, requests, tuple(values[each.attribute] for _, each in constraints)


def search_key(claims: Sequence[ClaimSpec], offer: Offer) -> Hashable:
    """Nodes with equal keys can serve the same of these claims' subrequests."""
    return _numbered(claims, offer)[1:]


def pick_devices(claims: Sequence[ClaimSpec], offer: Offer) -> list[Picked] | Rejection:
    """The devices for each claim. Earlier subrequests and earlier devices are preferred."""
    requests = [(at, each) for at, claim in enumerate(claims) for each in claim.alternatives]
    devices, numbered, values = _numbered(claims, offer)
    answer = _search(numbered, values)
    if isinstance(answer, Rejection):
        return answer
    chosen, owners = answer
    picked: list[Picked] = [[] for _ in claims]
    for at, device in sorted((at, device) for device, at in owners.items()):
        claim, several = requests[at]
        picked[claim].append((several[chosen[at]], devices[device]))
    return picked

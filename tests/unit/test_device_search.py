"""The search for devices, against trying every possibility."""

from itertools import combinations, product

from hypothesis import given
from hypothesis import strategies as st

from bridge.model.devices import ClaimSpec, Device, DeviceRequest, MatchAttribute, Selection
from bridge.model.reasons import rejections
from bridge.placement.device_search import pick_devices

VALUES = st.lists(st.sampled_from([None, 0, 1, "1", True]), min_size=1, max_size=5)
SUBREQUESTS = st.lists(
    st.tuples(st.integers(1, 2), st.frozensets(st.sampled_from("01234"), min_size=2)),
    min_size=1,
    max_size=2,
)
COVERED = st.lists(st.frozensets(st.sampled_from(["r0", "r1", "r0/s1", "r2/s0"])), max_size=2)


def is_valid(claim, pairs):
    def agree(constraint):
        values = {repr(d.attributes.get("d/a")) for r, d in pairs if constraint.covers(r)}
        return len(values) <= 1 and "None" not in values

    distinct = len({device for _, device in pairs}) == len(pairs)
    return distinct and all(r.takes(d) for r, d in pairs) and all(map(agree, claim.constraints))


@given(VALUES, st.lists(SUBREQUESTS, min_size=1, max_size=3), COVERED)
def test_it_finds_devices_exactly_when_there_are_some(values, requests, covered):
    devices = [
        Device("d", "p", str(n), {} if value is None else {"d/a": value}, properties=str(n))
        for n, value in enumerate(values)
    ]
    listed = (
        DeviceRequest(f"r{at}/s{n}", "class", count, selection=Selection(matches))
        for at, several in enumerate(requests)
        for n, (count, matches) in enumerate(several)
    )
    claim = ClaimSpec("c", tuple(listed), tuple(MatchAttribute("d/a", each) for each in covered))
    ways = (
        [[(r, d) for d in some] for r in several for some in combinations(devices, r.count)]
        for several in claim.alternatives
    )
    every = ([pair for pairs in way for pair in pairs] for way in product(*ways))
    valid = [pairs for pairs in every if is_valid(claim, pairs)]

    picked = pick_devices([claim], lambda _: devices)

    if valid:
        assert {*picked[0]} in [*map(set, valid)]
        assert picked[0][0][0] == valid[0][0][0]  # the first subrequest that can be served
    else:
        assert picked == rejections.NoMatchingDevices()


def test_a_search_that_would_take_for_ever_is_given_up():
    devices = [Device("d", "p", str(n), {"d/a": n}) for n in range(31)]
    requests = tuple(DeviceRequest(f"r{n}", "class", 1) for n in range(32))
    constraints = tuple(MatchAttribute("d/a", frozenset([each.name])) for each in requests)

    picked = pick_devices([ClaimSpec("c", requests, constraints)], lambda _: devices)

    assert isinstance(picked, rejections.DeviceSearchTooLong)

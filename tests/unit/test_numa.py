"""How devices' NUMA nodes are read, and how they choose among the devices of a job."""

import pytest

from bridge.model.devices import ClaimSpec, DeviceRequest
from bridge.placement.numa import pick_aligned
from tests.unit.dra import device, resource_slice

NUMA = "resource.kubernetes.io/numaNode"


@pytest.mark.parametrize(
    ("typed", "number"),
    [
        ({"int": 0}, 0),
        ({"ints": [5, 4, 6]}, 5),
        ({"int": -1}, None),
        ({"ints": []}, None),
        ({"string": "1"}, None),
    ],
)
def test_the_numa_node_is_a_number_or_the_first_of_a_list(typed, number):
    (found,) = resource_slice("n", [{"name": "d", "attributes": {NUMA: typed}}]).devices

    assert found.numa_node == number


def picked(requests, **classes):
    offers = {
        name: resource_slice(
            "n", [device(f"{name}{at}", **{NUMA: number}) for at, number in enumerate(numbers)]
        ).devices
        for name, numbers in classes.items()
    }
    claim = ClaimSpec("c", tuple(DeviceRequest(*each) for each in requests))
    (pairs,) = pick_aligned([claim], lambda request: offers[request.device_class])
    return [each.name for _, each in pairs]


def test_a_device_of_no_numa_node_goes_with_any():
    requests = [("a", "gpu", 2), ("b", "nic", 1)]

    assert picked(requests, gpu=[0, 1, 1], nic=[-1]) == ["gpu1", "gpu2", "nic0"]


def test_the_first_subrequest_wins_over_an_aligned_one():
    requests = [("a", "gpu", 1), ("b/fast", "nic", 1), ("b/slow", "eth", 1)]

    assert picked(requests, gpu=[0], nic=[1], eth=[0]) == ["gpu0", "nic0"]

"""The size of the job that stands for other schedulers' pods."""

import pytest

from bridge.model.gres import DEFAULT_TABLE
from bridge.model.inventory import Machine
from bridge.model.node import Node
from bridge.model.pod import Needs, Pod
from bridge.model.quantity import MIB
from bridge.model.resources import Size
from bridge.placement.foreign_pod_usage import FreeCapacity, Task

WHOLE = Size(32, 64000, 4)


def pod(cpu=1000, memory_mib=0, gpus=0):
    requests = {"cpu": cpu, "memory": memory_mib * MIB, "nvidia.com/gpu": gpus}
    needs = Needs(requests=tuple(pair for pair in requests.items() if pair[1]))
    size = Size(-(-cpu // 1000), memory_mib, gpus)
    return Pod(namespace="n", name="p", uid="u", needs=needs, size=size)


def remainder(*foreign, threads=1, pods=110):
    allocatable = {"cpu": 32000, "memory": 64000 * MIB, "nvidia.com/gpu": 4, "pods": pods}
    machine = Machine("n", frozenset("p"), WHOLE, external=True, threads=threads)
    return FreeCapacity.of(
        machine, Node(name="n", uid="u", allocatable=allocatable), foreign, DEFAULT_TABLE
    )


@pytest.mark.parametrize(
    ("left", "ours", "places"),
    [
        (remainder(), pod(), None),
        (remainder(pod(10000)), pod(), 22),
        (remainder(pod(10000)), pod(100), None),  # Slurm runs out of cores first
        (remainder(pod(10000), threads=2), pod(), None),
        (remainder(pod(100, 40000)), pod(1000, 8000), 3),
        (remainder(pod(100, gpus=3)), pod(gpus=1), 1),
        (remainder(pod(100), pods=20), pod(100), 19),
    ],
)
def test_where_slurm_would_grant_too_many(left, ours, places):
    assert left.places(Task.of(ours.size.granted, ours)) == places


@pytest.mark.parametrize(
    ("left", "ours", "free", "size"),
    [
        (remainder(), 0, WHOLE, None),
        (remainder(pod(2500, 300, 1)), 0, WHOLE, Size(3, 300, 1)),
        (remainder(pod(2500), threads=2), 0, WHOLE, Size(4, 1)),
        (remainder(pod(0, 9000)), 0, WHOLE, Size(1, 9000)),
        (remainder(pod(10000)), 0, Size(4, 64000), Size(4, 1)),  # native jobs have the rest
        (remainder(pod(10000)), 0, Size(0, 64000), None),
        (remainder(pods=20), 9, WHOLE, None),
        (remainder(pods=20), 10, WHOLE, Size(12, 1)),
    ],
)
def test_the_size_of_the_job(left, ours, free, size):
    assert left.job_size([pod()] * ours, free) == size


@pytest.mark.parametrize(
    ("left", "ours", "size"),
    [
        (remainder(pod(30100)), pod(1500), Size(30, 1)),
        (remainder(pod(31500)), pod(400), Size(31, 1)),
        (remainder(pod(31000), threads=2), pod(), Size(30, 1)),
        (remainder(pod(100)), pod(), Size(1, 1)),
    ],
)
def test_it_leaves_slurm_room_for_each_pod_that_fits(left, ours, size):
    assert left.job_size([], WHOLE, Task.of(ours.size.granted, ours)) == size

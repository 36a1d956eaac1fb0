"""A pod's CPUs, GPU and NIC come from one NUMA node. The tests act as the drivers."""

import pytest

from tests.e2e.harness.waiting import until
from tests.e2e.test_device_claims import allocation
from tests.e2e.test_device_claims import driver as driver
from tests.e2e.test_devices import BY_CLASS, CPU
from tests.unit.dra import GPU, device

NIC = "dra.net"
NUMA = "resource.kubernetes.io/numaNode"
# CPUs 0 to 4 are in NUMA node 0, and 5 to 8 in the other, so Slurm's even sockets leave one out.
HOME = {f"cpu-{n}": n // 5 for n in range(9)} | {f"gpu-{n}": n % 2 for n in range(4)}
HOME |= {"nic-0": 1, "nic-1": 0}


@pytest.fixture
def node(slurm_conf, bridge, slurm, labelled_node, driver):
    slurm_conf("GresTypes=gpu,nic")
    node = labelled_node(cpu="9")
    listed = {
        CPU: [
            device(f"cpu-{n}", socketID=0, coreID=n, cpuID=n, numaNodeID=HOME[f"cpu-{n}"])
            for n in range(9)
        ],
        GPU: [device(name, **{NUMA: HOME[name]}) for name in HOME if "gpu" in name],
        NIC: [device(name, numaNode=HOME[name]) for name in HOME if "nic" in name],
    }
    for name, devices in listed.items():
        driver.device_class(name, f"device.driver == '{name}'")
        driver.publish(node, devices, name)
    bridge.start(gres=f"{BY_CLASS}{NIC}=nic")
    registered = until(lambda: slurm.node(node))
    assert (registered["sockets"], registered["cores"]) == (2, 4)
    return node


def started(pods, name, cpus, gpus, nics, **options):
    counts = {BY_CLASS + CPU: cpus, BY_CLASS + GPU: gpus, BY_CLASS + NIC: nics}
    limits = {"memory": "32Mi", **{key: count for key, count in counts.items() if count}}
    pod = pods.create(name, resources={"limits": limits}, **options)
    found = [each["device"] for each in allocation(pod)["results"]]
    assert len(found) == cpus + gpus + nics
    return pod, found


def homes(devices):
    return {HOME[each] for each in devices}


def test_slurm_picks_devices_of_one_numa_node(node, pods, slurm, lab):
    first, one = started(pods, "first", 3, 1, 1)
    lab.daemons["slurmctld"].restart()
    _, other = started(pods, "second", 3, 2, 1)

    assert sorted(map(list, (homes(one), homes(other)))) == [[0], [1]], (one, other)
    assert first.untouched()
    assert slurm.state(first.job_id()) == "RUNNING"

    # What is left is in different NUMA nodes, and a pod does not wait for better.
    _, rest = started(pods, "third", 2, 1, 0)
    assert homes(rest) == {0, 1}
    assert len({*one, *other, *rest}) == 14


def test_a_pod_that_has_the_whole_node_claims_devices_of_one_numa_node(node, pods):
    _, found = started(pods, "whole", 2, 2, 1, job={"exclusive": "true"})

    assert homes(found) == {0}


def test_a_gpu_is_used_although_its_numa_node_has_no_free_core(node, pods):
    _, first = started(pods, "first", 4, 1, 0)
    _, second = started(pods, "second", 1, 2, 0)
    _, third = started(pods, "third", 3, 1, 2)

    assert [len(homes(each)) for each in (first, second, third)] == [1, 1, 2]


def test_a_pod_may_have_more_cores_than_its_gpus_numa_node(node, pods):
    _, found = started(pods, "wide", 8, 1, 1)

    assert {*found} >= {f"cpu-{n}" for n in (0, 1, 2, 3, 5, 6, 7, 8)}

from dataclasses import replace

import pytest

from bridge.model.errors import InvalidRequestError
from bridge.model.policy import Policy
from bridge.model.resources import Gres, Size
from bridge.workloads.annotations import Options, read_options
from bridge.workloads.request import read_group_spec, sharing, size_warnings
from tests.unit.samples import asking, inventory, machine, pod, request

SIDECAR = {"restartPolicy": "Always"}


def cpu(count, **container):
    return asking({"cpu": count}, **container)


def build(of, known=None, **policy):
    order = read_group_spec([of], of.path, Policy(**policy), known or inventory())
    return replace(order.request, annotation_hash=None)


@pytest.mark.parametrize(
    ("spec", "cpus"),
    [
        ({"containers": [cpu("600m"), cpu("600m")]}, 2),
        ({"containers": [asking({"cpu": "1"}, {"cpu": "3"})]}, 3),
        ({"containers": [cpu("2")], "initContainers": [cpu("5"), cpu("4")]}, 5),
        ({"containers": [cpu("2")], "initContainers": [cpu("1", **SIDECAR)]}, 3),
        ({"containers": [cpu("1")], "initContainers": [cpu("2", **SIDECAR), cpu("4")]}, 6),
        ({"containers": [cpu("1")], "initContainers": [cpu("4"), cpu("2", **SIDECAR)]}, 4),
        ({"containers": [cpu("2")], "overhead": {"cpu": "250m"}}, 3),
        ({"containers": [cpu("1")], **cpu("6"), "overhead": {"cpu": "1"}}, 7),
    ],
)
def test_a_pods_size_follows_kubernetes_rules(spec, cpus):
    assert pod(spec=spec).size == Size(cpus)


def test_memory_rounds_up_and_both_vendors_gpus_count():
    limits = {"memory": "1048577", "nvidia.com/gpu": "2", "amd.com/gpu": "1"}
    assert pod(spec={"containers": [asking(limits=limits)]}).size == Size(0, 2, 3)


def test_a_pod_with_no_request_gets_one_cpu_and_the_default_memory():
    assert build(pod(), default_memory_mib=99) == request(memory_mib=99)


def test_an_annotation_cannot_understate_a_pod():
    big = pod(job={"cpu-per-task": "1", "mem-per-node": "1Gi"}, size=Size(3, 2048))
    assert build(big).size == Size(3, 2048)
    assert len(size_warnings(big, read_options(big.annotations))) == 2
    with pytest.raises(InvalidRequestError, match=r"has 2 GPUs, but .* asks Slurm for 1"):
        build(pod(job={"gres": "gpu:1"}, gres=(Gres("gpu", count=2),)))


@pytest.mark.parametrize(
    ("annotation", "gres"),
    [("", "gres/gpu:2"), ("gpu:a100:2", "gres/gpu:a100:2"), ("nic:1", "gres/gpu:2,gres/nic:1")],
)
def test_gres_joins_the_pods_gpus(annotation, gres):
    assert build(pod(job={"gres": annotation}, gres=(Gres("gpu", count=2),))) == request(
        gres=gres, gpus=2
    )


def test_max_nodes_must_reach_min_nodes():
    with pytest.raises(InvalidRequestError, match="less than min-nodes"):
        build(pod(job={"min-nodes": "3", "max-nodes": "2"}))


def test_the_default_partition():
    several = machine(partitions=("a", "b", "slurm-bridge"))
    with_default = inventory(several, default_partition="a")
    assert build(pod(), with_default, partition="b").partition == "b"
    assert build(pod(), with_default).partition == "a"
    assert build(pod(), with_default, allowed_partitions=("b",)).partition == "b"
    assert build(pod(), inventory(several)).partition == "slurm-bridge"
    with pytest.raises(InvalidRequestError, match="No partition is chosen"):
        build(pod(), inventory(machine(partitions="ab")))


def test_each_partition_of_a_list_must_be_allowed():
    with pytest.raises(InvalidRequestError, match=r"b is not in .*allowedPartitions.*can use: a\."):
        build(
            pod(job={"partition": "a,b"}),
            inventory(machine(partitions="ab")),
            allowed_partitions=("a",),
        )


@pytest.mark.parametrize(
    ("hybrid", "annotation", "setting", "label", "mcs", "expected"),
    [
        (False, None, None, None, False, "any"),
        (True, None, None, None, True, "node"),
        (True, None, None, "k8s", True, "label"),
        (True, None, None, "k8s", False, "node"),
        (True, None, None, "k8s", None, "node"),
        (True, None, False, "k8s", None, "label"),
        (True, False, True, None, False, "any"),
        (False, True, False, None, False, "node"),
    ],
)
def test_sharing(hybrid, annotation, setting, label, mcs, expected):
    machines = [machine(), machine("n2", external=not hybrid)]
    policy = Policy(exclusive=setting, mcs_label=label)
    assert sharing(Options(exclusive=annotation), policy, inventory(mcs=mcs), machines) == expected

"""Fractions of a GPU, as Slurm's shards."""

from dataclasses import replace

import pytest

from bridge.config import Settings
from bridge.k8s import decode
from bridge.model.errors import InvalidRequestError
from bridge.model.inventory import Capabilities
from bridge.model.resources import Gres
from bridge.model.storage import Storage
from bridge.placement.cluster import ClusterSnapshot
from bridge.placement.external_nodes import definition_of
from bridge.reconcile.planning import plan_request
from bridge.slurmrest import gres
from bridge.workloads.request import read_group_spec
from tests.unit.samples import asking, inventory, machine, node, raw_pod
from tests.unit.test_nodes import labelled_node

SHARED, WHOLE = "nvidia.com/gpu.shared", "nvidia.com/gpu"
POLICY = Settings(gres={SHARED: "Shard"}).policy


def pod(name="p", **amounts):
    return decode.pod(raw_pod(name, containers=[asking(amounts, amounts)]), POLICY.gres)


def test_a_replica_is_a_shard_and_no_gpu():
    request = read_group_spec([pod(**{SHARED: "2"})], "p", POLICY, inventory()).request
    assert (request.gres, request.gpus) == ("gres/shard:2", 0)


def test_a_pod_cannot_have_both_shards_and_whole_gpus():
    with pytest.raises(InvalidRequestError, match="both whole GPUs and shards"):
        read_group_spec([pod(**{SHARED: "1", WHOLE: "1"})], "p", POLICY, inventory())


def test_a_gang_with_both_has_a_component_for_each():
    devices = (Gres("gpu", count=2), Gres("shard", count=4))
    machines = [replace(machine(name), gres=devices) for name in ("n1", "n2")]
    nodes = [
        node(m.name, allocatable={**node().allocatable, SHARED: 4, WHOLE: 2}) for m in machines
    ]
    known = inventory(*machines, capabilities=Capabilities(heterogeneous=True))
    members, cluster = (
        [pod("a", **{SHARED: "1"}), pod("b", **{WHOLE: "1"})],
        ClusterSnapshot(known, nodes, POLICY),
    )
    spec = read_group_spec(members, "gang", POLICY, known)
    request = plan_request(spec, members, cluster, Storage(), POLICY)
    assert [each.gres for each in request.components] == ["gres/shard:1", "gres/gpu:1"]


def test_a_registered_nodes_shards_are_on_a_gpu_that_comes_first():
    kube_node = labelled_node(allocatable={**node().allocatable, SHARED: 2000, WHOLE: 2})
    assert definition_of(kube_node, [], {}, POLICY, inventory()).gres == (
        Gres("gpu", "shared", 1), Gres("gpu", "nvidia", 2), Gres("shard", "nvidia", 2000),
    )  # fmt: skip


def test_slurms_list_of_shards_in_use():
    used = "gpu:a100:1(IDX:0),shard:a100:8(-/5,5/5,3/5,0/5)"
    assert gres.parse(used) == (Gres("gpu", "a100", 1), Gres("shard", "a100", 8))
    assert gres.indexes(used) == {("gpu", 0)}

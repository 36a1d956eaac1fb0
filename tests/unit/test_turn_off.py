"""Whether a node is safe to turn off."""

from dataclasses import replace

import pytest

from bridge.client.turn_off import answer
from bridge.k8s import decode
from bridge.model.command_queries import Occupancy
from bridge.model.inventory import MachineStatus
from bridge.model.resources import Size
from bridge.slurmrest.api import wire
from bridge.slurmrest.nodes import node_mapping
from bridge.slurmrest.nodes.snapshot import is_usable_or_planned
from tests.unit.samples import machine, node, pod

KEY = "slurm-bridge/safe-to-turn-off"


def in_slurm(*, busy=False, **fields):
    status = MachineStatus(state="", busy=busy)
    return Occupancy(replace(machine(external=False), **fields), status, False, Size(), ())


def foreign(kind, version="apps/v1"):
    owner = {"apiVersion": version, "kind": kind, "name": "o", "uid": "o", "controller": True}
    meta = {"name": "f", "namespace": "ns", "uid": "f", "resourceVersion": "1"}
    spec = {"containers": [{"name": "main"}]}
    return decode.foreign_pod({"metadata": {**meta, "ownerReferences": [owner]}, "spec": spec})


CORDONED, DRAINED = node(cordoned=True), in_slurm(unusable=True)


@pytest.mark.parametrize(
    ("kube_node", "occupancy", "pods", "expected"),
    [
        (CORDONED, DRAINED, {}, "yes"),
        (None, DRAINED, None, "yes"),
        (replace(CORDONED, tainted_by=None), None, {}, "yes"),
        (replace(CORDONED, tainted_by="slurm-bridge"), None, {}, None),
        (CORDONED, DRAINED, {CORDONED.name: [foreign("DaemonSet"), foreign("Node", "v1")]}, "yes"),
        (CORDONED, DRAINED, {CORDONED.name: [foreign("ReplicaSet")]}, "no: it still has 1 pod"),
        (CORDONED, in_slurm(external=True), {}, "yes"),
        (CORDONED, DRAINED, None, None),
        (node(), DRAINED, {}, "no: it is not cordoned"),
        (CORDONED, replace(DRAINED, used=Size(1)), {}, "no: a Slurm job holds it"),
        (CORDONED, in_slurm(), {}, "no: it is not drained in Slurm"),
        (CORDONED, DRAINED, {CORDONED.name: [pod()]}, "no: it still has 1 pod"),
        (
            node(cordoned=True, report={KEY: "yes"}),
            in_slurm(unusable=True, busy=True),
            {},
            "no: a Slurm job holds it",
        ),
    ],
)
def test_the_answer(kube_node, occupancy, pods, expected):
    assert answer(kube_node, occupancy, pods) == expected


def test_a_suspended_job_shows_only_in_the_nodes_state():
    suspended = wire.Node(name="n1", state=["MIXED", "DRAIN"], alloc_memory=100)
    assert node_mapping.status(suspended, "", Size()).busy


@pytest.mark.parametrize("flag", ["MAINTENANCE", "RESERVED", "DRAIN"])
def test_planned_hides_no_other_state(flag):
    assert is_usable_or_planned(wire.Node(name="n1", state=["IDLE", "PLANNED"]))
    assert not is_usable_or_planned(wire.Node(name="n1", state=["IDLE", "PLANNED", flag]))

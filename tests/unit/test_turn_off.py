"""Whether a node is safe to turn off."""

from dataclasses import replace

import pytest

from bridge.client.turn_off import answer
from bridge.model.command_queries import Occupancy
from bridge.model.inventory import MachineStatus
from bridge.model.resources import Size
from bridge.slurmrest.api import wire
from bridge.slurmrest.nodes.snapshot import is_usable_or_planned
from tests.unit.samples import machine, node, pod

KEY = "slurm-bridge/safe-to-turn-off"


def in_slurm(*, busy=False, **fields):
    status = MachineStatus(state="", busy=busy)
    return Occupancy(replace(machine(external=False), **fields), status, False, Size(), ())


CORDONED, DRAINED = node(cordoned=True), in_slurm(unusable=True)


@pytest.mark.parametrize(
    ("kube_node", "occupancy", "pods", "expected"),
    [
        (CORDONED, DRAINED, {}, "yes"),
        (None, DRAINED, None, "yes"),
        (CORDONED, None, {}, "yes"),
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


@pytest.mark.parametrize("flag", ["MAINTENANCE", "RESERVED", "DRAIN"])
def test_planned_hides_no_other_state(flag):
    assert is_usable_or_planned(wire.Node(name="n1", state=["IDLE", "PLANNED"]))
    assert not is_usable_or_planned(wire.Node(name="n1", state=["IDLE", "PLANNED", flag]))

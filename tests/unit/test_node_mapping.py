"""What the states of a node in Slurm mean to us."""

import pytest

from bridge.slurmrest.api import wire
from bridge.slurmrest.nodes import node_mapping


@pytest.mark.parametrize(
    ("state", "unusable", "sleeping"),
    [
        ("IDLE EXTERNAL", False, False),
        ("MIXED DRAIN", True, False),
        ("DOWN", True, False),
        ("ALLOCATED FAIL", True, False),
        ("IDLE POWER_DOWN", False, False),  # asked for, and not yet begun
        ("IDLE POWERING_DOWN", False, True),
        ("IDLE CLOUD POWERED_DOWN", False, True),
        ("ALLOCATED NOT_RESPONDING POWERING_UP", False, True),
        ("IDLE DRAIN POWERED_DOWN", True, True),
    ],
)
def test_a_node_that_saves_power_is_still_usable(state, unusable, sleeping):
    machine = node_mapping.machine(wire.Node(name="n1", state=state.split()), "mark")
    assert (machine.unusable, machine.sleeping) == (unusable, sleeping)

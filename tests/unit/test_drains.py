"""Power saving, flaps and old releases, in the decision to drain."""

from dataclasses import replace

import pytest

from bridge.model.inventory import Capabilities, MachineStatus
from bridge.model.policy import Policy
from bridge.model.resources import Size
from bridge.reconcile.nodes import decide as nodes
from bridge.reconcile.nodes.report import outdated_size
from bridge.slurmrest.api import wire
from bridge.slurmrest.api.capabilities import SlurmCapabilities
from bridge.slurmrest.nodes import node_mapping
from tests.unit.samples import inventory, machine, node
from tests.unit.test_nodes import OURS, SETTLED, SMALLER, decision, plan

HYBRID = machine(external=False)
ASLEEP = replace(HYBRID, sleeping=True)


def snapshot(
    kube_node, on=HYBRID, *, history=None, known=None, stuck=False, definition=None, **state
):
    return nodes.NodeSnapshot(
        policy=Policy(),
        inventory=inventory(on, **(known or {})),
        node=kube_node,
        managed=True,
        stuck=stuck,
        machine=on,
        status=MachineStatus(state="idle", **state),
        definition=definition,
        devices_unknown=False,
        history=history or nodes.NodeHistory(),
        may_drain_for_change=True,
        jobs_are_current=True,
    )


def write(*arguments, **options):
    return nodes.decide(snapshot(*arguments, **options), 0).write


def play(changes, seconds=3000):
    """`changes` has the node's fields and its machine, by time. Returns the drains, by time."""
    history, cause, due, drains = None, None, None, {}
    for now in range(seconds):
        if now in changes:
            fields, on = changes[now]
        elif now != due:
            continue
        found = nodes.decide(snapshot(node(**fields), on, history=history, our_cause=cause), now)
        history, due = found.history, found.delay and now + found.delay
        if found.write:
            drains[now] = cause = found.write.cause
    return drains


WELL, CORDONED, NOT_READY = ({}, HYBRID), ({"cordoned": True}, HYBRID), ({"ready": False}, HYBRID)
OFF = {"ready": False}, ASLEEP


def test_one_cordon_and_one_reboot_are_followed_at_once():
    drains = play({0: CORDONED, 5: NOT_READY, 9: WELL})
    assert drains == {0: nodes.CORDONED, 5: nodes.NOT_READY, 9: None}


@pytest.mark.parametrize("unfit", [CORDONED, NOT_READY])
@pytest.mark.parametrize(("flaps", "hold"), [(2, 10), (3, 20), (5, 80), (50, 300)])
def test_the_hold_grows_with_the_flaps(unfit, flaps, hold):
    drains = play({now: WELL if now % 2 else unfit for now in range(2 * flaps)})
    assert [*drains] == [0, 1, 2, 2 * flaps - 1 + hold]
    assert [*drains.values()][1::2] == [None, None]


def test_flaps_are_forgotten():
    drains = play({0: CORDONED, 1: WELL, 1000: CORDONED, 1001: WELL})
    assert [*drains] == [0, 1, 1000, 1001]


def test_a_cause_that_alternates_is_not_rewritten_each_time():
    assert len(play({now: CORDONED if now % 2 else NOT_READY for now in range(40)})) == 2


def test_a_drain_that_came_before_the_power_down_is_undone_even_after_flaps():
    drains = play({0: NOT_READY, 1: WELL, 2: NOT_READY, 3: OFF})
    assert drains == {0: nodes.NOT_READY, 1: None, 2: nodes.NOT_READY, 3: None}


def test_kubelet_has_time_to_start_on_a_node_that_woke():
    assert play({0: OFF, 500: NOT_READY, 530: WELL}) == {}
    assert play({0: OFF, 500: NOT_READY}) == {620: nodes.NOT_READY}
    assert play({0: OFF, 500: WELL, 510: NOT_READY}) == {510: nodes.NOT_READY}


def test_a_cordon_drains_a_sleeping_node_only_while_no_job_waits_for_it():
    assert write(node(cordoned=True), ASLEEP) == nodes.Drain(nodes.CORDONED)
    assert write(node(cordoned=True), ASLEEP, busy=True) is None


def test_a_pod_that_cannot_stop_on_a_sleeping_node_does_not_keep_it_asleep():
    assert write(node(ready=False), ASLEEP, stuck=True, our_cause=nodes.STUCK) == nodes.Drain(None)


def test_the_reason_of_a_drain_that_slurm_ended_is_no_admins():
    found = wire.Node(name="n1", state=["IDLE", "POWERED_DOWN"], reason=f"m: {nodes.CORDONED}")
    assert not node_mapping.status(found, "m", Size()).taken_out


@pytest.mark.parametrize(
    ("release", "undrains", "recreates"),
    [((25, 11, 5), False, False), ((25, 11, 6), True, False), ((26, 5, 3), True, True)],
)
def test_which_releases_mishandle_external_nodes(release, undrains, recreates):
    can = SlurmCapabilities("v0.0.44", release)
    assert (can.undrains_external, can.recreates_nodes) == (undrains, recreates)


def test_an_external_node_is_not_drained_where_an_undrain_would_break_it():
    old = {"capabilities": Capabilities(undrains_external=False)}
    assert write(node(cordoned=True), machine(), known=old) is None
    assert write(node(cordoned=True), HYBRID, known=old) == nodes.Drain(nodes.CORDONED)


def test_a_node_keeps_its_size_where_a_new_one_would_take_no_job():
    old = {"capabilities": Capabilities(recreates_nodes=False)}
    assert decision(SMALLER, history=SETTLED, known=old).write is None
    assert "reconfigure" in outdated_size(
        snapshot(SMALLER, OURS, known=old, definition=plan(SMALLER))
    )

"""Registration and drains, in the corners that real daemons seldom reach on cue."""

import re
import shlex
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bridge.formats import names
from bridge.model.devices import Device
from bridge.model.errors import InvalidRequestError
from bridge.model.inventory import Machine, MachineStatus
from bridge.model.ownership import Owner
from bridge.model.policy import Policy
from bridge.model.resources import Gres, Size
from bridge.placement.devices import disagreement
from bridge.placement.external_nodes import definition_of
from bridge.reconcile.nodes import decide as nodes
from bridge.reconcile.nodes.report import slurm_conf_problem
from bridge.slurmrest.api import wire
from bridge.slurmrest.nodes.node_mapping import node_conf, status
from tests.unit import dra
from tests.unit.samples import NOW, inventory, node

LABELLED = {names.EXTERNAL_NODE_LABEL: "true"}
HOSTILE = st.text("ab,: =\"'\n\\[]#+1", max_size=12) | st.sampled_from(["batch", "a:b", "n2"])
OURS = Machine(
    "n1", frozenset({"batch"}), Size(4, 8192), external=True, features=frozenset({"batch"}),
    address="10.0.0.1", ours=True,
)  # fmt: skip


def labelled_node(**fields):
    return node(**{"labels": LABELLED, "address": "10.0.0.1", **fields})


def plan(of):
    return definition_of(of, [], {}, Policy(), inventory())


@given(st.sampled_from(["name", "type", "partitions", "topology", "address", "features"]), HOSTILE)
def test_no_label_or_annotation_adds_a_field_to_the_definition(where, text):
    labels = {"name": names.NODE_NAME_LABEL, "type": names.GPU_TYPE_LABEL}
    fields = {"labels": {labels[where]: text}} if where in labels else {where: text}
    allocatable = {**node().allocatable, "nvidia.com/gpu": 1}
    try:
        line = node_conf(plan(labelled_node(allocatable=allocatable, **fields)), "mark")
    except InvalidRequestError:
        return
    pairs = dict(word.split("=", 1) for word in shlex.split(line))
    assert len(pairs) == line.count(" ") + 1
    assert set(pairs) - {"Topology"} == {
        "NodeName", "NodeAddr", "State", "CPUs", "Sockets", "CoresPerSocket", "ThreadsPerCore",
        "RealMemory", "Feature", "Gres", "GresConf",
    }  # fmt: skip
    assert re.fullmatch(r"[\w.-]+", pairs["NodeName"])
    assert re.fullmatch(r"count=1,name=gpu,type=[\w.-]+,file=[\w-]+", pairs["GresConf"])


@pytest.mark.parametrize("text", ["", "batch", " batch , batch,\r\n", "\ufeffbatch"])
def test_partitions_as_people_write_them(text):
    assert plan(labelled_node(partitions=text)).features == {"batch"}


def test_what_marks_our_nodes_and_drains_never_changes():
    assert Owner("i", "c").mark == "slurm-bridge-5f1f8fba"
    assert nodes.CHANGING == "to be registered again"


def decision(
    kube_node,
    machine=OURS,
    *,
    may=True,
    current=True,
    history=None,
    devices_unknown=False,
    known=None,
    definition=None,
    **state,
):
    labelled = kube_node and kube_node.wants_registration
    snapshot = nodes.NodeSnapshot(
        policy=Policy(),
        inventory=inventory(machine, **(known or {})),
        node=kube_node,
        managed=True,
        machine=machine,
        status=MachineStatus(state="idle", **state),
        definition=definition or (plan(kube_node) if labelled else None),
        devices_unknown=devices_unknown,
        history=history or nodes.NodeHistory(),
        may_drain_for_change=may,
        jobs_are_current=current,
    )
    return nodes.decide(snapshot, NOW)


ANNOTATED = "slurm-bridge-annotated"


@pytest.mark.parametrize(
    ("text", "before", "after"),
    [
        (" a/b , mig=on,\r\n", set(), {"a/b", "mig=on", ANNOTATED}),
        ("a", {"admins"}, {"a", ANNOTATED}),
        ("", {"a", ANNOTATED}, set()),
        ("", {"admins"}, None),
        ("a", {"a", ANNOTATED}, None),
    ],
)
def test_features_follow_their_annotation_in_place(text, before, after):
    machine = replace(OURS, features=OURS.features | before)
    write = decision(labelled_node(features=text), machine, busy=True).write
    assert write == (None if after is None else nodes.SetFeatures(OURS.features | after))


def test_a_feature_that_names_a_partition_needs_one_new_registration():
    kube_node, known = labelled_node(features="gpu"), {"partitions": frozenset({"batch", "gpu"})}
    assert decision(kube_node, known=known).write == nodes.Drain(nodes.CHANGING)
    waiting = decision(kube_node, known=known, taken_out=True).write
    assert waiting == nodes.SetFeatures({"batch", ANNOTATED})
    made = decision(kube_node, known=known, our_cause=nodes.CHANGING).write.replacement
    assert made.all_features == {"batch", "gpu", ANNOTATED}
    assert decision(kube_node, replace(OURS, features=made.all_features), known=known).write is None


@pytest.mark.parametrize("text", ["a b", "a&b", "slurm-bridge-5f1f8fba"])
def test_a_bad_feature_is_named(text):
    with pytest.raises(InvalidRequestError, match=names.FEATURES_ANNOTATION):
        plan(labelled_node(features=text))


SMALLER = labelled_node(allocatable={"cpu": 3000, "memory": 8 * 2**30})
SETTLED = nodes.NodeHistory(resized_since=NOW - 120)


def test_a_new_size_must_last_and_a_slight_one_is_ignored():
    assert decision(SMALLER) == nodes.Decision(nodes.NodeHistory(resized_since=NOW), None, 120)
    assert decision(SMALLER, history=SETTLED).write == nodes.Drain(nodes.CHANGING)
    slight = labelled_node(allocatable={"cpu": 4000, "memory": 8150 * 2**20})
    assert decision(slight, history=SETTLED) == nodes.Decision(nodes.NodeHistory())


def test_a_drain_for_a_size_that_changed_back_is_undone():
    assert decision(labelled_node(), our_cause=nodes.CHANGING, busy=True).write == nodes.Drain(None)


def test_only_so_many_busy_nodes_drain_for_a_new_size():
    assert decision(SMALLER, history=SETTLED, may=False, busy=True).write is None
    assert decision(SMALLER, history=SETTLED, may=False).write == nodes.Drain(nodes.CHANGING)


def test_a_node_that_an_admin_drained_is_not_registered_again():
    assert decision(SMALLER, history=SETTLED, taken_out=True).write is None


def test_a_node_that_is_not_ready_keeps_its_size():
    assert decision(replace(SMALLER, ready=False), history=SETTLED).write == nodes.Drain(
        nodes.NOT_READY
    )


def test_a_node_is_deleted_only_once_pending_jobs_have_stopped_naming_it():
    leaving = {"machine": replace(OURS, drained=True), "our_cause": nodes.LEAVING}
    assert decision(None, **leaving, current=False).write is None
    assert decision(None, **leaving).write == nodes.Delete()
    overdue = nodes.NodeHistory(emptied_at=NOW - 30)
    assert decision(None, **leaving, current=False, history=overdue).write == nodes.Delete()


def test_a_gres_that_slurm_dropped_is_tried_once_on_an_idle_node_and_again_when_it_is_known():
    kube_node = labelled_node(allocatable={**node().allocatable, "nvidia.com/gpu": 1})
    tried, again = nodes.NodeHistory(made_from=plan(kube_node)), nodes.Drain(nodes.CHANGING)
    assert decision(kube_node).write == again
    assert decision(kube_node, busy=True).write is None
    assert decision(kube_node, history=tried).write is None
    assert decision(kube_node, known={"gres_names_are_all": True}).write is None
    settled = replace(tried, resized_since=NOW - 120)
    assert (
        decision(kube_node, history=settled, known={"gres_names": frozenset({"gpu"})}).write
        == again
    )


def test_what_slurm_conf_keeps_back_is_no_change_of_size():
    machine = replace(OURS, size=Size(3, 6144), spare=Size(1, 2048))
    assert decision(labelled_node(), machine, history=SETTLED).write is None


def test_a_node_keeps_its_devices_while_dra_cannot_be_read():
    machine = replace(OURS, gres=(Gres("gpu", "gpu.nvidia.com", 4),))
    assert decision(labelled_node(), machine, history=SETTLED, devices_unknown=True).write is None
    assert decision(labelled_node(), machine, history=SETTLED).write == nodes.Drain(nodes.CHANGING)


def test_a_drain_that_an_admins_reboot_relies_on_is_no_longer_ours():
    found = wire.Node(name="n1", state=["MIXED", "DRAIN", "REBOOT_REQUESTED"], reason="m: cordoned")
    assert (status(found, "m", Size()).our_cause, status(found, "m", Size()).taken_out) == (
        None,
        True,
    )


def test_gpus_that_both_a_plugin_and_dra_publish_count_once_and_serve_the_plugin():
    kube_node = labelled_node(allocatable={**node().allocatable, "nvidia.com/gpu": 2})
    devices = {"gpu.nvidia.com": [Device("d", "p", f"gpu-{n}") for n in range(2)]}
    assert definition_of(kube_node, [], devices, Policy(), inventory()).gres == (
        Gres("gpu", "nvidia", 2),
    )
    by_class = f"{names.DEVICE_CLASS_PREFIX}gpu.nvidia.com"
    assert "as nvidia.com/gpu too" in str(disagreement(by_class, 1, OURS, kube_node, Policy().gres))


def test_a_core_with_a_reserved_thread_costs_only_that_core():
    def cpu(number):
        values = {"cpuID": number, "coreID": number % 4, "socketID": 0}
        return Device("c", "p", f"cpu{number}", {f"c/{key}": n for key, n in values.items()})

    kube_node = labelled_node(allocatable={"cpu": 8000, "memory": 2**30})
    made = definition_of(
        kube_node, [], {"dra.cpu": [*map(cpu, range(1, 8))]}, Policy(), inventory()
    )
    assert (made.cpus, made.threads) == (6, 2)


def test_a_partition_with_no_nodeset_is_named():
    outside = replace(OURS, partitions=frozenset())
    assert "Nodeset with Feature=batch" in slurm_conf_problem(outside, plan(labelled_node()))


@pytest.mark.parametrize("cores", [4, 5])
def test_a_busy_node_is_not_drained_to_give_it_a_socket_for_each_numa_node(cores):
    def published(driver, *attributes):
        listed = [dra.device(f"d{n}", **each) for n, each in enumerate(attributes)]
        return dra.resource_slice("n1", listed, driver).devices

    cpus = ({"socketID": 0, "coreID": n, "cpuID": n, "numaNodeID": n % 2} for n in range(cores))
    devices = {
        "dra.cpu": published("dra.cpu", *cpus),
        dra.GPU: published(dra.GPU, {"resource.kubernetes.io/numaNode": 1}),
    }
    kube_node = labelled_node(allocatable={"cpu": cores * 1000, "memory": 8 * 2**30})
    made = definition_of(kube_node, [], devices, Policy(), inventory())
    flat = replace(OURS, size=Size(cores, 8192, 1), gres=made.gres)
    aligned = replace(flat, size=Size(4, 8192, 1), sockets=2)

    def write(machine, **state):
        return decision(kube_node, machine, definition=made, history=SETTLED, **state).write

    assert write(flat, busy=True) is None
    assert write(flat) == nodes.Drain(nodes.CHANGING)
    assert write(aligned) is None
    assert write(replace(flat, size=Size(3, 8192, 1)), busy=True) == nodes.Drain(nodes.CHANGING)

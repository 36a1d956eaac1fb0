import pytest

from bridge.model.names import NODE_NAME_LABEL, TAINT
from bridge.model.node import Taint
from bridge.model.policy import Policy
from bridge.model.resources import Size
from bridge.placement.filters import Room, objection
from bridge.placement.floor import Floor
from tests.unit.samples import asking, inventory, node, pod


def term(key, operator, *values, kind="matchExpressions"):
    return {kind: [{"key": key, "operator": operator, "values": values}]}


@pytest.mark.parametrize(
    ("terms", "allowed"),
    [
        ([term("zone", "In", "a", "b")], True),
        ([term("zone", "In", "b")], False),
        ([term("zone", "NotIn", "a")], False),
        ([term("rack", "NotIn", "a")], True),
        ([term("zone", "Exists")], True),
        ([term("zone", "DoesNotExist")], False),
        ([term("cores", "Gt", "7")], True),
        ([term("cores", "Lt", "8")], False),
        ([term("zone", "Gt", "1")], False),
        ([term("zone", "In", "b"), term("zone", "Exists")], True),
        ([term("metadata.name", "In", "n1", kind="matchFields")], True),
        ([{}], False),
    ],
)
def test_node_affinity(terms, allowed):
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}
    needs = pod(spec={"affinity": {"nodeAffinity": required}}).needs
    assert (objection(needs, node(labels={"zone": "a", "cores": "8"}), Policy()) is None) == allowed


@pytest.mark.parametrize(
    ("taint", "toleration", "allowed"),
    [
        (Taint("k", "v", "NoSchedule"), {"key": "k", "value": "v"}, True),
        (Taint("k", "v", "NoSchedule"), {"key": "k", "value": "w"}, False),
        (Taint("k", "v", "NoExecute"), {"operator": "Exists"}, True),
        (Taint("k", "v", "NoExecute"), {"operator": "Exists", "effect": "NoSchedule"}, False),
        (Taint("k", "v", "PreferNoSchedule"), {"key": "x"}, True),
        (Taint(TAINT, "slurm-bridge", "NoSchedule"), {"key": "x"}, True),
        (Taint(TAINT, "another", "NoSchedule"), {"key": "x"}, False),
    ],
)
def test_taints(taint, toleration, allowed):
    needs = pod(spec={"tolerations": [toleration]}).needs
    assert (objection(needs, node(taints=(taint,)), Policy()) is None) == allowed


@pytest.mark.parametrize(
    ("theirs", "reason"),
    [
        (asking({"cpu": "3"}), None),
        (asking({"cpu": "3001m"}), "short of cpu in Kubernetes"),
        (asking(ports=[{"hostPort": 80, "hostIP": "0.0.0.0"}]), "using host port 80"),
        (asking(ports=[{"hostPort": 80, "hostIP": "127.0.0.2"}]), None),
        (asking(ports=[{"hostPort": 80, "protocol": "UDP"}]), None),
    ],
)
def test_room_beside_another_pod(theirs, reason):
    ours = asking({"cpu": "1"}, ports=[{"hostPort": 80, "hostIP": "127.0.0.1"}])
    needs = pod(spec={"containers": [ours]}).needs
    assert Room(node(), [pod(spec={"containers": [theirs]})]).shortage(needs) == reason


def test_two_nodes_that_claim_one_slurm_name_are_both_avoided():
    nodes = [node(), node("other", labels={NODE_NAME_LABEL: "n1"})]
    floor = Floor(inventory(), nodes, lambda _: [], Policy())
    assert floor.candidates(pod().needs, Size(1), "batch").rejected == {
        "n1": "matched by more than one Kubernetes node"
    }


def test_pods_of_one_shape_share_the_answer():
    floor = Floor(inventory(), [node()], lambda _: [], Policy())
    assert floor.candidates(pod("a").needs, Size(1), "batch") is floor.candidates(
        pod("b").needs, Size(1), "batch"
    )

from dataclasses import replace

import pytest

from bridge.formats.names import NODE_NAME_LABEL, TAINT
from bridge.model.devices import Devices
from bridge.model.inventory import Capabilities
from bridge.model.node import Taint
from bridge.model.policy import Policy
from bridge.model.reasons.rejections import AmbiguousName
from bridge.model.resources import Gres, Size
from bridge.model.storage import Volume, VolumeClaim
from bridge.placement import filters
from bridge.placement.claims import with_claims
from bridge.placement.cluster import ClusterSnapshot
from bridge.placement.kubelet_room import Room
from tests.unit.deciding import run
from tests.unit.samples import asking, inventory, machine, node, pod, storage

ZONE = "topology.kubernetes.io/zone"


def rejection(needs, on):
    """As text, by the filters that do not count resources."""
    info = ClusterSnapshot(inventory(), [on], Policy()).info(on.slurm_name)
    return text(filters.rejection(needs, info, filters.CONSTRAINT_FILTERS))


def text(reason):
    return reason and str(reason)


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
    assert (rejection(needs, node(labels={"zone": "a", "cores": "8"})) is None) == allowed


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
    assert (rejection(needs, node(taints=(taint,))) is None) == allowed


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
    assert text(Room(node(), [pod(spec={"containers": [theirs]})]).shortage(needs)) == reason


def test_two_nodes_that_claim_one_slurm_name_are_both_avoided():
    nodes = [node(), node("other", labels={NODE_NAME_LABEL: "n1"})]
    cluster = ClusterSnapshot(inventory(), nodes, Policy())
    assert cluster.candidates(pod().needs, Size(1), "batch").rejected == {"n1": AmbiguousName()}


def test_pods_of_one_shape_share_the_answer():
    cluster = ClusterSnapshot(inventory(), [node()], Policy())
    assert cluster.candidates(pod("a").needs, Size(1), "batch") is cluster.candidates(
        pod("b").needs, Size(1), "batch"
    )


def test_kubelet_refuses_pods_under_disk_pressure_whatever_they_tolerate():
    needs = pod(spec={"tolerations": [{"operator": "Exists"}]}).needs
    assert rejection(needs, node(pressure="DiskPressure")) == "under DiskPressure"


def test_a_batch_placeholder_keeps_off_external_nodes():
    cluster = ClusterSnapshot(
        inventory(capabilities=Capabilities(external_jobs=False)), [node()], Policy()
    )
    assert "slurmd" in str(cluster.rejection(pod().needs, "n1"))


@pytest.mark.parametrize(
    ("labels", "allowed"), [({}, True), ({ZONE: "b"}, True), ({ZONE: "c"}, False)]
)
def test_an_older_volume_names_its_zones_in_a_label(labels, allowed):
    held = storage(
        claims=[VolumeClaim(namespace="ns", name="c", uid="c", volume="v", bound=True)],
        volumes=[Volume(name="v", uid="v", labels={ZONE: "a__b"})],
    )
    needs = with_claims(pod(volume_claims=(("c", False),)), held, Devices(), Policy().gres).needs
    assert (rejection(needs, node(labels=labels)) is None) == allowed


def test_where_no_one_type_will_do_a_request_keeps_off_nodes_with_mig_slices():
    def both_sides(name, kind, slices):
        gres = (Gres("gpu", kind, 2), *([Gres("gpu", "1g.5gb", slices)] if slices else []))
        room = {**node().allocatable, "nvidia.com/gpu": 2, "nvidia.com/mig-1g.5gb": slices}
        return replace(machine(name), gres=gres), node(name, allocatable=room)

    machines, nodes = zip(
        both_sides("pure", "h100", 0), both_sides("mixed", "a100", 3), strict=True
    )
    asker = pod(spec={"containers": [asking({"nvidia.com/gpu": "1"})]})
    (submit,) = run([asker], [], known=inventory(*machines), nodes=nodes)
    assert (submit.request.gres, submit.request.excluded) == ("gres/gpu:1", ("mixed",))
    machines, nodes = zip(both_sides("x", "h100", 3), both_sides("y", "a100", 3), strict=True)
    (submit,) = run([asker], [], known=inventory(*machines), nodes=nodes)
    assert (submit.request.gres, submit.request.excluded) == ("gres/gpu:h100:1", ("y",))

"""Volumes limit a pod's nodes, and get bound or made. Test code plays the provisioner."""

import pytest

from tests.e2e.harness.gangs import Gang, bound, shared_job_id, size
from tests.e2e.harness.waiting import until

SELECTED = "volume.kubernetes.io/selected-node"
CLAIM_SPEC = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "2Gi"}}}


def mounting(claim):
    return [{"name": "data", "persistentVolumeClaim": {"claimName": claim}}]


class Storage:
    def __init__(self, pods, make):
        self.pods, self.kube, self.make, self.name = pods, pods.kube, make, pods.namespace

    def storage_class(self, provisioner="kubernetes.io/no-provisioner", **fields):
        fields |= {"provisioner": provisioner, "volumeBindingMode": "WaitForFirstConsumer"}
        self.make("/apis/storage.k8s.io/v1/storageclasses", self.name, **fields)

    def volume(self, suffix, node, capacity="2Gi", **spec):
        term = {"key": "kubernetes.io/hostname", "operator": "In", "values": [node]}
        spec = {
            "storageClassName": self.name,
            "accessModes": ["ReadWriteOnce"],
            "capacity": {"storage": capacity},
            "hostPath": {"path": "/run/e2e-volume", "type": "DirectoryOrCreate"},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [term]}]}},
            **spec,
        }
        self.make("/api/v1/persistentvolumes", f"{self.name}-{suffix}", spec=spec)
        return f"{self.name}-{suffix}"

    def claim(self, name, **spec):
        spec = {"storageClassName": self.name, **CLAIM_SPEC, **spec}
        body = {"metadata": {"name": name}, "spec": spec}
        self.kube.call("POST", f"{self.pods.path}/persistentvolumeclaims", body)

    def path(self, claim):
        return f"{self.pods.path}/persistentvolumeclaims/{claim}"

    def selected(self, claim):
        found = self.kube.call("GET", self.path(claim))
        return found and found["metadata"].get("annotations", {}).get(SELECTED)

    def provision(self, claim):
        node = until(lambda: self.selected(claim))
        metadata = self.kube.call("GET", self.path(claim))["metadata"]
        self.volume(claim, node, claimRef={k: metadata[k] for k in ("namespace", "name", "uid")})
        return node


@pytest.fixture
def storage(pods, cluster_objects):
    return Storage(pods, cluster_objects)


def test_a_pod_waits_for_its_claim_and_goes_where_the_volume_is(
    bridge, pods, slurm, storage, pool, name
):
    _, far = pool(2)
    bridge.start(partition=name)
    pod = pods.create(volumes=mounting("data"))

    assert pod.waits("PersistentVolumeClaim data does not exist")["reason"] == "WaitingForClaim"
    volume = storage.volume("far", far)
    assert slurm.ids(name, live=False) == []
    storage.claim("data", volumeName=volume)

    assert until(pod.node) == far
    assert slurm.ids(name, live=False) == [pod.job_id()]


def test_a_waiting_claim_gets_the_smallest_volume_on_a_real_kubelet(bridge, pods, kube, storage):
    storage.storage_class()
    storage.claim("data")
    bridge.start()
    container = pods.container("main", "touch /data/file && echo up")
    container["volumeMounts"] = [{"name": "data", "mountPath": "/data"}]
    for suffix, node, capacity in (("small", "h1", "1Gi"), ("far", "elsewhere", "2Gi")):
        storage.volume(suffix, node, capacity)
    pod = pods.create(volumes=mounting("data"), containers=[container], job={"priority": "0"})
    pod.waits("1 is unable to give each of the pod's claims a volume")

    storage.volume("large", "h1", "9Gi")
    best = storage.volume("best", "h1", "3Gi")
    until(
        lambda: (
            kube.call("GET", f"/api/v1/persistentvolumes/{best}")["status"]["phase"] == "Available"
        )
    )
    pod.annotate({"priority": None})

    pod.running()
    assert kube.call("GET", storage.path("data"))["spec"]["volumeName"] == best


def test_a_volume_is_made_for_slurms_node_and_a_refusal_moves_the_pod(
    bridge, pods, kube, storage, pool, name
):
    _, *allowed = pool(3)
    zone = {"matchLabelExpressions": [{"key": "kubernetes.io/hostname", "values": allowed}]}
    storage.storage_class("e2e.example.org/disk", allowedTopologies=[zone])
    storage.claim("data")
    bridge.start(partition=name)
    pod = pods.create(volumes=mounting("data"))

    assert until(lambda: storage.selected("data")) == allowed[0]
    pod.waits("waits for the volume of data")
    kube.call("PATCH", storage.path("data"), {"metadata": {"annotations": {SELECTED: None}}})

    assert "refused by the provisioner of data" in pod.event("SlurmJobReturned")
    assert pod.node() is None
    assert storage.provision("data") == allowed[1] == until(pod.node)


def test_a_gang_is_bound_once_each_members_own_volume_is_made(
    bridge, pods, slurm, storage, pool, name
):
    pool(2)
    storage.storage_class("e2e.example.org/disk")
    bridge.start(partition=name)
    template = {"volumeClaimTemplate": {"spec": {"storageClassName": name, **CLAIM_SPEC}}}

    members = Gang(pods, 2).fill(
        resources=size(8), volumes=[{"name": "own", "ephemeral": template}]
    )

    nodes = [storage.provision("gang-0-own")]
    members[0].waits("waits for the volume of gang-1-own")
    assert [pod.node() for pod in members] == [None, None]
    nodes.append(storage.provision("gang-1-own"))
    assert list(bound(members)) == nodes
    assert slurm.ids(name, live=False) == [shared_job_id(members)]


def test_a_gang_goes_where_local_volumes_are_free_and_comes_back_to_them(
    bridge, pods, slurm, storage, pool, name
):
    _, first, second = pool(3)
    storage.storage_class()
    for number, node in enumerate((first, first, second, second)):
        storage.volume(number, node)
    for number in range(3):
        storage.claim(f"data{number}")
    bridge.start(partition=name, heterogeneousJobs=False)

    def start(gang):
        members = [gang.add(number, volumes=mounting(f"data{number}")) for number in range(3)]
        return members, [until(pod.node) for pod in members]

    members, nodes = start(Gang(pods, 3))
    assert nodes == [first, first, second]
    for pod in members:
        pod.finish()
    again, same_nodes = start(Gang(pods, 3, "again"))

    assert same_nodes == nodes
    assert slurm.ids(name, live=False) == [shared_job_id(members), shared_job_id(again)]


def test_a_job_on_a_node_at_its_csi_volume_limit_is_released(
    bridge, pods, storage, cluster_objects, pool, name
):
    limited, other = pool(2)
    driver = {"name": "e2e.example.org", "nodeID": limited, "allocatable": {"count": 1}}
    cluster_objects("/apis/storage.k8s.io/v1/csinodes", limited, spec={"drivers": [driver]})
    for claim in "ab":
        csi = {"driver": driver["name"], "volumeHandle": claim}
        storage.claim(
            claim, volumeName=storage.volume(claim, "", csi=csi, hostPath=None, nodeAffinity=None)
        )
    bridge.start(partition=name)
    assert until(pods.create("first", volumes=mounting("a")).node) == limited

    second = pods.create("second", volumes=mounting("b"))

    assert until(second.node) == other
    assert "at its limit of 1 e2e.example.org volumes" in second.event("SlurmJobReturned")


def test_a_claim_for_one_pod_serves_one_at_a_time(bridge, pods, storage, pool, name):
    (node,) = pool()
    once = {"accessModes": ["ReadWriteOncePod"]}
    storage.claim("data", volumeName=storage.volume("v", node, **once), **once)
    bridge.start(partition=name)
    first = pods.create("first", volumes=mounting("data"))
    until(first.node)

    second = pods.create("second", volumes=mounting("data"))

    second.waits("is ReadWriteOncePod, and another pod has it")
    first.finish()
    assert until(second.node) == node


def test_without_the_right_to_read_volumes_only_their_pods_wait(bridge, pods, kube, pool, name):
    pool()
    bridge.env["KUBECONFIG"] = kube.kubeconfig_for_core_api(name, bridge.directory)
    bridge.start(partition=name)

    pods.create("stateful", volumes=mounting("data")).waits("slurm-bridge may not list and watch")

    assert until(pods.create().node)
    assert "pods with volume claims will wait" in bridge.log.read_text()

"""GPUs and other devices. No real one is present: the tests publish what a driver would."""

import pytest

from tests.e2e.harness.gangs import Gang, bound
from tests.e2e.harness.waiting import until

DRA = "/apis/resource.k8s.io/v1"
CLAIM = ("resource.k8s.io", "v1", "ResourceClaim")
TEMPLATE = ("resource.k8s.io", "v1", "ResourceClaimTemplate")
BY_CLASS = "deviceclass.resource.kubernetes.io/"
NVIDIA, EXAMPLE, CPU = "gpu.nvidia.com", "gpu.example.com", "dra.cpu"
MIG = "nvidia.com/mig-1g.10gb"


def asking(resource, count):
    return {"limits": {"memory": "32Mi", resource: count}}


def exactly(count, device_class=NVIDIA, **more):
    request = {"name": "gpus", "exactly": {"deviceClassName": device_class, "count": count, **more}}
    return {"devices": {"requests": [request]}}


def claims(pods):
    return pods.kube.call("GET", pods.url(CLAIM))["items"]


def devices(pod):
    """Wait for the bind, and return the devices of the pod's claims."""
    until(pod.node)
    return [
        result["device"]
        for claim in claims(pod.pods)
        if pod.uid in [user["uid"] for user in claim["status"].get("reservedFor", [])]
        for result in claim["status"]["allocation"]["devices"]["results"]
    ]


@pytest.fixture
def publish(kube, cluster_objects):
    """Publishes a node's devices, and their class as its driver defines it."""
    known = set()

    def make(node, count, driver=NVIDIA, attributes=lambda _: {"type": {"string": "gpu"}}):
        no_plugin = {key: {"nvidia.com/gpu": None} for key in ("allocatable", "capacity")}
        kube.patch_node(node, {"status": no_plugin}, "/status")
        if driver not in known:
            known.add(driver)
            test = f"device.driver == '{driver}'"
            test += f" && device.attributes['{driver}'].type == 'gpu'" * (driver == NVIDIA)
            config = [{"opaque": {"driver": driver, "parameters": {"from": "class"}}}]
            spec = {"selectors": [{"cel": {"expression": test}}], "config": config}
            cluster_objects(f"{DRA}/deviceclasses", driver, spec=spec)
        prefix = "cpu" if driver == CPU else "gpu"
        listed = [{"name": f"{prefix}-{n}", "attributes": attributes(n)} for n in range(count)]
        if driver == NVIDIA:
            listed.append({"name": "channel-0", "attributes": {"type": {"string": "channel"}}})
        pool = {"name": node, "generation": 1, "resourceSliceCount": 1}
        spec = {"driver": driver, "nodeName": node, "pool": pool, "devices": listed[::-1]}
        cluster_objects(f"{DRA}/resourceslices", f"{node}-{driver}", spec=spec)

    return make


def test_the_table_maps_any_resource_and_whole_gpus_are_not_taken_for_slices(
    slurm_conf, bridge, pods, slurm, labelled_node
):
    slurm_conf("GresTypes=gpu,fpga")
    node = labelled_node(**{"nvidia.com/gpu": "1", MIG: "3", "example.com/fpga": "2"})
    bridge.start(gres={"example.com/fpga": "fpga:xilinx"})

    requests = {"whole": ("nvidia.com/gpu", 1), "slice": (MIG, 2), "fpga": ("example.com/fpga", 1)}
    made = [pods.create(name, resources=asking(*request)) for name, request in requests.items()]

    assert bound(made) == {node: 3}
    assert [slurm.job(pod.job_id())["tres_per_node"] for pod in made] == [
        "gres/gpu:nvidia:1",
        "gres/gpu:1g.10gb:2",
        "gres/fpga:xilinx:1",
    ]
    second = pods.create("second", resources=asking("nvidia.com/gpu", 1))
    second.waits("is queued")  # though a slice is free
    assert slurm.state(second.job_id()) == "PENDING"


def test_a_resource_that_no_node_has_is_waited_for(bridge, pods, slurm, kube, pool, name):
    (node,) = pool()
    bridge.start(partition=name)

    pod = pods.create(resources=asking("example.com/dongle", 1))

    assert pod.waits("1 is short of example.com/dongle")["reason"] == "Unschedulable"
    assert slurm.ids(name, live=False) == []
    kube.patch_node(node, {"status": {"allocatable": {"example.com/dongle": "1"}}}, "/status")
    assert until(pod.node) == node


@pytest.mark.parametrize("driver", [NVIDIA, EXAMPLE])
def test_the_claim_has_the_devices_that_slurm_chose_and_goes_with_the_pod(
    bridge, pods, slurm, labelled_node, publish, driver
):
    node = labelled_node()
    publish(node, 12, driver)
    bridge.start()
    assert until(lambda: slurm.node(node))["gres"] == f"gpu:{driver}:12"
    native = slurm.submit(partition="simulated", tres_per_node="gres/gpu:9")
    until(lambda: slurm.state(native) == "RUNNING")

    pod = pods.create(resources=asking(BY_CLASS + driver, 2))

    assert devices(pod) == ["gpu-9", "gpu-10"]
    assert slurm.job(pod.job_id())["gres_detail"] == [f"gpu:{driver}:2(IDX:9-10)"]
    (claim,) = claims(pods)
    assert pod.get()["status"]["extendedResourceClaimStatus"] == {
        "resourceClaimName": claim["metadata"]["name"],
        "requestMappings": [
            {"containerName": "main", "resourceName": BY_CLASS + driver, "requestName": "request-0"}
        ],
    }
    assert claim["status"]["allocation"]["devices"]["config"][0]["source"] == "FromClass"
    pod.finish()
    until(lambda: not any(each["status"] for each in claims(pods)))
    pod.delete(0)
    until(lambda: not claims(pods))


def test_a_pod_shares_a_hybrid_nodes_gpus_with_a_native_job(
    slurm_conf, bridge, pods, slurm, lab, sbatch, publish, name
):
    (lab.directory / "etc/gres.conf").write_text("Name=gpu Type=a100 File=/dev/null,/dev/zero\n")
    try:
        slurm_conf("", hybrid_gres="gpu:a100:2")
        publish("h1", 2)
        args = (
            "--parsable",
            f"-J{name}",
            "-o/dev/null",
            "--mem=9",
            "--gpus=1",
            "--wrap=sleep 600",
        )
        native = int(lab.slurm.run("sbatch", *args))
        until(lambda: slurm.state(native) == "RUNNING")
        bridge.start(exclusive=False)

        pod = pods.create(resources=asking(BY_CLASS + NVIDIA, 1))

        assert slurm.job(native)["gres_detail"] == ["gpu:a100:1(IDX:0)"]
        assert devices(pod) == ["gpu-1"]
        # kubelet admits the pod and reads its claim. It stops at the driver, which is not there.
        assert NVIDIA in pod.event("FailedPrepareDynamicResources")
        assert pod.phase() == "Pending"
    finally:
        (lab.directory / "etc/gres.conf").unlink()


def test_an_exclusive_pod_claims_only_the_one_gpu_that_it_asked_for(
    bridge, pods, slurm, labelled_node, publish
):
    publish(labelled_node(), 8)
    bridge.start()

    pod = pods.create(resources=asking(BY_CLASS + NVIDIA, 1), job={"exclusive": "true"})

    assert devices(pod) == ["gpu-0"]
    assert slurm.job(pod.job_id())["gres_detail"][0].endswith(":8(IDX:0-7)")


def test_a_gres_with_no_index_causes_an_event_and_no_device_is_given_twice(
    slurm_conf, bridge, pods, lab, pool, publish, name
):
    slurm_conf("GresTypes=gpu,accel")
    (node,) = pool(gres="accel:2")
    publish(node, 2)
    both = [pods.create(f"p{n}", resources=asking(BY_CLASS + NVIDIA, 1)) for n in range(2)]

    bridge.start(partition=name, gres={BY_CLASS + NVIDIA: "accel"})

    assert sorted(map(devices, both)) == [["gpu-0"], ["gpu-1"]]
    assert "is without an index in Slurm" in both[0].event("GresHasNoIndex")


def test_a_node_whose_two_sides_count_differently_is_not_used(bridge, pods, pool, publish, name):
    publish(*pool(gpus=4), 3)
    bridge.start(partition=name)

    pod = pods.create(resources=asking(BY_CLASS + NVIDIA, 1))

    assert pod.waits("with 3 devices and 4 of the GRES gpu in Slurm")["reason"] == "Unschedulable"


def test_cpus_by_dra_are_the_threads_of_slurms_cores(bridge, pods, slurm, labelled_node, publish):
    def topology(number):
        values = {"cpuID": number, "coreID": number % 4, "socketID": 0}
        return {f"{CPU}/{key}": {"int": value} for key, value in values.items()}

    node = labelled_node()
    publish(node, 8, CPU, topology)
    bridge.start()
    assert until(lambda: slurm.node(node))["threads"] == 2
    until(pods.create("plain").node)

    pod = pods.create(resources=asking(BY_CLASS + CPU, 4))

    assert devices(pod) == ["cpu-1", "cpu-5", "cpu-2", "cpu-6"]


def test_each_member_of_a_gang_gets_its_own_claim_from_a_template(
    bridge, pods, slurm, pool, publish, name
):
    for node in pool(2, gpus=4):
        publish(node, 4)
    bridge.start(partition=name)
    named = [{"name": "gpus", "resourceClaimTemplateName": "pair"}]
    members = Gang(pods, 4).fill(resourceClaims=named)
    members[0].waits("has not been made from its template")

    pods.object(TEMPLATE, "pair", {"spec": exactly(2)})

    assert [devices(pod) for pod in members] == [["gpu-0", "gpu-1"], ["gpu-2", "gpu-3"]] * 2
    assert "gres/gpu=8" in slurm.job(members[0].job_id())["tres_alloc_str"]
    for pod in members:
        pod.finish()
    until(lambda: not claims(pods))


def test_a_pods_own_claim_is_allocated_and_then_serves_the_next(bridge, pods, pool, publish, name):
    publish(*pool(gpus=4), 4)
    bridge.start(partition=name)
    pods.object(CLAIM, "mine", exactly(3))
    named = [{"name": "gpus", "resourceClaimName": "mine"}]
    first = pods.create("first", resourceClaims=named)
    assert len(devices(first)) == 3

    second = pods.create("second", resourceClaims=named)

    assert second.waits("The ResourceClaim mine is in use")["reason"] == "WaitingForClaim"
    first.finish()
    assert len(devices(second)) == 3


def test_a_claim_that_cannot_be_honoured_is_refused(bridge, pods, lab, name):
    bridge.start()
    requests = {
        "allocationMode All in the ResourceClaim c0": exactly(None, allocationMode="All"),
        "the DeviceClass nic, which is not in the admin's `gres` table": exactly(1, "nic"),
    }

    for number, (message, spec) in enumerate(requests.items()):
        pods.object(CLAIM, f"c{number}", spec)
        named = [{"name": "gpus", "resourceClaimName": f"c{number}"}]
        assert (
            pods.create(f"p{number}", resourceClaims=named).waits(message)["reason"]
            == "InvalidRequest"
        )


def test_one_claim_is_made_however_often_the_bind_is_tried(bridge, pods, pool, publish, name):
    denied, good = pool(2, gpus=2)
    for node in (denied, good):
        publish(node, 2)
    pod = pods.create(resources=asking(BY_CLASS + NVIDIA, 1))
    pod.deny_binds(f"object.target.name == '{denied}'")
    bridge.start(partition=name)
    (made,) = until(lambda: claims(pods))

    bridge.kill()
    bridge.start()

    assert until(pod.node) == good
    (claim,) = claims(pods)
    assert claim["metadata"]["uid"] == made["metadata"]["uid"]
    assert [each["pool"] for each in claim["status"]["allocation"]["devices"]["results"]] == [good]


def test_a_device_is_not_given_again_while_its_last_pod_is_stopping(
    bridge, pods, slurm, pool, publish, name
):
    publish(*pool(gpus=2), 2)
    bridge.start(partition=name)
    options = {"resources": asking(BY_CLASS + NVIDIA, 1), "terminationGracePeriodSeconds": 60}
    victim = pods.create("victim", **options)
    assert devices(victim) == ["gpu-0"]
    slurm.cancel(victim.job_id())
    until(lambda: not victim.untouched())

    successor = pods.create("successor", **options)

    successor.waits("waits for an earlier pod")
    victim.finish("Failed")
    assert devices(successor) == ["gpu-0"]


def test_more_devices_than_a_claim_holds_are_refused_before_any_job(bridge, pods, slurm, name):
    bridge.start()

    pod = pods.create(resources=asking(BY_CLASS + CPU, 40))

    assert pod.waits("since a claim holds at most 32")["reason"] == "InvalidRequest"
    assert slurm.ids(name, live=False) == []

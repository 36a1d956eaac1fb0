"""Selectors, constraints, device profiles and groups of CPUs. The tests act as the drivers."""

import pytest
import yaml

from tests.e2e.harness.tools import ROOT
from tests.e2e.harness.waiting import until
from tests.e2e.test_devices import BY_CLASS, CLAIM, CPU, DRA, TEMPLATE, asking, claims, devices
from tests.unit.dra import GPU, cel, device, wanting

ATTRIBUTES = f"device.attributes['{GPU}']"


@pytest.fixture
def driver(kube, cluster_objects):
    class Driver:
        def device_class(self, name=GPU, selector=f"device.driver == '{GPU}'", **spec):
            cluster_objects(f"{DRA}/deviceclasses", name, spec={"selectors": cel(selector), **spec})

        def publish(self, node, listed, name=GPU):
            no_plugin = {key: {"nvidia.com/gpu": None} for key in ("allocatable", "capacity")}
            kube.patch_node(node, {"status": no_plugin}, "/status")
            pool = {"name": node, "generation": 1, "resourceSliceCount": 1}
            spec = {"driver": name, "nodeName": node, "pool": pool, "devices": listed}
            cluster_objects(f"{DRA}/resourceslices", f"{node}-{name}", spec=spec)

    return Driver()


def gpus(*sizes):
    return [
        device(f"gpu-{n}", productName=f"model-{size}", root=n % 2)
        | {"capacity": {"memory": {"value": f"{size}Gi"}}}
        for n, size in enumerate(sizes)
    ]


def with_claim(pods, name, request, constraints=(), **options):
    spec = {"requests": [{"name": "gpus", "exactly": request}], "constraints": constraints}
    pods.object(CLAIM, name, {"devices": spec})
    return pods.create(name, resourceClaims=[{"name": "c", "resourceClaimName": name}], **options)


def allocation(pod):
    until(pod.node)
    (claim,) = (c for c in claims(pod.pods) if pod.uid in str(c["status"].get("reservedFor")))
    return claim["status"]["allocation"]["devices"]


def test_selectors_and_constraints_are_met_by_type_by_node_or_by_taking_the_whole_node(
    bridge, pods, slurm, pool, driver, name
):
    (mixed,), (small,) = pool(gpus=4), pool(gpus=2)
    driver.device_class()
    driver.publish(mixed, gpus(40, 80, 80, 80))
    driver.publish(small, gpus(20, 20))
    bridge.start(partition=name)
    same_root = [{"matchAttribute": f"{GPU}/root"}]
    large = f"device.capacity['{GPU}'].memory.isGreaterThan(quantity('40Gi'))"

    by_node = with_claim(pods, "by-node", wanting(1, f"!{large}"))
    unsure = with_claim(pods, "unsure", wanting(1, large))
    typo = with_claim(pods, "typo", wanting(1, f"{ATTRIBUTES}.model == 'a'"))
    unknown = with_claim(pods, "unknown", wanting(1, "isURL(device.driver)"))
    whole = with_claim(pods, "whole", wanting(2, large), same_root, job={"exclusive": "true"})

    assert (devices(by_node), by_node.node()) == (["gpu-0"], small)
    assert (devices(whole), whole.node()) == (["gpu-1", "gpu-3"], mixed)
    unsure.waits("1 is left out, since Slurm could pick devices")
    typo.waits("the selector of gpus fails (no such key 'model')")
    assert unknown.waits("undeclared reference to 'isURL'")["reason"] == "WaitingForClaim"
    assert len(slurm.ids(name, live=False)) == 2


def test_a_selector_names_the_gres_type_on_a_hybrid_node(
    slurm_conf, bridge, pods, slurm, lab, driver
):
    conf = "Name=gpu Type=small File=/dev/null\nName=gpu Type=large File=/dev/zero\n"
    (lab.directory / "etc/gres.conf").write_text(conf)
    try:
        slurm_conf("", hybrid_gres="gpu:small:1,gpu:large:1")
        driver.device_class(extendedResourceName="example.com/gpu")
        driver.publish("h1", gpus(40, 80))
        bridge.start(exclusive=False)

        pod = with_claim(pods, "large", wanting(1, f"{ATTRIBUTES}.productName.endsWith('80')"))

        assert devices(pod) == ["gpu-1"]
        assert slurm.job(pod.job_id())["gres_detail"] == ["gpu:large:1(IDX:1)"]

        by_name = pods.create("by-name", resources=asking("example.com/gpu", 1))

        assert devices(by_name) == ["gpu-0"]
        (mapping,) = by_name.get()["status"]["extendedResourceClaimStatus"]["requestMappings"]
        assert mapping["resourceName"] == "example.com/gpu"
        # kubelet admits the pod and reads its claim. It stops at the driver, which is not there.
        assert GPU in by_name.event("FailedPrepareDynamicResources")
    finally:
        (lab.directory / "etc/gres.conf").unlink()


def test_the_example_gets_the_first_subrequest_that_is_free_and_keeps_it(
    bridge, pods, slurm, pool, driver, name
):
    (small,), (large,) = pool(gpus=2), pool(gpus=1)
    driver.device_class()
    driver.publish(small, gpus(40, 40))
    template, pod = yaml.safe_load_all((ROOT / "examples/devices/selectors.yaml").read_text())
    pods.object(TEMPLATE, template["metadata"]["name"], template["spec"])

    def create(name, **options):
        return pods.create(name, resourceClaims=pod["spec"]["resourceClaims"], **options)

    def served(made):
        return [(each["request"], each["pool"]) for each in allocation(made)["results"]]

    driver.publish(large, gpus(80))
    burst = [create("one"), create("other")]
    until(lambda: all(each.get()["status"].get("resourceClaimStatuses") for each in burst))
    bridge.start(partition=name)
    assert sorted(map(served, burst)) == [[("gpus/large", large)], [("gpus/two", small)] * 2]
    on_large, on_small = sorted(burst, key=lambda each: each.node() == small)

    on_small.remove()
    until(lambda: len(slurm.ids(name)) == 1)
    held = create("held", job={"priority": "0"})
    held.waits("is queued")
    job_id = held.job_id()
    assert slurm.job(job_id)["tres_per_node"] == "gres/gpu:2"

    bridge.kill()
    on_large.remove()
    bridge.start(partition=name)
    until(lambda: slurm.ids(name) == [job_id])

    assert served(create("last")) == [("gpus/large", large)]
    assert (held.job_id(), len(slurm.ids(name, live=False))) == (job_id, 4)


def test_device_profiles_give_each_class_its_gres_and_leave_running_pods_their_devices(
    slurm_conf, bridge, pods, slurm, labelled_node, driver
):
    slurm_conf("GresTypes=gpu,nic")
    nic = "device.attributes['dra.net']"
    selectors = {
        GPU: f"device.driver == '{GPU}'",
        "rdma": f"device.driver == 'dra.net' && has({nic}.pciAddress) && has({nic}.rdma) && "
        f"{nic}.rdma == true",
        "dranet0": f"device.driver == 'dra.net' && has({nic}.ifName) && {nic}.ifName == 'dranet0'",
    }
    node = labelled_node(cpu="16")
    for name, selector in selectors.items():
        driver.device_class(name, selector)
    driver.publish(node, gpus(*[40] * 11))
    nics = [device("dummy", ifName="dranet0"), device("ib0", pciAddress="0000:3b:00.0", rdma=True)]
    driver.publish(node, [*nics, device("eth0", pciAddress="0000:18:00.0")], "dra.net")

    def profile(name, device_class, gres):
        backend = {"type": "indexed-gres", "gresName": gres}
        own = {"name": name, "driver": GPU if gres == "gpu" else "dra.net", "backend": backend}
        return {**own, "selector": selectors[device_class]}

    profiles = [
        profile(GPU, GPU, "gpu"),
        profile("dranet-rdma", "rdma", "nic"),
        profile("dranet0", "dranet0", "nic"),
    ]
    bridge.start(deviceProfiles=profiles)
    registered = set(until(lambda: slurm.node(node))["gres"].split(","))
    assert registered == {f"gpu:{GPU}:11", "nic:dranet-rdma:1", "nic:dranet0:1"}

    wanted = {GPU: 3, "rdma": 1, "dranet0": 1}
    made = [pods.create(k[:3], resources=asking(BY_CLASS + k, n)) for k, n in wanted.items()]

    assert [*map(devices, made)] == [["gpu-0", "gpu-1", "gpu-10"], ["ib0"], ["dummy"]]
    assert slurm.job(made[1].job_id())["tres_per_node"] == "gres/nic:dranet-rdma:1"

    bridge.kill()
    bridge.start(deviceProfiles=profiles, deviceOrder="natural")  # index 10 is now gpu-10
    rest = pods.create("rest", resources=asking(BY_CLASS + GPU, 8))

    assert sorted(devices(rest)) == [f"gpu-{n}" for n in range(2, 10)]
    assert made[0].untouched()


def test_grouped_cpus_are_shares_that_name_slurms_cores(bridge, pods, slurm, labelled_node, driver):
    def numa_node(number, cpus):
        values = {"cpuIDs": cpus, "smtLayout": "0-7>4", "socketID": 0, "numaNodeID": number}
        shared = {"allowMultipleAllocations": True, "capacity": {f"{CPU}/cpu": {"value": "4"}}}
        return device(f"numa{number}", **values) | shared

    def shares(pod):
        found = allocation(pod)
        cpus = {c["requests"][0]: c["opaque"]["parameters"]["cpuConfig"] for c in found["config"]}
        return [
            (
                each["device"],
                each["consumedCapacity"][f"{CPU}/cpu"],
                cpus[each["request"]]["cpuset"],
            )
            for each in found["results"]
        ]

    node = labelled_node()
    driver.device_class(CPU, f"device.driver == '{CPU}'")
    driver.publish(node, [numa_node(0, "0-1,4-5"), numa_node(1, "2-3,6-7")], CPU)
    bridge.start()
    assert until(lambda: slurm.node(node))["threads"] == 2

    first = pods.create("first", resources=asking(BY_CLASS + CPU, 2))
    assert shares(first) == [("numa0", "2", "0,4")]
    second = pods.create("second", resources=asking(BY_CLASS + CPU, 4))
    assert shares(second) == [("numa0", "2", "1,5"), ("numa1", "2", "2,6")]
    with_claim(pods, "own", wanting(1, None, CPU)).waits("only as an extended resource")

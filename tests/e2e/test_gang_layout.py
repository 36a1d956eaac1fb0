"""How a gang's members are laid out on Slurm's nodes."""

import pytest

from tests.e2e.harness.gangs import Gang, bound, shared_job_id, size
from tests.e2e.harness.waiting import until

HEAD = {"labels": {"ray.io/node-type": "head"}}


def granted(job):
    return dict(each.split("=") for each in job["tres_alloc_str"].split(","))


@pytest.mark.parametrize("fast", [True, False])
def test_eight_one_gpu_members_share_one_node(bridge, pods, slurm, pool, name, fast):
    pool(2, gpus=8)
    bridge.start(partition=name, fastPath=fast)

    members = Gang(pods, 8).fill(resources=size(gpus=1, memory="1Gi"))

    assert list(bound(members).values()) == [8]
    share = granted(slurm.job(shared_job_id(members)))
    assert (share["cpu"], share["mem"], share["gres/gpu"]) == ("8", "8G", "8")


def test_members_fill_the_room_that_is_left(bridge, pods, slurm, pool, name):
    busy, idle = pool(2, gpus=8)
    bridge.start(partition=name)
    place = {"kubernetes.io/hostname": busy}
    until(pods.create("earlier", resources=size(gpus=5), nodeSelector=place).node)

    members = Gang(pods, 11).fill(resources=size(gpus=1))

    assert bound(members) == {busy: 3, idle: 8}
    assert granted(slurm.job(shared_job_id(members)))["gres/gpu"] == "11"


@pytest.mark.parametrize(
    ("options", "counts"),
    [
        ({"annotations": {"slurm-bridge/spread": "true"}}, [1, 1, 1, 1]),
        ({"job": {"min-nodes": "2"}}, [2, 2]),
    ],
)
def test_members_spread_on_request_and_are_ranked_in_slurms_order(
    bridge, pods, slurm, lab, pool, name, options, counts
):
    pool(4)
    bridge.start(partition=name)

    members = Gang(pods, 4).fill(**options)

    assert list(bound(members).values()) == counts
    nodes = lab.slurm.run(
        "scontrol", "show", "hostnames", slurm.job(shared_job_id(members))["nodes"]
    )
    assert [pod.rank() for pod in members] == [0, 1, 2, 3]
    assert list(dict.fromkeys(pod.node() for pod in members)) == nodes.split()
    assert {pod.annotation("slurm-bridge/node-list") for pod in members} == {
        ",".join(nodes.split())
    }


def test_members_with_a_host_port_get_a_node_each(bridge, pods, pool, name):
    pool(3)
    bridge.start(partition=name)
    container = {**pods.container("main", "true"), "ports": [{"containerPort": 80, "hostPort": 80}]}

    members = Gang(pods, 3).fill(containers=[container])

    assert list(bound(members).values()) == [1, 1, 1]
    assert shared_job_id(members)


def test_members_pack_into_whole_nodes_by_their_memory_too(bridge, pods, slurm, pool, name):
    pool(3)
    bridge.start(partition=name, exclusive=True)

    members = Gang(pods, 4).fill(resources=size(memory="7000Mi"))

    assert list(bound(members).values()) == [2, 2]
    assert slurm.job(shared_job_id(members))["shared"] == ["none"]


def test_a_cpu_head_and_gpu_workers_each_get_what_they_ask_for(bridge, pods, slurm, pool, name):
    (small,), large = pool(cpus=2), pool(2, gpus=4)
    bridge.start(partition=name)
    gang = Gang(pods, 3)

    workers = gang.fill(2, resources=size(8, gpus=4, memory="8Gi"))
    head = gang.add("head", resources=size(2, memory="1Gi"), **HEAD)

    assert (bound([head]), bound(workers)) == ({small: 1}, dict.fromkeys(large, 1))
    job_id = shared_job_id([head, *workers])
    shares = [granted(each) for each in slurm.call("GET", f"job/{job_id}")["jobs"]]
    assert [(each["cpu"], each["mem"], each.get("gres/gpu")) for each in shares] == [
        ("2", "1G", None),
        ("16", "16G", "8"),
    ]
    assert [pod.rank() for pod in (head, *workers)] == [0, 1, 2]
    for pod in (head, *workers):
        pod.finish()
    until(lambda: slurm.ids(name) == [])


def test_all_members_go_when_one_component_is_cancelled(bridge, pods, slurm, lab, pool, name):
    pool(cpus=2), pool(gpus=4)
    bridge.start(partition=name)
    gang = Gang(pods, 2)
    members = [gang.add("head", resources=size(2), **HEAD), gang.add(0, resources=size(8, gpus=4))]
    bound(members)

    lab.slurm.run("scancel", f"{shared_job_id(members)}+1")

    until(lambda: not any(pod.untouched() for pod in members))
    for pod in members:
        pod.finish("Failed")
    until(lambda: slurm.ids(name) == [])


def test_an_edit_reaches_each_component_of_a_pending_job(bridge, pods, slurm, pool, name):
    pool(cpus=2), pool(gpus=4)
    bridge.start(partition=name, tenants={name: {"user": "alice"}})
    gang = Gang(pods, 2)
    head = gang.add("head", resources=size(2), job={"priority": "0"}, **HEAD)
    gang.add(0, resources=size(8, gpus=4))
    job_id = until(head.job_id)

    head.annotate({"timelimit": "7"})

    until(lambda: [job["time_limit"]["number"] for job in slurm.jobs(name)] == [7, 7])
    assert slurm.ids(name, live=False) == [job_id, job_id + 1]


def test_a_head_that_fits_beside_its_workers_needs_no_heterogeneous_job(
    bridge, pods, slurm, pool, name
):
    (node,) = pool(gpus=4)
    bridge.start(partition=name)
    gang = Gang(pods, 3)

    members = [
        gang.add("head", resources=size(2), **HEAD),
        *gang.fill(2, resources=size(3, gpus=2)),
    ]

    assert bound(members) == {node: 3}
    (job,) = slurm.jobs(name)
    assert (granted(job)["cpu"], granted(job)["gres/gpu"]) == ("8", "4")


def test_without_heterogeneous_jobs_one_job_is_sized_for_the_largest(
    bridge, pods, slurm, pool, name
):
    pool(3, gpus=4)
    bridge.start(partition=name, heterogeneousJobs=False)
    gang = Gang(pods, 3)

    members = [
        gang.add("head", resources=size(2), **HEAD),
        *gang.fill(2, resources=size(8, gpus=4)),
    ]

    assert len(bound(members)) == 3
    (job,) = slurm.jobs(name)
    assert granted(job)["gres/gpu"] == "12"
    assert members[0].rank() == 0

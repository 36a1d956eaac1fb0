"""Small pods share the jobs of a pool. The fixture `pool` is another thing: a set of nodes."""

from collections import Counter

import pytest

from tests.e2e.harness.gangs import Gang, bound, shared_job_id
from tests.e2e.harness.kube import DEPLOYMENT
from tests.e2e.harness.waiting import until
from tests.e2e.test_job_termination import WITH_FINALIZER, disruption
from tests.e2e.test_upgrade import released  # noqa: F401
from tests.e2e.test_volumes import Storage, mounting

POOL = {"annotations": {"slurm-bridge/pool": "web"}}


def small(pods, name, cpu="100m", meta=None, **options):
    resources = {"requests": {"cpu": cpu, "memory": "32Mi"}}
    return pods.create(name, resources=resources, meta={**POOL, **(meta or {})}, **options)


def listed(pods):
    return pods.kube.call("GET", f"{pods.path}/pods")["items"]


def nodes_of(pods):
    return Counter(pod["spec"].get("nodeName") for pod in listed(pods))


def test_eighty_pods_fill_a_node_and_the_next_waits_through_a_crash(
    bridge, pods, slurm, pool, name
):
    (node,) = pool()
    bridge.start(partition=name)
    made = [small(pods, f"p{number}") for number in range(80)]
    until(lambda: nodes_of(pods)[node] == 80, 120)
    last = small(pods, "last")

    assert "No job of the pool web has room" in last.waits("is queued in")["message"]
    assert len(slurm.ids(name, live=False)) <= 12
    assert {job["name"] for job in slurm.jobs(name)} == {f"{name}/pool/web"}
    assert [bridge.metric("pool_cpus", state=each) for each in ("booked", "used")] == [8, 8]

    jobs = slurm.ids(name)
    bridge.kill()
    bridge.start(poolIdleSeconds=5)
    until(lambda: bridge.metric("pool_pods") == 80)
    bridge.settle()
    assert (last.node(), slurm.ids(name)) == (None, jobs)

    made[0].finish()
    assert (until(last.node), last.job_id()) == (node, made[0].job_id())
    for pod in (*made[1:], last):
        pod.finish()
    until(lambda: not slurm.ids(name))


@pytest.mark.core
def test_on_a_hybrid_node_pods_share_all_of_it_until_a_native_job_waits(
    bridge, pods, slurm, sbatch
):
    bridge.start(poolIdleSeconds=3600)
    first, second = small(pods, "first"), small(pods, "second")
    job_id = first.running()
    assert second.running() == job_id
    assert f"job {job_id} of the pool web" in first.event("Scheduled")

    first.delete()
    second.delete()
    native = sbatch()

    until(lambda: slurm.state(native) == "RUNNING", 90)
    assert slurm.state(job_id) == "CANCELLED"


def test_each_job_has_one_user_and_a_cancel_ends_only_its_pods(bridge, pods, slurm, pool, name):
    pool()
    bridge.start(partition=name, tenants={name: {"user": {"default": "alice", "allowed": "bob"}}})
    alices = [small(pods, f"a{number}", meta=WITH_FINALIZER) for number in range(3)]
    bobs = small(pods, "b", job={"user-id": "bob"})
    bound([*alices, bobs])
    (job_id,) = {pod.job_id() for pod in alices}
    assert [slurm.job(each)["user_name"] for each in (job_id, bobs.job_id())] == ["alice", "bob"]

    slurm.cancel(job_id)

    assert {disruption(pod)[0] for pod in alices} == {"SlurmJobCancelled"}
    assert bobs.untouched()


def test_a_namespace_opts_in_and_its_gang_gets_a_job_of_its_own(
    bridge, pods, kube, slurm, pool, name
):
    nodes = pool(2)
    kube.call("PATCH", pods.path, {"metadata": POOL})
    bridge.start(partition=name)
    labels = {"app": "web"}
    spread = {
        "maxSkew": 1,
        "topologyKey": "kubernetes.io/hostname",
        "whenUnsatisfiable": "DoNotSchedule",
        "labelSelector": {"matchLabels": labels},
    }
    term = {"key": "kubernetes.io/hostname", "operator": "In", "values": nodes}
    required = {"nodeSelectorTerms": [{"matchExpressions": [term]}]}
    template = pods.manifest(
        meta={"labels": labels},
        restartPolicy="Always",
        topologySpreadConstraints=[spread],
        affinity={"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": required}},
    )
    spec = {"replicas": 8, "selector": {"matchLabels": labels}, "template": template}

    pods.object(DEPLOYMENT, "web", spec)

    until(lambda: nodes_of(pods) == dict.fromkeys(nodes, 4), 90)
    assert len({pod.job_id() for pod in pods.listed(8)}) == 2
    gang = Gang(pods, 2, "gang").fill()
    bound(gang)
    assert slurm.job(shared_job_id(gang))["name"] == f"{name}/gang"
    assert "since it is in a gang" in gang[0].event("NotPooled")


def test_a_pod_keeps_its_room_while_its_volume_is_made(bridge, pods, pool, name, cluster_objects):
    pool(2)
    storage = Storage(pods, cluster_objects)
    storage.storage_class("example.com/disk")
    storage.claim("data")
    bridge.start(partition=name)
    first = small(pods, "first")
    until(first.node)

    pod = small(pods, "pod", volumes=mounting("data"))

    pod.waits("waits for the volume of data")
    assert storage.provision("data") == until(pod.node) == first.node()
    assert pod.job_id() == first.job_id()


def test_a_rollback_leaves_pooled_pods_running(released, bridge, pods, slurm, pool, name):  # noqa: F811
    (node,) = pool()
    bridge.start(partition=name)
    first = small(pods, "first", job={"timelimit": "60"})
    until(first.node)
    made = [first, *(small(pods, f"p{number}", job={"timelimit": "30"}) for number in range(4))]
    bound(made)
    (job_id,) = {pod.job_id() for pod in made}
    records = [pod.condition("slurm-bridge/Job") for pod in made]
    assert bridge.stop() == 0

    bridge.start(command=released)

    made[0].event("LargerThanSlurmJob")
    alone = small(pods, "alone")
    assert (until(alone.node), alone.job_id() != job_id) == (node, True)
    made.pop().finish()
    bridge.settle()
    assert [pod.condition("slurm-bridge/Job") for pod in made] == records[:4]
    assert all(pod.untouched() for pod in made)
    assert (slurm.state(job_id), bridge.metric("pods_deleted_total")) == ("RUNNING", 0)

    assert bridge.stop() == 0
    bridge.start()
    until(lambda: bridge.metric("pool_pods") == 4)
    assert bridge.stop() == 0
    bridge.start(command=released)
    for pod in made:
        pod.finish()
    until(lambda: slurm.state(job_id) == "CANCELLED")

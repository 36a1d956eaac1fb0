"""Owners, PodGroups, and the manifests in examples/."""

import json
from pathlib import Path

import pytest

from tests.e2e.harness import operators
from tests.e2e.harness.gangs import (
    JOB_SET,
    LEADER_WORKER_SET,
    PLUGINS,
    VOLCANO,
    bound,
    owned_by,
    shared_job_id,
)
from tests.e2e.harness.kube import DEPLOYMENT, JOB, PREFIX, SYSTEM
from tests.e2e.harness.waiting import until

EXAMPLES = Path(__file__).parents[2] / "examples"
WIDGET = ("e2e.example.org", "v1", "Widget")
MEMBER_OF = {
    PLUGINS: {"labels": {"scheduling.x-k8s.io/pod-group": "group"}},
    VOLCANO: {"annotations": {"scheduling.k8s.io/group-name": "group"}},
}
# By example: the CRD that it needs, the pod count of each Slurm job, and their time limit.
EXPECTED = {
    "gangs/coscheduling": (PLUGINS, [2], None),
    "gangs/fluence": (None, [2], None),
    "gangs/job": (None, [2], 10),
    "gangs/jobset": (JOB_SET, [3], None),
    "gangs/kueue": (None, [2], None),
    "gangs/leaderworkerset": (LEADER_WORKER_SET, [3, 3], None),
    "gangs/topology": (None, [2], None),
    "gangs/volcano": (VOLCANO, [2], None),
    "owners/cronjob": (None, [1], 45),
    "owners/deployment": (None, [1, 1], None),
    "owners/job": (None, [1, 1], 30),
    "owners/statefulset": (None, [1, 1], None),
}


def apply(pods, example):
    args = ("apply", "-n", pods.namespace, "-o", "json", "-f", EXAMPLES / f"{example}.yaml")
    return json.loads(pods.kube.kubectl(*args))


def limit(job):
    return None if job["time_limit"]["infinite"] else job["time_limit"]["number"]


def test_every_example_is_applied_but_those_for_a_later_kubernetes():
    names = {f"{path.parent.name}/{path.stem}" for path in EXAMPLES.glob("*/*.yaml")}
    applied_elsewhere = {"devices/selectors"}  # by test_device_claims.py
    assert names - EXPECTED.keys() - applied_elsewhere == {
        "gangs/compositepodgroup",
        "gangs/podgroup",
        "gangs/workload",
    }


@pytest.mark.parametrize("example", EXPECTED)
def test_example(bridge, pods, slurm, kube, crds, pool, name, example):
    crd, counts, minutes = EXPECTED[example]
    (node,) = pool(gpus=2)
    kube.patch_node(node, {"metadata": {"labels": {"topology.kubernetes.io/zone": "a"}}})
    if crd:
        crds.install(*crd)
    bridge.start(partition=name, schedulerName="slurm-bridge", instanceName=name)

    made = apply(pods, example)
    if crd == JOB_SET:
        operators.start_jobs(pods, made)
    elif crd == LEADER_WORKER_SET:
        operators.start_replicas(pods, made)
    elif made["kind"] == "CronJob":
        kube.kubectl("create", "job", "-n", name, "now", "--from=cronjob/nightly")

    members = pods.listed(sum(counts))
    bound(members)
    ids = [pod.job_id() for pod in members]
    assert [ids.count(job_id) for job_id in slurm.ids(name, live=False)] == counts
    assert {limit(job) for job in slurm.jobs(name)} == {minutes}


def test_members_read_their_rank_job_and_nodes_on_a_real_kubelet(lab, bridge, pods, slurm, name):
    bridge.start(schedulerName="slurm-bridge", instanceName=name)

    apply(pods, "gangs/job")

    members = pods.listed(2)
    job_id = shared_job_id(members)
    assert [until(pod.logs) for pod in members] == [
        f"rank {rank} of Slurm job {job_id} on h1\n" for rank in (0, 1)
    ]
    until(lambda: slurm.ids(name) == [])


@pytest.mark.parametrize(
    ("kind", "phases"),
    [
        (PLUGINS, ["Pending", "Scheduling", "Running", "Finished"]),
        (VOLCANO, ["Pending", "Inqueue", "Running", "Completed"]),
    ],
)
def test_a_pod_group_whose_crd_comes_later_is_followed_and_kept_up_to_date(
    bridge, pods, slurm, kube, crds, pool, name, kind, phases
):
    def reaches(**status):
        url = pods.url(kind, "group")
        until(lambda: status.items() <= kube.call("GET", url).get("status", {}).items())

    pool()
    bridge.start(partition=name)
    members = [pods.create(f"p{number}", meta=MEMBER_OF[kind]) for number in range(2)]
    members[0].waits("this cluster does not serve that API")
    crds.install(*kind)
    members[0].waits(f"The PodGroup 'group' ({kind[0]}) does not exist")

    pods.object(kind, "group", {"minMember": 3}, annotations={f"{PREFIX}priority": "0"})
    members[0].waits("has 2 of its 3 pods")
    reaches(phase=phases[0])
    kube.call("PATCH", pods.url(kind, "group"), {"spec": {"minMember": 2}})
    reaches(phase=phases[1])
    slurm.release(shared_job_id(members))
    bound(members)
    for pod in members:
        pod.finish("Running")
    reaches(phase=phases[2], running=2)
    for pod in members:
        pod.finish()
    reaches(phase=phases[3], running=0, succeeded=2)


def test_an_edit_of_the_owner_reaches_a_pending_job_and_overrides_the_pod(
    bridge, pods, slurm, kube
):
    bridge.start(tenants={"*": {"user": "alice"}})
    template = pods.manifest(
        job={"priority": "0", "timelimit": "5"}, restartPolicy="Always", meta={"labels": {"a": "b"}}
    )
    pods.object(DEPLOYMENT, "web", {"selector": {"matchLabels": {"a": "b"}}, "template": template})
    (pod,) = pods.listed(1)
    job_id = until(pod.job_id)

    for stated, minutes in (("9", 9), (None, 5)):
        edit = {"metadata": {"annotations": {f"{PREFIX}timelimit": stated}}}
        kube.call("PATCH", pods.url(DEPLOYMENT, "web"), edit)
        until(lambda minutes=minutes: limit(slurm.job(job_id)) == minutes)

    slurm.release(job_id)
    assert pod.running() == job_id


def test_a_custom_owner_is_read_once_for_all_of_its_pods(
    bridge, pods, slurm, crds, pool, name, cluster_objects
):
    pool()
    crds.install(*WIDGET)
    rbac = "/apis/rbac.authorization.k8s.io/v1"
    rule = {"apiGroups": [WIDGET[0]], "resources": ["widgets"], "verbs": ["get", "list", "watch"]}
    cluster_objects(f"{rbac}/clusterroles", name, rules=[rule])
    cluster_objects(
        f"{rbac}/clusterrolebindings",
        name,
        roleRef={"kind": "ClusterRole", "name": name},
        subjects=[{"kind": "ServiceAccount", "name": "slurm-bridge", "namespace": SYSTEM}],
    )
    bridge.start(partition=name)
    widget = pods.object(WIDGET, "w", {}, annotations={f"{PREFIX}timelimit": "11"})
    meta = {"ownerReferences": owned_by(widget)}
    until(pods.create("first", meta=meta).node)
    bridge.settle()
    reads = bridge.metric("kubernetes_requests_total", method="GET")

    bound([pods.create(f"p{number}", meta=meta) for number in range(5)])

    assert [limit(job) for job in slurm.jobs(name)] == [11] * 6
    assert bridge.metric("kubernetes_requests_total", method="GET") == reads


def test_an_owner_that_we_may_not_read_is_skipped(bridge, pods, slurm, kube, crds, pool, name):
    pool()
    crds.install(*WIDGET)
    widget = pods.object(WIDGET, "w", {}, annotations={f"{PREFIX}timelimit": "11"})
    bridge.env["KUBECONFIG"] = kube.kubeconfig_for_core_api(name, bridge.directory)
    bridge.start(partition=name)

    pod = pods.create(job={"timelimit": "5"}, meta={"ownerReferences": owned_by(widget)})

    until(pod.node)
    assert limit(slurm.job(pod.job_id())) == 5
    assert bridge.metric("kubernetes_requests_total", code="403") > 0
    assert bridge.get("/readyz").is_success


@pytest.mark.parametrize("gang", ["false", "true"])
def test_pods_that_outlast_their_owner_do_not_run_without_its_annotations(
    bridge, pods, slurm, kube, lab, pool, name, gang
):
    pool()
    bridge.start(partition=name)
    held = {f"{PREFIX}priority": "0", "slurm-bridge/gang": gang}
    spec = {"parallelism": 2, "completions": 2, "template": pods.manifest()}
    pods.object(JOB, "job", spec, annotations=held)
    made = pods.listed(2)
    ids = sorted({until(pod.job_id) for pod in made})

    collector = lab.daemons["kube-controller-manager"]
    collector.pause()
    try:
        kube.call("DELETE", f"{pods.url(JOB, 'job')}?propagationPolicy=Background")
        for pod in made:
            pod.waits("The Job job is gone")
        until(lambda: slurm.ids(name) == [])
        bridge.settle()

        assert not any(pod.node() for pod in made)
        assert slurm.ids(name, live=False) == ids
    finally:
        collector.resume()


def test_a_misspelt_key_on_an_owner_names_the_right_one(bridge, pods, pool, name):
    pool()
    bridge.start(partition=name)
    annotations = {"slinky.slurm.net/timelimit": "5", "slurm-bridge/gangs": "true"}

    pods.object(JOB, "job", {"template": pods.manifest()}, annotations=annotations)

    (pod,) = pods.listed(1)
    until(pod.node)
    until(lambda: len(pod.events("AnnotationIgnored")) == 2)
    assert sorted(pod.events("AnnotationIgnored")) == [
        "The annotation slinky.slurm.net/timelimit of the Job job has no effect; "
        f"did you mean {PREFIX}timelimit?",
        "The annotation slurm-bridge/gangs of the Job job has no effect; "
        "did you mean slurm-bridge/gang?",
    ]


def test_a_job_that_a_job_set_starts_later_is_a_gang_of_its_own(
    bridge, pods, slurm, crds, pool, name
):
    pool()
    crds.install(*JOB_SET)
    bridge.start(partition=name)
    pair = {"spec": {"parallelism": 2, "completions": 2, "template": pods.manifest()}}
    jobs = [
        {"name": "workers", "replicas": 2, "template": pair},
        {"name": "later", "template": pair, "dependsOn": [{"name": "workers", "status": "Ready"}]},
    ]
    opt_in = {"slurm-bridge/gang": "true"}
    job_set = pods.object(JOB_SET, "set", {"replicatedJobs": jobs}, annotations=opt_in)

    operators.start_jobs(pods, job_set, "workers")
    workers = pods.listed(4)
    bound(workers)
    operators.start_jobs(pods, job_set, "later")

    later = pods.listed(6)[:2]
    bound(later)
    assert slurm.ids(name, live=False) == [shared_job_id(workers), shared_job_id(later)]
    assert [pod.rank() for pod in workers] == [0, 1, 2, 3]


@pytest.mark.parametrize(("precedence", "minutes"), [("owner", 11), ("pod", 5)])
def test_the_setting_decides_between_a_pod_and_its_owner(bridge, pods, slurm, precedence, minutes):
    template = pods.manifest(job={"priority": "0", "timelimit": "5"})
    bridge.start(annotationPrecedence=precedence)

    pods.object(JOB, "job", {"template": template}, annotations={f"{PREFIX}timelimit": "11"})

    (pod,) = pods.listed(1)
    assert limit(slurm.job(until(pod.job_id))) == minutes
    assert "timelimit" in pod.event("AnnotationIgnored")

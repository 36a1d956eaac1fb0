"""What Slurm is asked for, and what a user sees when it cannot be had."""

import pytest

from tests.e2e.harness.bridge import TRUSTED
from tests.e2e.harness.kube import PREFIX
from tests.e2e.harness.slurm import OLD
from tests.e2e.harness.waiting import until

pytestmark = pytest.mark.core

HELD = {"priority": "0"}


def number(job, field):
    return job[field]["number"]


def test_all_18_annotations_reach_the_job(bridge, pods, slurm, lab, pool, name):
    nodes = pool(3, gpus=4)
    for args in (
        f"add qos {name}",
        f"add account {name}",
        f"add user alice account={name} qos={name}",
    ):
        lab.slurm.run("sacctmgr", "--immediate", *args.split())
    lab.slurm.run(
        "scontrol", "create", f"ReservationName={name}", "StartTime=now", "Duration=200",
        f"Nodes={nodes[0]},{nodes[1]}", "Users=alice",
    )  # fmt: skip
    annotations = {
        "account": name, "constraints": name, "cpu-per-task": "2500m", "exclusive": "true",
        "gres": "GPU:2", "group-id": "bob", "job-name": "a b/é; $(x) %j", "licenses": "solver:2",
        "max-nodes": "3", "mem-per-node": "1.5Gi", "min-nodes": "2", "partition": name,
        "priority": "77", "qos": name, "reservation": name, "timelimit": "1:30:00",
        "user-id": "alice", "wckey": "key",
    }  # fmt: skip
    assert len(annotations) == 18
    bridge.start(tenants=TRUSTED)
    pod = pods.create(job=annotations)

    assert until(pod.node) == nodes[0]

    job = slurm.job(pod.job_id())
    text = {
        "account": name, "features": name, "shared": ["none"], "tres_per_node": "gres/gpu:2",
        "group_name": "bob", "name": "a b/é; $(x) %j", "licenses": "solver:2", "partition": name,
        "qos": name, "resv_name": name, "user_name": "alice", "wckey": "key",
    }  # fmt: skip
    numbers = {
        "cpus_per_task": 3, "memory_per_node": 1536, "node_count": 2,
        "priority": 77, "time_limit": 90,
    }  # fmt: skip
    assert {field: job[field] for field in text} == text
    assert {field: number(job, field) for field in numbers} == numbers
    # Slurm shows the maximum only while a job is pending.
    held = pods.create("held", job={**annotations, **HELD})
    assert number(slurm.job(until(held.job_id)), "max_nodes") == 3
    held.delete()
    pod.finish()
    until(lambda: not slurm.ids(name))
    lab.slurm.run("scontrol", "delete", f"ReservationName={name}")


def test_sizes_and_gpus_reach_the_job(bridge, pods, slurm, kube, pool, name):
    (node,) = pool(cpus=16, gpus=4)
    amd = {"amd.com/gpu": "4"}
    kube.patch_node(node, {"status": {"capacity": amd, "allocatable": amd}}, "/status")
    bridge.start(partition=name, defaultMemory="300Mi")
    mixed = {"requests": {"cpu": "1", "memory": "100M"}, "limits": {"cpu": "2100m"}}
    cases = {
        "cpu=1,mem=300M,node=1,billing=1": {},
        "cpu=3,mem=96M,node=1,billing=3": mixed,
        "cpu=1,mem=300M,node=1,billing=1,gres/gpu=2": {"limits": {"nvidia.com/gpu": "2"}},
        "cpu=1,mem=300M,node=1,billing=1,gres/gpu=1": {"limits": {"amd.com/gpu": "1"}},
    }

    made = {tres: pods.create(f"p{i}", resources=r) for i, (tres, r) in enumerate(cases.items())}

    for tres, pod in made.items():
        assert until(pod.node) == node
        assert slurm.job(pod.job_id())["tres_alloc_str"] == tres


def test_a_time_limit_of_zero_is_none_and_a_user_gets_their_own_group(bridge, pods, slurm, lab):
    bridge.start(tenants=TRUSTED)
    pod = pods.create(job={**HELD, "timelimit": "0", "user-id": "alice"})
    no_such_group = pods.create("other", job={**HELD, "user-id": "sync"})

    job = slurm.job(until(pod.job_id))

    assert job["time_limit"]["infinite"]
    assert (job["user_name"], job["group_name"]) == ("alice", "slurm" if OLD else "alice")
    assert slurm.job(until(no_such_group.job_id))["user_name"] == "sync"


def test_each_refusal_names_its_cause_and_stops_no_other_pod(bridge, pods, slurm, lab, name):
    bridge.start(tenants=TRUSTED)
    term = {"topologyKey": "zone", "labelSelector": {"matchLabels": {"app": "absent"}}}
    terms = {"requiredDuringSchedulingIgnoredDuringExecution": [term]}
    cases = [
        ({"job": {"partition": "simulted"}}, "InvalidRequest", "(did you mean simulated?)"),
        ({"job": {"timelimit": "soon"}}, "InvalidRequest", "timelimit is 'soon': write minutes"),
        ({"job": {"job-name": "a\nb"}}, "InvalidRequest", "write one line"),
        ({"job": {"user-id": "nobody-here"}}, "RefusedBySlurm", "resolve user: nobody-here"),
        ({"job": {"licenses": "none"}}, "RefusedBySlurm", "Invalid license specification"),
        ({"job": {"constraints": "none"}}, "RefusedBySlurm", "Invalid feature specification"),
        ({"job": {"min-nodes": "2"}}, "Unschedulable", "and min-nodes is 2"),
        ({"resources": {"limits": {"cpu": "64"}}}, "Unschedulable", "2 CPUs where it needs 64"),
        ({"resources": {"limits": {"memory": "1Ti"}}}, "Unschedulable", "where it needs 1048576"),
        ({"resources": {"limits": {"nvidia.com/gpu": "1"}}}, "Unschedulable", "0 GPUs where"),
        ({"affinity": {"podAffinity": terms}}, "Unschedulable", "by pod affinity"),
    ]  # fmt: skip

    refused = [pods.create(f"bad{i}", **spec) for i, (spec, _, _) in enumerate(cases)]
    good = pods.create("good")

    for pod, (_, reason, text) in zip(refused, cases, strict=True):
        assert pod.waits(text)["reason"] == reason
        assert text in pod.event("FailedScheduling")
    assert [good.running()] == slurm.ids(name)


def test_a_refused_pod_is_retried_slowly_but_at_once_when_edited(bridge, pods, lab):
    bridge.start()
    pod = pods.create(job={"licenses": "none"})
    pod.waits("Slurm refused the job")
    bridge.settle()
    assert bridge.calls("POST job/submit") <= 2

    pod.annotate({"licenses": "solver"})

    assert pod.running()


def test_a_job_that_can_never_start_says_so(bridge, pods, lab, pool, name):
    pool()
    lab.slurm.run("scontrol", "update", f"PartitionName={name}", "MaxTime=5")
    bridge.start(partition=name)

    pod = pods.create(job={"timelimit": "60"})

    over = f"it asks for 60 min, but MaxTime of the partition {name} is 5 min"
    assert pod.waits(f"{over}, so waiting cannot help")["reason"] == "WaitingForSlurm"


def test_an_edit_updates_a_pending_job_in_place(bridge, pods, slurm):
    bridge.start(tenants=TRUSTED)
    pod = pods.create(job={**HELD, "timelimit": "15", "user-id": "alice"})
    job_id = until(pod.job_id)

    pod.annotate({"timelimit": "nine"})
    pod.waits(f"Meanwhile, Slurm job {job_id} is queued")
    pod.annotate({"timelimit": "9", "job-name": "renamed"})

    until(lambda: slurm.job(job_id)["name"] == "renamed")
    assert number(slurm.job(job_id), "time_limit") == 9
    assert pod.job_id() == job_id


@pytest.mark.parametrize("edit", [{"mem-per-node": "64Mi"}, {"timelimit": None}])
def test_an_edit_that_slurm_cannot_apply_replaces_the_job(bridge, pods, slurm, name, edit):
    bridge.start()
    pod = pods.create(job={**HELD, "timelimit": "5"})
    old = until(pod.job_id)

    pod.annotate(edit)

    until(lambda: pod.job_id() not in (0, old))
    job = slurm.job(pod.job_id())
    expected = (64, 5) if "mem-per-node" in edit else (32, 0)
    assert (number(job, "memory_per_node"), number(job, "time_limit")) == expected
    assert slurm.ids(name) == [job["job_id"]]
    assert pod.untouched()


def test_a_misspelt_annotation_causes_a_warning(bridge, pods):
    bridge.start()

    pod = pods.create(job={**HELD, "time-limit": "5"})

    assert f"did you mean {PREFIX}timelimit?" in pod.event("AnnotationIgnored")
    assert until(pod.job_id)


def test_a_hybrid_node_is_taken_whole_unless_the_pod_says_otherwise(bridge, pods, slurm, lab):
    bridge.start()
    sharers = [pods.create(f"sharer{i}", job={"exclusive": "False"}) for i in range(2)]
    assert [until(pod.node) for pod in sharers] == ["h1", "h1"]

    whole = pods.create("whole")

    assert slurm.job(until(whole.job_id))["shared"] == ["none"]


def test_with_mcs_pods_share_a_hybrid_node_but_not_with_native_jobs(
    slurm_conf, bridge, pods, slurm, lab
):
    slurm_conf("MCSPlugin=mcs/label\nMCSParameters=ondemand,ondemandselect")
    bridge.start(mcsLabel="pods", exclusive=False if OLD else "auto")  # its API does not show MCS
    first = pods.create("first")
    until(first.node)
    native = slurm.submit()
    until(lambda: slurm.job(native)["state_reason"] == "Resources")
    slurm.cancel(native)

    second = pods.create("second")

    assert until(second.node) == "h1"
    assert slurm.job(second.job_id())["mcs_label"] == "pods"


def test_an_mcs_label_without_the_plugin_still_takes_the_whole_node(bridge, pods, slurm, lab):
    bridge.start(mcsLabel="pods")

    assert slurm.job(until(pods.create().job_id))["shared"] == ["none"]


def test_a_time_limit_with_a_unit_reaches_the_job_in_minutes(bridge, pods, slurm):
    bridge.start()

    for stated, minutes in {"90s": 2, "2h": 120, "1w": 10080}.items():
        pod = pods.create(f"p{stated}", job={**HELD, "timelimit": stated})
        assert number(slurm.job(until(pod.job_id)), "time_limit") == minutes

"""`job/allocate` when it should succeed and can harm nobody; `job/submit` otherwise."""

import pytest

from tests.e2e.harness.waiting import until


def paths(bridge):
    return bridge.calls("POST job/allocate"), bridge.calls("POST job/submit")


@pytest.mark.parametrize(("fast_path", "expected"), [(True, (1, 0)), (False, (0, 1))])
def test_the_setting_chooses_the_path(bridge, pods, pool, name, fast_path, expected):
    pool()
    bridge.start(partition=name, fastPath=fast_path)

    until(pods.create().node)

    assert paths(bridge) == expected


def test_a_burst_fills_the_nodes_and_queues_the_rest_with_no_miss(bridge, pods, slurm, pool, name):
    pool(2, cpus=4)
    bridge.start(partition=name)

    made = [pods.create(f"p{i}") for i in range(14)]

    until(lambda: all(pod.job_id() for pod in made))
    until(lambda: sum(bool(pod.node()) for pod in made) == 8)
    assert paths(bridge) == (8, 6)
    for pod in [pod for pod in made if pod.node()]:
        pod.finish()
    until(lambda: all(pod.node() for pod in made))
    assert len(slurm.ids(name, live=False)) == 14


def test_a_held_job_is_not_in_the_way(bridge, pods, slurm, pool, name):
    pool()
    slurm.submit(partition=name, hold=True)
    bridge.start(partition=name)

    until(pods.create().node)

    assert paths(bridge) == (1, 0)


@pytest.mark.parametrize(("planned", "tries"), [(False, 1), (True, 0)])
def test_a_waiting_job_is_not_overtaken_and_misses_are_few(
    slurm_conf, bridge, pods, slurm, lab, pool, name, planned, tries
):
    """The bridge makes no try on a node that backfill has planned for the waiting job."""
    if not planned:
        slurm_conf("SchedulerParameters=bf_interval=-1")
    (node,) = pool(cpus=64)
    slurm.submit(partition=name, time_limit=5)
    whole = slurm.submit(partition=name, shared=["none"], time_limit=5)
    until(lambda: slurm.job(whole)["state_reason"] == "Resources")
    if planned:
        until(lambda: "PLANNED" in lab.slurm.run("scontrol", "show", "node", node), 90)
    bridge.start(partition=name)

    made = [pods.create(f"p{number}") for number in range(20)]

    until(lambda: all(pod.job_id() for pod in made))
    assert paths(bridge) == (tries, 20)
    assert {slurm.state(pod.job_id()) for pod in made} == {"PENDING"}


@pytest.mark.parametrize(("version", "tries"), [("v0.0.44", 1), ("v0.0.45", 0)])
def test_with_defer_at_most_one_try_is_made(slurm_conf, bridge, pods, pool, name, version, tries):
    slurm_conf("SchedulerParameters=defer")
    pool()
    bridge.start(partition=name, slurmApiVersion=version)

    for account in "abc":
        until(pods.create(account, job={"account": account}).job_id)

    assert paths(bridge) == (tries, 3)


def test_a_job_of_ours_that_is_being_submitted_is_not_overtaken(bridge, pods, proxy, pool, name):
    pool()
    bridge.start(partition=name, slurmRestApi=proxy.url)
    posts = []

    def hold_until_the_second(method, path, forward):
        if path.endswith(("/submit", "/allocate")):
            posts.append(path.rpartition("/")[2])
            until(lambda: len(posts) > 1)
        return forward()

    proxy.rule = hold_until_the_second
    pods.create("first", job={"licenses": "solver"})
    until(lambda: posts)

    until(pods.create("second").node)

    assert posts == ["submit", "submit"]


def test_with_native_jobs_the_queue_is_read_before_each_allocate(bridge, pods, slurm, pool, name):
    pool()
    bridge.start(partition=name)
    slurm.cancel(slurm.submit(partition=name, hold=True))
    for number in range(3):
        bridge.settle(2)  # so that a poll has only just found the queue empty
        native = slurm.submit(partition=name, hold=True)
        until(pods.create(f"p{number}").node)
        slurm.cancel(native)

    assert paths(bridge) == (0, 3)


def test_a_job_that_starts_during_an_inventory_hides_no_native_one(
    bridge, pods, slurm, proxy, pool, name
):
    pool(cpus=2)
    native = slurm.submit(partition=name)
    until(lambda: slurm.state(native) == "RUNNING")
    bridge.start(partition=name, slurmRestApi=proxy.url)
    first = pods.create("first", job={"priority": "0"})
    job_id = until(first.job_id)

    def start_it_after_the_nodes_are_read(method, path, forward):
        answer = forward()
        if path.endswith("/nodes/") and slurm.state(job_id) == "PENDING":
            slurm.release(job_id)
            until(lambda: slurm.state(job_id) == "RUNNING")
        return answer

    proxy.rule = start_it_after_the_nodes_are_read
    until(first.node)
    bridge.settle(2)

    until(pods.create("second").job_id)

    assert paths(bridge) == (0, 2)


def test_a_miss_falls_back_to_the_queue(bridge, pods, slurm, proxy, pool, name):
    pool()
    bridge.start(partition=name, slurmRestApi=proxy.url)
    native = []

    def take_the_node_first(method, path, forward):
        if path.endswith("/allocate"):
            native.append(slurm.submit(partition=name, shared=["none"]))
        return forward()

    proxy.rule = take_the_node_first
    pod = pods.create()

    pod.waits("no suitable node is free")
    slurm.cancel(*native)
    until(pod.node)
    assert paths(bridge) == (1, 1)
    assert bridge.metric("fast_path_misses_total") == 1


def test_an_allocate_that_slurm_queues_is_a_job_like_any_other(
    bridge, pods, slurm, lab, pool, name
):
    pool()
    lab.slurm.run("scontrol", "update", f"PartitionName={name}", "MaxTime=5")
    bridge.start(partition=name)

    first = pods.create("first", job={"timelimit": "60"})
    until(first.job_id)
    second = pods.create("second", job={"timelimit": "60"})
    until(second.job_id)

    assert paths(bridge) == (1, 1)
    lab.slurm.run("scontrol", "update", f"PartitionName={name}", "MaxTime=60")
    until(lambda: first.node() and second.node())


@pytest.mark.parametrize("version", ["v0.0.44", "v0.0.45"])
def test_a_partition_that_can_preempt_always_queues(slurm_conf, bridge, pods, version):
    slurm_conf("""
        PreemptType=preempt/partition_prio
        PreemptMode=CANCEL
        PartitionName=urgent Nodes=h1 PriorityTier=9
    """)
    bridge.start(exclusive=False, slurmApiVersion=version)

    until(pods.create("ordinary").node)
    assert paths(bridge) == (1, 0)
    until(pods.create("urgent", job={"partition": "urgent"}).node)
    assert paths(bridge) == (1, 1)


def test_a_qos_that_can_preempt_always_queues(slurm_conf, bridge, pods, lab, name):
    slurm_conf("PreemptType=preempt/qos\nPreemptMode=CANCEL")
    lab.slurm.run("sacctmgr", "--immediate", "add", "qos", name, "preempt=normal")
    try:
        bridge.start(exclusive=False)

        until(pods.create("ordinary", job={"qos": "normal"}).node)
        assert paths(bridge) == (1, 0)
        until(pods.create("urgent", job={"qos": name}).node)
        assert paths(bridge) == (1, 1)
    finally:
        lab.slurm.run("sacctmgr", "--immediate", "modify", "qos", name, "set", "preempt=")

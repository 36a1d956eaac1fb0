"""Fractions of a GPU. No real one is present: the tests publish what a device plugin would."""

from tests.e2e.harness.gangs import Gang, bound
from tests.e2e.harness.waiting import until

SHARED, WHOLE = "nvidia.com/gpu.shared", "nvidia.com/gpu"


def asking(count, resource=SHARED):
    return {"resources": {"limits": {"cpu": "100m", "memory": "32Mi", resource: count}}}


def test_a_registered_nodes_replicas_are_shards_that_slurm_queues_for(
    slurm_conf, bridge, pods, slurm, labelled_node, lab, admin
):
    slurm_conf("GresTypes=gpu,shard", tuned=True)
    node = labelled_node(**{SHARED: "4", WHOLE: "1"})
    bridge.start(gres={SHARED: "shard"})

    single, whole = pods.create("single", **asking(1)), pods.create("whole", **asking(1, WHOLE))
    gang = Gang(pods, 3).fill(**asking(1))

    assert bound([single, whole, *gang]) == {node: 5}
    assert slurm.job(single.job_id())["tres_per_node"] == "gres/shard:1"
    assert slurm.job(whole.job_id())["tres_per_node"] == "gres/gpu:nvidia:1"
    fifth = pods.create("fifth", **asking(1))
    fifth.waits("is queued")
    assert slurm.state(job_id := fifth.job_id()) == "PENDING"
    (row,) = (each for each in admin.json("nodes")["nodes"] if each["name"] == node)
    assert row["gpus"] == {"nvidia": {"free": 0, "total": 1}, "shard": {"free": 0, "total": 4}}
    single.finish()
    assert (until(fifth.node), fifth.job_id()) == (node, job_id)
    lab.daemons["slurmctld"].restart()
    assert slurm.state(job_id) == "RUNNING"


def test_pods_and_native_jobs_draw_on_the_same_shards_of_a_hybrid_node(
    slurm_conf, bridge, pods, slurm, kube, lab, name, admin
):
    def offer(count):
        amounts = {key: {SHARED: count} for key in ("allocatable", "capacity")}
        kube.patch_node("h1", {"status": amounts}, "/status")

    conf = lab.directory / "etc/gres.conf"
    conf.write_text("Name=gpu Type=a100 File=/dev/null,/dev/zero\nName=shard Count=4\n")
    try:
        lines = "GresTypes=gpu,shard\nSelectTypeParameters=CR_Core_Memory,MULTIPLE_SHARING_GRES_PJ"
        slurm_conf(lines, hybrid_gres="gpu:a100:2,shard:4", tuned=True)
        offer("4")
        args = ("--parsable", f"-J{name}", "-o/dev/null", "--mem=9", "--wrap=sleep 600")
        native = int(lab.slurm.run("sbatch", "--gres=shard:3", *args))
        until(lambda: slurm.state(native) == "RUNNING")
        bridge.start(gres={SHARED: "shard"}, exclusive=False)

        large = pods.create("large", **asking(2))

        large.waits("is queued")
        assert slurm.state(large.job_id()) == "PENDING"  # though a CPU and a shard are free
        slurm.cancel(native)
        small = pods.create("small", **asking(1))
        until(lambda: large.phase() == small.phase() == "Running")
        assert "shard:a100:3" in slurm.node("h1")["gres_used"]
        assert "(GPU" not in admin.text("doctor", code=None)  # as a size that differs
        for pod in (large, small):
            pod.delete()
        alone = pods.create("alone", job={"exclusive": "true"}, **asking(1))
        assert until(alone.node) == "h1"
    finally:
        conf.unlink()
        offer(None)
        lab.slurm.run("scancel", f"--name={name}")

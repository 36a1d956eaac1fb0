"""A pod that one of Slurm's limits holds back says which, and whether waiting can help."""

from tests.e2e.harness.gangs import Gang, bound, size
from tests.e2e.harness.kube import DEPLOYMENT
from tests.e2e.harness.waiting import until


def test_each_limit_is_named_with_its_value_and_what_was_asked(
    university, bridge, pods, pool, name, admin, user
):
    standard, debug, long = university.standard, university.debug, university.long
    pool(4)
    university.limit(long, Flags="DenyOnLimit", MaxSubmitJobsPerUser=1)
    university.change(f"modify account {university.biology} set GrpTRES=cpu=3")
    bridge.start(partition=name)
    running = [pods.create(f"r{number}", job={"qos": debug}) for number in range(2)]
    bound([*running, pods.create("r2", job={"qos": long})])
    bound([university.biology_pods.create("r", resources=size(2))])

    gang = Gang(pods, 4).fill(resources=size(8))  # and the nodes are not free for it
    too_long = pods.create("too-long", job={"timelimit": "2d"})
    pooled = pods.create(
        "pooled", job={"timelimit": "2d"}, meta={"annotations": {"slurm-bridge/pool": "web"}}
    )
    third = pods.create("third", job={"qos": debug})
    of_group = university.biology_pods.create("second", resources=size(2))
    denied = pods.create("denied", job={"qos": long, "timelimit": "8d"})
    no_place = pods.create("no-place", job={"qos": long})

    over_cap = f"it asks for 32 CPUs, but MaxTRESPerUser of the QOS {standard} is 24 CPUs"
    over_wall = f"it asks for 2 days, but MaxWall of the QOS {standard} is 1 day"
    condition = gang[0].waits(f"{over_cap}, so waiting cannot help")
    assert condition["message"].endswith("Expected start: never.")
    assert condition["reason"] == "WaitingForSlurm"  # so that no autoscaler adds a node
    assert over_cap in gang[0].event("FailedScheduling")
    too_long.waits(f"{over_wall}, so waiting cannot help (QOSMaxWallDurationPerJobLimit)")
    pooled.waits(f"{over_wall}, so waiting cannot help")
    later = "and other jobs leave too little, so it can start when some end"
    third.waits(f"MaxJobsPerUser of the QOS {debug} is 2 jobs, {later}")
    of_group.waits(f"2 CPUs, GrpTRES of the account {university.biology} is 3 CPUs, {later}")
    sent = f"with the user alice, the account {university.physics}, the QOS {long} and"
    denied.waits(
        f"{sent} a time limit of 8 days. It asks for 8 days, but MaxWall of the QOS {long} is "
        "7 days, so waiting cannot help."
    )
    no_place.waits(
        f"{sent} the default time limit. MaxSubmitJobsPerUser of the QOS {long} is 1 job"
    )

    def fit(*args, **options):
        (found,) = admin.json("explain", *args, **options)
        return next((p["fits"], p["why"]) for p in found["partitions"] if p["requested"])

    assert fit("gang-0", code=1) == ("never", over_cap)
    assert fit("too-long", code=1) == ("never", over_wall)
    assert fit("third")[0] == "later"
    manifest = pods.manifest(meta={"name": "new"}, job={"timelimit": "2d"})
    stdin_text = str({"apiVersion": "v1", "kind": "Pod", **manifest})
    assert fit("-f", "-", stdin_text=stdin_text, code=1) == ("never", over_wall)
    assert over_wall in user.text("explain", "too-long", code=1)
    assert "too-long - 1 PENDING never (QOSMaxWallDurationPerJobLimit)" in admin.text("queue")
    assert f"{name}/too-long" in admin.text("queue", "-A")

    running[0].finish()
    until(third.node)


def test_a_rolling_update_behind_its_old_replicas_says_so_and_the_fix_works(
    university, bridge, pods, pool, kube, name, user
):
    def roll(version, **spec):
        template = {"metadata": {"annotations": {"version": version}}}
        kube.call("PATCH", pods.url(DEPLOYMENT, "web"), {"spec": {"template": template, **spec}})

    pool()
    bridge.start(partition=name)
    labels = {"app": "web"}
    template = pods.manifest(
        job={"qos": university.debug}, meta={"labels": labels}, restartPolicy="Always"
    )
    spec = {"replicas": 2, "selector": {"matchLabels": labels}, "template": template}
    pods.object(DEPLOYMENT, "web", spec)
    bound(old := pods.listed(2))
    ready = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
    for pod in old:
        status = pod.get()["status"]
        conditions = [*status["conditions"], *ready["conditions"]]
        kube.call("PATCH", f"{pod.path}/status", {"status": {**ready, "conditions": conditions}})
    until(
        lambda: (
            kube.call("GET", pods.url(DEPLOYMENT, "web"))["status"].get("availableReplicas") == 2
        )
    )
    bystander = pods.create("bystander", job={"qos": university.debug})
    assert "old replicas" not in bystander.waits("MaxJobsPerUser of the QOS")["message"]
    bystander.delete(0)

    roll("2")

    (new,) = (pod for pod in pods.listed(3) if pod.uid not in {each.uid for each in old})
    message = new.waits("waits behind its own old replicas")["message"]
    assert f"MaxJobsPerUser of the QOS {university.debug} is 2 jobs" in message
    assert "Set `maxUnavailable: 1` and `maxSurge: 0`" in new.event("FailedScheduling")
    for owner in ("deploy/web", "Deployment/web", "deployments.apps/web"):
        assert user.text("explain", owner).startswith(f"{name}/{new.name} is PENDING")
    replica_set = new.get()["metadata"]["ownerReferences"][0]["name"]
    assert "its own old replicas" in user.text("explain", f"rs/{replica_set}")
    assert "Did you mean deployment/web?" in user.text("explain", "sts/web", code=None)

    roll("2", strategy={"rollingUpdate": {"maxUnavailable": 1, "maxSurge": 0}})

    until(lambda: [pod for pod in old if not pod.untouched()])[0].remove()
    until(
        lambda: any(
            p["spec"].get("nodeName")
            for p in kube.call("GET", f"{pods.path}/pods")["items"]
            if p["metadata"]["ownerReferences"][0]["name"] == replica_set
        )
    )

"""The tenant rule `creators`: each job belongs to the person who asked for it."""

import json
import time

from bridge.admission.creators import CONTROLLERS
from tests.e2e.harness.gangs import JOB_SET, owned_by
from tests.e2e.harness.kube import DEPLOYMENT, JOB, JOB_LABEL, PREFIX
from tests.e2e.harness.people import CRON_JOB, STATEFUL_SET, Person, workload
from tests.e2e.harness.tools import ROOT
from tests.e2e.harness.waiting import until
from tests.e2e.harness.webhook import HOOKS, UNNAMED

CREATOR = "slurm-bridge/creator"
DAEMON_SET, REPLICA_SET = ("apps", "v1", "DaemonSet"), ("apps", "v1", "ReplicaSet")


def test_each_job_belongs_to_whoever_created_its_workload(
    university, webhook, bridge, pods, pool, kube, slurm, admin, name
):
    def users(app):
        found = kube.call("GET", f"{pods.path}/pods", params={"labelSelector": f"app={app}"})
        ids = (each["metadata"]["labels"].get(JOB_LABEL) for each in found["items"])
        return sorted(slurm.job(each)["user_name"] for each in ids if each)

    def only(app):
        return pods.listed(1, labelSelector=f"app={app}")[0]

    # A cluster whose controllers have service accounts gives them these names.
    bindings = kube.kubectl("get", "clusterrolebindings", "--output=wide")
    for account in CONTROLLERS[1:]:
        assert f"kube-system/{account.rpartition(':')[2]}" in bindings.split()
    pool(cpus=32)
    university.limit(university.debug, MaxJobsPerUser=1)
    ann, bob, eve = (Person(pods, each) for each in ("ann", "bob@uni.example", "root@uni.example"))
    ann.create(DEPLOYMENT, "earlier")  # the webhook is absent
    tenant = university.tenants[name]
    del tenant["user"]
    tenant["creators"] = {"ann": "alice", "*@uni.example": "*", "admin": "alice"}
    webhook(partition=name, managedNamespaces=[name])
    until(lambda: CREATOR in ann.pod("trial", query="?dryRun=All").text)
    assert only("earlier").waits("has not recorded who created")["reason"] == "NotAllowed"

    # Pods, and workloads of each kind. A limit for each user counts for each person.
    debug = {"job": {"qos": university.debug}}
    anns = ann.pod("anns", **debug).json()["metadata"]["annotations"][CREATOR]
    bob.pod("bobs", {CREATOR: anns}, **debug, **UNNAMED)
    ann.create(DEPLOYMENT, "web", **UNNAMED)
    bob.create(STATEFUL_SET, "store")
    bob.call(
        "POST", pods.url(JOB), workload(pods, JOB, "job") | {"metadata": {"generateName": "j-"}}
    )
    bob.create(CRON_JOB, "cron")
    # Ann changes only when it runs, and it is overdue.
    cron, due = pods.url(CRON_JOB, "cron"), {"lastScheduleTime": "2020-01-01T00:00:00Z"}
    ann.call("PATCH", cron, {"spec": {"schedule": "0 0 2 1 *"}})
    kube.call("PATCH", f"{cron}/status", {"status": due})
    expected = dict.fromkeys(("anns", "web"), "alice")
    expected |= dict.fromkeys(("bobs", "store", "job", "cron"), "bob")
    assert {app: " ".join(until(lambda app=app: users(app))) for app in expected} == expected
    until(lambda: only("anns").node() and only("bobs").node())
    assert "user alice" in admin.text("explain", "anns")
    (file := bridge.directory / "cron.json").write_text(json.dumps(workload(pods, CRON_JOB, "new")))
    assert "user alice" in admin.text("explain", "-f", str(file))  # as `admin` would create it
    assert only("anns").events("AnnotationIgnored") == []

    # Neither a pod's record nor a template's can be edited, and an annotation chooses no user.
    for value in (anns, None):
        edit = {"metadata": {"annotations": {CREATOR: value}}}
        assert "Only slurm-bridge writes" in bob.send("PATCH", only("bobs").path, edit).text
        stored = bob.call("PATCH", pods.url(STATEFUL_SET, "store"), {"spec": {"template": edit}})
        assert stored["metadata"]["generation"] == 1
    assert f"Remove the annotation {PREFIX}user-id" in bob.pod("x", job={"user-id": "alice"}).text
    assert f"`tenants.{name}.creators`" in eve.pod("x").text

    # Scaling keeps the creator. An edit of the template charges the new pods to its author.
    web, restart = pods.url(DEPLOYMENT, "web"), {"metadata": {"annotations": {"restarted": "now"}}}
    bob.call("PATCH", web, {"spec": {"replicas": 2}})
    until(lambda: users("web") == ["alice", "alice"])
    template = bob.call("PATCH", web, {"spec": {"template": restart}})["spec"]["template"]
    until(lambda: users("web") == ["alice", "alice", "bob"])
    ann.call("PATCH", pods.url(DEPLOYMENT, "earlier"), {"spec": {"template": restart}})
    until(lambda: users("earlier") == ["alice"])

    # A gang's free place is not for someone else's pod.
    gang = {"scheduling.x-k8s.io/pod-group": "g", "fluence.group-size": "2"}
    for each in ("first", "second"):
        ann.pod(each, labels=gang)
    until(lambda: only("first").node() and only("second").node())
    only("second").finish("Failed")
    bob.pod("third", labels=gang)
    assert until(lambda: users("third")) == ["bob"]

    # While the bridge is down, nothing that needs a record gets in, and all else does.
    bridge.kill()
    assert "failed calling webhook" in ann.pod("x").text
    assert ann.send("PATCH", web, {"spec": {"replicas": 2, "paused": True}}).is_success
    assert ann.send("PATCH", only("anns").path, {"metadata": {"labels": {"a": "b"}}}).is_success

    # With the rules gone, a record can be written, and does not count.
    kube.call("PATCH", HOOKS.format("mutating"), {"webhooks": []})
    forged = f"1/{int(time.time())}/{anns.split('/')[2]}/ann"
    until(lambda: bob.pod("forged", {CREATOR: forged + "@uni.example"}).is_success)
    copy = workload(pods, DEPLOYMENT, "copy")
    record = template["metadata"]["annotations"][CREATOR]
    copy["spec"]["template"]["metadata"]["annotations"][CREATOR] = record
    ann.call("POST", pods.url(DEPLOYMENT), copy)
    first = only("copy")
    bridge.start()
    for pod in (only("forged"), first):
        pod.waits("has not recorded who created")
    until(lambda: CREATOR in ann.pod("trial", query="?dryRun=All").text)
    first.delete(0)
    until(lambda: only("copy").uid != first.uid)
    only("copy").waits("has not recorded who created")


def test_the_record_travels_through_kubectl_submit_every_controller_and_an_operator(
    crds, webhook, bridge, pods, kube, admin, name
):
    def creators(selector):
        found = kube.call("GET", f"{pods.path}/pods", params={"labelSelector": selector})["items"]
        records = (each["metadata"].get("annotations", {}).get(CREATOR, "") for each in found)
        return {each.rpartition("/")[2] for each in records}

    def kubectl(person, *words):
        kube.kubectl(*words, f"--as={person.name}", f"--namespace={name}")
        stored = kube.call("GET", pods.url(DEPLOYMENT, "web"))
        return stored["spec"]["template"]["metadata"]["annotations"][CREATOR]

    crds.install(*JOB_SET)
    ann, bob, operator = (Person(pods, each) for each in ("ann", "bob", "operator"))
    kube.kubectl("create", "role", "sets", "--verb=*", "--resource=jobsets", f"--namespace={name}")
    grant = ("--role=sets", "--user=ann", "--user=bob", f"--namespace={name}")
    kube.kubectl("create", "rolebinding", "sets", *grant)
    tenants = {name: {"creators": {"*": "alice"}}}
    webhook(tenants=tenants, managedNamespaces=[name], creatorOperators=["operator"])
    until(lambda: CREATOR in ann.pod("trial", query="?dryRun=All").text)

    ann.create(DAEMON_SET, "daemon", tolerations=[{"operator": "Exists"}])
    bob.create(REPLICA_SET, "bare")
    ann.create(DAEMON_SET, "exempt", tolerations=[{"operator": "Exists"}], **UNNAMED)
    admin.run("submit", str(ROOT / "examples/hello.sbatch"), "--image=busybox:stable", "--name=hi")

    # Only a change of the template changes the record, and with it the pods.
    (file := bridge.directory / "web.json").write_text(
        json.dumps(workload(pods, DEPLOYMENT, "web"))
    )
    anns = kubectl(ann, "apply", f"--filename={file}")
    assert kubectl(bob, "apply", f"--filename={file}") == anns
    assert kubectl(bob, "apply", "--server-side", f"--filename={file}") == anns
    assert kubectl(bob, "scale", "deployment/web", "--replicas=2") == anns
    assert kubectl(bob, "replace", f"--filename={file}") == anns
    assert kubectl(bob, "rollout", "restart", "deployment/web").endswith("/bob")

    # JobSet's operator copies the template of a Job. Bob does the same, and gains nothing.
    job = workload(pods, JOB, "set")
    replicated = [{"name": "a", "template": {"spec": job["spec"]}}]
    wanted = workload(pods, JOB_SET, "set") | {"spec": {"replicatedJobs": replicated}}
    job_set = ann.call("POST", pods.url(JOB_SET), wanted)
    edited = bob.call(
        "PATCH", pods.url(JOB_SET, "set"), {"spec": {"suspend": False, **wanted["spec"]}}
    )
    assert edited["spec"]["replicatedJobs"] == job_set["spec"]["replicatedJobs"]
    for person in (operator, bob):
        metadata = {"name": f"by-{person.name}", "ownerReferences": owned_by(job_set)}
        copy = job_set["spec"]["replicatedJobs"][0]["template"]
        person.call("POST", pods.url(JOB), job | copy | {"metadata": metadata})

    expected = {
        "app=daemon": {"ann"},
        "app=bare": {"bob"},
        "app=exempt": {""},  # or its pods could not be created while the bridge is down
        "job-name=hi": {"admin"},
        "job-name=by-operator": {"ann"},
        "job-name=by-bob": {"bob"},
    }
    assert {each: until(lambda each=each: creators(each)) for each in expected} == expected

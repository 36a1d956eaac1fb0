"""Setting up the university site, and removing the bridge from it."""

import json
import time

import pytest

from bridge.admission.creators import CONTROLLERS
from tests.e2e.harness.commands import Cli
from tests.e2e.harness.kube import DEPLOYMENT, JOB, JOB_LABEL, PREFIX
from tests.e2e.harness.waiting import until
from tests.e2e.harness.webhook import HOOKS, UNNAMED, refusal

CREATOR = "slurm-bridge/creator"
CRON_JOB, STATEFUL_SET = ("batch", "v1", "CronJob"), ("apps", "v1", "StatefulSet")


def findings(admin, check, *args, code):
    found = admin.json("doctor", *args, code=code)
    return [f"{e['status']} {e['text']} {e['mend']}" for e in found if e["check"] == check]


@pytest.mark.core
def test_doctor_names_what_slurm_lacks_of_each_tenant_and_its_fixes_work(
    university, bridge, admin, lab, name
):
    physics, biology, long = university.physics, university.biology, university.long
    (line,) = findings(admin, "tenants", code=0)
    assert line.startswith(
        "ok Slurm has the users, associations, accounts, QOS and partitions of 2"
    )
    # The university's last restart of slurmctld forgets it.
    partition = (f"PartitionName={name}", "Nodes=h1", f"AllowAccounts={biology}")
    lab.slurm.run("scontrol", "create", *partition)
    tenants = {
        "nothing": {"user": "carol", "account": "art", "qos": "gold", "partition": "nowhere"},
        "outsider": {"user": "alice", "account": biology},
        "too-long": {"user": "bob", "qos": long},
        "barred": {"user": "alice", "partition": name},
        "mapped": {"account": physics, "creators": {"ann": "alice", "rex": "restd", "x-*": "*"}},
        "userless": {"account": physics},
    }
    bridge.write_config(tenants=tenants)

    found = findings(admin, "tenants", code=1)

    expected = [
        "FAIL nothing: There is no user carol.",
        "FAIL nothing: Slurm has no partition nowhere.",
        "FAIL nothing: Slurm has no account art. Run `sacctmgr add account art`.",
        "FAIL nothing: Slurm has no QOS gold. Run `sacctmgr add qos gold`.",
        "FAIL nothing: The user carol has no association with the account art.",
        f"FAIL outsider: The user alice has no association with the account {biology}.",
        f"FAIL too-long: The user bob may not use the QOS {long} in the account {biology}.",
        f"FAIL barred: The partition {name} does not allow the account {physics}.",
        f"FAIL mapped: The user restd has no association with the account {physics}.",
        "FAIL userless: The token's user, slurm, has no association",
        "FAIL mapped: `creators` needs the webhook",
    ]
    assert [line[: len(start)] for line, start in zip(found, expected, strict=True)] == expected
    university.change(*(line.split("`")[1].removeprefix("sacctmgr ") for line in found[5:7]))
    bridge.write_config(tenants={key: tenants[key] for key in ("outsider", "too-long")})
    assert findings(admin, "tenants", code=0)[0].startswith("ok ")


def test_the_smoke_test_stops_at_a_refusal_and_at_a_limit_that_it_is_over(
    university, bridge, admin, pods, name
):
    university.tenants[name]["account"] = university.biology  # which alice is not in
    university.limit(university.standard, MaxWall=5)
    other = f"--namespace={university.biology_pods.namespace}"
    bridge.start()
    began = time.monotonic()

    (refused,) = findings(admin, "smoke", "--smoke", "--timeout=140", code=1)
    (held,) = findings(admin, "smoke", "--smoke", "--timeout=140", other, code=1)

    assert time.monotonic() - began < 130
    assert "Slurm refused the job" in refused
    assert "MaxWall" in held
    assert "--timeout" not in refused + held
    until(lambda: not pods.kube.call("GET", f"{pods.path}/pods")["items"])


def workload(pods, kind, name, **options):
    policy = "Never" if kind in (JOB, CRON_JOB) else "Always"
    template = pods.manifest(meta={"labels": {"app": name}}, restartPolicy=policy, **options)
    spec = {
        JOB: {"template": template},
        CRON_JOB: {"schedule": "0 0 1 1 *", "jobTemplate": {"spec": {"template": template}}},
    }.get(kind, {"selector": {"matchLabels": {"app": name}}, "template": template})
    head = {"apiVersion": f"{kind[0]}/{kind[1]}", "kind": kind[2]}
    return {**head, "metadata": {"name": name}, "spec": spec}


def test_uninstall_removes_the_webhooks_rules_and_names_the_workloads(
    university, webhook, bridge, admin, pods, kube, role, name
):
    webhook(managedNamespaces=[name])
    bridge.stop()
    for kind, called in ((DEPLOYMENT, "web"), (CRON_JOB, "nightly"), (STATEFUL_SET, "store")):
        kube.call("POST", pods.url(kind), workload(pods, kind, called))
    kube.call("POST", pods.url(JOB), workload(pods, JOB, "other", schedulerName="another"))
    university.biology_pods.create("bare")
    assert "failed calling webhook" in refusal(pods, **UNNAMED)
    admin = Cli({**admin.env, "KUBECONFIG": role}, f"--config={bridge.config}")
    bridge.write_config(schedulerName=f"{name}-2")
    assert admin.text("uninstall") == "Nothing is left to remove."  # of another instance
    bridge.write_config(schedulerName=name)
    assert "Would remove the mutating rules" in admin.text("uninstall", "--dry-run")
    assert "failed calling webhook" in refusal(pods, **UNNAMED)

    lines = admin.run("uninstall").stdout.splitlines()

    assert [line.strip() for line in lines if line.startswith(" ")] == [
        f"CronJob {name}/nightly",
        f"Deployment {name}/web",
        f"Pod {university.biology}/bare",
        f"StatefulSet {name}/store",
    ]
    until(lambda: refusal(pods, **UNNAMED) is None)
    for kind in ("mutating", "validating"):
        assert "webhooks" not in kube.call("GET", HOOKS.format(kind))
    assert admin.text("uninstall").endswith("Nothing is left to remove.")


class Person:
    """A Kubernetes user with the role `edit` in the test's namespace."""

    def __init__(self, pods, name):
        self.pods, self.name = pods, name
        grant = ("--clusterrole=edit", f"--user={name}", f"--namespace={pods.namespace}")
        pods.kube.kubectl("create", "rolebinding", name, *grant)
        until(lambda: self.send("GET", f"{pods.path}/pods").is_success)

    def send(self, method, path, body=None):
        kind = "merge-patch+json" if method == "PATCH" else "json"
        headers = {"Impersonate-User": self.name, "Content-Type": f"application/{kind}"}
        return self.pods.kube.http.request(method, path, json=body, headers=headers)

    def call(self, method, path, body=None):
        reply = self.send(method, path, body)
        assert reply.is_success, reply.text
        return reply.json()

    def pod(self, name, annotations=None, query="", labels=(), **options):
        meta = {"name": name, "labels": dict(labels, app=name), "annotations": annotations or {}}
        manifest = self.pods.manifest(meta=meta, **options)
        return self.send("POST", f"{self.pods.path}/pods{query}", manifest)

    def create(self, kind, name, **options):
        return self.call("POST", self.pods.url(kind), workload(self.pods, kind, name, **options))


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

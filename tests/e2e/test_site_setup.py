"""Setting up the university site, and removing the bridge from it."""

import time

import pytest

from tests.e2e.harness.commands import Cli
from tests.e2e.harness.kube import DEPLOYMENT, JOB
from tests.e2e.harness.people import CRON_JOB, STATEFUL_SET, workload
from tests.e2e.harness.waiting import until
from tests.e2e.harness.webhook import HOOKS, UNNAMED, refusal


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
    university.tenants[name]["timelimit"] = {"max": 8}  # less than the pod would ask for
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

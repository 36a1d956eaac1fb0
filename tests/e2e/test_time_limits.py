"""The time limit that applies to a pod, and edits of it while the pod runs."""

from datetime import datetime

import pytest

from tests.e2e.harness.gangs import Gang, bound, shared_job_id, size
from tests.e2e.harness.waiting import until

POOL = {"annotations": {"slurm-bridge/pool": "web"}}


def end_of(pod):
    text = pod.annotation("slurm-bridge/end-time")
    return text and datetime.fromisoformat(text).timestamp()


def refusal(pod, minutes):
    pod.annotate({"timelimit": minutes})
    return lambda text: until(lambda: any(text in e for e in pod.events("TimeLimitNotChanged")))


def test_an_edit_lowers_any_limit_and_raises_one_only_within_all_that_apply(
    university, bridge, pods, pool, lab, slurm, name
):
    def minutes(job_id):
        return slurm.job(job_id)["time_limit"]["number"]

    pool(3)
    lab.slurm.run("scontrol", "update", f"PartitionName={name}", "MaxTime=600")
    university.limit(university.long, MaxWall=-1)
    university.change(f"modify user alice where account={university.physics} set MaxWall=300")
    university.tenants[name]["timelimit"] = {"max": "2d", "extend": True}
    bridge.start(partition=name)
    by_qos, by_partition, by_association, by_tenant = own = [
        pods.create(f"p{number}", job={"timelimit": "20", "qos": qos})
        for number, qos in enumerate(
            (university.debug, university.standard, university.long, university.standard)
        )
    ]
    other = university.biology_pods.create(job={"timelimit": "20"})
    pooled = pods.create("pooled", meta=POOL, job={"timelimit": "20"})
    gang = Gang(pods, 2).fill(resources=size(5), job={"timelimit": "20"})
    bound([*own, other, pooled, *gang])
    ends = {pod: until(lambda pod=pod: end_of(pod)) for pod in (*own, other, pooled, *gang)}

    checks = [
        (refusal(by_qos, "31"), f"but MaxWall of the QOS {university.debug} is 30 min"),
        (refusal(by_partition, "11h"), f"but MaxTime of the partition {name} is 10 h"),
        (refusal(by_association, "6h"), f"user alice in the account {university.physics} is 5 h"),
        (refusal(by_tenant, "unlimited"), f"`tenants.{name}.timelimit.max` is 2 days"),
        (refusal(other, "21"), f"`tenants.{university.biology}.timelimit.extend`"),
        (refusal(pooled, "2h"), "the pod shares a job of its pool"),
    ]
    for says, text in checks:
        says(text)
    assert [minutes(pod.job_id()) for pod in (*own, other)] == [20] * 5
    assert {pod: end_of(pod) for pod in ends} == ends

    edits = {by_qos: 30, by_partition: 600, other: 10, pooled: 25, gang[1]: 45}
    for pod, wanted in edits.items():
        pod.annotate({"timelimit": str(wanted)})
    for pod, wanted in {**edits, gang[0]: 45}.items():
        until(lambda pod=pod, wanted=wanted: end_of(pod) == ends[pod] + (wanted - 20) * 60)
        assert "After an edit" in pod.event("TimeLimitChanged")
    assert [minutes(pod.job_id()) for pod in edits] == [30, 600, 10, 40, 45]

    lab.slurm.run("scontrol", "update", f"JobId={shared_job_id(gang)}", "TimeLimit=90")
    until(lambda: all(end_of(pod) == ends[pod] + 70 * 60 for pod in gang), 90)
    until(lambda: any("a change in Slurm" in e for e in gang[0].events("TimeLimitChanged")))
    bridge.settle()
    assert minutes(gang[0].job_id()) == 90


def test_explain_shows_the_limit_that_applies_and_a_tenant_has_defaults(
    university, bridge, pods, pool, lab, slurm, name, admin, user
):
    pool(2)
    university.tenants[university.biology] |= {
        "timelimit": {"default": "2h", "max": "4h"},
        "exclusive": True,
        "wckey": "cells",
    }
    bridge.start(partition=name)
    theirs = university.biology_pods
    plain, given = pods.create(), theirs.create("given")
    too_long = theirs.create("long", job={"timelimit": "5h"})
    sharing = theirs.create("sharing", job={"exclusive": "false"})
    bound([plain, given])

    job = slurm.job(given.job_id())
    assert (job["time_limit"]["number"], job["wckey"]) == (120, "cells")
    assert "cpu=8" in job["tres_alloc_str"]
    assert too_long.waits("timelimit.max")["reason"] == "NotAllowed"
    assert sharing.waits("exclusive.allowed")["reason"] == "NotAllowed"

    def time_limit(cli, *args, **options):
        (found,) = cli.json("explain", *args, **options)
        (row,) = (each for each in found["request"] if each["name"] == "time limit")
        return [*row.values()][1:]

    from_qos = ["1440 min", f"MaxWall of the QOS {university.standard}"]
    assert time_limit(admin, "pod") == from_qos
    assert time_limit(admin, "given", "-n", theirs.namespace) == [
        "120 min",
        "the setting `tenants`",
    ]
    until(lambda: "MaxWall" in plain.condition("slurm-bridge/Job")["message"])
    assert time_limit(user, "pod") == from_qos
    charged = f"for the user alice and the account {university.physics} with the QOS"
    assert f"{charged} {university.standard}." in user.text("explain", "pod")

    lab.slurm.run("scontrol", "update", f"PartitionName={name}", "DefaultTime=15")
    manifest = str({"apiVersion": "v1", "kind": "Pod", **pods.manifest(meta={"name": "new"})})
    predicted = time_limit(admin, "-f", "-", stdin_text=manifest)
    assert predicted == ["15 min", f"DefaultTime of the partition {name}"]
    assert slurm.job(until(pods.create("new").job_id))["time_limit"]["number"] == 15


@pytest.mark.core
def test_the_limits_hold_on_a_node_that_runs_slurmd(university, bridge, pods, slurm, name):
    university.tenants[name]["timelimit"] = {"extend": True}
    bridge.start()
    pod = pods.create(job={"qos": university.debug, "timelimit": "40"})
    over = f"but MaxWall of the QOS {university.debug} is 30 min"
    pod.waits(f"it asks for 40 min, {over}, so waiting cannot help (")
    pod.annotate({"timelimit": "10"})
    job_id = pod.running()

    refusal(pod, "31")(over)
    pod.annotate({"timelimit": "30"})

    until(lambda: slurm.job(job_id)["time_limit"]["number"] == 30)
    assert pod.untouched()


@pytest.mark.flux
def test_flux_holds_an_edit_to_its_limit_on_duration(flux_site, bridge, pods, name):
    flux = flux_site(config={"policy": {"limits": {"duration": "1h"}}})
    bridge.start(tenants={name: {"timelimit": {"extend": True}}})
    pod = pods.create(job={"timelimit": "20"})
    end = until(lambda: end_of(pod))

    refusal(pod, "61")("but policy.limits.duration of the queue default is 60 min")
    for wanted in (60, 10):
        pod.annotate({"timelimit": str(wanted)})
        until(lambda wanted=wanted: abs(end_of(pod) - end - (wanted - 20) * 60) <= 1)
        assert abs(flux.job(pod.job_id())["expiration"] - end_of(pod)) <= 1

    flux.run("update", pod.job_id(), "duration=2h")
    until(lambda: abs(end_of(pod) - end - 100 * 60) <= 1)
    until(lambda: any("a change in Flux" in e for e in pod.events("TimeLimitChanged")))


def test_a_pod_is_warned_while_its_job_still_runs(bridge, pods, slurm):
    bridge.start()
    pod = pods.create(job={"timelimit": "1"})
    job_id = pod.running()

    (warning,) = until(lambda: pod.events("TimeLimitNear"), 60)

    assert "time limit" in warning
    assert slurm.state(job_id) == "RUNNING"
    assert "deletionTimestamp" not in pod.get()["metadata"]

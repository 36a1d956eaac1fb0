"""Each part of an installation is broken in turn, and doctor must name it."""

import pytest

from tests.e2e.harness.kube import EXTERNAL, SYSTEM
from tests.e2e.harness.waiting import until


@pytest.fixture
def doctor(admin, bridge):
    """Runs doctor, and returns its text by status and check, such as "FAIL token"."""

    def run(*args, code=None, env=None, **settings):
        bridge.write_config(**settings)
        earlier, admin.env = admin.env, {**admin.env, **(env or {})}
        found = {}
        for each in admin.json("doctor", *args, code=code):
            key = f"{each['status']} {each['check']}"
            found[key] = f"{found.get(key, '')}{each['text']} {each['mend']} "
        admin.env = earlier
        return found

    return run


@pytest.mark.core
def test_a_healthy_site_passes_every_check_and_the_smoke_test(bridge, pods, admin, slurm, name):
    bridge.start(leaderElection=True)
    args = ("--smoke", f"--image={pods.image}", f"--service-account={SYSTEM}:slurm-bridge")

    output = admin.text("doctor", *args)

    assert "ok leader" in output
    assert "ok token rights" in output
    assert f"Slurm job {slurm.ids(name, live=False)[0]}, and the job was released" in output
    until(lambda: not pods.kube.call("GET", f"{pods.path}/pods")["items"])


def test_with_no_bridge_running(doctor, pods):
    found = doctor("--smoke", "--timeout=1", leaderElection=True, code=1)

    assert "nothing is scheduled" in found["FAIL leader"]
    assert "has not been seen by the bridge" in found["FAIL smoke"]
    assert "The bridge's taint is not on h1" in found["WARN taints"]


def test_kubernetes_credentials(doctor, user, name):
    found = doctor(env={"KUBECONFIG": "/none"}, code=1)
    assert "No kubeconfig" in found["FAIL kubeconfig"]
    assert "ok slurmrestd" in found

    assert "pods/binding" in doctor(f"--service-account={name}:default", code=1)["FAIL RBAC"]
    assert "may not" in doctor(env={"KUBECONFIG": user.env["KUBECONFIG"]}, code=1)["FAIL RBAC"]


@pytest.mark.core
def test_slurms_address_and_token(doctor, lab):
    def with_token(token):
        return doctor(env={"SLURM_JWT_FILE": "", "SLURM_JWT": token})

    assert "not an administrator" in with_token(lab.slurm.token("alice"))["FAIL token rights"]
    assert "It expires at" in with_token(lab.slurm.token("slurm", "600"))["WARN token"]
    assert "No token" in with_token("")["FAIL token"]
    expired = with_token("e30.eyJleHAiOjF9.AA")
    assert "expired at 1970" in expired["FAIL token"]
    assert "rejects the token" in expired["FAIL slurmrestd"]
    assert "cannot connect" in doctor(slurmRestApi="unix:///none", code=1)["FAIL slurmrestd"]


def test_an_old_api_and_a_wrong_partition(doctor):
    found = doctor(slurmApiVersion="v0.0.42", partition="slurm-brigde", code=1)

    assert "lacks external jobs" in found["WARN API version"]
    assert "needs a slurmd" in found["WARN external jobs"]
    assert "did you mean slurm-bridge" in found["FAIL partitions"]


def test_nodes_that_disagree(lab, doctor, pool, kube, pods, name):
    slurm_only, small, tainted = pool(3, gpus=1)
    kube.patch_node(
        slurm_only,
        {"metadata": {"labels": {"slinky.slurm.net/slurm-nodename": "x", EXTERNAL: "true"}}},
    )
    kube.patch_node(
        small,
        {"status": {"allocatable": {"cpu": "7900m", "memory": "1Gi", "nvidia.com/gpu": "0"}}},
        "/status",
    )
    kube.patch_node(tainted, {"spec": {"taints": [{"key": "site", "effect": "NoSchedule"}]}})
    lab.slurm.run("scontrol", "update", f"PartitionName={name}", "State=DOWN")
    template = pods.manifest(
        restartPolicy="Always", meta={"labels": {"a": "b"}}, nodeSelector={"no": "ne"}
    )
    kind = ("apps", "v1", "DaemonSet")
    pods.object(kind, "agent", {"selector": {"matchLabels": {"a": "b"}}, "template": template})

    found = doctor(partition=name, mcsLabel="pods")
    kube.call("DELETE", pods.url(kind, "agent"))

    assert f"Only Slurm knows {slurm_only}" in found["WARN nodes"]
    assert f"Not registered in Slurm yet: {slurm_only}" in found["WARN nodes"]
    assert f"{small} (CPUs: 8 in Slurm, 7 in kubelet)" in found["WARN sizes"]
    assert f"{small} (MiB: 16000 in Slurm, 1024 in kubelet)" in found["WARN sizes"]
    assert f"{small} (GPUs: 1 in Slurm, 0 in kubelet)" in found["WARN sizes"]
    assert f"{tainted} (site)" in found["WARN taints"]
    assert f"{name}/agent" in found["WARN DaemonSets"]
    assert "State=UP" in found["WARN partitions"]
    assert "no MCS plugin" in found["WARN MCS"]


def test_preemption_that_suspends_or_gives_no_notice(doctor, slurm_conf):
    slurm_conf(
        "PreemptType=preempt/partition_prio\nPreemptMode=SUSPEND,GANG\n"
        "PartitionName=urgent Nodes=h1 PriorityTier=9\n"
        "PartitionName=hasty Nodes=h1 PreemptMode=CANCEL GraceTime=1\n"
        "PartitionName=kind Nodes=h1 PreemptMode=CANCEL GraceTime=60\n"
        "PartitionName=safe Nodes=h1 PreemptMode=OFF"
    )

    found = doctor(code=0)

    assert "suspends jobs of the partition slurm-bridge." in found["WARN preemption"]
    assert "for the partition hasty (1 s)." in found["WARN GraceTime"]

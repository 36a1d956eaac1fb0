"""The image and the chart, installed for real: a pod on the kubelet schedules another."""

import json
import shutil

import pytest

from lab.cluster import Lab
from lab.flux import Flux, Node
from tests.e2e.harness.flux import HYBRID
from tests.e2e.harness.kube import MANIFESTS, SYSTEM, Kube, Pods
from tests.e2e.harness.tools import IMAGE, build_image, run
from tests.e2e.harness.waiting import until

REPOSITORY = IMAGE.partition(":")[0]


@pytest.fixture
def site(can_host, tmp_path, name):
    """A lab of its own, with the image and the default scheduler."""
    archive = build_image(tmp_path)
    lab = Lab(name)
    lab.up()
    try:
        shutil.move(archive, lab.directory / archive.name)
        lab.kubelet.load(f"/run/lab/{archive.name}")
        lab.kubernetes.scheduler.start()
        with lab.sandbox.network():
            kube = Kube(lab.environment(), lab.directory / "proxy")
            yield lab, kube
            print(kube.kubectl("get", "pods,events", "--all-namespaces"))
            kube.close()
    finally:
        lab.down()


def replicas(kube):
    found = kube.call("GET", f"/api/v1/namespaces/{SYSTEM}/pods")["items"]
    return {pod["metadata"]["name"] for pod in found}


@pytest.mark.timeout(900)
def test_the_chart_and_the_plain_manifests_install_and_schedule(site, tmp_path):
    lab, kube = site
    pods = Pods(kube, "team", "busybox:stable")
    kube.kubectl("apply", f"--filename={MANIFESTS}/namespace.yaml")
    token = ("secret", "generic", "slurm-bridge-token", f"--namespace={SYSTEM}")
    kube.kubectl("create", *token, f"--from-file=auth-token={lab.slurm.token_file}")

    def helm(*args):
        run("helm", *args, f"--namespace={SYSTEM}", "--wait", env={**kube.env, "HOME": tmp_path})

    chart = (
        "slurm-bridge", MANIFESTS / "chart", f"--set=image.repository={REPOSITORY}",
        f"--set=config.slurmRestApi={lab.slurm.url_for_pods}",
    )  # fmt: skip
    helm("install", *chart)
    first = replicas(kube)
    assert len(first) == 2
    pod = pods.create(schedulerName="slurm-bridge")
    job_id = pod.running()
    assert lab.slurm.run("squeue", "-h", "-o%j %T", f"-j{job_id}") == "team/pod RUNNING\n"
    trial = {**pods.manifest(schedulerName=None), "metadata": {"name": "trial"}}

    def scheduler():
        reply = kube.http.post(f"{pods.path}/pods?dryRun=All", json=trial)
        return reply.is_success and reply.json()["spec"]["schedulerName"]

    helm("upgrade", *chart, "--set=webhook.enabled=true", "--set=config.managedNamespaces={team}")

    until(lambda: not replicas(kube) & first and scheduler() == "slurm-bridge", 90)
    assert pod.untouched()
    assert pod.job_id() == job_id

    helm("uninstall", "slurm-bridge")
    until(lambda: not replicas(kube) and scheduler() == "default-scheduler", 90)
    pod.delete()
    copy = shutil.copytree(MANIFESTS, tmp_path / "manifests")
    edits = (
        ("config.yaml", "http://slurm.example.org:6820", lab.slurm.url_for_pods),
        ("kustomization.yaml", "newName: slurm-bridge", f"newName: {REPOSITORY}"),
    )
    for file, old, new in edits:
        (copy / file).write_text((copy / file).read_text().replace(old, new))

    kube.kubectl("apply", "--kustomize", str(copy))

    assert pods.create("second", schedulerName="slurm-bridge").running() > job_id
    inside = ("exec", f"--namespace={SYSTEM}", "deployment/slurm-bridge", "--", "python", "-c")
    facts = (
        "import json, os; print(json.dumps([os.getuid(), os.statvfs('/').f_flag & os.ST_RDONLY]))"
    )
    assert json.loads(kube.kubectl(*inside, facts)) == [65532, 1]
    doctor = ("slurm-bridge", "doctor", "--config", "/etc/slurm-bridge/config/config.yaml")
    assert "FAIL" not in kube.kubectl(*inside[:-2], *doctor)


@pytest.mark.flux
@pytest.mark.timeout(900)
def test_the_chart_reaches_a_flux_broker_as_its_owner(site, tmp_path, request):
    _, kube = site
    owner = 65534
    flux = Flux([Node(HYBRID, cores=2)], owner=owner)
    request.addfinalizer(flux.remove)
    flux.start()
    pods = Pods(kube, "team", "busybox:stable")
    kube.kubectl("apply", f"--filename={MANIFESTS}/namespace.yaml")
    level = "pod-security.kubernetes.io/enforce=privileged"
    kube.kubectl("label", "--overwrite", "namespace", SYSTEM, level)

    run(
        "helm", "install", "slurm-bridge", MANIFESTS / "chart", f"--namespace={SYSTEM}", "--wait",
        f"--set=image.repository={REPOSITORY}", f"--set=flux.runAsUser={owner}",
        f"--set=config.fluxUri={flux.uri}",
        env={**kube.env, "HOME": tmp_path},
    )  # fmt: skip

    job_id = pods.create(schedulerName="slurm-bridge").running()
    shown = ("jobs", "--no-header", "--format={name} {status} {userid}", job_id)
    until(lambda: flux.run(*shown) == f"team/pod RUN {owner}")

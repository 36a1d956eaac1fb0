import shutil

import pytest
import yaml

from lab import install
from tests.clients.site import EXAMPLES, Site
from tests.e2e.harness.kube import MANIFESTS, PREFIX, SYSTEM
from tests.e2e.harness.tools import build_image
from tests.e2e.harness.waiting import until


@pytest.fixture
def team(lab, site, tmp_path):
    """The managed namespace of a bridge that Helm installed from the Dockerfile's image."""
    install.install(print, [install.TOOLS, install.PYTHON])
    lab.load_archive(shutil.move(build_image(tmp_path), lab.directory / "slurm-bridge.tar"))
    lab.kubernetes.scheduler.start()
    site.kubectl("apply", f"--filename={MANIFESTS}/namespace.yaml")
    secret = ("secret", "generic", "slurm-bridge-token", f"--namespace={SYSTEM}")
    site.kubectl("create", *secret, f"--from-file=auth-token={lab.slurm.token_file}")
    helm = ("env", f"HOME={tmp_path}", "helm", f"--namespace={SYSTEM}")
    values = f"--values={EXAMPLES}/chart/values.yaml"
    site.run(*helm, "install", "slurm-bridge", MANIFESTS / "chart", values, "--wait")
    team = Site(lab, site.kube, "team")
    yield team
    team.clear()
    site.run(*helm, "uninstall", "slurm-bridge", "--wait")
    site.kubectl("delete", "secret", "slurm-bridge-token", f"--namespace={SYSTEM}")
    until(lambda: not site.kube.call("GET", f"/api/v1/namespaces/{SYSTEM}/pods")["items"], 120)
    lab.kubernetes.scheduler.stop()


def test_the_webhook_sends_a_pod_through_slurm_and_rejects_an_invalid_one(team):
    example = EXAMPLES / "chart/pod.yaml"
    invalid = yaml.safe_load(example.read_text())
    invalid["metadata"]["annotations"] = {f"{PREFIX}timelimit": "soon"}
    until(lambda: "soon" in (team.kube.refusal("POST", f"{team.path}/pods", invalid) or ""), 120)

    team.kubectl("apply", f"--filename={example}")

    [pod] = team.succeeded("hello")
    [placement] = team.placements("hello", 1)
    assert team.logs(pod) == f"Hello from Slurm job {placement.job_id}\n"
    replicas = team.kube.call("GET", f"/api/v1/namespaces/{SYSTEM}/pods")["items"]
    assert {each["spec"]["nodeName"] for each in replicas} == {"h1", "h2"}
    until(lambda: not team.queue())

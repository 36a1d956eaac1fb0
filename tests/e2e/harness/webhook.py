"""The bridge's webhook on the shared lab, for one test."""

import pytest

from tests.e2e.harness.kube import MANIFESTS, SYSTEM, TAINT
from tests.e2e.harness.waiting import until

HOOKS = "/apis/admissionregistration.k8s.io/v1/{}webhookconfigurations/slurm-bridge-webhook"
SECRET = f"/api/v1/namespaces/{SYSTEM}/secrets/slurm-bridge-webhook"
PORT = 9443
UNNAMED = {"schedulerName": None}


@pytest.fixture
def webhook(lab, kube, role, bridge, pods):
    """Starts the bridge, and waits until the API server calls it."""
    objects = f"--filename={MANIFESTS}/webhook/webhook.yaml"
    kube.kubectl("create", objects)

    def start(**settings):
        url = f"https://127.0.0.1:{PORT}"
        bridge.start(webhookAddress=f"127.0.0.1:{PORT}", webhookUrl=url, **settings)
        until(lambda: refusal(pods, job={"timelimit": "soon"}))
        until(lambda: tolerates(admitted_spec(pods)))
        if settings.keys() & {"managedNamespaces", "managedNamespaceSelector"}:
            until(lambda: len(kube.call("GET", HOOKS.format("mutating"))["webhooks"]) >= 2)

    yield start
    kube.kubectl("delete", objects)


def named(manifest):
    return {**manifest, "metadata": {"name": "trial", **manifest["metadata"]}}


def refusal(pods, path=None, **options):
    return pods.kube.refusal("POST", f"{path or pods.path}/pods", named(pods.manifest(**options)))


def admitted_spec(pods, path=None, **options):
    """The spec that the pod would get."""
    url = f"{path or pods.path}/pods?dryRun=All"
    return pods.kube.call("POST", url, named(pods.manifest(**options)))["spec"]


def tolerates(spec):
    return any(each.get("key") == TAINT for each in spec["tolerations"])

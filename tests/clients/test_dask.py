from pathlib import Path

import pytest

from tests.clients.site import PATIENCE
from tests.e2e.harness.waiting import until

CRDS = """
import importlib.resources
for file in importlib.resources.files("dask_kubernetes").glob("**/crds/*.yaml"):
    print("---", file.read_text(), sep="\\n")
"""


@pytest.fixture
def operator(site):
    site.load("dask")
    grant = ("--clusterrole=cluster-admin", f"--serviceaccount={site.namespace}:default")
    site.kubectl("create", "clusterrolebinding", site.namespace, *grant)
    site.here("apply", f"--filename={Path(__file__).with_name('dask-operator.yaml')}")
    site.here("wait", "--for=condition=Ready", "--timeout=120s", "pod/operator")
    crds = site.here("exec", "operator", "--", "python3", "-c", CRDS)
    site.kubectl("apply", "--server-side", "--filename=-", input=crds)


def correct_the_phase(site):
    """The operator's handlers race, and `Pending` can overwrite `Running` for good."""
    path = f"/apis/kubernetes.dask.org/v1/namespaces/{site.namespace}/daskclusters/total"

    def client_has_ended():
        cluster = site.kube.call("GET", path) or {}
        if cluster.get("status", {}).get("phase") == "Pending":
            print("The DaskCluster was Pending")
            site.kube.call("PATCH", path, {"status": {"phase": "Running"}})
        return any(pod["status"]["phase"] in ("Succeeded", "Failed") for pod in site.pods("client"))

    until(client_has_ended, PATIENCE)


def test_kubecluster_computes_on_workers_that_slurm_placed(site, bridge, operator):
    site.apply("dask")
    correct_the_phase(site)

    [client] = site.succeeded("client")

    assert "2 workers found the sum 499500\n" in site.logs(client)
    placements = site.placements("total-scheduler", 1) + site.placements("total-default-worker", 2)
    assert len({each.job_id for each in placements}) == 3
    until(lambda: not site.queue(), 120)

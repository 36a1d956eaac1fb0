"""The tests share a lab with two nodes: a new one, or the running one that CLIENTS_LAB names."""

import os
import secrets
import sys
from pathlib import Path

import pytest

from lab import host, install
from lab.cluster import Lab
from tests.clients.site import Site
from tests.e2e.harness.bridge import Bridge
from tests.e2e.harness.kube import MANIFESTS, SYSTEM, Kube


def pytest_collection_modifyitems(items):
    """A test's time includes building its image."""
    for item in items:
        if item.path.parent == Path(__file__).parent:
            item.add_marker(pytest.mark.timeout(1800))


@pytest.fixture(scope="session")
def lab():
    host.require()
    if running := os.environ.get("CLIENTS_LAB"):
        yield Lab(running)
        return
    install.install(print, install.extras_for(two_nodes=True))
    lab = Lab(f"clients-{secrets.token_hex(3)}")
    lab.up(two_nodes=True)
    yield lab
    lab.down()


@pytest.fixture
def site(lab, tmp_path_factory):
    with lab.sandbox.network():
        kube = Kube(lab.environment(), tmp_path_factory.mktemp("kube") / "socket")
    site = Site(lab, kube, f"clients-{secrets.token_hex(3)}")
    yield site
    try:
        site.clear()
    finally:
        kube.close()


@pytest.fixture
def bridge(lab, site, tmp_path):
    """It runs with the role in manifests/, and lets pods share the lab's two nodes."""
    site.kubectl("apply", f"--filename={MANIFESTS}/namespace.yaml")
    site.kubectl("apply", f"--filename={MANIFESTS}/rbac.yaml")
    settings = {"exclusive": False, "leaderElection": False, "leaseNamespace": SYSTEM}
    with lab.sandbox.network():
        role = site.kube.kubeconfig_of(SYSTEM, "slurm-bridge", tmp_path)
        bridge = Bridge(tmp_path / "bridge", {**lab.environment(), "KUBECONFIG": role}, settings)
        bridge.start(command=Path(sys.executable).with_name("slurm-bridge"))
    yield bridge
    bridge.kill()
    print(log := bridge.log.read_text())
    site.kubectl("delete", f"--filename={MANIFESTS}/rbac.yaml")
    assert "Traceback" not in log

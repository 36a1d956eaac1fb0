import secrets

import httpx

from tests.clients.site import PATIENCE
from tests.e2e.harness.waiting import until


def test_kubespawner_starts_and_stops_a_users_server(site, bridge):
    site.load("jupyterhub")
    token = secrets.token_hex(16)
    site.here("create", "secret", "generic", "hub", f"--from-literal=token={token}")
    site.apply("jupyterhub")
    site.here("rollout", "status", f"--timeout={PATIENCE}s", "deployment/hub")
    address = site.kube.call("GET", f"{site.path}/services/hub")["spec"]["clusterIP"]
    hub = httpx.Client(
        base_url=f"http://{address}:8000",
        headers={"Authorization": f"token {token}"},
        timeout=60,
        transport=httpx.HTTPTransport(retries=6),  # until kube-proxy has the endpoint
    )

    with site.lab.sandbox.network(), hub:
        hub.post("/hub/api/users/alice").raise_for_status()
        hub.post("/hub/api/users/alice/server").raise_for_status()

        until(lambda: hub.get("/hub/api/users/alice").json()["servers"][""]["ready"], PATIENCE)
        assert hub.get("/user/alice/api/status").json()["kernels"] == 0
        [server] = site.placements("jupyter-alice", 1)
        assert site.job(server.job_id, "%T %l") == "RUNNING 8:00:00"

        hub.delete("/hub/api/users/alice/server").raise_for_status()

    until(lambda: site.job(server.job_id, "%T") != "RUNNING", 120)
    assert not site.pods("jupyter-alice")

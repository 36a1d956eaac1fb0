"""The process: how it reaches Slurm, what it shows, and how it stops."""

import os
import pty
import re
import select
import ssl
import subprocess

import pytest

from tests.e2e.harness.proxy import Proxy
from tests.e2e.harness.waiting import until


def api_version(bridge):
    return next(record["api"] for record in bridge.records() if "api" in record)


def test_sigterm_stops_it_cleanly_and_disturbs_nothing(bridge, pods, slurm, name):
    bridge.start()
    pod = pods.create()
    job_id = pod.running()
    assert bridge.get("/healthz").text == "ok\n"
    assert bridge.metric("pods_bound_total") == 1

    assert bridge.stop() == 0

    records = bridge.records()
    assert len(records) == len(bridge.log.read_text().splitlines()), "every line is JSON"
    assert records[-1]["event"] == "stopped"
    (bound,) = [record for record in records if record["event"] == "bound a pod"]
    assert (bound["job"], bound["level"]) == (job_id, "info")
    assert slurm.ids(name) == [job_id]
    assert pod.untouched()


def test_logs_are_readable_on_a_terminal(bridge):
    bridge.start().stop()
    screen, terminal = pty.openpty()
    command = [*bridge.command, "run", "--config", bridge.directory / "config.yaml"]
    bridge.process = subprocess.Popen(command, env=bridge.env, stderr=terminal)

    assert select.select([screen], [], [], 60)[0]

    line = re.sub(r"\x1b\[\d+m", "", os.read(screen, 4096).decode())
    assert re.match(r"\d\d:\d\d:\d\d \[info +\] serving metrics and probes +port=\d+", line)
    bridge.kill()
    os.close(screen)
    os.close(terminal)


def test_at_rest_it_writes_nothing_and_never_reads_the_full_list(bridge, pods, kube, lab):
    bridge.start()
    running = pods.create("running")
    running.running()
    waiting = [pods.create(f"held{i}", job={"priority": "0"}) for i in range(5)]
    waiting.append(pods.create("bad", job={"partition": "none"}))
    for pod in waiting:
        until(lambda pod=pod: pod.events("Waiting") + pod.events("FailedScheduling"))
    until(lambda: kube.node_annotation("h1", "state") == "allocated")
    bridge.settle()

    def writes():
        to_slurm = ("POST job", "POST job/submit", "POST job/allocate", "DELETE job")
        return [bridge.calls(call) for call in to_slurm] + [
            bridge.metric("kubernetes_requests_total", method=method)
            for method in ("GET", "POST", "PATCH", "DELETE")
        ]

    before = writes()
    bridge.settle(2, "GET nodes")
    assert writes() == before
    assert bridge.calls("GET jobs") == 1


@pytest.mark.parametrize("newest", [42, 43, 44, 45])
def test_the_newest_api_version_is_found_and_works(bridge, pods, slurm, proxy, name, newest):
    def hide_newer(method, path, forward):
        hidden = int(re.search(r"/v0\.0\.(\d+)/", path)[1]) > newest
        return (404, b"Unable to find requested URL endpoint.") if hidden else forward()

    proxy.rule = hide_newer
    bridge.start(slurmRestApi=proxy.url)
    pod = pods.create(script="true", job={"priority": "0"})
    job_id = until(pod.job_id)
    pod.annotate({"priority": "1"})

    until(lambda: pod.phase() == "Succeeded")

    assert api_version(bridge) == f"v0.0.{newest}"
    until(lambda: slurm.state(job_id) == "CANCELLED")


def test_a_slurm_that_is_too_old_is_named(bridge, proxy):
    ping = b'{"meta": {"slurm": {"release": "23.11.4"}}}'
    proxy.rule = lambda method, path, forward: (200, ping) if "v0.0.40" in path else (404, b"")

    bridge.start(slurmRestApi=proxy.url, ready=False)

    until(lambda: "the oldest Slurm that works is 24.11" in bridge.get("/readyz").text)


def test_slurmrestd_on_a_unix_socket(bridge, pods, lab):
    bridge.start(slurmRestApi=f"unix://{lab.slurm.socket}")

    assert until(pods.create().node) == "h1"


def test_https_needs_the_sites_own_ca(bridge, pods, lab):
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(lab.kubernetes.certificate, lab.kubernetes.key)
    proxy = Proxy(lab.slurm.url, tls)
    try:
        bridge.start(slurmRestApi=proxy.url, ready=False)
        until(lambda: "not trusted for that name; see `slurmCaFile`" in bridge.get("/readyz").text)
        bridge.stop()

        bridge.start(slurmCaFile=str(lab.kubernetes.certificate))

        assert until(pods.create().node) == "h1"
    finally:
        proxy.close()


def test_the_pool_of_connections_is_bounded(bridge, pods, proxy, pool, name):
    pool(cpus=32)
    made = [pods.create(f"p{i}") for i in range(24)]

    bridge.start(slurmRestApi=proxy.url, slurmConnections=2, partition=name, fastPath=False)

    until(lambda: all(pod.node() for pod in made))
    assert proxy.peak <= 2


def test_a_replaced_token_file_is_read_again(bridge, pods, lab, tmp_path):
    token = tmp_path / "token"
    good = lab.slurm.token("slurm")
    token.write_text(f"{good[:-6]}AAAAAA")
    bridge.env["SLURM_JWT_FILE"] = str(token)
    bridge.start(ready=False)
    pod = pods.create()
    pod.waits("Slurm rejects the token")

    token.write_bytes(f"\ufeffSLURM_JWT={good}\r\n".encode())

    assert until(pod.node) == "h1"


def test_a_plain_users_token_is_named_as_the_cause(bridge, pods, lab):
    del bridge.env["SLURM_JWT_FILE"]
    bridge.env["SLURM_JWT"] = lab.slurm.token("bob", "600")
    bridge.start()

    pods.create().waits("is the bridge's token that of SlurmUser")


def test_it_waits_for_an_api_server_that_is_not_there(bridge, lab, tmp_path):
    kubeconfig = tmp_path / "kubeconfig"
    kubeconfig.write_text(lab.kubernetes.kubeconfig.read_text().replace(":443", ":444"))
    bridge.env["KUBECONFIG"] = str(kubeconfig)

    bridge.start(ready=False)

    until(lambda: "cannot reach the API server" in bridge.get("/readyz").text)
    assert bridge.stop() == 0

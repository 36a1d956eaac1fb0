"""The webhook, through the real API server."""

import base64
import socket
import ssl
import subprocess
import time
from pathlib import Path

from tests.e2e.harness.kube import JOB, JOB_LABEL, PREFIX, SYSTEM
from tests.e2e.harness.waiting import until
from tests.e2e.harness.webhook import (
    HOOKS,
    PORT,
    SECRET,
    UNNAMED,
    admitted_spec,
    named,
    refusal,
    tolerates,
)


def owned(kind):
    owner = {"apiVersion": "apps/v1", "kind": kind, "name": "a", "uid": "1", "controller": True}
    return {"ownerReferences": [owner]}


def test_a_managed_namespaces_pod_is_scheduled_by_slurm(webhook, bridge, pods, slurm, name):
    webhook(managedNamespaces=[name])

    pod = pods.create(**UNNAMED)

    assert slurm.job(pod.running())["name"] == f"{name}/pod"
    assert tolerates(pod.get()["spec"])
    assert admitted_spec(pods, schedulerName="volcano")["schedulerName"] == "volcano"
    elsewhere = admitted_spec(pods, "/api/v1/namespaces/default", **UNNAMED)
    assert (elsewhere["schedulerName"], tolerates(elsewhere)) == ("default-scheduler", False)
    assert bridge.metric("admission_reviews_total", verdict="refused") > 0


def test_an_outage_blocks_only_the_pods_that_would_escape_slurm(webhook, bridge, pods, kube, name):
    everywhere = {"matchExpressions": [{"key": "exempt", "operator": "DoesNotExist"}]}
    webhook(managedNamespaceSelector=everywhere)
    until(lambda: admitted_spec(pods, **UNNAMED)["schedulerName"] == name)
    assert (
        admitted_spec(pods, meta=owned("DaemonSet"), **UNNAMED)["schedulerName"]
        == "default-scheduler"
    )

    bridge.kill()

    assert "failed calling webhook" in refusal(pods, **UNNAMED)
    assert refusal(pods) is None
    assert refusal(pods, meta=owned("DaemonSet"), **UNNAMED) is None
    for namespace in ("kube-system", "kube-public", SYSTEM):
        output = refusal(pods, f"/api/v1/namespaces/{namespace}", **UNNAMED)
        assert "webhook" not in (output or "")  # the bridge's own has a pod security level
    kube.call("PATCH", pods.path, {"metadata": {"labels": {"exempt": "yes"}}})
    until(lambda: refusal(pods, **UNNAMED) is None)


def test_what_can_never_schedule_is_refused_with_the_schedulers_message(webhook, pods, kube, name):
    webhook(managedNamespaces=[name])
    gang = {"labels": {"scheduling.x-k8s.io/pod-group": "g", "fluence.group-size": "0"}}
    cases = [
        ({"job": {"timelimit": "soon"}}, "timelimit is 'soon': write minutes"),
        ({"job": {"partition": "simulted"}}, "(did you mean simulated?)"),
        ({"job": {"user-id": "bob"}, **UNNAMED}, f"`tenants.{name}.user.allowed`"),
        ({"meta": gang}, "fluence.group-size is '0'"),
        ({"meta": {"labels": {JOB_LABEL: "7"}}}, "Only slurm-bridge writes the label"),
    ]
    for options, message in cases:
        assert message in refusal(pods, **options)
    # More nodes may come, and an owner's annotation may win.
    assert refusal(pods, resources={"limits": {"cpu": "999"}}) is None
    assert refusal(pods, job={"timelimit": "soon"}, meta=owned("ReplicaSet")) is None
    assert "must be greater than or equal to 0" in refusal(
        pods, resources={"limits": {"cpu": "-1"}}
    )

    def workload(kind, spec, **job):
        metadata = {"name": "w", "annotations": {PREFIX + k: v for k, v in job.items()}}
        return kube.refusal("POST", pods.url(kind), {"metadata": metadata, "spec": spec})

    bad = {"template": pods.manifest(job={"timelimit": "soon"}, **UNNAMED)}
    assert "timelimit is 'soon'" in until(lambda: workload(JOB, bad))
    assert workload(JOB, bad, timelimit="5") is None
    pinned = {"template": pods.manifest(job={"user-id": "bob"}, nodeName="h1")}
    assert "may not use the user 'bob'" in workload(JOB, pinned)
    assert JOB_LABEL in workload(
        JOB, {"template": pods.manifest(meta={"labels": {JOB_LABEL: "7"}})}
    )
    nightly = {"schedule": "0 0 * * *", "jobTemplate": {"spec": {"template": pods.manifest()}}}
    assert "of the CronJob w is 'x'" in workload(("batch", "v1", "CronJob"), nightly, priority="x")
    misspelt = named(pods.manifest(job={"timelimt": "5"}))
    reply = kube.http.post(f"{pods.path}/pods?dryRun=All", json=misspelt)
    assert f"did you mean {PREFIX}timelimit?" in reply.headers["Warning"]


def test_a_pod_that_was_invalid_before_can_still_be_edited(webhook, pods, kube):
    pod = pods.create(job={"timelimit": "soon"})
    webhook()

    assert kube.refusal("PATCH", pod.path, {"metadata": {"labels": {"a": "b"}}}) is None
    worse = {"metadata": {"annotations": {f"{PREFIX}priority": "high"}}}
    assert "priority is 'high'" in kube.refusal("PATCH", pod.path, worse)


def test_a_preset_node_goes_through_slurm_and_a_pod_cannot_outgrow_its_job(
    webhook, pods, kube, slurm, pool, name
):
    nodes = pool(3)
    webhook(partition=name)

    pod = pods.create(nodeName=nodes[1], meta={"annotations": {"slurm-bridge/rank": "9"}})

    assert until(pod.node) == nodes[1] == slurm.job(pod.job_id())["nodes"]
    assert "only within the 1 CPU" in kube.refusal(*pod.resizing("2"))
    assert kube.refusal(*pod.resizing("900m")) is None
    for value in ("1234", None):
        patch = {"metadata": {"labels": {JOB_LABEL: value}}}
        assert "Only slurm-bridge writes" in kube.refusal("PATCH", pod.path, patch)


def supply_certificate(kube, directory, subject):
    """Put a certificate that lasts two days in the Secret."""
    files = {"tls.crt": Path(directory, "crt"), "tls.key": Path(directory, "key")}
    command = [
        "openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-days", "2",
        "-subj", f"/CN={subject}", "-addext", "subjectAltName=IP:127.0.0.1",
        "-out", files["tls.crt"], "-keyout", files["tls.key"],
    ]  # fmt: skip
    subprocess.run(command, check=True, capture_output=True, timeout=60)
    data = {key: base64.b64encode(file.read_bytes()).decode() for key, file in files.items()}
    kube.call("PATCH", SECRET, {"data": data})
    return files["tls.crt"].read_text()


def served_certificate():
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    with context.wrap_socket(socket.create_connection(("127.0.0.1", PORT), 10)) as connection:
        return ssl.DER_cert_to_PEM_cert(connection.getpeercert(binary_form=True))


def test_its_own_certificate_is_rotated_with_no_failed_call(webhook, bridge, pods, kube, name):
    expiring = supply_certificate(kube, bridge.directory, "slurm-bridge self-signed")
    webhook(managedNamespaces=[name])

    def is_renewed():
        assert refusal(pods, **UNNAMED) is None
        return served_certificate() != expiring

    until(is_renewed)

    assert (
        base64.b64decode(kube.call("GET", SECRET)["data"]["tls.crt"]).decode()
        == served_certificate()
    )
    expiry = bridge.metric("webhook_certificate_expiry_timestamp_seconds")
    assert expiry > time.time() + 300 * 86400
    bridge.stop()
    bridge.start()  # forces a new TLS handshake
    assert admitted_spec(pods, **UNNAMED)["schedulerName"] == name


def test_a_supplied_certificate_is_used_as_it_is_and_followed(webhook, bridge, pods, kube):
    first = supply_certificate(kube, bridge.directory, "ours")
    webhook()
    assert served_certificate() == first

    second = supply_certificate(kube, bridge.directory, "ours")

    until(lambda: served_certificate() == second)
    target = kube.call("GET", HOOKS.format("validating"))["webhooks"][0]["clientConfig"]
    assert base64.b64decode(target["caBundle"]).decode() == second + first
    until(lambda: refusal(pods, job={"timelimit": "soon"}))
    before = bridge.metric("kubernetes_requests_total", method="GET")
    patches = bridge.metric("kubernetes_requests_total", method="PATCH")
    until(lambda: bridge.metric("kubernetes_requests_total", method="GET") >= before + 3)
    assert bridge.metric("kubernetes_requests_total", method="PATCH") == patches

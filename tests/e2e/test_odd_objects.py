"""Objects that the API server accepts, and that are hard to read or to report on."""

import json

DRA = ("resource.k8s.io", "v1", "ResourceClaim")


def claim_with(pods, name, parameters):
    """Sent as text, since Python's json could not write or read it."""
    config = [{"opaque": {"driver": "example.org", "parameters": "@"}}]
    claim = {"metadata": {"name": name}, "spec": {"devices": {"config": config}}}
    text = json.dumps(claim).replace('"@"', f'{{"a": {parameters}}}')
    headers = {"Content-Type": "application/json"}
    reply = pods.kube.http.post(pods.url(DRA), content=text, headers=headers)
    assert reply.is_success, reply.text


def test_odd_objects_stop_no_list_and_no_watch(lab, bridge, pods, kube):
    def create_all(prefix):
        claim_with(pods, f"{prefix}-deep", "[" * 2000 + "]" * 2000)
        claim_with(pods, f"{prefix}-half", '"\\ud800"')
        keys = {f"x{number}": "" for number in range(4000)}
        pods.create(f"{prefix}-noisy", job=keys, nodeSelector={"no": "node"})

    try:
        create_all("listed")
        bridge.start()
        create_all("watched")

        assert pods.create("plain").event("Scheduled")
        assert not [each for each in bridge.records() if each["event"] == "a watch failed"]
        assert len(kube.call("GET", f"{pods.path}/events")["items"]) < 100
    finally:
        kube.http.delete(pods.url(DRA))

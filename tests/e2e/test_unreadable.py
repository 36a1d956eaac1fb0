"""One job, node or partition cannot be decoded. A proxy corrupts it in the real replies."""

import json

from tests.e2e.harness.waiting import until


def corrupt(proxy, *entries):
    """Each entry is the key of a list, the name of one member, and the fields to make null."""

    def rule(method, path, forward):
        status, body = forward()
        reply = json.loads(body)
        for key, name, fields in entries:
            for each in reply.get(key) or ():
                if str(each.get("job_id", each.get("name"))) == str(name):
                    each.update(dict.fromkeys(fields.split()))
        return status, json.dumps(reply).encode()

    proxy.rule = rule


def test_a_native_job_and_a_partition_stop_nothing(bridge, pods, proxy, sbatch):
    native = sbatch("--hold")
    corrupt(proxy, ("jobs", native, "state job_state"), ("partitions", "simulated", "priority"))
    bridge.start(slurmRestApi=proxy.url)

    assert until(pods.create().node) == "h1"

    assert bridge.metric("unreadable_total", kind="job") >= 2  # in the full list and the states
    logged = [
        (each["kind"], each["name"])
        for each in bridge.records()
        if "unreadable Slurm" in each["event"]
    ]
    assert sorted(logged) == [("job", str(native)), ("partition", "simulated")]


def test_a_node_keeps_its_taint_and_its_pod(bridge, pods, proxy, kube, pool, name):
    corrupted, other = pool(2)
    bridge.start(slurmRestApi=proxy.url, partition=name)
    pod = pods.create(nodeSelector={"kubernetes.io/hostname": corrupted})
    until(pod.node)
    taints = until(lambda: kube.taints(corrupted))

    corrupt(proxy, ("nodes", corrupted, "cpus"))
    until(lambda: bridge.metric("unreadable_total", kind="node"))

    assert until(pods.create("next", nodeSelector={"kubernetes.io/hostname": other}).node) == other
    assert (kube.taints(corrupted), pod.untouched()) == (taints, True)
    assert kube.node_annotation(corrupted, "state")

"""Pods that the API server accepts, however odd, stop no other."""

from tests.e2e.harness.waiting import until

KUEUE = "kueue.x-k8s.io/pod-group"
ZEROS = "0" * 5000


def test_odd_pods_get_their_answers_beside_a_healthy_one(bridge, pods, pool, name):
    pool()
    gang = {
        "labels": {f"{KUEUE}-name": "gang"},
        "annotations": {f"{KUEUE}-total-count": ZEROS + "2"},
    }
    zeros = pods.create("zeros", meta=gang)  # it is there at every start
    bridge.start(partition=name)
    wordy = pods.create("wordy", job={f"key-{number}": "x" for number in range(4000)})
    padded = pods.create("padded", resources={"requests": {"cpu": ZEROS + "1"}})
    vast = pods.create("vast", resources={"requests": {"memory": "9" * 5000}})
    healthy = pods.create("healthy")

    until(lambda: healthy.node() and wordy.node() and padded.node())
    assert zeros.waits("has 1 of its 2 pods")["reason"] == "WaitingForGang"
    assert vast.waits("can take it")["reason"] == "Unschedulable"
    wordy.event("Scheduled")  # events are sent in order
    *named, rest = wordy.events("AnnotationIgnored")
    assert (len(named), rest) == (3, "slurm-bridge ignores 3997 more unknown annotations.")

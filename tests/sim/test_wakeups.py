"""A change of one node wakes the waiting groups that it concerns, and no others."""

import pytest

from bridge.placement.changes import ClusterChange
from bridge.reconcile.groups import reconciler
from tests.sim.scripted import play


@pytest.fixture
def decided(monkeypatch):
    """The names of the pods that have been decided on."""
    names, decide = set(), reconciler.decide

    def record(snapshot, now):
        names.update(pod.name for pod in snapshot.group.pods)
        return decide(snapshot, now)

    monkeypatch.setattr(reconciler, "decide", record)
    return names


def label(script):
    script.kube.patch("nodes", "n1", {"metadata": {"labels": {"rack": "r"}}})


@pytest.mark.parametrize(
    ("change", "woken"),
    [
        (lambda script: script.taint("n1", on=True), {"for-n1", "anywhere"}),
        (lambda script: script.world.cordon("n2", on=True), {"for-n2", "anywhere", "for-rack"}),
        (label, {"for-rack"}),
    ],
    ids=["taint", "cordon", "label"],
)
def test_a_change_of_one_node(decided, change, woken):
    async def steps(script):
        await script.fill("n1", "n2", "n3")
        for node in ("n1", "n2", "n3"):
            script.pod(f"for-{node}", nodeSelector={"name": node})
        script.pod("anywhere")
        script.pod("for-rack", nodeSelector={"rack": "r"})  # its message counts nodes by cause
        await script.wait(120)
        decided.clear()

        change(script)
        await script.wait(20)

        assert decided == woken

    play(steps)


def test_waiting_groups_share_one_cluster_snapshot_while_nothing_changes(monkeypatch):
    clusters, decide = set(), reconciler.decide

    def record(snapshot, now):
        clusters.add(snapshot.cluster)
        return decide(snapshot, now)

    async def steps(script):
        await script.wait(30)
        monkeypatch.setattr(reconciler, "decide", record)
        for number in range(3):
            script.pod(f"p{number}", 99)
            await script.wait(30)

        assert len(clusters) == 1

    play(steps)


def test_a_missed_wake_up_is_made_good_within_five_minutes(monkeypatch):
    monkeypatch.setattr(ClusterChange, "concerns", lambda *_: False)

    async def steps(script):
        script.pod("p", nodeSelector={"rack": "r"})
        await script.wait(10)
        label(script)
        await script.wait(200)
        assert script.node_of("p") is None
        await script.wait(100)
        assert script.node_of("p") == "n1"

    play(steps)

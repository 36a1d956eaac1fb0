"""A change of one node wakes the waiting groups that it concerns, and no others."""

import pytest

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

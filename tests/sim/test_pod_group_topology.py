"""The topology constraint of Kubernetes' own PodGroup. The lab's Kubernetes is too old for it."""

import pytest

from tests.sim.guarantees import Guarantees
from tests.sim.test_composite_pod_groups import declare
from tests.sim.test_topology import RACK, on_racks


@pytest.fixture(autouse=True)
def _no_check_of_labels(monkeypatch):
    """That check takes a gang's size from a label."""
    monkeypatch.setattr(Guarantees, "_on_submit", lambda *_: None)


def in_one_rack(script, *groups):
    spec = {"schedulingConstraints": {"topology": [{"key": RACK}]}}
    for name in groups:
        kind = "compositepodgroups" if name.isupper() else "podgroups"
        script.kube.patch(kind, name, {"spec": spec})


async def racks_of_new(script, *names):
    """Each pod fills a node, and the first letter of its name is its PodGroup."""
    for name in names:
        script.pod(name, 4, schedulingGroup={"podGroupName": name[0]})
    await script.wait(60)
    return "".join((script.node_of(name) or "-")[0] for name in names)


@pytest.mark.parametrize("least", [2, 1, None])
def test_a_pod_group_stays_in_one_rack_under_any_policy(least):
    async def steps(script):
        declare(script, x=(None, least))
        in_one_rack(script, "x")

        assert await racks_of_new(script, "x1", "x2") in ("aa", "bb", "cc")
        assert await racks_of_new(script, "x3") == "-"

    on_racks(steps)


def test_a_composite_keeps_all_of_its_groups_in_one_rack():
    async def steps(script):
        declare(script, R=(None, 2), x=("R", 1), y=("R", 1))
        in_one_rack(script, "R", "x")

        assert await racks_of_new(script, "x1", "y1") in ("aa", "bb", "cc")

    on_racks(steps)


def test_a_group_that_fits_no_rack_is_named():
    async def steps(script):
        declare(script, x=(None, 3))
        in_one_rack(script, "x")

        assert await racks_of_new(script, "x1", "x2", "x3") == "---"
        assert f"The PodGroup x asks for one {RACK}, and none of the 3" in script.message_of("x1")
        assert not script.slurm.history

    on_racks(steps)

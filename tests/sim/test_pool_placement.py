"""Pooled pods follow their selectors, spread, anti-affinity and preferences."""

from collections import Counter

import pytest

from tests.sim.pool_steps import numbered, small
from tests.sim.scripted import play

HOSTNAME = "kubernetes.io/hostname"


def test_a_selector_is_followed_within_one_pool():
    async def steps(sim):
        small(sim, "any")
        await sim.wait(3)
        for node in ("n3", "n2"):
            small(sim, f"{node}-a", f"{node}-b", spec={"nodeSelector": {"name": node}})
        await sim.wait(10)
        assert [sim.node_of(f"{node}-b") for node in ("n2", "n3")] == ["n2", "n3"]
        assert len(sim.slurm.history) == 3

    play(steps)


@pytest.mark.parametrize("when", ["DoNotSchedule", "ScheduleAnyway"])
def test_replicas_spread(when):
    constraint = {
        "maxSkew": 1,
        "topologyKey": "name",
        "whenUnsatisfiable": when,
        "labelSelector": {"matchLabels": {"app": "web"}},
    }

    async def steps(sim):
        spec = {"topologySpreadConstraints": [constraint]}
        small(sim, *numbered(30), spec=spec, labels={"app": "web"})
        await sim.wait(20)
        assert Counter(map(sim.node_of, numbered(30))) == {"n1": 10, "n2": 10, "n3": 10}
        assert len(sim.slurm.history) == 3
        assert sum("/status" in line for line in sim.world.log) <= 60

    play(steps)


def test_replicas_that_may_not_share_a_node_do_not():
    term = {"topologyKey": HOSTNAME, "labelSelector": {"matchLabels": {"app": "web"}}}
    affinity = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}

    async def steps(sim):
        for node in sim.slurm.nodes:
            sim.kube.patch("nodes", node, {"metadata": {"labels": {HOSTNAME: node}}})
        small(sim, *numbered(4), spec={"affinity": affinity}, labels={"app": "web"})
        await sim.wait(20)
        assert {*map(sim.node_of, numbered(4))} == {"n1", "n2", "n3", None}
        assert "anti-affinity" in sim.message_of("p3")

    play(steps)


def test_a_preferred_node_is_taken_if_it_is_free_and_is_not_waited_for():
    def prefers(node):
        term = {"matchExpressions": [{"key": "name", "operator": "In", "values": [node]}]}
        terms = [{"weight": 1, "preference": term}]
        return {
            "affinity": {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": terms}}
        }

    async def steps(sim):
        await sim.fill("n2")
        small(sim, "first")
        await sim.wait(3)
        small(sim, "free", spec=prefers("n3"))
        small(sim, "taken", spec=prefers("n2"))
        await sim.wait(2)
        assert (sim.node_of("first"), sim.node_of("free")) == ("n1", "n3")
        assert sim.node_of("taken") in ("n1", "n3")

    play(steps)

"""Spread, affinity and preferences through Slurm's queue, on a full cluster, and after a crash."""

from collections import Counter
from functools import partial
from unittest import mock

import pytest

from bridge.reconcile.groups import first_choice
from tests.sim.scripted import play
from tests.sim.world import Site

SELECTOR = {"matchLabels": {"app": "a"}}
TERM = {"topologyKey": "name", "labelSelector": SELECTOR}
SPREAD = {
    "topologySpreadConstraints": [{**TERM, "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}]
}
REQUIRED, PREFERRED = (
    f"{kind}DuringSchedulingIgnoredDuringExecution" for kind in ("required", "preferred")
)
ANY_JOB = ("PENDING", "RUNNING", "CANCELLED", "FAILED")


def replicas(script, count, **spec):
    for number in range(count):
        script.pod(f"p{number}", labels={"app": "a"}, **spec)
    return lambda: Counter(script.node_of(f"p{number}") for number in range(count))


def watch_skew(script):
    """The largest difference between two nodes, after any bind."""
    counts, skews = dict.fromkeys(script.slurm.nodes, 0), [0]

    def on_change(kind, before, after):
        if kind == "pods" and before and after and after["metadata"]["labels"].get("app"):
            node = after["spec"].get("nodeName")
            if node and not before["spec"].get("nodeName"):
                counts[node] += 1
                skews.append(max(counts.values()) - min(counts.values()))

    script.kube.listeners.append(on_change)
    return lambda: max(skews)


@pytest.mark.slow
def test_a_burst_of_200_spread_pods_makes_a_job_each():
    async def steps(script):
        skew, placed = watch_skew(script), replicas(script, 200, **SPREAD)
        await script.wait(60)

        assert None not in placed()
        assert (skew(), len(script.jobs(*ANY_JOB))) == (1, 200)

    play(steps, site=Site(dict.fromkeys(("n1", "n2", "n3"), 80), {}))


@pytest.mark.parametrize("crashes", [False, True])
def test_on_a_full_cluster_one_replica_is_queued_and_the_rest_follow(crashes):
    async def steps(script):
        await script.fill("n1", "n2", "n3")
        skew, placed = watch_skew(script), replicas(script, 9, **SPREAD)
        await script.wait(30)
        if crashes:
            script.world.crash()
            await script.wait(30)
        assert len(script.jobs("PENDING")) == 1
        assert sum("An identical pod" in script.message_of(f"p{n}") for n in range(9)) == 8

        for node in ("n1", "n2", "n3"):
            script.world.delete(node)
            await script.wait(30)

        assert (placed(), skew()) == ({"n1": 3, "n2": 3, "n3": 3}, 1)
        assert len(script.jobs(*ANY_JOB)) <= 3 + 10

    play(steps)


def test_replicas_with_affinity_to_each_other_follow_the_first():
    async def steps(script):
        placed = replicas(script, 4, affinity={"podAffinity": {REQUIRED: [TERM]}})
        await script.wait(20)

        assert (list(placed().values()), len(script.jobs(*ANY_JOB))) == ([4], 4)

    play(steps)


@pytest.mark.parametrize(
    "spec",
    [
        {"affinity": {"podAntiAffinity": {PREFERRED: [{"weight": 1, "podAffinityTerm": TERM}]}}},
        {"topologySpreadConstraints": [{**TERM, "whenUnsatisfiable": "ScheduleAnyway"}]},
    ],
)
def test_replicas_that_prefer_to_be_apart_are_spread_and_none_waits_for_another(spec):
    async def steps(script):
        placed = replicas(script, 6, **spec)
        await script.wait(4)

        assert placed() == {"n1": 2, "n2": 2, "n3": 2}

    play(steps)


def test_a_first_choice_that_is_taken_meanwhile_costs_neither_the_job_nor_much_time():
    prefers = {"matchExpressions": [{"key": "name", "operator": "In", "values": ["n1"]}]}

    async def steps(script):
        script.world.native(4)  # it takes n1 at Slurm's next pass, which the bridge cannot see yet
        script.pod(
            "p", 4, affinity={"nodeAffinity": {PREFERRED: [{"weight": 1, "preference": prefers}]}}
        )
        await script.wait(10)

        (job,) = script.jobs("RUNNING", "CANCELLED")[-1:]
        assert (job.first_spec["excluded_nodes"], script.node_of("p")) == (["n2", "n3"], "n2")
        assert script.calls["amend"] == 1

    play(steps)


def test_a_queued_replica_does_not_hold_back_one_that_tolerates_more():
    async def steps(script):
        await script.fill("n1", "n2")
        script.taint("n3", on=True)
        await script.wait(2)
        replicas(script, 1, **SPREAD)
        await script.wait(10)
        tolerations = [{"key": "repair", "operator": "Exists"}]
        script.pod("q", labels={"app": "a"}, tolerations=tolerations, **SPREAD)
        await script.wait(40)

        assert script.node_of("q") == "n3"

    play(steps)


def test_a_queued_pod_does_not_hold_back_one_whose_rules_allow_other_nodes():
    avoids = {"topologyKey": "name", "labelSelector": {"matchLabels": {"app": "db"}}}

    async def steps(script):
        script.pod("db", labels={"app": "db"}, nodeSelector={"name": "n3"})
        await script.fill("n1", "n2")
        replicas(script, 1, affinity={"podAntiAffinity": {REQUIRED: [avoids]}}, **SPREAD)
        await script.wait(10)
        script.pod("q", labels={"app": "a"}, **SPREAD)
        await script.wait(40)

        assert script.node_of("q") == "n3"

    play(steps)


def test_replicas_that_wait_are_not_rewritten_each_time_that_one_starts():
    async def steps(script):
        for number in range(20):
            script.pod(f"p{number}", 4, labels={"app": "a"}, runsFor=10 + number, **SPREAD)
        await script.wait(250)

        assert len(script.slurm.accounts) == 20
        assert sum("/status " in line for line in script.world.log) <= 8 * 20

    play(steps)


@pytest.mark.slow
def test_the_decisions_a_second_do_not_grow_with_the_replicas_that_wait():
    async def steps(script):
        placed = replicas(script, 250, **SPREAD)
        await script.wait(3)
        with mock.patch.object(first_choice, "choose", wraps=first_choice.choose) as choose:
            await script.wait(4)

        assert choose.call_count <= 4 * 200
        assert placed()[None] <= 250 - 6

    play(steps, site=Site(dict.fromkeys(("n1", "n2", "n3"), 80), {}))


def test_a_preference_does_not_steer_a_job_to_nodes_without_its_gres():
    prefers = {"matchExpressions": [{"key": "name", "operator": "In", "values": ["n1"]}]}
    affinity = {"nodeAffinity": {PREFERRED: [{"weight": 1, "preference": prefers}]}}

    async def steps(script):
        asked = []
        script.refuse = asked.append
        script.slurm.node_fields["n3"]["gres"] = "fpga:1"
        await script.wait(40)
        with mock.patch.object(script.world, "pod", partial(script.world.pod, gres="fpga:1")):
            script.pod("p", affinity=affinity)
        await script.wait(10)

        assert "n3" not in asked[0].get("excluded_nodes", ())

    play(steps)

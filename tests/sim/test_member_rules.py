"""Gangs whose members have required affinity, anti-affinity or spread among themselves."""

from collections import Counter
from unittest import mock

import pytest

from tests.sim.domains import Domains

NODES = ("a1", "a2", "a3", "b1", "b2", "c1")
ZONES = Domains("zone", NODES)
in_zones, put_in = ZONES.play, ZONES.put_in
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


def term(key="zone", app="g"):
    return {"topologyKey": key, "labelSelector": {"matchLabels": {"app": app}}}


def spread(key="zone"):
    constraint = {**term(key), "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}
    return {"topologySpreadConstraints": [constraint]}


def affinity(**kinds):
    return {"affinity": {kind: {REQUIRED: [each]} for kind, each in kinds.items()}}


def gang(script, size, cpus=1, name="g", **spec):
    for number in range(size):
        script.pod(f"{name}-{number}", cpus, gang=(name, size), labels={"app": name}, **spec)
    return lambda: [script.node_of(f"{name}-{number}") for number in range(size)]


def zones(nodes):
    return Counter(node and node[0] for node in nodes)


def jobs_of(script, name="g"):
    return [job for job in script.slurm.history if job.spec.get("name") == f"ns/{name}"]


@pytest.mark.parametrize(("size", "wanted"), [(3, [1, 1, 1]), (7, [2, 2, 3]), (12, [4, 4, 4])])
def test_members_are_spread_over_the_zones(size, wanted):
    async def steps(script):
        nodes = gang(script, size, **spread())
        await script.wait(10)

        assert sorted(zones(nodes()).values()) == wanted
        assert (len(set(nodes())), len(jobs_of(script))) == (3, 1)

    in_zones(steps)


def test_a_spread_counts_the_pods_outside_the_gang():
    async def steps(script):
        script.pod("earlier", labels={"app": "g"}, nodeSelector={"zone": "a"})
        await script.wait(10)
        nodes = gang(script, 5, **spread())
        await script.wait(10)

        assert zones(nodes()) == {"a": 1, "b": 2, "c": 2}

    in_zones(steps)


def test_members_that_must_be_in_one_zone_and_on_different_nodes():
    async def steps(script):
        await script.fill("a1", "a2")
        nodes = gang(script, 2, **affinity(podAffinity=term(), podAntiAffinity=term("name")))
        await script.wait(10)

        assert sorted(nodes()) == ["b1", "b2"]

    in_zones(steps)


def test_workers_follow_a_launcher_that_is_in_their_gang():
    async def steps(script):
        for name in ("g-a", "g-b"):
            script.pod(name, 4, gang=("g", 3), **affinity(podAffinity=term(app="launcher")))
        script.pod("g-z", 1, gang=("g", 3), labels={"app": "launcher"})
        await script.wait(10)

        assert zones(map(script.node_of, ("g-z", "g-a", "g-b"))) == {"a": 3}

    in_zones(steps)


def test_a_gang_that_its_rules_leave_no_nodes_says_why_and_starts_when_they_do():
    async def steps(script):
        nodes = gang(script, 4, **affinity(podAntiAffinity=term()))
        await script.wait(10)
        assert script.message_of("g-0") == (
            "With 3 of the gang's 4 pods placed, g-3 has no node. "
            "0 of 6 nodes in batch can take it: 6 are ruled out by pod anti-affinity."
        )
        assert not jobs_of(script)

        put_in(script, "a3", "d")
        await script.wait(10)

        assert sorted(nodes()) == ["a1", "a3", "b1", "c1"]

    in_zones(steps)


@pytest.mark.parametrize("restart", [False, True])
def test_a_queued_job_moves_to_the_nodes_that_free_first(restart):
    async def steps(script):
        await script.fill(*NODES)
        nodes = gang(script, 3, 4, **spread())
        await script.wait(20)
        if restart:
            script.world.crash()
            await script.wait(20)
        assert script.calls["amend"] == 0

        for node in ("a3", "b2", "c1"):
            script.world.delete(node)
        await script.wait(30)

        assert (sorted(nodes()), len(jobs_of(script))) == (["a3", "b2", "c1"], 1)

    in_zones(steps)


def test_two_gangs_do_not_choose_the_same_free_nodes():
    async def steps(script):
        apart = [affinity(podAntiAffinity=term(app=name)) for name in "gh"]
        both = [gang(script, 2, 4, name, **rule) for name, rule in zip("gh", apart, strict=True)]
        await script.wait(10)

        assert [len(zones(nodes())) for nodes in both] == [2, 2]
        assert script.calls["amend"] == 0

    in_zones(steps)


def test_the_rules_are_checked_again_before_the_bind():
    async def steps(script):
        await script.fill(*NODES)
        nodes = gang(script, 2, 4, **affinity(podAntiAffinity=term()))
        await script.wait(20)
        (job,) = jobs_of(script)
        first, second = (node for node in NODES if node not in job.spec["excluded_nodes"])

        script.world.crash(down_for=60)
        put_in(script, second, first[0])
        for node in NODES:
            script.world.delete(node)
        await script.wait(10)
        for filler in script.jobs("RUNNING"):
            script.slurm.end(filler, "COMPLETED")
        await script.wait(120)

        assert {*job.cpus} == {first, second}
        assert None not in nodes()
        assert {*nodes()} != {first, second}

    in_zones(steps)


def test_replacements_take_their_predecessors_places():
    async def steps(script):
        nodes = gang(script, 4, 4, **spread())
        await script.wait(10)
        before = nodes()

        lost = [f"g-{number}" for number, node in enumerate(before) if node[0] != "c"][1:]
        for name in lost:
            script.world.delete(name)
        await script.wait(8)
        for name in lost:
            script.pod(name, 4, gang=("g", 4), labels={"app": "g"}, **spread())
        await script.wait(10)

        assert (nodes(), len(jobs_of(script))) == (before, 1)

    in_zones(steps)


def test_a_replacement_waits_for_the_predecessor_that_keeps_it_out_of_the_zone():
    async def steps(script):
        rule = affinity(podAntiAffinity=term())
        nodes = gang(script, 2, 4, **rule)
        await script.wait(10)
        vacated = nodes()[1]

        script.world.rng.choice = max  # it takes its whole grace period
        script.world.delete("g-1")
        script.pod("g-2", 4, gang=("g", 2), labels={"app": "g"}, **rule)
        await script.wait(30)

        assert (script.node_of("g-2"), len(script.slurm.history)) == (vacated, 1)

    in_zones(steps)


def test_a_bound_pods_anti_affinity_holds_where_the_members_could_cure_the_spread():
    async def steps(script):
        repels = affinity(podAntiAffinity=term("name"))
        script.pod("earlier", 1, labels={"app": "g"}, nodeSelector={"name": "c1"}, **repels)
        await script.wait(10)
        nodes = gang(script, 5, **spread())
        await script.wait(20)
        assert (nodes(), jobs_of(script)) == ([None] * 5, [])

        script.world.delete("earlier")
        await script.wait(30)

        assert None not in nodes()

    in_zones(steps)


@pytest.mark.parametrize("while_queued", [False, True])
def test_a_job_does_not_wait_for_a_drained_node(while_queued):
    async def steps(script):
        await script.fill(*NODES)
        if while_queued:
            gang(script, 3, 4, **spread())
            await script.wait(10)
        script.slurm.drains["a1"] = "broken"
        await script.wait(40)
        gang(script, 3, 4, **spread())
        await script.wait(10)

        (job,) = jobs_of(script)
        assert "a1" in job.spec["excluded_nodes"]
        assert script.calls["amend"] == while_queued

    in_zones(steps)


def annotated(script, annotations):
    create = script.kube.create

    def amended(kind, pod):
        pod["metadata"]["annotations"].update(annotations)
        return create(kind, pod)

    return mock.patch.object(script.kube, "create", amended)


def test_a_required_topology_holds_beside_the_rules():
    async def steps(script):
        await script.fill("a1", "a2")
        with annotated(script, {"kueue.x-k8s.io/podset-required-topology": "zone"}):
            nodes = gang(script, 3, **spread("name"))
        await script.wait(10)

        (job,) = jobs_of(script)
        assert (job.spec["excluded_nodes"], nodes()) == (["b1", "b2", "c1"], [None] * 3)

    in_zones(steps)


def test_the_zone_with_the_most_room_is_not_the_only_one_that_is_tried():
    async def steps(script):
        for node in ("a1", "a2", "a3"):
            script.pod(node, 1, nodeSelector={"name": node})
        await script.wait(10)
        nodes = gang(script, 4, 2, **affinity(podAffinity=term()))
        await script.wait(10)

        assert zones(nodes()) == {"b": 4}

    in_zones(steps)


def test_the_search_counts_what_only_kubelet_limits():
    async def steps(script):
        for node in NODES:
            script.kube.patch("nodes", node, {"status": {"allocatable": {"pods": "1"}}})
        await script.wait(1)
        with annotated(script, {"slurmjob.slinky.slurm.net/max-nodes": "3"}):
            nodes = gang(script, 4, **affinity(podAffinity=term()))
        await script.wait(10)

        assert nodes() == [None] * 4
        assert script.message_of("g-0").startswith("With 3 of the gang's 4 pods placed")

    in_zones(steps)


@pytest.mark.parametrize(
    "wish", [{"slurm-bridge/spread": "true"}, {"slurmjob.slinky.slurm.net/min-nodes": "3"}]
)
def test_the_number_of_nodes_that_the_gang_asks_for_holds(wish):
    async def steps(script):
        with annotated(script, wish):
            nodes = gang(script, 3, **affinity(podAffinity=term()))
        await script.wait(10)

        assert sorted(nodes()) == ["a1", "a2", "a3"]

    in_zones(steps)


def test_nodes_on_which_slurm_refuses_the_job_are_left_for_others():
    async def steps(script):
        script.refuse = lambda job: "a1" not in job["excluded_nodes"] and 2014
        nodes = gang(script, 2, **affinity(podAntiAffinity=term()))
        await script.wait(20)

        assert not {None, "a1"} & {*nodes()}

    in_zones(steps)


@pytest.mark.parametrize("binds", [1, 2])
def test_the_rest_are_bound_after_a_crash_that_left_the_spread_uneven(binds):
    async def steps(script):
        def crash_after_binds(*_):
            if len(script.world.containers) == binds:
                script.kube.listeners.remove(crash_after_binds)
                script.world.crash()

        script.kube.listeners.append(crash_after_binds)
        nodes = gang(script, 4, **spread())
        await script.wait(50)

        assert (zones(nodes()), len(jobs_of(script))) == ({"a": 2, "b": 1, "c": 1}, 1)

    in_zones(steps)

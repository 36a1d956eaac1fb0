"""How a script's tasks, GPUs and memory are divided among its nodes."""

from dataclasses import replace

import pytest

from bridge.batch.site import Site
from bridge.model.gres import count_of
from bridge.model.inventory import Machine
from bridge.model.resources import Gres, Size
from tests.unit.test_batch import objects, plan


@pytest.mark.parametrize(
    ("line", "counts"),
    [
        ("", (1,)),
        ("-N2 -n5", (3, 2)),
        ("-N4 -n6", (2, 2, 1, 1)),
        ("-n10 --ntasks-per-node=4", (4, 3, 3)),
        ("-N3 --ntasks-per-node=2", (2, 2, 2)),
    ],
)
def test_the_tasks_of_each_node(line, counts):
    assert plan(line).task_counts == counts


def machine(name, cpus=16, gpus=0, kind=None, partition="main", features=()):
    return Machine(
        name, frozenset([partition]), Size(cpus, 64_000, gpus), external=False,
        gres=(Gres("gpu", kind, gpus),), features=frozenset(features),
    )  # fmt: skip


SITE = Site(
    machines=[
        machine("cpu1", cpus=8),
        *(machine(f"a{number}", gpus=4, kind="a100", features=["ib"]) for number in range(3)),
        *(machine(f"t{number}", gpus=2, kind="t4") for number in range(4)),
        machine("big", cpus=96, gpus=8, partition="big"),
    ],
    default_partitions=["main"],
)


@pytest.mark.parametrize(
    ("line", "nodes", "tasks", "cpus", "gpus"),
    [
        ("--gpus=8", 2, 2, 1, 4),
        ("--gpus=8 -p big", 1, 1, 1, 8),
        ("--gpus=t4:8", 4, 4, 1, 2),
        ("--gpus=8 -x a[0-1]", 4, 4, 1, 2),
        ("--gpus=8 -N1-3", 2, 2, 1, 4),
        ("--gpus=8 -N1", 1, 1, 1, 8),
        ("--gpus=8 --gres=gpu:2", 4, 4, 1, 2),
        ("--gpus=8 --gpus-per-task=1 -c2", 2, 8, 8, 4),
        ("-N2 -n3 --gpus=6 --gpus-per-task=2", 2, 3, 2, 4),
        ("--gpus=100", 1, 1, 1, 100),
        ("-n40", 3, 40, 14, 0),
        ("-n4 --mem-per-cpu=20G", 2, 4, 2, 0),
        ("--exclusive --gpus=1", 1, 1, 1, 2),
        ("--exclusive --gpus=1 -C ib", 1, 1, 1, 4),
        ("--exclusive --gpus=a100:1", 1, 1, 1, 4),
    ],
)
def test_a_script_takes_the_fewest_nodes_that_have_the_room(line, nodes, tasks, cpus, gpus):
    found = plan(line, site=SITE)
    assert (found.nodes, found.tasks, found.cpus) == (nodes, tasks, cpus)
    assert count_of(found.gres, "gpu") == gpus


def test_an_exclusive_job_has_no_limit_by_the_cpu():
    pod = {"containers": [{"resources": {"limits": {"cpu": 1}}}]}
    job = objects("--exclusive -c2 --mem-per-cpu=1G", base={"spec": {"template": {"spec": pod}}})

    (container,) = job[-1]["spec"]["template"]["spec"]["containers"]
    assert container["resources"] == {"requests": {"cpu": "2"}}


def test_it_says_when_no_nodes_have_the_room():
    assert "Too few nodes are large enough" in plan("--gpus=100", site=SITE).notes[0]


@pytest.mark.parametrize("line", ["--gpus=8", "--gpus=8 -N1-4", "-n40", "--exclusive --gres=gpu:1"])
def test_it_says_when_it_cannot_see_the_nodes(line):
    assert plan(line).depends_on_nodes
    assert "cannot see the nodes" in " ".join(plan(line).notes)
    assert "cannot see the nodes" not in " ".join(plan(line, site=SITE).notes)


@pytest.mark.parametrize("line", ["--gpus=8 -p small", "-n40", "--exclusive --gres=gpu:1 -p big"])
def test_it_says_when_nodes_differ_and_kubernetes_does_not_tell_their_partitions(line):
    def notes(machines):
        site = Site(machines=[replace(each, partitions=frozenset()) for each in machines])
        return " ".join(plan(line, site=site).notes)

    assert "cannot see their partitions" in notes(SITE.machines)
    assert "cannot see" not in notes(SITE.machines[1:4])


def test_nodes_that_differ_are_nothing_to_a_job_of_a_fixed_size():
    site = Site(machines=[replace(each, partitions=frozenset()) for each in SITE.machines])
    assert plan("-N2 --gpus=4 -x cpu1", site=site).notes == ()

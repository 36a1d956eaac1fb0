"""CompositePodGroups, from their objects to the binds. The lab's Kubernetes is too old for them."""

from pathlib import Path

import pytest
import yaml

from tests.sim.guarantees import Guarantees
from tests.sim.scripted import play

GROUP, VERSION = "scheduling.k8s.io", "scheduling.k8s.io/v1alpha3"
KINDS = ("PodGroup", "CompositePodGroup", "Workload")
DISCOVERY = {
    f"/apis/{GROUP}": {"versions": [{"groupVersion": VERSION}]},
    f"/apis/{VERSION}": {
        "resources": [{"name": f"{k.lower()}s", "kind": k, "namespaced": True} for k in KINDS]
    },
}


@pytest.fixture(autouse=True)
def _no_check_of_labels(monkeypatch):
    """That check takes a gang's size from a label. Each test here asserts who shares a job."""
    monkeypatch.setattr(Guarantees, "_on_submit", lambda *_: None)


def declare(script, **groups):
    """Each is its parent and its minimum, where None is `basic`. Capitals mean a composite."""
    handle = script.kube.handle
    script.kube.handle = lambda method, path, *rest: (
        DISCOVERY.get(path) or handle(method, path, *rest)
    )
    for name, (parent, least) in groups.items():
        kind, key = ("compositepodgroups", "minGroupCount")
        if not name.isupper():
            kind, key = "podgroups", "minCount"
        spec = {
            "parentCompositePodGroupName": parent,
            "schedulingPolicy": {"gang": {key: least}} if least else {"basic": {}},
        }
        script.kube.create(kind, {"metadata": {"name": name}, "spec": spec})


async def create(script, *names):
    """The first letter of a pod's name is its PodGroup."""
    for name in names:
        script.pod(name, schedulingGroup={"podGroupName": name[0]})
    await script.wait(20)


def jobs(script):
    """The bound pods, by job."""
    found = {}
    for pod in script.kube.all("pods"):
        if pod["spec"].get("nodeName") and pod["metadata"]["name"][0] != "n":
            job_id = pod["metadata"]["labels"]["scheduler.slinky.slurm.net/slurm-jobid"]
            found.setdefault(job_id, []).append(pod["metadata"]["name"])
    return sorted(" ".join(sorted(names)) for names in found.values())


def conditions(script, kind, name):
    found = script.kube.objects[kind, name]["status"].get("conditions", ())
    return [(each["type"], each["status"]) for each in found]


def test_nested_groups_start_together_once_every_level_has_its_minimum():
    async def steps(script):
        declare(script, R=(None, 2), S=("R", 2), a=("S", 2), b=("S", 1), c=("R", 1))
        await create(script, "a1", "b1", "c1")
        assert script.jobs("PENDING", "RUNNING") == []
        assert "CompositePodGroup R has 1 of the 2 complete groups" in script.message_of("c1")
        initially = "CompositePodGroupInitiallyScheduled"
        assert conditions(script, "compositepodgroups", "R") == [(initially, "False")]

        await create(script, "a2")

        assert jobs(script) == ["a1 a2 b1 c1"]
        for name in "RS":
            assert conditions(script, "compositepodgroups", name) == [(initially, "True")]
        assert conditions(script, "podgroups", "b") == [("PodGroupInitiallyScheduled", "True")]

    play(steps)


def test_no_late_group_starts_in_part_or_takes_the_place_of_another():
    async def steps(script):
        declare(script, R=(None, 2), a=("R", 2), b=("R", 1), c=("R", 2), d=("R", 1))
        await create(script, "c1", "a1", "a2", "a3", "b1")
        await create(script, "c2", "d1")
        assert jobs(script) == ["a1 a2 b1", "a3", "d1"]
        assert "has started without this pod's group" in script.message_of("c2")
        assert conditions(script, "podgroups", "c") == [("PodGroupInitiallyScheduled", "False")]

        script.kube.delete("b1", {})
        await script.wait(60)
        await create(script, "b2")
        assert jobs(script) == ["a1 a2 b2", "a3", "d1"]

        for name in ("a1", "a2", "b2"):
            script.kube.delete(name, {})
        await script.wait(90)
        assert jobs(script) == ["a3", "c1 c2", "d1"]

    play(steps)


def test_a_group_that_is_complete_in_time_joins_the_pending_job_which_outlasts_a_restart():
    async def steps(script):
        await script.fill("n1", "n2", "n3")
        declare(script, R=(None, 2), a=("R", 1), b=("R", 1), c=("R", 2))
        await create(script, "a1", "b1", "c1")
        assert "This pod's group is not complete" in script.message_of("c1")
        await create(script, "c2")
        (pending,) = script.jobs("PENDING")
        script.world.crash()
        await script.wait(60)
        assert script.jobs("PENDING") == [pending]

        script.kube.delete("n1", {})
        await script.wait(60)

        assert jobs(script) == ["a1 b1 c1 c2"]

    play(steps)


def test_the_children_of_a_basic_group_are_scheduled_separately():
    async def steps(script):
        declare(script, R=(None, None), a=("R", 2), S=("R", 2), b=("S", 1), c=("S", None))
        await create(script, "a1", "a2", "b1")
        assert jobs(script) == ["a1 a2"]
        await create(script, "c1", "c2")
        assert jobs(script) == ["a1 a2", "b1 c1", "c2"]

    play(steps)


def test_pods_wait_for_a_composite_that_does_not_exist_yet():
    async def steps(script):
        declare(script, a=("R", 1), b=("R", 1))
        await create(script, "a1", "b1")
        assert f"CompositePodGroup 'R' ({GROUP}) does not exist" in script.message_of("a1")
        declare(script, R=(None, 2))
        await script.wait(20)
        assert jobs(script) == ["a1 b1"]

    play(steps)


def test_the_example():
    path = Path(__file__).parents[2] / "examples/gangs/compositepodgroup.yaml"

    async def steps(script):
        declare(script)
        for each in yaml.safe_load_all(path.read_text()):
            if each["kind"] in KINDS:
                script.kube.create(f"{each['kind'].lower()}s", each)
                continue
            group = each["spec"]["template"]["spec"]["schedulingGroup"]
            for number in range(each["spec"]["parallelism"]):
                script.pod(f"{each['metadata']['name']}-{number}", schedulingGroup=group)
            await script.wait(20)
        assert jobs(script) == ["server-0 workers-0 workers-1"]

    play(steps)

"""A controller's replicas are replaced one at a time, ahead of their time limit."""

import time
from unittest import mock

import pytest

from bridge.model.text import timestamp
from tests.sim import world
from tests.sim.gang_scenarios import serve
from tests.sim.guarantees import Guarantees
from tests.sim.kube import refuse
from tests.sim.scripted import play
from tests.sim.two_clusters import TwoClusterWorld

OWNER = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web", "uid": "web"}


class Service:
    """Stands in for a ReplicaSet's controller, for readiness probes and for the Eviction API."""

    def __init__(self, script, count, minutes, *, gang=None, pool=None, clusters=(None,)):
        self.script, self.kube, self.world = script, script.kube, script.world
        self.options = {"timelimit": str(minutes), "gang": gang, "pool": pool}
        self.clusters, self.owner = clusters, OWNER
        self.start_seconds, self.refusal = 12, None
        self.made, self.tries, self.evicted, self.events = 0, 0, [], []
        self.began, self.fewest = time.time(), count
        self._handle, self.kube.handle = self.kube.handle, self._intercept
        self.kube.listeners.append(self._on_change)
        self.kube.create("replicasets", {"metadata": {"name": "web"}})
        for _ in range(count):
            self.add()

    def add(self, cpus=1):
        create = self.kube.create

        def owned(kind, pod):
            pod["metadata"] |= {
                "ownerReferences": [self.owner],
                "creationTimestamp": timestamp(time.time()),
            }
            return create(kind, pod)

        self.made += 1
        with mock.patch.object(self.kube, "create", owned):
            cluster = self.clusters[self.made % len(self.clusters)]
            self.world.pod(f"web-{self.made}", cpus, clusters=cluster, **self.options)

    def _serving(self):
        return sum(
            {"type": "Ready", "status": "True"} in pod["status"].get("conditions", ())
            for pod in self.kube.all("pods")
            if "deletionTimestamp" not in pod["metadata"]
        )

    def _become_ready(self, name):
        if ("pods", name) in self.kube.objects:
            ready = {"conditions": [{"type": "Ready", "status": "True"}]}
            self.kube.patch("pods", name, {"status": ready})

    def _on_change(self, kind, before, after):
        if kind != "pods" or not (before and after):
            return
        if after["spec"].get("nodeName") and not before["spec"].get("nodeName"):
            self.world.later(self.start_seconds, self._become_ready, after["metadata"]["name"])
        if "deletionTimestamp" in after["metadata"].keys() - before["metadata"].keys():
            self.fewest = min(self.fewest, self._serving())
            self.world.later(2, self.add)

    def _intercept(self, method, path, body, query):
        if path.endswith("/events"):
            self.events.append((body["reason"], body["message"]))
        if not path.endswith("/eviction"):
            return self._handle(method, path, body, query)
        self.tries += 1
        if self.refusal:
            raise self.refusal
        self.evicted.append(time.time() - self.began)
        return self.kube.delete(body["metadata"]["name"], body["deleteOptions"])

    def messages(self, reason):
        return [message for each, message in self.events if each == reason]


@pytest.mark.parametrize("pool", [None, "web"])
def test_with_no_budget_one_replica_is_down_at_a_time_through_crashes(pool):
    async def steps(script):
        service = Service(script, 3, 4, pool=pool)
        await script.wait(30)
        service.add(cpus=99)  # it never starts, and holds up nothing
        await script.wait(80)
        assert service.evicted == []

        for _ in range(4):
            await script.wait(22)
            script.world.crash()
        await script.wait(25)

        assert (len(service.evicted), service.fewest) == (3, 2)
        assert service.messages("SlurmJobTimeout") == service.messages("RotationBlocked") == []

    play(steps)


def test_replicas_in_two_clusters_take_turns():
    async def steps(script):
        service = Service(script, 2, 2, clusters=("east", "west"))

        await script.wait(105)

        assert (len(service.evicted), service.fewest) == (2, 1)
        assert sorted(each[:5] for each in service.messages("Rotated")) == ["east:", "west:"]

    play(steps, kind=TwoClusterWorld)


def test_a_replacement_that_never_gets_ready_stops_the_rotation_and_the_limit_wins():
    async def steps(script):
        service = Service(script, 2, 2)
        await script.wait(30)
        service.start_seconds = 10**6

        await script.wait(90)

        assert len(service.evicted) == len(service.messages("SlurmJobTimeout")) == 1
        (blocked,) = service.messages("RotationBlocked")
        assert "replacement is not ready" in blocked

    play(steps)


@pytest.mark.parametrize(
    ("code", "fix", "most_tries"), [(429, "allows a disruption", 6), (403, "pods/eviction", 1)]
)
def test_a_refusal_is_reported_once_and_tried_again(code, fix, most_tries):
    async def steps(script):
        service = Service(script, 2, 4)
        service.refusal = refuse(code, "no")
        await script.wait(140)
        (blocked,) = service.messages("RotationBlocked")
        assert fix in blocked
        assert service.tries <= most_tries

        service.refusal = None
        await script.wait(70)

        assert (len(service.evicted), service.fewest) == (2, 1)

    play(steps)


@pytest.mark.parametrize(("count", "gang"), [(1, None), (2, ("web", 2))])
def test_a_lone_replica_and_a_gang_run_until_their_limit(count, gang):
    async def steps(script):
        service = Service(script, count, 1, gang=gang)

        await script.wait(60)

        assert (service.tries, len(service.messages("SlurmJobTimeout"))) == (0, count)
        assert ["gang" in each for each in service.messages("RotationBlocked")] == [True] * bool(
            gang
        )

    play(steps)


def test_no_replica_is_evicted_from_a_job_that_an_admin_has_just_extended():
    async def steps(script):
        service = Service(script, 2, 2)
        await script.wait(50)

        for job in script.jobs("RUNNING"):
            job.spec["time_limit"] = {"set": True, "number": 600}
        await script.wait(30)

        assert service.tries == 0

    play(steps)


def test_a_replica_whose_only_sibling_cannot_start_runs_until_its_limit():
    async def steps(script):
        service = Service(script, 1, 2)
        service.add(cpus=99)

        await script.wait(120)

        assert (service.tries, len(service.messages("SlurmJobTimeout"))) == (0, 1)
        (blocked,) = service.messages("RotationBlocked")
        assert "No other replica" in blocked

    play(steps)


def test_two_controllers_with_one_owner_do_not_stand_in_for_each_other():
    async def steps(script):
        service = Service(script, 0, 2)
        serve(script.world, "apps", "v1", "ReplicaSet")
        above = {"apiVersion": "example.org/v1", "kind": "App", "name": "app", "uid": "app"}
        for name in ("front", "store"):
            metadata = {"name": name, "ownerReferences": [above]}
            made = script.kube.create("replicasets", {"metadata": metadata})["metadata"]
            service.owner = {**OWNER, "name": name, "uid": made["uid"]}
            service.add()

        await script.wait(120)

        assert (service.tries, len(service.messages("SlurmJobTimeout"))) == (0, 2)

    play(steps)


def test_a_replacement_that_would_join_the_same_job_is_not_asked_for(monkeypatch):
    async def steps(script):
        serve(script.world, "scheduling.x-k8s.io", "v1alpha1", "PodGroup")
        spec = {"minMember": 1, "minResources": {"cpu": 4}}
        script.kube.create("podgroups", {"metadata": {"name": "web"}, "spec": spec})
        service = Service(script, 1, 3, gang=("web", 1))
        await script.wait(15)
        service.add()

        await script.wait(140)

        assert (len(script.jobs("RUNNING")), service.tries) == (1, 0)

    monkeypatch.setattr(Guarantees, "_on_submit", lambda *_: None)  # it knows no PodGroup
    play(steps)


@pytest.mark.parametrize("options", [{}, {"pool": "web"}, {"gang": ("web", 2)}])
def test_adding_the_rule_creators_disturbs_no_running_replica(monkeypatch, options):
    async def steps(script):
        service = Service(script, 2, 3, **options)
        await script.wait(30)
        jobs = script.jobs("RUNNING")
        tenants = {"tenants": {"ns": {"creators": {"*": "*"}}}}
        monkeypatch.setattr(world, "SETTINGS", world.SETTINGS.model_copy(update=tenants))

        script.world.crash()
        await script.wait(125)

        assert (service.tries, service.fewest, script.jobs("RUNNING")) == (0, 2, jobs)
        (blocked,) = service.messages("RotationBlocked")
        assert ("gang" if "gang" in options else "kubectl rollout restart") in blocked

    play(steps)

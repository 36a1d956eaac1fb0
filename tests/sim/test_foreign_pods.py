"""The job that accounts for other schedulers' pods must never keep one of our pods waiting."""

import pytest

from tests.sim import world
from tests.sim.guarantees import foreign_pods_node
from tests.sim.kube import refuse
from tests.sim.network import Faults
from tests.sim.scripted import play
from tests.sim.world import Site


def add_foreign_pods(script, cpus_by_node):
    for node, cpus in cpus_by_node.items():
        script.world.foreign_pod(f"on-{node}", node, cpus)


def foreign_pod_jobs(script):
    return [job for job in script.slurm.history if foreign_pods_node(job)]


def settings(monkeypatch, **changes):
    monkeypatch.setattr(world, "SETTINGS", world.SETTINGS.model_copy(update=changes))


def test_a_foreign_pod_job_makes_way_for_an_exclusive_job_though_other_pods_keep_queueing():
    async def steps(script):
        script.pod("lasting", 2, nodeSelector={"name": "n2"})
        add_foreign_pods(script, {"n1": 2})
        for name in "abc":
            script.pod(name, runsFor=10)
        await script.wait(5)
        assert [job.state for job in foreign_pod_jobs(script)] == ["RUNNING"]
        script.world.pod("whole", exclusive="true")
        for number in range(30):
            await script.wait(5)
            script.pod(f"p{number}", 2, runsFor=5, nodeSelector={"name": "n2"})
            script.pod(f"q{number}", 2, runsFor=5, nodeSelector={"name": "n2"})

        assert script.node_of("whole") == "n1"

    play(steps, site=Site({"n1": 4, "n2": 2}, {}))


def test_no_foreign_pod_job_is_kept_where_each_job_gets_a_whole_node():
    async def steps(script):
        record = script.slurm._record
        script.slurm._record = lambda spec: record({**spec, "shared": ["none"]})
        add_foreign_pods(script, {"n1": 1, "n2": 1})
        await script.wait(1)
        for name in "ab":
            script.pod(name, 2)
        await script.wait(20)

        assert {script.node_of(name) for name in "ab"} == {"n1", "n2"}
        assert {job.state for job in foreign_pod_jobs(script) if job.started} == {"CANCELLED"}

    play(steps, site=Site({"n1": 4, "n2": 4}, {}))


def test_foreign_pod_jobs_have_their_own_limit_on_job_records(monkeypatch):
    settings(monkeypatch, max_job_records=16)

    async def steps(script):
        add_foreign_pods(script, dict.fromkeys(script.slurm.nodes, 2))
        for name in "abc":
            script.pod(name, 2, nodeSelector={"name": "n0"})
            await script.wait(3)
        for name in "de":
            script.pod(name)
            await script.wait(10)

        assert None not in (script.node_of("d"), script.node_of("e"))
        assert 8 <= len(foreign_pod_jobs(script)) <= 8 + 4  # and one for each worker

    play(steps, site=Site({f"n{number}": 4 for number in range(20)}, {}))


@pytest.mark.parametrize(("refused", "jobs"), [(False, 1), (True, 4)])  # 10, 40 and 160 s apart
def test_a_gang_that_fits_in_no_other_way_relies_on_foreign_pod_jobs(refused, jobs):
    async def steps(script):
        script.refuse = lambda body: refused and body["name"].startswith("other-pods") and 2002
        add_foreign_pods(script, {"n1": 6, "n2": 2})
        await script.wait(1)
        script.world.gang("g", 7)
        await script.wait(200)
        script.refuse = lambda _: None
        await script.wait(200)

        assert len(script.jobs("RUNNING", "PENDING", "CANCELLED")) == jobs
        assert all(script.node_of(f"g-{rank}") for rank in range(7))

    play(steps, site=Site({"n1": 8, "n2": 8, "n3": 2}, {}))


@pytest.mark.slow
def test_a_gang_that_has_waited_long_relies_on_foreign_pod_jobs_once_it_fits():
    async def steps(script):
        script.pod("lasting", 2, nodeSelector={"name": "n3"})
        script.pod("queued", 2, nodeSelector={"name": "n3"})
        add_foreign_pods(script, {"n1": 6, "n2": 2})
        await script.wait(10)
        script.world.gang("g", 9)
        await script.wait(1200)
        script.world.delete("queued")
        script.world.delete("lasting")
        await script.wait(400)

        assert all(script.node_of(f"g-{rank}") for rank in range(9))

    play(steps, site=Site({"n1": 8, "n2": 8, "n3": 2}, {}))


def test_a_tenants_job_with_no_comment_is_cancelled_though_the_first_cancel_fails(monkeypatch):
    settings(monkeypatch, sweep_seconds=1800)

    async def steps(script):
        handle, seen = script.slurm.handle, set()

        def serve(method, path, *more):
            first = (step := "DELETE" if method == "DELETE" else path[-8:]) not in seen
            seen.add(step)
            if first and step == "allocate":
                script.world.later(0, script.world.crash)
            failed = 500, {"errors": [{"error_number": 5005}]}
            return failed if first and step == "DELETE" else handle(method, path, *more)

        script.slurm.handle = serve
        script.world.pod("p", namespace="physics")
        await script.wait(60)

        assert [job.state for job in script.slurm.history] == ["CANCELLED", "RUNNING"]

    play(steps, site=Site({"n1": 4}, {"physics": "alice"}))


def test_a_bind_whose_reply_is_lost_keeps_its_room_while_the_watch_lags(monkeypatch):
    settings(monkeypatch, foreign_pod_jobs=False)

    async def steps(script):
        add_foreign_pods(script, {"n1": 2})
        await script.wait(1)
        handle, network, lost = script.kube.handle, script.world.network, []

        def lose_the_reply(method, path, *more):
            reply = handle(method, path, *more)
            if path.endswith("/binding") and not lost:
                lost.append(path.split("/")[-2])
                network.faults = Faults(slow_watch=1)
                raise refuse(504, "timeout")
            return reply

        script.kube.handle = lose_the_reply
        script.pod("a", 2)
        script.pod("b", 2)
        await script.wait(20)

        assert len(lost) == 1
        assert [name for name in "ab" if script.node_of(name)] == lost

    play(steps, site=Site({"n1": 4}, {}))

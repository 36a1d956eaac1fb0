"""Tenants, foreign pods, memory and GPUs. Also shows that each of their checks can fail."""

from dataclasses import replace

import pytest

from bridge.k8s import decode
from bridge.model.pod import Needs
from bridge.reconcile.foreign.reconciler import ForeignPodReconciler
from bridge.slurmrest.backend import SlurmBackend
from bridge.slurmrest.jobs import job_mapping
from bridge.slurmrest.jobs.cancel import Canceller
from bridge.slurmrest.jobs.wake_scheduler import SchedulerWaker
from bridge.slurmrest.submit.tenant_jobs import TenantJobs
from tests.sim import scenarios
from tests.sim import world as world_module
from tests.sim.guarantees import foreign_pods_node, is_ours
from tests.sim.world import BUSY, simulate


def run(scenario, **options):
    return simulate(scenario, site=BUSY, progress=True, **options)


@pytest.mark.slow
def test_a_crash_after_each_write_leaks_no_tenants_job_and_touches_no_copy():
    world = run(scenarios.tenants)
    assert [job.state for job in world.slurm.history if not is_ours(job)] == ["TIMEOUT"]
    ends = set()
    for crash_after in range(1, world.writes + 1):
        history = run(scenarios.tenants, crash_after=crash_after).slurm.history
        ends |= {job.state for job in history if job.route and not job.comment}
    assert "CANCELLED" in ends


def test_beside_foreign_pods_all_that_fit_are_bound_with_one_job_each():
    world = run(scenarios.beside_foreign_pods)

    assert len(world.containers) == 7
    assert sum(not foreign_pods_node(job) for job in world.slurm.history) == 8


def test_a_copy_of_a_job_that_slurm_has_lost_is_left_alone():
    def scenario(world):
        world.later(2, lambda: world.pod("p", namespace="physics"))
        world.later(10, scenarios.wipe, world)
        world.later(20, lambda: world.slurm.submit(world.slurm.history[0].first_spec))
        world.later(21, world.crash)

    run(scenario)


def successor(world):
    world.pod("first", 8, runs_for=35)
    world.later(5, world.pod, "second", 8)


def pod_with_memory_and_gpu(world):
    world.pod("p", memory=3000, gpus=1, namespace="physics")


def foreign_pods_outstay_ours(world):
    scenarios.beside_foreign_pods(world)
    for number in range(8):
        world.later(20, world.delete, f"p{number}")


def crash_after_an_allocation(world):
    handle = world.slurm.handle

    def serve(method, path, *more):
        if path.endswith("/allocate"):
            world.slurm.handle = handle
            world.later(0, world.crash)
            world.later(10, world.submit_copy)
        return handle(method, path, *more)

    world.slurm.handle = serve
    world.later(2, lambda: world.pod("p", namespace="physics"))


def _does_nothing(_):
    async def nothing(*_):
        pass

    return nothing


def _describes(**changes):
    return lambda describe: (
        lambda request, *more, **options: describe(replace(request, **changes), *more, **options)
    )


def _requests(**changes):
    return lambda send: lambda self, request, meta: send(self, replace(request, **changes), meta)


def _asks_again(times, **changes):
    """Request and release a job `times` times before each real request."""

    def mutate(send):
        async def again(self, request, meta):
            for _ in range(times):
                await send(self, request, replace(meta, **changes))
                await self.release(self.jobs(meta.group)[-1])
            await send(self, request, meta)

        return again

    return mutate


def _cancels_the_next_too(send):
    return lambda self, names: send(self, names | {str(n + 1): n + 1 for n in names.values()})


def _asks_for_nothing(read):
    return lambda raw: replace(read(raw), needs=Needs())


def _cancels_every_copy(_):
    async def each_alone(self, signed, age):
        for each in filter(self.is_unclaimed, signed):
            await self._cancel(each)
        return True

    return each_alone


def one_among_foreign_pods(world):
    for name in "abc":
        world.foreign_pod(name, "n3")
    world.pod("p")


def two_pods(world):
    world.pod("short", runs_for=5)
    world.later(3, world.pod, "long")


def pod_and_native_job(world):
    world.pod("short", runs_for=5)
    world.later(3, world.native, 1)


@pytest.mark.parametrize(
    ("guarantee", "scenario", "where", "name", "mutate"),
    [
        (
            "more than its allocation",
            pod_with_memory_and_gpu,
            job_mapping,
            "describe",
            _describes(memory_mib=1),
        ),
        (
            "more than its allocation",
            pod_with_memory_and_gpu,
            job_mapping,
            "describe",
            _describes(gres=None),
        ),
        (
            "another user's job",
            pod_with_memory_and_gpu,
            SlurmBackend,
            "request",
            _requests(user="bob"),
        ),
        (
            "a foreign pod fills",
            scenarios.beside_foreign_pods,
            decode,
            "foreign_pod",
            _asks_for_nothing,
        ),
        ("4. No early release", two_pods, Canceller, "_send", _cancels_the_next_too),
        ("6. Only our own", pod_and_native_job, Canceller, "_send", _cancels_the_next_too),
        (
            "6. Only our",
            crash_after_an_allocation,
            TenantJobs,
            "cancel_unclaimed",
            _cancels_every_copy,
        ),
        (
            "has no comment",
            crash_after_an_allocation,
            TenantJobs,
            "cancel_unclaimed",
            _does_nothing,
        ),
        (
            "placeholder is not needed",
            foreign_pods_outstay_ours,
            ForeignPodReconciler,
            "_should_release",
            lambda _: lambda *_: False,
        ),
        ("A freed node", successor, SchedulerWaker, "_update", _does_nothing),
        ("too many jobs", one_among_foreign_pods, SlurmBackend, "request", _asks_again(20)),
        ("too many job records", two_pods, SlurmBackend, "request", _asks_again(20, members=())),
        (
            "fits is not bound",
            pod_with_memory_and_gpu,
            job_mapping,
            "describe",
            _describes(excluded=("n2", "n3")),
        ),
    ],
)
def test_a_guarantee_that_is_broken_on_purpose_is_caught(
    monkeypatch, guarantee, scenario, where, name, mutate
):
    if where is SchedulerWaker:  # the write of an outcome would wake the scheduler in its place
        settings = world_module.SETTINGS.model_copy(update={"record_outcomes": False})
        monkeypatch.setattr(world_module, "SETTINGS", settings)
    run(scenario)
    monkeypatch.setattr(where, name, mutate(getattr(where, name)))
    with pytest.raises(AssertionError, match=guarantee):
        run(scenario)

"""The real bridge on the fakes: crashes, lost replies, stale lists and missed events."""

from dataclasses import replace
from types import SimpleNamespace

import pytest

from bridge.model.errors import OutcomeUnknownError
from bridge.model.ownership import Owner
from bridge.model.reasons.base import WaitReason
from bridge.reconcile.groups.gangs import membership
from bridge.reconcile.groups.shared_actions import set_waiting
from bridge.reconcile.groups.steps import requesting, stopping
from tests.sim import scenarios
from tests.sim.world import simulate

SEEDS_A_TEST = 20

scripted = pytest.mark.parametrize("scenario", scenarios.SCRIPTED, ids=lambda each: each.__name__)


def pytest_generate_tests(metafunc):
    if "seeds" in metafunc.fixturenames:
        first, _, last = metafunc.config.getoption("--seeds").partition("-")
        every = range(int(first), int(last or first) + 1)
        batches = [every[at : at + SEEDS_A_TEST] for at in range(0, len(every), SEEDS_A_TEST)]
        metafunc.parametrize("seeds", batches, ids=lambda batch: f"{batch[0]}-{batch[-1]}")


@scripted
@pytest.mark.slow
def test_a_crash_after_each_write(scenario):
    writes = simulate(scenario).writes
    assert writes > 10
    for crash_after in range(1, writes + 1):
        assert simulate(scenario, crash_after=crash_after).writes < 3 * writes


def test_random_runs(seeds):
    for seed in seeds:
        scenarios.random_run(seed)


@pytest.mark.parametrize("seed", [1243, 4664, 4891, 5189, 7507])
@pytest.mark.slow
def test_rare_runs(seed):
    """A lost reply to a bind, a gang with two old jobs, and one beside other schedulers' pods."""
    scenarios.random_run(seed)


@pytest.mark.slow
def test_the_wait_for_the_lease_does_not_count_as_rest():
    """After a crash, a job for other schedulers' pods is released a minute into the new term."""
    scenarios.random_run(7223)


def test_a_recovery_job_whose_reply_is_lost_is_found_though_its_id_is_not_new():
    def lose_the_jobs_and_a_reply(world):
        handle, stale = world.slurm.handle, world.slurm.handle("GET", "slurm/v/jobs/state/", None)

        def serve(method, path, body):
            reply = stale if path.endswith("/state/") else handle(method, path, body)
            if path.endswith("/submit"):
                world.slurm.handle = handle
                raise OutcomeUnknownError("lost")
            return reply

        world.slurm.handle = serve
        scenarios.wipe(world)

    def scenario(world):
        world.pod("p", 4)
        world.later(5, world.native, 1)
        world.later(15, lose_the_jobs_and_a_reply, world)

    assert [job.id for job in simulate(scenario).slurm.history if job.route] == [1, 2]


def test_a_seed_replays():
    assert scenarios.random_run(1).log == scenarios.random_run(1).log


def test_after_slurm_loses_its_state_each_pod_has_a_job_again():
    world = simulate(scenarios.slurm_state_loss)
    assert [world.guarantees.job_of(pod).state for pod in world.containers.values()] == [
        "RUNNING"
    ] * 3


def _any_instance(read):
    return lambda self, comment: read(self, comment.replace('"other"', f'"{self.instance}"'))


class _Idle(WaitReason):
    default_code = SimpleNamespace(value="Idle")
    outlook = None
    template = "Not today."


def _explains_only(_):
    return lambda snapshot, pods, *_: set_waiting(pods, _Idle())


def _no_quorum(quorum_of):
    return lambda group, ready, **options: replace(quorum_of(group, ready, **options), unmet=None)


@pytest.mark.parametrize(
    ("guarantee", "scenario", "where", "name", "mutate"),
    [
        ("A ready pod has no job", scenarios.single_pods, requesting, "step", _explains_only),
        ("3. No leak", scenarios.single_pods, stopping, "step", lambda _: lambda *_: []),
        ("4. No early", scenarios.deletions, stopping, "await_deleted", lambda _: lambda *_: []),
        ("6. Only our own", scenarios.single_pods, Owner, "read", _any_instance),
        ("7. Gangs start whole", scenarios.gangs, membership, "quorum_of", _no_quorum),
    ],
)
def test_a_guarantee_that_is_broken_on_purpose_is_caught(
    monkeypatch, guarantee, scenario, where, name, mutate
):
    monkeypatch.setattr(where, name, mutate(getattr(where, name)))
    with pytest.raises(AssertionError, match=guarantee):
        simulate(scenario)

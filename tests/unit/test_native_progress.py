"""A native array's result, while slurmctld forgets its tasks. The replies are as in Slurm 26.05."""

from types import SimpleNamespace

from bridge.model.job_progress import TaskState
from bridge.slurmrest.api.replies import NoRouteError
from bridge.slurmrest.jobs import native


class Slurm:
    def __init__(self, states, records=None):
        self.states, self.records = states, records

    async def call(self, _, route, model, *, service="slurm", **__):
        if service == "slurm":
            jobs = [{"job_id": key, "state": each.split()} for key, each in self.states.items()]
            return model.model_validate({"jobs": jobs})
        if self.records is None:
            raise NoRouteError("no slurmdbd")
        return model.model_validate({"jobs": self.records})


async def test_a_failed_task_counts_after_slurmctld_has_forgotten_it():
    first = await native.progress(Slurm({"6_1": "FAILED", "5_[2-3]": "PENDING"}), 5, None)
    rest = Slurm({"7_2": "COMPLETED", "5_3": "COMPLETED COMPLETING"})
    second = await native.progress(rest, 5, first)
    rest.states["5_3"] = "COMPLETED"

    third = await native.progress(rest, 5, second)

    assert (first.state, second.state) == (TaskState.WAITING, TaskState.RUNNING)
    assert (third.state, third.result.succeeded) == (TaskState.FAILED, "2-3")


async def test_after_a_restart_the_accounting_tells_of_the_forgotten_tasks():
    records = [
        {"array": {"task_id": {"set": True, "number": 1}}, "state": {"current": ["COMPLETED"]}},
        {"array": {"task": "0x14"}, "state": {"current": ["CANCELLED"]}},
    ]

    found = await native.progress(Slurm({"5_3": "COMPLETED"}, records), 5, None)

    assert (found.result.succeeded, found.result.failed) == ("1,3", "2,4")


async def test_a_placeholder_does_not_show_when_its_pods_start(monkeypatch):
    async def fetch_job(*_):
        return [SimpleNamespace(admin_comment="theirs")]

    monkeypatch.setattr(native, "fetch_job", fetch_job)
    monkeypatch.setattr(native, "namespace_in", str)

    found = await native.progress(Slurm({"5": "RUNNING"}), 5, None)

    assert found.state is TaskState.WAITING
    assert "stood for pods" in found.unknown

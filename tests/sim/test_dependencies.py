"""The reconciler of dependencies alone, on a virtual clock. The e2e tests use real Jobs."""

import asyncio
import random
import time
from types import SimpleNamespace

import pytest

from bridge.batch.start_options import dependency
from bridge.formats import dependency_record, names
from bridge.formats.dependency_record import Condition, Record, Result
from bridge.formats.names import COMPLETION_INDEX_LABEL
from bridge.k8s.cache import Cache
from bridge.model.errors import NotSentError
from bridge.model.gres import DEFAULT_TABLE
from bridge.model.job_progress import JobProgress, TaskState
from bridge.reconcile.dependencies.native_jobs import NativeJobs
from bridge.reconcile.dependencies.reconciler import DependencyReconciler
from tests.sim import clock
from tests.sim.kube import Kube, refuse
from tests.sim.network import FakeApi, Network


class GatedKube(Kube):
    may_patch_jobs = True

    def patch(self, kind, name, patch):
        if kind == "jobs" and "metadata" in patch and not self.may_patch_jobs:
            raise refuse(403, "forbidden")
        if "schedulingGates" in patch.get("spec", {}):
            patch = {**patch, "spec": {"schedulingGates": []}}
        return super().patch(kind, name, patch)


class Site:
    def __init__(self, clusters=("",)):
        self.kube, self.writes, self.reads, self.natives = GatedKube(), [], [], {}
        self.network = Network(random.Random(0), lambda *write: self.writes.append(write))
        backend = SimpleNamespace(outage=None, native_progress=self._native_progress)
        self._backends, self._tasks = dict.fromkeys(clusters, backend), []

    async def _native_progress(self, job_id, _):
        self.reads.append(job_id)
        if job_id not in self.natives:
            raise NotSentError("down")
        return JobProgress({0: self.natives[job_id]})

    def start(self):
        api = FakeApi(self.kube, self.network)
        cache = Cache(api, ["slurm-bridge"], DEFAULT_TABLE)
        parts = (cache, DependencyReconciler(api, cache, self._backends))
        self._tasks = [asyncio.create_task(each.run()) for each in parts]

    def stop(self):
        for each in self._tasks:
            assert each.cancel(), each.exception()

    def submit(self, name, after="", tasks="", job_name=None, parallelism=None, **record):
        wanted, count = dependency(after, ""), len(dependency_record.read_ranges(tasks)) or 1
        conditions = [
            each.model_copy(update={"uid": self.uid(each.name)}) if each.name else each
            for each in wanted.conditions
        ]
        annotations = {f"{names.JOB_ANNOTATION_PREFIX}job-name": job_name or name}
        annotations[names.ARRAY_TASKS_ANNOTATION] = tasks
        if is_gated := bool(after or record):
            found = Record(v=1, conditions=conditions, any_of=wanted.any_of, **record)
            annotations[names.DEPENDENCY_ANNOTATION] = dependency_record.encode(found)
        labels = {names.SUBMITTED_LABEL: job_name or name}
        metadata = {"name": name, "labels": labels, "annotations": annotations}
        spec = {"completions": count, "parallelism": parallelism or count}
        self.kube.create("jobs", {"metadata": metadata, "spec": spec})
        for index in range(spec["parallelism"]):
            self.add_pod(name, index, is_gated=is_gated)

    def uid(self, job):
        return self.kube.objects["jobs", job]["metadata"]["uid"]

    def add_pod(self, job, index, *, is_gated=True):
        labels = {
            **self.kube.objects["jobs", job]["metadata"]["labels"],
            COMPLETION_INDEX_LABEL: str(index),
        }
        owner = {"apiVersion": "batch/v1", "kind": "Job", "name": job, "uid": self.uid(job)}
        metadata = {"name": f"{job}-{index}", "labels": labels, "ownerReferences": [owner]}
        spec = {
            "schedulerName": "slurm-bridge",
            "schedulingGates": [{"name": names.DEPENDENCY_GATE}] * is_gated,
            "containers": [{"name": "c"}],
            "terminationGracePeriodSeconds": 30,
        }
        self.kube.create("pods", {"metadata": metadata, "spec": spec})

    def end(self, job, condition="Complete", **status):
        conditions = [{"type": condition, "status": "True"}] if condition else []
        self.kube.patch("jobs", job, {"status": {"conditions": conditions, **status}})

    def delete(self, job):
        self.kube.put("jobs", job, None)
        self.kube.put("pods", f"{job}-0", None)

    async def shows(self, *pods):
        """For each pod, once the bridge has had time to act."""
        await asyncio.sleep(5)
        found = [self.kube.objects.get(("pods", f"{p}" if "-" in p else f"{p}-0")) for p in pods]
        return [self._state(each) for each in found]

    @staticmethod
    def _state(pod):
        if pod is None or not pod["spec"]["schedulingGates"]:
            return "free" if pod else "deleted"
        text = pod["metadata"].get("annotations", {}).get(names.WAITING_FOR_ANNOTATION, "")
        return text.partition("since ")[2].partition(". ")[0] or "waits"


def simulated(scenario):
    def test(clusters=("",)):
        async def main():
            site = Site(clusters)
            site.start()
            await scenario(site)

        clock.run(main, 0)

    return test


@simulated
async def test_begin_and_minutes_outlast_a_restart(site):
    site.submit("a")
    site.submit("begin", begin=int(time.time()) + 900)
    site.submit("after", "after:a+6")
    await asyncio.sleep(60)
    site.kube.patch("pods", "a-0", {"spec": {"nodeName": "n1"}})
    await asyncio.sleep(180)
    site.stop()
    site.start()

    await asyncio.sleep(170)
    assert await site.shows("after", "begin") == ["waits", "waits"]
    await asyncio.sleep(5)
    assert await site.shows("after", "begin") == ["free", "waits"]
    site.writes.clear()
    await asyncio.sleep(900 - 435)
    assert (await site.shows("begin"), site.writes) == (["waits"], [])
    await asyncio.sleep(10)
    assert await site.shows("begin") == ["free"]


@simulated
async def test_a_result_outlasts_its_job_and_the_bridge(site):
    site.submit("a")
    site.submit("b")
    site.submit("both", "afterok:a:b", tasks="1-2", parallelism=1)
    site.submit("either", "afternotok:a?afternotok:b")
    site.end("a")
    assert await site.shows("both", "either") == ["waits", "waits"]
    site.stop()
    site.delete("a")
    site.start()
    site.end("b")
    assert await site.shows("both", "either") == ["free", "that job has succeeded"]

    site.stop()
    site.delete("b")
    site.add_pod("both", 1)
    site.start()
    assert await site.shows("both-1", "either") == ["free", "that job has succeeded"]


@simulated
async def test_a_cancelled_job_has_ended_once_its_pods_have_stopped(site):
    site.submit("a", job_name="same")
    site.kube.patch("pods", "a-0", {"spec": {"nodeName": "n1"}})
    site.submit("next", "singleton", job_name="same", sequence=1)
    site.submit("notok", "afternotok:a")
    site.submit("ok", "afterok:a")
    await asyncio.sleep(5)

    site.kube.put("jobs", "a", None)
    assert await site.shows("next", "notok", "ok") == ["waits"] * 3
    site.kube.put("pods", "a-0", None)
    failed = "that job has failed or was cancelled"
    assert await site.shows("next", "notok", "ok") == ["free", "free", failed]


@simulated
async def test_a_deletion_that_no_watch_saw_is_not_taken_for_a_cancel(site):
    site.submit("a")
    site.submit("any", "afterany:a")
    site.submit("notok", "afternotok:a")
    await asyncio.sleep(5)

    site.network.faults.broken_watch = 1
    site.end("a")
    site.delete("a")
    await asyncio.sleep(0.1)
    site.network.faults.broken_watch = 0

    await asyncio.sleep(30)
    lost = "that job was deleted before the bridge saw how it ended"
    assert await site.shows("any", "notok") == ["free", lost]


@simulated
async def test_singletons_of_one_second_run_in_the_order_of_their_submission(site):
    for name, sequence in (("c", 3), ("a", 1), ("b", 2)):
        site.submit(name, "singleton", job_name="same", sequence=sequence)
    site.submit("other", "singleton", sequence=1)
    assert await site.shows("a", "b", "c", "other") == ["free", "waits", "waits", "free"]

    site.submit("late", "singleton", job_name="same", sequence=0)
    assert await site.shows("late") == ["waits"]
    site.delete("late")
    site.end("a", "Failed")
    assert await site.shows("b", "c") == ["free", "waits"]


@simulated
async def test_a_namesake_runs_from_when_its_pod_is_bound(site):
    site.submit("a", job_name="same")
    site.submit("next", "singleton", job_name="same", sequence=1)
    site.submit("pulls", job_name="same", sequence=2)
    assert await site.shows("next", "pulls") == ["waits", "free"]
    site.kube.patch("pods", "pulls-0", {"spec": {"nodeName": "n1"}})
    await asyncio.sleep(2)

    site.end("a")
    assert await site.shows("next") == ["waits"]
    site.end("pulls")
    assert await site.shows("next") == ["free"]


@simulated
async def test_the_result_of_another_namespaces_job_stays_unknown(site):
    site.submit("first", begin=1)
    metadata = {"name": "theirs", "namespace": "other"}
    site.kube.create("jobs", {"metadata": metadata, "spec": {}})
    site.end("theirs")
    condition = Condition(kind="afterok", name="theirs", uid=site.uid("theirs"))
    await asyncio.sleep(5)
    site.kube.put("jobs", "theirs", None)

    site.submit("a", begin=2**36)
    record = dependency_record.encode(Record(v=1, conditions=[condition]))
    site.kube.patch(
        "jobs", "a", {"metadata": {"annotations": {names.DEPENDENCY_ANNOTATION: record}}}
    )

    assert await site.shows("a") == ["that job was deleted before the bridge saw how it ended"]


def test_a_namespace_that_waits_for_many_native_jobs_does_not_hold_up_another():
    async def main():
        async def native_progress(*_):
            return JobProgress({0: TaskState.RUNNING})

        backend = SimpleNamespace(outage=None, native_progress=native_progress)
        natives = NativeJobs(backend, lambda _: None)
        natives.want("many", {*range(1, 501)})
        task = asyncio.create_task(natives.run())
        await asyncio.sleep(1)
        natives.want("one", {900})
        await asyncio.sleep(15)
        assert 900 in natives.known
        await asyncio.sleep(400)
        assert len(natives.known) == 501
        task.cancel()

    clock.run(main, 0)


def test_a_record_whose_results_list_too_many_tasks_is_unreadable():
    def decoded(count):
        results = {str(each): Result(failed="0-99999") for each in range(count)}
        return dependency_record.decode(dependency_record.encode(Record(v=1, results=results)))

    assert isinstance(decoded(10), Record)
    assert not isinstance(decoded(11), Record)


@simulated
async def test_aftercorr_goes_by_task_ids(site):
    site.submit("a", tasks="2,4,6")
    site.submit("b", "aftercorr:a", tasks="4-6")
    site.submit("c", "aftercorr:a", tasks="6-7", parallelism=1)
    site.submit("one", "afterok:a_4")

    site.end("a", None, completedIndexes="1", failedIndexes="2")

    failed = "the task 6 of that job has failed or was cancelled"
    assert await site.shows("b-0", "b-1", "b-2") == ["free", "waits", failed]
    assert await site.shows("c", "one") == ["deleted", "free"]


@simulated
async def test_without_the_right_to_patch_jobs_and_beside_a_damaged_record(site):
    site.submit("a")
    site.submit("bad", "afterok:a")
    damage = {names.DEPENDENCY_ANNOTATION: '{"v":2}'}
    site.kube.patch("jobs", "bad", {"metadata": {"annotations": damage}})
    site.kube.may_patch_jobs = False
    site.submit("b", "afterok:a")
    site.end("a")

    later = "the Job's record of what it waits for was written by a later release of slurm-bridge."
    assert await site.shows("b", "bad") == ["free", later]


@simulated
async def test_native_jobs_are_read_within_a_budget_and_an_error_decides_nothing(site):
    for number in range(1, 21):
        site.submit(f"j{number}", f"afternotok:{number}")
    await asyncio.sleep(100)
    assert 100 < len(site.reads) <= 200
    assert await site.shows("j1") == ["waits"]

    site.natives = dict.fromkeys(range(1, 21), TaskState.FAILED)
    await asyncio.sleep(20)
    site.reads.clear()
    assert (await site.shows("j1", "j20"), site.reads) == (["free", "free"], [])


@pytest.mark.parametrize(
    ("job", "shown"),
    [
        ("west/7", "free"),
        ("7", "the bridge cannot tell that job's cluster; write east/7 or west/7"),
    ],
)
def test_with_several_clusters_a_native_job_needs_its_own(job, shown):
    async def scenario(site):
        site.natives[7] = TaskState.SUCCEEDED
        site.submit("a", f"afterany:{job}")
        assert await site.shows("a") == [shown]

    simulated(scenario)(("east", "west"))


def test_the_stored_form():
    text = (
        '{"v":1,"begin":5,"conditions":[{"kind":"afterok","name":"a","uid":"u","task":3},'
        '{"kind":"after","job_id":7,"cluster":"east","minutes":5}],"any_of":true,"cancels":true,'
        '"sequence":1,"met":{"1":9},"results":{"u":{"succeeded":"1-2","failed":"3","is_array":true}}}'
    )
    record = dependency_record.decode(text)

    assert record.dependency == "afterok:a_3?after:east/7+5"
    assert dependency_record.encode(record) == text

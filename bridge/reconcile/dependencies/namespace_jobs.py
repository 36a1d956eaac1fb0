"""What one namespace's Jobs and pods show of the Jobs that others wait for. It does no I/O."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from functools import cached_property

from bridge.formats.dependency_record import Record
from bridge.formats.names import SUBMITTED_LABEL
from bridge.k8s.batch_jobs import BatchJob
from bridge.model.job_progress import JobProgress, TaskState
from bridge.model.pod import Pod


def _order(job: BatchJob) -> tuple[float, int, str]:
    return job.created, job.record.sequence if isinstance(job.record, Record) else 0, job.uid


def _has_begun(job: BatchJob) -> bool:
    """Two Jobs that were submitted at once may come to light in either order."""
    if job.state is TaskState.RUNNING or not isinstance(record := job.record, Record):
        return job.state is TaskState.RUNNING
    return any(c.kind == "singleton" and at in record.met for at, c in enumerate(record.conditions))


class NamespaceJobs:
    def __init__(self, namespace: str, jobs: Sequence[BatchJob], pods: Collection[Pod]) -> None:
        """`pods` are those of all namespaces. Most dependencies need no look at them."""
        self.namespace, self._pods = namespace, pods
        self.by_uid = {job.uid: job for job in jobs}
        self.waits_on_pods = False  # an answer may change with no change of a Job
        self._with_bound_pods: dict[str, JobProgress] = {}  # many Jobs may wait for one array

    @cached_property
    def _live_pods(self) -> dict[str, list[Pod]]:
        """By their controller's UID."""
        found = defaultdict(list)
        for pod in list(self._pods):
            if pod.namespace == self.namespace and pod.controller and not pod.done:
                found[pod.controller.uid].append(pod)
        return found

    @cached_property
    def _namesakes(self) -> dict[str, list[BatchJob]]:
        found = defaultdict(list)
        for job in sorted(self.by_uid.values(), key=_order):
            if not job.state.has_ended:
                found[job.job_name].append(job)
        return found

    def with_bound_pods(self, job: BatchJob) -> JobProgress:
        """A task starts when its pod is bound, which the Job's status does not show."""
        progress = job.progress
        if progress.state is not TaskState.WAITING:
            return progress
        if known := self._with_bound_pods.get(job.uid):
            return known
        self.waits_on_pods = True
        bound = {job.task_of(pod) or 0 for pod in self._live_pods.get(job.uid, ()) if pod.node}
        started = {task for task in bound if progress.tasks.get(task) is TaskState.WAITING}
        tasks = {**progress.tasks, **dict.fromkeys(started, TaskState.RUNNING)}
        return self._with_bound_pods.setdefault(job.uid, JobProgress(tasks, progress.is_array))

    def is_stopping(self, uid: str) -> bool:
        """A deleted Job's pods run out their grace period."""
        self.waits_on_pods |= (stopping := uid in self._live_pods)
        return stopping

    def is_alone(self, job: BatchJob) -> bool:
        """No Job of the same job name runs, or was submitted earlier and has not ended."""
        namesakes = self._namesakes[job.job_name]
        if namesakes[0].uid != job.uid or any(map(_has_begun, namesakes[1:])):
            return False
        # A Job's status shows a start only once the image has been pulled.
        if any(pod.node for each in namesakes[1:] for pod in self._live_pods.get(each.uid, ())):
            return False
        return not any(
            self.is_stopping(uid)
            for uid, pods in self._live_pods.items()
            if uid not in self.by_uid and pods[0].labels.get(SUBMITTED_LABEL) == job.label
        )

"""Jobs of batch/v1, as far as dependencies between them go."""

from dataclasses import dataclass
from functools import cached_property
from urllib.parse import quote

from pydantic import AliasPath, Field

from bridge.formats import dependency_record, names
from bridge.formats.dependency_record import MAX_TASKS, Record, read_ranges
from bridge.formats.versions import Unreadable
from bridge.k8s.api import MERGE, Api, Json
from bridge.k8s.wire import Condition, Metadata, Wire
from bridge.model.job_progress import JobProgress, TaskState
from bridge.model.pod import Pod

PREFIX = "/apis/batch/v1"


class _Status(Wire):
    conditions: tuple[Condition, ...] = ()
    ready: int = 0
    completed_indexes: str = ""
    failed_indexes: str = ""


class _Job(Wire):
    metadata: Metadata
    completions: int | None = Field(None, validation_alias=AliasPath("spec", "completions"))
    parallelism: int = Field(1, validation_alias=AliasPath("spec", "parallelism"))
    per_index: int | None = Field(None, validation_alias=AliasPath("spec", "backoffLimitPerIndex"))
    status: _Status = _Status()


@dataclass(frozen=True, kw_only=True)
class BatchJob:
    namespace: str
    name: str
    uid: str
    version: int
    created: float  # Unix time, in whole seconds
    job_name: str  # sbatch's; empty unless `submit` has made it of a script
    label: str  # its value of SUBMITTED_LABEL
    record_text: str
    task_ranges: str  # empty unless it is an array
    is_throttled: bool  # not all of its pods exist at once
    state: TaskState  # as a whole; RUNNING once a pod is ready or has ended
    completed_indexes: str
    failed_indexes: str

    @cached_property
    def record(self) -> Record | Unreadable | None:
        return dependency_record.decode(self.record_text) if self.record_text else None

    @cached_property
    def tasks(self) -> list[int]:
        """An array's, by the Job's indexes. Raises ValueError."""
        return read_ranges(self.task_ranges)

    def task_of(self, pod: Pod) -> int | None:
        """None unless it is an array."""
        index, tasks = pod.labels.get(names.COMPLETION_INDEX_LABEL, ""), self.tasks
        return tasks[int(index)] if index.isdecimal() and int(index) < len(tasks) else None

    @cached_property
    def progress(self) -> JobProgress:
        """The status does not tell which of an array's tasks run, so those count as waiting."""
        if not self.tasks:
            return JobProgress({0: self.state})
        states = dict.fromkeys(read_ranges(self.failed_indexes), TaskState.FAILED)
        states |= dict.fromkeys(read_ranges(self.completed_indexes), TaskState.SUCCEEDED)
        rest = self.state if self.state.has_ended else TaskState.WAITING
        tasks = {task: states.get(index, rest) for index, task in enumerate(self.tasks)}
        return JobProgress(tasks, is_array=True)


def path(namespace: str, name: str) -> str:
    return f"{PREFIX}/namespaces/{quote(namespace, safe='')}/jobs/{quote(name, safe='')}"


def batch_job(raw: Json) -> BatchJob:
    """Raises ValueError."""
    job = _Job.model_validate(raw)
    meta, status = job.metadata, job.status
    true = {each.type for each in status.conditions if each.status == "True"}
    if true & {"Complete", "Failed"}:
        state = TaskState.SUCCEEDED if "Complete" in true else TaskState.FAILED
    else:
        started = status.ready or status.completed_indexes or status.failed_indexes
        state = TaskState.RUNNING if started else TaskState.WAITING
    label = meta.labels.get(names.SUBMITTED_LABEL, "")
    # Earlier releases did not list an array's tasks, and nor does a Job that a user has written.
    count = job.completions or 0
    indexes = f"0-{count - 1}" if job.per_index is not None and 0 < count <= MAX_TASKS else ""
    return BatchJob(
        namespace=meta.namespace,
        name=meta.name,
        uid=meta.uid,
        version=meta.resource_version,
        created=meta.creation_timestamp.timestamp() if meta.creation_timestamp else 0,
        job_name=label and meta.annotations.get(f"{names.JOB_ANNOTATION_PREFIX}job-name", ""),
        label=label,
        record_text=meta.annotations.get(names.DEPENDENCY_ANNOTATION, ""),
        task_ranges=meta.annotations.get(names.ARRAY_TASKS_ANNOTATION, indexes),
        is_throttled=job.parallelism < count,
        state=state,
        completed_indexes=status.completed_indexes,
        failed_indexes=status.failed_indexes,
    )


async def write_record(api: Api, job: BatchJob, record: Record) -> BatchJob:
    """Raises ConflictError if the Job has changed."""
    annotations = {names.DEPENDENCY_ANNOTATION: dependency_record.encode(record)}
    patch = {"metadata": {"resourceVersion": str(job.version), "annotations": annotations}}
    reply = await api.call("PATCH", path(job.namespace, job.name), patch, content_type=MERGE)
    return batch_job(reply)

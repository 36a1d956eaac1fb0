"""Tells which groups to leave alone, since a record of theirs cannot be read.

After a rollback, a pod's condition or a job's comment may be of a later version. To act as if it
were absent would request a second job, or end one whose pods still run.
"""

from collections.abc import Sequence

import structlog

from bridge.formats.names import JOB_CONDITION
from bridge.k8s.store import Store
from bridge.model.backend import Backend
from bridge.model.pod import Pod
from bridge.model.reasons.events import UnreadableComment, UnreadableCondition, UnreadableRecord

log = structlog.get_logger()


class UnreadableRecords:
    def __init__(self, pods: Store[Pod], backend: Backend) -> None:
        self._pods = pods
        self._backend = backend
        self._uids: set[str] = set()  # of pods that have such a condition, and may yet run
        pods.subscribe(self._on_pod)
        for pod in pods.all:
            self._on_pod(None, pod)

    def _on_pod(self, before: Pod | None, after: Pod | None) -> None:
        if after and after.unreadable_record and not after.done:
            if after.uid not in self._uids:
                why = f"its condition {JOB_CONDITION} {after.unreadable_record}"
                log.warning("leaving a pod alone", pod=after.path, why=why)
            self._uids.add(after.uid)
        elif before:
            self._uids.discard(before.uid)

    def of_group(self, key: str, pods: Sequence[Pod]) -> UnreadableRecord | None:
        """Why the group must be left alone, if so. `pods` are in the group, or declare it."""
        if self._uids:
            # Without its record, a bound pod is not counted among its gang's members.
            members = (each for job in self._backend.jobs(key) for each in job.meta.members)
            uids = self._uids & {*(pod.uid for pod in pods), *(each.uid for each in members)}
            if uids and (pod := self._pods.get(min(uids))) and pod.unreadable_record:
                return UnreadableCondition(pod.name, pod.unreadable_record)
        for job in self._backend.unreadable_jobs:
            records = (pod.job_ref for pod in pods if not pod.done)
            named = any(record and record.job_id == job.id for record in records)
            if named or (job.live and job.group == key):
                return UnreadableComment(job.id, job.why)
        return None

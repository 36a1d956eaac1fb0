"""Tells which groups to leave alone, since a record of theirs cannot be read.

After a rollback, a pod's condition or a job's comment may be of a later version, or the condition
may name a cluster that this bridge does not have. To act as if the record or its job were absent
would request a second job, or end one whose pods still run.
"""

from collections.abc import Sequence

import structlog

from bridge.k8s.store import Store
from bridge.model.backend import Backend
from bridge.model.pod import Pod
from bridge.model.reasons.events import (
    UnknownCluster,
    UnreadableComment,
    UnreadableCondition,
    UnreadableRecord,
)
from bridge.reconcile.job_of_pod import unreadable_jobs_named_by

log = structlog.get_logger()


class UnreadableRecords:
    def __init__(self, pods: Store[Pod], backend: Backend) -> None:
        self._pods = pods
        self._backend = backend
        self._uids: set[str] = set()  # of pods that have such a condition, and may yet run
        pods.subscribe(self._on_pod)
        for pod in pods.all:
            self._on_pod(None, pod)

    def _of_pod(self, pod: Pod) -> UnreadableRecord | None:
        if pod.unreadable_record:
            return UnreadableCondition(pod.name, pod.unreadable_record)
        if pod.job_ref and pod.job_ref.cluster != self._backend.cluster:
            return UnknownCluster(pod.name, pod.job_ref.cluster)
        return None

    def _on_pod(self, before: Pod | None, after: Pod | None) -> None:
        if after and not after.done and (reason := self._of_pod(after)):
            if after.uid not in self._uids:
                log.warning("leaving a pod alone", pod=after.path, why=str(reason))
            self._uids.add(after.uid)
        elif before:
            self._uids.discard(before.uid)

    def of_group(self, key: str, pods: Sequence[Pod]) -> UnreadableRecord | None:
        """Why the group must be left alone, if so. `pods` are in the group, or declare it."""
        if self._uids:
            # Without its record, a bound pod is not counted among its gang's members.
            members = (each for job in self._backend.jobs(key) for each in job.meta.members)
            uids = self._uids & {*(pod.uid for pod in pods), *(each.uid for each in members)}
            if uids and (pod := self._pods.get(min(uids))) and (reason := self._of_pod(pod)):
                return reason
        named = unreadable_jobs_named_by(pods, self._backend)
        job = self._backend.live_unreadable_job(key) or next(named, None)
        return UnreadableComment(job.id, job.why) if job else None

"""Tells the back end how each job's pods ended, and leaves an event for each pod that is deleted.

A pod that is deleted takes its status with it, so its end is kept for as long as its job is known.
"""

import time
from dataclasses import dataclass, field

from bridge.formats import ended_event
from bridge.k8s.events import Events
from bridge.k8s.store import Store
from bridge.model.backend import Backend
from bridge.model.job import Job, JobRef
from bridge.model.outcome import (
    POOL_CLOSED,
    Outcome,
    PodEnd,
    outcome_of_job,
)
from bridge.model.pod import Pod
from bridge.model.pod_end import end_of
from bridge.model.reasons.outcomes import Ended
from bridge.reconcile.groups.caches.group_index import GroupIndex
from bridge.reconcile.job_of_pod import jobs_of


@dataclass(slots=True)
class _JobState:
    succeeded: list[PodEnd] = field(default_factory=list)
    first_failed: PodEnd | None = None
    recorded: Outcome | None = None

    @property
    def deleted(self) -> list[PodEnd]:
        return [*self.succeeded, *filter(None, [self.first_failed])]

    def add(self, end: PodEnd, slots: int) -> None:
        """Keeps what the outcome depends on, since a gang can replace members for months."""
        if not end.outcome.succeeded:
            self.first_failed = min(self.first_failed or end, end, key=lambda each: each.order)
        elif len(self.succeeded) < slots:
            self.succeeded.append(end)


class OutcomeRecorder:
    def __init__(
        self,
        backend: Backend,
        pods: Store[Pod],
        groups: GroupIndex,
        events: Events,
        *,
        enabled: bool,
    ) -> None:
        self._backend = backend
        self._groups = groups
        self._events = events
        self._enabled = enabled
        self._jobs: dict[str, dict[str, _JobState]] = {}  # by group, and then by nonce
        self._stopped_first: dict[str, PodEnd] = {}  # by UID: those deleted after their own end
        if enabled:
            pods.subscribe(self._on_pod)

    async def record(self, job: Job) -> None:
        """Comes before the job's release."""
        if not self._enabled or not job.shares:
            return
        state = self._state(job)
        if job.meta.is_pool:  # its pods' results are not its own
            outcome: Outcome | None = Outcome(POOL_CLOSED, 0)
        else:
            outcome = outcome_of_job(
                [*state.deleted, *map(self._end, self._bound(job))], job.meta.slots
            )
        if outcome and outcome != state.recorded:
            state.recorded = outcome
            await self._backend.record_outcome(job, outcome)

    async def review(self, group: str) -> None:
        """Record the jobs that the cluster has ended itself, and forget those that have gone."""
        jobs = self._backend.jobs(group) if self._enabled else ()
        known = self._jobs.pop(group, {})
        if kept := {j.meta.nonce: known[j.meta.nonce] for j in jobs if j.meta.nonce in known}:
            self._jobs[group] = kept
        for job in (each for each in jobs if not (each.live or each.meta.is_pool)):
            if not self._state(job).recorded and all(pod.stopped for pod in self._bound(job)):
                await self.record(job)

    def _state(self, job: Job) -> _JobState:
        return self._jobs.setdefault(job.meta.group, {}).setdefault(job.meta.nonce, _JobState())

    def _bound(self, job: Job) -> list[Pod]:
        pods = self._groups.on_job(job.meta.nonce)
        return [pod for pod in pods if pod.node and pod.refers_to(job)]

    def _end(self, pod: Pod) -> PodEnd:
        return self._stopped_first.get(pod.uid) or end_of(pod, time.time())

    def _on_pod(self, before: Pod | None, after: Pod | None) -> None:
        if before is None or (after and not after.terminating):
            return
        if before.stopped and not before.terminating:
            self._stopped_first[before.uid] = end_of(before)
        if after:
            return
        end, ref = self._end(before), before.job_ref
        self._stopped_first.pop(before.uid, None)
        if before.node and ref and ref.cluster == self._backend.cluster:
            for job in () if before.in_pool else jobs_of(before, self._backend):
                self._state(job).add(end, job.meta.slots)
            self._emit(before, ref, end)

    def _emit(self, pod: Pod, ref: JobRef, end: PodEnd) -> None:
        owner = pod.controller
        stored = ended_event.EndedV1(
            version=1,
            job_id=ref.job_id,
            nonce=ref.nonce,
            node=pod.node or "",
            reason=end.outcome.reason,
            exit_code=end.outcome.exit_code,
            at=int(end.order[0] or time.time()),
            pod_version=end.order[1],
            controller=f"{owner.kind.name}/{owner.name}".lower() if owner else "",
            gang=ref.gang,
            backend_cluster=ref.cluster,
            backend=ref.backend,
        )
        event = Ended(ref.job_id, end.outcome)
        self._events.emit(
            pod,
            event.reason,
            self._backend.wording.of(str(event)),
            warning=event.warning,
            annotations={ended_event.ANNOTATION: ended_event.encode(stored)},
        )

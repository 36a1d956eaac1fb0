"""Applies an edit of the annotation `timelimit` to pods that run.

An edit counts once. A pod's record has the last value that was applied or refused, so a later
change in Slurm is not undone. An edit of one member of a gang is for all of them.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from bridge.formats.group_keys import ADOPTED
from bridge.model.errors import InvalidRequestError, MaintenanceError, RefusedError
from bridge.model.job import Job, JobRef
from bridge.model.limit_checks import asks_of, over_limit, uncountable
from bridge.model.limits import Charge, Limits
from bridge.model.pod import Pod
from bridge.model.reasons import time_limits as reasons
from bridge.model.reasons.base import Reason
from bridge.model.reasons.events import AnnotationIgnored
from bridge.reconcile.groups.actions import (
    Action,
    Notify,
    SaveRetries,
    SetTimeLimit,
    Wait,
    WantLimits,
)
from bridge.reconcile.groups.snapshot import Snapshot
from bridge.reconcile.groups.steps.record import record_of
from bridge.reconcile.groups.steps.time_limit import rewrite, started_at
from bridge.workloads.annotations import options_of
from bridge.workloads.tenancy import Rules

_FRESH_SECONDS = 5  # of the limits that a raise is checked against
_RETRY_SECONDS = 30
_STOP_SECONDS = 5  # beyond its grace period, for a pod whose new limit has already passed


def follow_edits(snapshot: Snapshot, pods: Sequence[Pod], job: Job, now: float) -> list[Action]:
    stated: dict[str, int | None] = {}
    notices: list[Action] = []
    for pod in pods:
        workload = pod.workload
        if workload.unread or workload.owner_error or workload.lost_owner:
            continue  # an owner's annotation may be missing
        try:
            has_any = pod.annotations or workload.inherited
            stated[pod.uid] = options_of(pod).timelimit if has_any else None
        except InvalidRequestError as error:
            notices.append(Notify(pod, AnnotationIgnored(str(error))))
    pods, first_seen = [pod for pod in pods if pod.uid in stated], snapshot.retries.timelimits
    unrecorded = [pod.uid for pod in pods if not _has_baseline(pod, job)]
    if any(uid not in first_seen for uid in unrecorded):
        seen = {uid: first_seen.get(uid, stated[uid]) for uid in unrecorded}
        return [SaveRetries(replace(snapshot.retries, timelimits={**first_seen, **seen}))]
    edits = {
        pod.uid: minutes
        for pod in pods
        if (minutes := stated[pod.uid]) is not None
        and minutes not in _handled(pod, pods, job, first_seen)
    }
    if not edits:
        return notices
    edit = _Edit(snapshot, job, edits, now)
    if job.meta.is_pool:
        return [action for pod in pods if pod.uid in edits for action in edit.of_pooled(pod)]
    return edit.of_job(pods)


def _has_baseline(pod: Pod, job: Job) -> bool:
    """Whether the pod's record, or its job's, tells what the annotation was before any edit."""
    ref, meta = pod.job_ref, job.meta
    if ref is None or ref.timelimit_seen is not None:
        return True
    is_original = not (meta.recovers or meta.nonce.startswith(ADOPTED))
    return ref.charge is not None and is_original  # an earlier release records no charge


def _handled(
    pod: Pod, pods: Sequence[Pod], job: Job, first_seen: Mapping[str, int | None]
) -> list[object]:
    if pod.job_ref and pod.job_ref.timelimit_seen is not None:
        return [pod.job_ref.timelimit_seen]
    if not _has_baseline(pod, job):
        return [first_seen[pod.uid]]
    if job.meta.is_pool:
        return [pod.slot and pod.slot.minutes]
    # A replacement comes with what its owner says now, which the others may have dealt with.
    others = pods if pod.slot and pod.slot.inherited else ()
    seen = (each.job_ref.timelimit_seen for each in others if each.job_ref)
    return [job.meta.spec.get("time_limit"), *seen]


def _is_hidden(limits: Limits, charge: Charge, partition: str) -> bool:
    """Whether a limit may apply that was not read. slurmrestd can run with no slurmdbd routes."""
    if partition not in limits.partitions:
        return True
    if limits.enforced is not None and "limits" not in limits.enforced:
        return False
    is_enforced = limits.enforced is not None
    if not limits.has_accounting:
        return is_enforced or bool(charge.qos)  # only accounting gives a job a QOS
    if charge.qos and charge.qos not in limits.qos:
        return True
    return (is_enforced or bool(charge.account)) and not limits.association(charge, partition)


def against_raise(limits: Limits, job: Job, minutes: int) -> Reason | str | None:
    """Slurm checks no limit on an administrator's update, and lets nobody else raise one."""
    for name in job.partition.split(","):  # a heterogeneous job may run in several
        if _is_hidden(limits, job.charge, name):
            return reasons.LimitsHidden()
        asked = asks_of(job.meta.spec, {}, job)
        asks = [replace(each, minutes=minutes, partition=name) for each in asked]
        if over := over_limit(limits, asks, on_time=True):
            return over.comparison
        if limit := uncountable(limits, asks):
            return reasons.OnlySlurmCounts(limit)
    return None


@dataclass(frozen=True)
class _Edit:
    snapshot: Snapshot
    job: Job
    edits: Mapping[str, int]  # the new value, by the pod's UID
    now: float

    def _record(self, pod: Pod) -> JobRef:
        ref = record_of(pod, self.job)
        return replace(ref, timelimit_seen=self.edits.get(pod.uid, ref.timelimit_seen))

    def _done(self, pods: Sequence[Pod]) -> list[Action]:
        return rewrite(((pod, self._record(pod)) for pod in pods), by_edit=True)

    def _refuse(self, pods: Sequence[Pod], minutes: int, cause: Reason | str) -> list[Action]:
        edited = [pod for pod in pods if pod.uid in self.edits]
        notices = (Notify(pod, reasons.TimeLimitNotChanged(minutes, cause)) for pod in edited)
        return [*notices, *rewrite((pod, self._record(pod)) for pod in edited)]

    def _postpone(self, pods: Sequence[Pod], minutes: int, error: str, at: float) -> list[Action]:
        event = reasons.TimeLimitNotChanged(minutes, error, will_retry=True)
        notices = (Notify(pod, event) for pod in pods if pod.uid in self.edits)
        return [*notices, Wait(at + _RETRY_SECONDS - self.now)]

    def _forbidden(self, namespace: str, minutes: int) -> Reason | None:
        setting, allowed = Rules(self.snapshot.policy.tenancy, namespace).time_limits()
        if not allowed.extend:
            return reasons.MayNotExtend(namespace, setting)
        return (
            None if allowed.allows(minutes) else reasons.OverTenantsMaximum(allowed.most, setting)
        )

    def of_pooled(self, pod: Pod) -> list[Action]:
        """The pool's job stays as it is, so the pod is within Slurm's limits if it fits there."""
        minutes, ref = self.edits[pod.uid], self._record(pod)
        end = int(started_at(pod, self.job)) + minutes * 60 if minutes else None
        if (end or math.inf) > (ref.ends_at or math.inf):
            if cause := self._forbidden(pod.namespace, minutes):
                return self._refuse([pod], minutes, cause)
            if (end or math.inf) > (stop_at := self.job.stop_at):
                return self._refuse([pod], minutes, reasons.PoolJobEndsSooner(int(stop_at)))
        slot = ref.slot and replace(ref.slot, end_time=end, minutes=minutes or None)
        return rewrite([(pod, replace(ref, slot=slot))], by_edit=True)

    def of_job(self, pods: Sequence[Pod]) -> list[Action]:
        job, start = self.job, self.job.start_time or 0
        minutes = max(self.edits.values(), key=lambda each: each or math.inf)
        # A job that has replaced a lost one began later than its pods.
        earlier = max(0, round((start - min(started_at(pod, job) for pod in pods)) / 60))
        wanted, current = (minutes or math.inf) - earlier, job.time_limit or math.inf
        if wanted > current:
            return self._check_raise(pods, minutes) or self._set(pods, minutes, wanted)
        to_stop = max(pod.grace for pod in pods) + _STOP_SECONDS
        wanted = max(wanted, math.ceil((self.snapshot.unix_time + to_stop - start) / 60))
        return self._set(pods, minutes, wanted) if wanted < current else self._done(pods)

    def _check_raise(self, pods: Sequence[Pod], minutes: int) -> list[Action]:
        if cause := self._forbidden(pods[0].namespace, minutes):
            return self._refuse(pods, minutes, cause)
        user = self.job.charge.user
        read = self.snapshot.limits.get(user)
        if read and read.error and self.now - read.at < _RETRY_SECONDS:
            return self._postpone(pods, minutes, read.error, read.at)
        if not (read and read.limits and self.now - read.at < _FRESH_SECONDS):
            return [WantLimits(user, since=self.now)]
        passed = against_raise(read.limits, self.job, minutes)
        return self._refuse(pods, minutes, passed) if passed else []

    def _set(self, pods: Sequence[Pod], minutes: int, of_job: float) -> list[Action]:
        action = SetTimeLimit(self.job, 0 if math.isinf(of_job) else int(of_job))
        tried = self.snapshot.retries.time_limit_update
        is_same = tried and (tried.nonce, tried.minutes) == (self.job.meta.nonce, action.minutes)
        if not (tried and is_same and self.now - tried.at < _RETRY_SECONDS):
            return [action]
        if tried.error is None:
            return self._refuse(pods, minutes, reasons.ChangeIgnored())
        if isinstance(tried.error, MaintenanceError):
            return self._refuse(pods, minutes, str(tried.error))
        if isinstance(tried.error, RefusedError):
            return self._refuse(pods, minutes, f"Slurm refused ({tried.error})")
        return self._postpone(pods, minutes, str(tried.error), tried.at)

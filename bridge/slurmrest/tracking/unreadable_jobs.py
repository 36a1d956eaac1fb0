"""Jobs whose `admin_comment` may be ours, but is of a later version or is damaged."""

from collections.abc import Collection, Mapping, Sequence

import structlog

from bridge.formats.admin_comment import UnreadableComment
from bridge.model.job import JobMeta, Phase, UnreadableJob
from bridge.model.job_cache import JobCache
from bridge.model.resources import Size
from bridge.slurmrest.api import wire
from bridge.slurmrest.jobs import job_mapping

log = structlog.get_logger()

_NO_META = JobMeta("", "", (), {})


class UnreadableJobs:
    """They stay out of the job cache, so nothing acts on them.

    If the record names us, what the job holds counts as ours. If it names no owner, the job can be
    found only by its id, since only a pod's own condition could show that it is ours.
    """

    def __init__(self, cache: JobCache, cluster: str) -> None:
        self._cluster = cluster
        self._cache = cache
        self._jobs: dict[int, UnreadableJob] = {}
        self._ours: dict[int, UnreadableJob] = {}
        self._live_by_group: dict[str, dict[int, UnreadableJob]] = {}

    @property
    def ours(self) -> Collection[UnreadableJob]:
        return self._ours.values()

    def get(self, job_id: int) -> UnreadableJob | None:
        return self._jobs.get(job_id)

    def live_of(self, group: str) -> UnreadableJob | None:
        return next(iter(self._live_by_group.get(group, {}).values()), None)

    def note(
        self, components: Sequence[wire.Job], comment: UnreadableComment, *, names_us: bool
    ) -> None:
        job_id, shares = components[0].job_id, dict[str, Size]()
        parts = [job_mapping.translate([each], _NO_META, self._cluster) for each in components]
        for node, share in (pair for part in parts if part.live for pair in part.shares.items()):
            shares[node] = shares.get(node, Size()) + share
        if job_id not in self._jobs:
            log.warning("leaving a job alone", job=job_id, why=f"its admin_comment {comment.why}")
        live = any(part.live for part in parts)
        group = comment.group if names_us else None
        self._jobs[job_id] = job = UnreadableJob(job_id, group, comment.why, live, shares)
        self._set_ours(job_id, job if names_us else None)

    def forget(self, job_id: int) -> None:
        if self._jobs.pop(job_id, None):
            self._set_ours(job_id, None)

    def outdated(self, listed: Mapping[str, Collection[str]]) -> list[int]:
        """Those that the list of states shows to have started, ended or gone."""

        def agrees(job: UnreadableJob) -> bool:
            if (state := listed.get(str(job.id))) is None:
                return False
            phase = job_mapping.phase(state)
            if phase is Phase.ENDED:
                return not job.live
            return job.live and (phase is Phase.PENDING) != bool(job.shares)

        return [job.id for job in self._jobs.values() if not agrees(job)]

    def _set_ours(self, job_id: int, job: UnreadableJob | None) -> None:
        if before := self._ours.pop(job_id, None):
            self._cache.add_usage(before.shares, -1)
            if before.live and before.group:
                del self._live_by_group[before.group][job_id]
                if not self._live_by_group[before.group]:
                    del self._live_by_group[before.group]
        if job:
            self._ours[job_id] = job
            self._cache.add_usage(job.shares, 1)
            if job.live and job.group:
                self._live_by_group.setdefault(job.group, {})[job_id] = job
        if job != before:
            for group in {each.group for each in (before, job) if each and each.group}:
                for listener in self._cache.listeners:
                    listener(group)

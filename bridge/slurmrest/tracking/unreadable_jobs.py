"""Jobs whose `admin_comment` may be ours, but is of a later version or is damaged."""

from collections.abc import Collection, Mapping, Sequence

import structlog

from bridge.formats.admin_comment import UnreadableComment
from bridge.model.job import JobMeta, Phase, UnreadableJob
from bridge.model.resources import Size
from bridge.slurmrest.api import wire
from bridge.slurmrest.jobs import job_mapping
from bridge.slurmrest.tracking.job_cache import JobCache

log = structlog.get_logger()

_NO_META = JobMeta("", "", (), {})


class UnreadableJobs:
    """They stay out of the job cache, so nothing acts on them. What they hold counts as ours."""

    def __init__(self, cache: JobCache, cluster: str) -> None:
        self._cluster = cluster
        self._cache = cache
        self._jobs: dict[int, UnreadableJob] = {}

    @property
    def all(self) -> Collection[UnreadableJob]:
        return self._jobs.values()

    def __contains__(self, job_id: int) -> bool:
        return job_id in self._jobs

    def note(self, components: Sequence[wire.Job], comment: UnreadableComment) -> None:
        job_id, shares = components[0].job_id, dict[str, Size]()
        parts = [job_mapping.translate([each], _NO_META, self._cluster) for each in components]
        for node, share in (pair for part in parts if part.live for pair in part.shares.items()):
            shares[node] = shares.get(node, Size()) + share
        if job_id not in self._jobs:
            log.warning("leaving a job alone", job=job_id, why=f"its admin_comment {comment.why}")
        live = any(part.live for part in parts)
        self._set(job_id, UnreadableJob(job_id, comment.group, comment.why, live, shares))

    def forget(self, job_id: int) -> None:
        if job_id in self._jobs:
            self._set(job_id, None)

    def outdated(self, listed: Mapping[str, Collection[str]]) -> list[int]:
        """Those that the list of states shows to have started, ended or gone."""

        def agrees(job: UnreadableJob) -> bool:
            if (state := listed.get(str(job.id))) is None:
                return False
            phase = job_mapping.phase(state)
            if phase is Phase.ENDED:
                return not job.live
            return job.live and (phase is Phase.PENDING) != bool(job.shares)

        return [job.id for job in self.all if not agrees(job)]

    def _set(self, job_id: int, job: UnreadableJob | None) -> None:
        if before := self._jobs.pop(job_id, None):
            self._cache.add_usage(before.shares, -1)
        if job:
            self._jobs[job_id] = job
            self._cache.add_usage(job.shares, 1)
        if job != before:
            for group in {each.group for each in (before, job) if each and each.group}:
                for listener in self._cache.listeners:
                    listener(group)

"""A pool's guess at the largest job that Slurm lets it have. Pure.

A limit that a pod's own job would be within must not stop its pool. Slurm does not say what the
limit is, so the pool asks for less until a job starts. Its least is always a job for one pod.
"""

from dataclasses import dataclass, replace

from bridge.model.job import Job, Request

_ANY = 2**40
_CPU_WORDS, _MEMORY_WORDS = ("Cpu", "CPU"), ("Mem",)
_SIZE_WORDS = ("Billing", "TRES", "PartitionConfig")
_TIME_WORDS = ("Wall", "TimeLimit", "Minutes")


def _waits_for(job: Job, words: tuple[str, ...]) -> bool:
    return any(word in job.reason for word in words)


def is_held_for_size(job: Job) -> bool:
    return _waits_for(job, _CPU_WORDS + _MEMORY_WORDS + _SIZE_WORDS)


@dataclass(frozen=True, slots=True)
class JobLimit:
    cpus: int = _ANY
    memory_mib: int = _ANY
    exact_time: bool = False  # no more than its pods' time limit

    @property
    def limits_size(self) -> bool:
        return min(self.cpus, self.memory_mib) < _ANY

    def at_most(self, cpus: int = _ANY, memory_mib: int = _ANY) -> "JobLimit":
        return replace(self, cpus=min(self.cpus, cpus), memory_mib=min(self.memory_mib, memory_mib))

    def after_refusal(self, request: Request, least: Request) -> "JobLimit | None":
        """None if there was no less to ask for."""
        if request.size.fits(least.size) and request.time_limit == least.time_limit:
            return None
        return replace(self.at_most(request.cpus // 4, request.memory_mib // 4), exact_time=True)

    def after_wait(self, job: Job, least: Request, *, is_overdue: bool) -> "JobLimit | None":
        """For a pending job. None unless asking for less may help.

        An overdue job seems to have room, which a reservation or a constraint may deny it.
        """
        size, minutes = job.meta.components[0].size, job.meta.spec.get("time_limit")
        if _waits_for(job, _TIME_WORDS) and minutes != least.time_limit:
            return replace(self, exact_time=True)
        if size.cpus > least.cpus and (is_overdue or _waits_for(job, _CPU_WORDS + _SIZE_WORDS)):
            return self.at_most(cpus=size.cpus // 2)
        if size.memory_mib > least.memory_mib and _waits_for(job, _MEMORY_WORDS + _SIZE_WORDS):
            return self.at_most(memory_mib=size.memory_mib // 2)
        return None


NO_LIMIT = JobLimit()
ONE_POD = JobLimit(0, 0, exact_time=True)

"""The cache of our jobs, with running sums that would otherwise cost a pass over all of them."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping

from bridge.formats.group_keys import FOREIGN
from bridge.model.job import TOP_PRIORITY, Job, JobMeta, Phase, PriorityKey
from bridge.model.resources import Size

_NOTHING = Size()


def names_of(job: Job) -> list[str]:
    """Its entries in the state list."""
    return [str(each) for each in job.components or (job.id,)]


def _add(sums: dict[str, Size], key: str, size: Size) -> None:
    sums[key] = sums.get(key, _NOTHING) + size
    if sums[key] == _NOTHING:
        del sums[key]


class JobCache:
    def __init__(self) -> None:
        self.listeners: list[Callable[[str], None]] = []  # of groups
        self.phases: Counter[Phase] = Counter()
        self.queued: Counter[PriorityKey] = Counter()  # jobs that wait for nodes
        self.waiting_in: Counter[str] = Counter()  # the same, by each partition that they may use
        self.top_priority: Counter[str] = Counter()  # those with TOP_PRIORITY, by partition
        self.demand: dict[str, Size] = {}  # theirs, by partition or list of them
        self.foreign = 0  # jobs that stand for other schedulers' pods
        self.usage: dict[str, Size] = {}  # of live jobs, by node
        self.by_name: dict[str, int] = {}
        self._jobs: dict[int, Job] = {}
        self._groups: dict[str, dict[int, Job]] = defaultdict(dict)

    @property
    def all(self) -> Collection[Job]:
        return self._jobs.values()

    def get(self, job_id: int) -> Job | None:
        return self._jobs.get(job_id)

    def of(self, group: str) -> list[Job]:
        return list(self._groups.get(group, {}).values())

    def add_demand(self, meta: JobMeta, step: int) -> None:
        _add(self.demand, meta.partition, meta.demand * step)

    def _count(self, job: Job, step: int) -> None:
        self.phases[job.phase] += step
        self.foreign += step * job.meta.group.startswith(FOREIGN)
        if job.waits_for_nodes:
            if job.meta.spec.get("priority") == TOP_PRIORITY:
                self.top_priority[job.partition] += step
            self.add_demand(job.meta, step)
            self.waiting_in.update(dict.fromkeys(job.partition.split(","), step))
            self.queued[priority_key := job.meta.priority_key] += step
            if not self.queued[priority_key]:
                del self.queued[priority_key]
        if job.live:
            self.add_usage(job.shares, step)

    def add_usage(self, shares: Mapping[str, Size], step: int) -> None:
        for node, share in shares.items():
            _add(self.usage, node, share * step)

    def set(self, job_id: int, job: Job | None) -> bool:
        """Returns whether that is a change."""
        if before := self._jobs.pop(job_id, None):
            self._count(before, -1)
            for name in names_of(before):
                self.by_name.pop(name, None)
            del self._groups[before.meta.group][job_id]
            if not self._groups[before.meta.group]:
                del self._groups[before.meta.group]
        if job:
            self._jobs[job_id] = self._groups[job.meta.group][job_id] = job
            self._count(job, 1)
            self.by_name |= dict.fromkeys(names_of(job), job_id)
        if changed := job != before:
            for group in {each.meta.group for each in (before, job) if each}:
                for listener in self.listeners:
                    listener(group)
        return changed

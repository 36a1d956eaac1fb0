"""Judges a soak from Slurm's accounting and from what the API server showed of each pod."""

import itertools
import json
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from bench.pods import Json

SACCT_FIELDS = "JobID,Submit,Start,End,NodeList,NCPUS,AdminComment"
UNRECORDED = "Pods whose job a crash lost from accounting"  # these cannot be checked

_DUPLICATE_SECONDS = 60  # a duplicate job that lives longer than this is a violation
_UNSAVED_SECONDS = 10  # a killed slurmctld can lose the jobs of this many seconds


@dataclass
class Run:
    job: int
    node: str
    millicores: int
    since: float  # Unix time
    until: float = float("inf")
    pool_group: str | None = None  # tells a pool's job from another that has reused its id


@dataclass
class History:
    created: set[str] = field(default_factory=set)
    runs: dict[str, Run] = field(default_factory=dict)
    deleted: set[str] = field(default_factory=set)  # by someone other than the soak
    crashes: list[float] = field(default_factory=list)  # when slurmctld was killed

    def has_finished(self, name: str) -> bool:
        return name in self.runs and self.runs[name].until < float("inf")


@dataclass
class Job:
    """All of a job's records. Each shrink ends one, and begins another as if newly submitted."""

    id: int
    meta: Json | None  # None for a native job
    submitted: float
    started: float | None
    cpus: int  # at its start
    ended: float = 0
    held_until: dict[str, float] = field(default_factory=dict)  # by node
    last_nodes: frozenset[str] = frozenset()


def _nodes(hostlist: str) -> frozenset[str]:
    """The soak's nodes are n0, n1 and so on, which Slurm writes as in `n[0-2,5]`."""
    ranges = re.findall(r"(\d+)(?:-(\d+))?", hostlist)
    return frozenset(
        f"n{at}" for low, high in ranges for at in range(int(low), int(high or low) + 1)
    )


def ended_jobs(sacct: str) -> list[Job]:
    """From the output of `sacct --duplicates` with SACCT_FIELDS, and with Unix times."""
    rows = (line.split("|", 6) for line in sacct.splitlines())
    jobs: dict[tuple[str, str], Job] = {}
    for job_id, submitted, started, ended, nodes, cpus, comment in sorted(
        (row for row in rows if row[3].isdigit()), key=lambda row: (int(row[1]), int(row[3]))
    ):
        meta = json.loads(comment) if "slurmBridge" in comment else None
        start = float(started) if started.isdigit() else None
        # After a crash, slurmctld gives out the ids of the jobs that it has lost again.
        key = job_id, meta["nonce"] if meta else submitted
        job = jobs.setdefault(key, Job(int(job_id), meta, float(submitted), start, int(cpus)))
        job.ended, job.last_nodes = max(job.ended, float(ended)), _nodes(nodes)
        for node in job.last_nodes:
            job.held_until[node] = max(job.held_until.get(node, 0), float(ended))
    return [*jobs.values()]


def _overfull(runs: Sequence[Run], cpus: int) -> list[Run]:
    """The runs at whose start all of these together had more than `cpus`."""
    return [
        run
        for run in runs
        if sum(each.millicores for each in runs if each.since <= run.since < each.until)
        > cpus * 1000
    ]


class Judge:
    def __init__(self, history: History, jobs: Iterable[Job]) -> None:
        self._history = history
        # A pod with no grace period is deleted before it is ever seen terminating.
        self._finished = {
            name: run for name, run in history.runs.items() if history.has_finished(name)
        }
        self._natives: list[Job] = []
        self._by_group: dict[str, list[Job]] = defaultdict(list)
        self._by_member: dict[str, list[Job]] = defaultdict(list)  # a pod can have two jobs
        for job in jobs:
            if job.meta is None:
                self._natives.append(job)
                continue
            self._by_group[job.meta["group"]].append(job)
            for member in job.meta["members"]:
                self._by_member[member["name"]].append(job)

    def _pool_job(self, run: Run) -> Job | None:
        """The job that the pod's label names, if it is a pool's."""
        if not (run.pool_group and run.pool_group.startswith("pool/")):
            return None
        return next(
            (job for job in self._by_group.get(run.pool_group, ()) if job.id == run.job), None
        )

    @property
    def pooled_pods(self) -> int:
        return sum(self._pool_job(run) is not None for run in self._finished.values())

    @property
    def pool_jobs(self) -> int:
        return sum(len(jobs) for group, jobs in self._by_group.items() if group.startswith("pool/"))

    @property
    def released_nodes(self) -> int:
        jobs = itertools.chain.from_iterable(self._by_group.values())
        return sum(len(job.held_until.keys() - job.last_nodes) for job in jobs)

    def _held_until(self, name: str, run: Run) -> float | None:
        """When the pod's node left its job, by a shrink or by the job's end."""
        jobs = self._by_member.get(name, []) if run.pool_group is None else [self._pool_job(run)]
        ends = (job.held_until[run.node] for job in jobs if job and run.node in job.held_until)
        return max(ends, default=None)

    def _duplicates(self) -> list[str]:
        pairs = (
            pair for jobs in self._by_group.values() for pair in itertools.combinations(jobs, 2)
        )
        return [
            f"{a.id} and {b.id}"
            for a, b in pairs
            if min(a.ended, b.ended) - max(a.submitted, b.submitted) > _DUPLICATE_SECONDS
        ]

    def _node_overlaps(self, cpus: int, cancelled: Mapping[int, Sequence[float]]) -> list[str]:
        by_node = defaultdict(list)
        for run in self._finished.values():
            by_node[run.node].append(run)
        for job in self._natives:
            if job.started is None:
                continue
            # A native job's work ends at its first scancel, even if Slurm forgets that one.
            until = min((job.ended, *(at for at in cancelled.get(job.id, ()) if at >= job.started)))
            for node in job.last_nodes:  # accounting rounds down to the second
                by_node[node].append(Run(job.id, node, job.cpus * 1000, job.started + 1, until))
        return [str(run) for runs in by_node.values() for run in _overfull(runs, cpus)]

    def _pool_overlaps(self) -> list[str]:
        by_job = defaultdict(list)
        for run in self._finished.values():
            if job := self._pool_job(run):
                by_job[run.pool_group, job.id, job.cpus].append(run)
        return [
            f"{run}; its job has {cpus} CPUs"
            for (_, _, cpus), runs in by_job.items()
            for run in _overfull(runs, cpus)
        ]

    def violations(
        self, node_cpus: int, cancelled: Mapping[int, Sequence[float]]
    ) -> dict[str, list[str]]:
        """The pods and jobs that violate each guarantee. `cancelled` has each job's scancels."""
        history, finished = self._history, self._finished
        ends = {name: self._held_until(name, run) for name, run in finished.items()}
        unrecorded = [
            name
            for name, run in finished.items()
            if ends[name] is None
            and any(abs(at - run.since) < _UNSAVED_SECONDS for at in history.crashes)
        ]
        return {
            "Healthy pods lost": sorted(history.deleted | (history.created - finished.keys())),
            "Lasting duplicates": self._duplicates(),
            "Pods that outlived their job, or its hold on their node": [
                f"{name}: {run}; its node was held until {ends[name]}"
                for name, run in finished.items()
                if (ends[name] or 0) + 1 < run.until and name not in unrecorded
            ],
            "Overlaps past a node's CPUs": self._node_overlaps(node_cpus, cancelled),
            "Overlaps past the CPUs of a pool's job": self._pool_overlaps(),
            UNRECORDED: unrecorded,
        }

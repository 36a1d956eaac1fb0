"""Sums what the pods' jobs have been charged, from Slurm's accounting."""

import functools
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from bridge.client.access import Access
from bridge.client.past_jobs import read_past_jobs
from bridge.model.errors import BackendError, BridgeError, NoAccountingError
from bridge.model.job import JobMeta
from bridge.model.past_jobs import PastJob, PastJobQuery
from bridge.model.resources import Size
from bridge.model.text import natural

_HOUR, _MIB_IN_A_GIB = 3600, 1024
_CALL_SECONDS = 240


@dataclass(frozen=True)
class UsageRow:
    key: tuple[str, ...]  # a value for each field that the usage is grouped by
    jobs: int
    cpu_hours: float
    gpu_hours: float
    memory_gib_hours: float


@dataclass
class _Sum:
    nonces: set[str] = field(default_factory=set)
    seconds: Size = field(default_factory=Size)


def _charged(job: PastJob, meta: JobMeta) -> Size:
    """Slurm counts GPUs only with `AccountingStorageTRES=gres/gpu`, which is not its default."""
    asked = meta.components[job.component : job.component + 1]
    gpus = job.size.gpus or sum(each.total.gpus for each in asked)
    return Size(job.size.cpus, job.size.memory_mib, gpus)


class Usage:
    def __init__(self, by: Sequence[str], since: int, until: int, namespace: str | None) -> None:
        """`by` names fields: cluster, namespace, account or user. Times are Unix times."""
        self._by = by
        self._since, self._until = since, until
        self._namespace = namespace
        self._sums: dict[tuple[str, ...], _Sum] = defaultdict(_Sum)

    def add(self, cluster: str, job: PastJob, meta: JobMeta) -> None:
        """Only the part of the job that lies in the period counts."""
        namespace = meta.members[0].namespace
        seconds = min(job.end or self._until, self._until) - max(job.start, self._since)
        is_outside = seconds < 0 or (not seconds and job.start < self._since)
        if is_outside or self._namespace not in (None, namespace):
            return
        fields = {
            "cluster": cluster,
            "namespace": namespace,
            "account": job.account,
            "user": job.user,
        }
        total = self._sums[tuple(fields[name] for name in self._by)]
        total.nonces.add(meta.nonce)
        total.seconds += _charged(job, meta) * seconds

    @property
    def rows(self) -> list[UsageRow]:
        return [
            UsageRow(
                key,
                len(total.nonces),
                total.seconds.cpus / _HOUR,
                total.seconds.gpus / _HOUR,
                total.seconds.memory_mib / _MIB_IN_A_GIB / _HOUR,
            )
            for key, total in sorted(self._sums.items(), key=lambda each: [*map(natural, each[0])])
        ]

    async def read(self, access: Access) -> None:
        """A sum that lacks a cluster would pass for a whole one, so any failure is an error."""
        for own in access.clusters.values():
            if problem := await self._read_cluster(own):
                if own.cluster:
                    problem = f"{own.cluster}: {problem} --cluster chooses the clusters to add up."
                raise BridgeError(problem)

    async def _read_cluster(self, own: Access) -> str | None:
        if own.backend:
            return (
                f"{own.terms.name} keeps no lasting accounts, so `usage` does not work with it. "
                "flux-accounting has such reports."
            )
        if own.queries is None:
            return f"Cannot reach Slurm: {own.outage}."
        query = PastJobQuery(
            since=self._since, until=self._until, running=True, seconds=_CALL_SECONDS
        )
        try:
            await read_past_jobs(own, own.queries, query, functools.partial(self.add, own.cluster))
        except NoAccountingError as error:
            return f"`usage` needs Slurm's accounting, and {error}."
        except BackendError as error:
            return f"Cannot read Slurm's accounting: {str(error).rstrip('.')}."
        return None

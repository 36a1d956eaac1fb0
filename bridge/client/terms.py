"""What the commands call a back end and its parts, beyond what its Wording replaces."""

from collections.abc import Iterable
from dataclasses import dataclass

from bridge.model.wording import FLUX, SLURM, Wording


@dataclass(frozen=True, kw_only=True)
class Terms:
    wording: Wording
    partition: str
    server: str  # what a command connects to
    needs: str  # to connect
    why_shared: str  # a pod shares its node with any job by default
    why_apart: str

    @property
    def name(self) -> str:
        return self.wording.name


_SLURM = Terms(
    wording=SLURM,
    partition="partition",
    server="slurmrestd",
    needs="the bridge's --config and a SLURM_JWT",
    why_shared="no slurmd runs there",
    why_apart="slurmd runs there too",
)
_FLUX = Terms(
    wording=FLUX,
    partition="queue",
    server="the broker",
    needs="the bridge's --config and access to Flux's socket",
    why_shared="no node that suits it has GPUs",
    why_apart="a node that suits it has GPUs",
)


def terms_of(backend: str) -> Terms:
    """`backend` is as in a job's record."""
    return _FLUX if backend == "flux" else _SLURM


def shared_terms(backends: Iterable[str]) -> Terms:
    """For a table's heading. Those of Slurm, unless all rows are of one other back end."""
    distinct = {*backends}
    return terms_of(distinct.pop() if len(distinct) == 1 else "")


def job_name(cluster: str | None, job_id: int, backend: str) -> str:
    """As a user may write it."""
    spelt = terms_of(backend).wording.job_id(job_id)
    return f"{cluster}/{spelt}" if cluster else spelt


def job_title(cluster: str | None, job_id: int, backend: str) -> str:
    return f"{terms_of(backend).name} job {job_name(cluster, job_id, backend)}"

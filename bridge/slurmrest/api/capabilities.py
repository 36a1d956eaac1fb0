"""What each release of Slurm, and each version of its API, can do for us."""

from dataclasses import dataclass


@dataclass(frozen=True)
class SlurmCapabilities:
    version: str  # of the API
    release: tuple[int, ...]  # of Slurm, such as (26, 5, 3)

    @property
    def external_jobs(self) -> bool:
        return self.version >= "v0.0.43"

    @property
    def registration(self) -> bool:
        return self.version >= "v0.0.44"

    @property
    def settings(self) -> bool:
        return self.version >= "v0.0.45"

    @property
    def heterogeneous(self) -> bool:
        return self.external_jobs and self.release >= (26, 5, 3)

    @property
    def group_names(self) -> bool:
        """Before this, a group's name in a job's description kills slurmrestd."""
        return self.release >= (25, 5, 3)

    @property
    def undrains_external(self) -> bool:
        """Before this, an undrain leaves an external node NOT_RESPONDING for good."""
        return self.release >= (25, 11, 6)

    @property
    def recreates_nodes(self) -> bool:
        """Before this, a node in a deleted one's place takes no job until a reconfigure."""
        return self.release >= (26, 5, 3)

    @property
    def shrinks(self) -> bool:
        """v0.0.43 has jobs on external nodes, but cannot tell those from the others."""
        return self.registration or not self.external_jobs

    @property
    def writes_by_sluid(self) -> bool:
        """To slurmctld and to slurmdbd. Before this, a write can name a job only by its id."""
        return self.version >= "v0.0.44" and self.release >= (26, 5)

    @property
    def lacking(self) -> list[str]:
        features = {
            "external jobs, so a batch job that sleeps holds each node, which needs a slurmd "
            "(v0.0.43)": self.external_jobs,
            "the fast path (v0.0.43)": self.external_jobs,
            "the registration of nodes, and seeing which are external (v0.0.44)": self.registration,
            "a view of the default partition, MCS and the scheduler (v0.0.45)": self.settings,
            "groups by name (Slurm 25.05.3)": self.group_names,
            "heterogeneous placeholders (Slurm 26.05.3)": self.heterogeneous,
            "pods' results in sacct's DerivedExitCode (Slurm 26.05)": self.writes_by_sluid,
        }
        return [feature for feature, present in features.items() if not present]

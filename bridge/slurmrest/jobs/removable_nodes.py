"""Which nodes Slurm could take out of a running job without harm to the rest of it."""

from itertools import takewhile

from bridge.slurmrest.api import wire


def removable_nodes(job: wire.Job, *, has_gres: bool, exclusive: bool) -> list[str]:
    """Of one component. Any of them may go together, as long as one of its nodes stays."""
    shares = job.job_resources.nodes.allocation if job.job_resources else []
    # A dropped node stays required. If it is deleted, slurmctld's next restart kills the job.
    if len(shares) <= 1 or job.required_nodes:
        return []
    # slurmctld goes on counting an exclusive job on a node that it has left. After the next
    # exclusive job there, it starts nothing on the node until slurmd reports, if there is one.
    if exclusive or "none" in job.shared:
        return []
    # After a restart, slurmctld gives the job's nth node the GRES that its nth node had at the
    # start. So a node can go only if each one after it has the same.
    if len(job.gres_detail) == len(shares) and all(job.gres_detail):
        held: list[object] = [*job.gres_detail]
    elif any(job.gres_detail):
        held = [share.name for share in shares]
    else:  # a GRES with no files has no detail, and goes by the count of tasks
        held = [has_gres and share.cpus.count for share in shares]
    alike = takewhile(lambda at: held[at] == held[-1], reversed(range(len(shares))))
    names = (shares[at].name for at in alike)
    return [name for name in names if not (job.batch_flag and name == job.batch_host)]

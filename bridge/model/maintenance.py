"""A node's maintenance: when it is due, and whether the node is safe to turn off."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from bridge.model.inventory import Machine, MachineStatus
from bridge.model.job import Job
from bridge.model.node import Node
from bridge.model.pod import Pod
from bridge.model.text import counted

_NAMED = 3


@dataclass(frozen=True, slots=True)
class Verdict:
    """On whether a node can be turned off without harm to any job or pod."""

    obstacles: Sequence[str] = ()

    @property
    def is_safe(self) -> bool:
        return not self.obstacles

    def __str__(self) -> str:
        return f"no: {'; '.join(self.obstacles)}" if self.obstacles else "yes"


def is_out_of_service(node: Node | None, machine: Machine | None) -> bool:
    """On either side. Only then is a verdict shown unasked, since it changes with each pod."""
    return bool((node and node.cordoned) or (machine and machine.unusable))


def _holders(jobs: Collection[Job], status: MachineStatus) -> list[str]:
    named = sorted(jobs, key=lambda job: job.id)[:_NAMED]
    found = [f"Slurm job {job.id} ({job.meta.spec.get('name')}) holds it" for job in named]
    if more := len(jobs) - len(named):
        found.append(f"so do {counted(more, 'more job')}")
    if status.busy and not jobs:
        found.append("a Slurm job holds it")
    return found


def verdict_on(
    node: Node | None,
    machine: Machine | None,
    status: MachineStatus | None,
    pods: Collection[Pod],
    jobs: Collection[Job] = (),
) -> Verdict:
    """`pods` are all that have not stopped there, and `jobs` those known to hold the node."""
    obstacles = ["it is not cordoned"] if node and not node.cordoned else []
    # Only pods use an external node, and none is bound to one that is cordoned.
    if machine and not (machine.unusable or (machine.external and node)):
        obstacles.append("it is not drained in Slurm")
    if count := sum(not pod.belongs_to_node for pod in pods):
        obstacles.append(f"it still has {counted(count, 'pod')}")
    return Verdict((*obstacles, *(_holders(jobs, status) if status else ())))

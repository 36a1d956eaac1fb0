"""Whether any of the clusters that a pod may use would take it."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass

from bridge.admission import validation
from bridge.model.cluster_status import measured_by
from bridge.model.errors import InvalidRequestError
from bridge.model.inventory import Inventory
from bridge.model.pod import Pod
from bridge.model.policy import Policy
from bridge.model.wording import SLURM, Wording
from bridge.observe.by_cluster import working_for
from bridge.workloads.annotations import options_of
from bridge.workloads.clusters import check_clusters, cluster_order

# A back end's partitions as they are now, or None if it does not answer at once.
Partitions = Callable[[], Awaitable[frozenset[str] | None]]


@dataclass(frozen=True)
class Cluster:
    policy: Policy
    partitions: Partitions
    wording: Wording = SLURM

    async def problem(self, pod: Pod) -> str | None:
        with working_for(self.policy.cluster):
            found = await self._problem(pod)
        return found and self.wording.of(found)

    async def _problem(self, pod: Pod) -> str | None:
        """The back end is asked only about a pod that names a partition."""
        pod = measured_by(self.policy.gres, pod)
        assumed = Inventory({}, frozenset(), partitions_are_known=False)
        if found := validation.problem(pod, self.policy, assumed):
            return found
        if validation.names_a_partition(pod) and (partitions := await self.partitions()):
            return validation.problem(pod, self.policy, Inventory({}, partitions))
        return None


def _order(pod: Pod, policies: Mapping[str, Policy]) -> tuple[str, ...]:
    """If the annotation names a forbidden cluster, that one alone is asked, and says so."""
    try:
        wanted = options_of(pod).clusters
    except InvalidRequestError:  # each cluster says why
        wanted = None
    for name in (each for each in wanted or () if each in policies):
        try:
            check_clusters(wanted, pod.namespace, policies[name])
        except InvalidRequestError:
            return (name,)
    return cluster_order(wanted, pod.namespace, policies)


async def problem_everywhere(pod: Pod, clusters: Mapping[str, Cluster]) -> str | None:
    """The first cluster to accept the pod settles it, so one that hangs delays no other's pods."""
    order = _order(pod, {name: each.policy for name, each in clusters.items()})
    tasks = {name: asyncio.create_task(clusters[name].problem(pod)) for name in order}
    pending = {*tasks.values()}
    try:
        while pending:
            done, pending = await asyncio.wait(pending, return_when=asyncio.FIRST_COMPLETED)
            if not all([each.result() for each in done]):  # noqa: C419
                return None
    finally:
        for task in pending:
            task.cancel()
    problems = {name: task.result() for name, task in tasks.items()}
    if len({*problems.values()}) == 1:
        return problems[order[0]]
    return " ".join(f"{name}: {text}" for name, text in problems.items())

"""The clusters in which pods run or wait, as their records tell."""

import contextlib
from collections.abc import Iterable, Sequence
from dataclasses import replace

from bridge.client.access import Access
from bridge.model.cluster_status import seen_from, statuses_of
from bridge.model.command_queries import CommandQueries, Listing
from bridge.model.errors import BackendError
from bridge.model.job import JobRef
from bridge.model.pod import Pod
from bridge.reconcile.parallel import in_parallel


def backend_of(access: Access, pods: Iterable[Pod]) -> str:
    """The kind that has their job, or else the one in the settings."""
    return next((pod.job_ref.backend for pod in pods if pod.job_ref), access.backend)


def in_cluster(cluster: str, pod: Pod) -> Pod:
    """As a bridge with only that cluster would have recorded it."""
    return replace(seen_from(cluster, pod), clusters=()) if cluster else pod


def clusters_of(pods: Sequence[Pod]) -> list[str]:
    """Where one pod or gang runs, or else each cluster that has said why it waits."""
    pods = [pod for pod in pods if not pod.done] or pods
    won = [pod.job_ref.cluster for pod in pods if pod.job_ref and pod.stage == "granted"]
    named = won or (name for pod in pods for name in statuses_of(pod))
    return [*filter(None, dict.fromkeys(named))]


def has_withdrawn(cluster: str, pods: Iterable[Pod]) -> bool:
    return any(each.withdrawn for pod in pods for each in pod.clusters if each.cluster == cluster)


def is_covered(access: Access, pod: Pod) -> bool:
    """Whether it runs or waits in a cluster that --cluster names, if that is given."""
    names = (name for name in clusters_of([pod]) if not has_withdrawn(name, [pod]))
    return not access.target.clusters or any(map(access.target.covers, names))


def job_refs(pod: Pod) -> list[JobRef]:
    """A waiting pod may have a job in each cluster."""
    return [each.job_ref for each in statuses_of(pod).values() if each.job_ref]


async def listings(access: Access, refs: Iterable[JobRef]) -> dict[tuple[str, str], Listing]:
    """By the cluster that has the job, and its nonce.

    Each job is read once, though hundreds of a pool's pods may name it. If its record names none
    of the settings' clusters, all are asked, and the nonce tells which has it.
    """
    unique, found = {(ref.cluster, ref.nonce): ref for ref in refs}.values(), {}

    async def read_all(own: Access, queries: CommandQueries) -> None:
        async def read(ref: JobRef) -> None:
            with contextlib.suppress(BackendError):  # the pod's own record will do
                if listing := await queries.listing_of(ref):
                    found[own.cluster or ref.cluster, ref.nonce] = listing

        others = access.policies.keys() - {own.cluster}
        of_kind = (ref for ref in unique if ref.backend == own.backend)
        await in_parallel(read, [ref for ref in of_kind if ref.cluster not in others])

    await access.ask(read_all)
    return found


class StrayRecords:
    """Corrects the records that a site's move to `clusters`, or a new name, has left behind."""

    def __init__(self, access: Access) -> None:
        self._access = access
        self._clusters: dict[str, str] = {}  # by nonce

    async def corrected(self, pods: Sequence[Pod], *, ended: bool = False) -> list[Pod]:
        """Without `ended`, Slurm is not asked about the pods that have stopped."""
        known = self._access.policy.clusters
        refs = (pod.job_ref for pod in pods if known and pod.job_ref and (ended or not pod.done))
        if new := [r for r in refs if r.cluster not in known and r.nonce not in self._clusters]:
            self._clusters |= {ref.nonce: ref.cluster for ref in new}
            self._clusters |= {nonce: name for name, nonce in await listings(self._access, new)}
        return [*map(self._corrected, pods)]

    def _corrected(self, pod: Pod) -> Pod:
        if (ref := pod.job_ref) is None or ref.cluster in self._access.policy.clusters:
            return pod
        if (name := self._clusters.get(ref.nonce, ref.cluster)) == ref.cluster:
            return pod
        ref, earlier = replace(ref, cluster=name), ref.cluster
        statuses = (
            replace(each, cluster=name, job_ref=ref) if each.cluster == earlier else each
            for each in pod.clusters
        )
        return replace(pod, job_ref=ref, clusters=(*statuses,))

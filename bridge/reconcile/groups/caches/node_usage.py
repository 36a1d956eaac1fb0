"""What our pods and jobs use of a node at present. Nodes go by their names in Slurm."""

from collections.abc import Iterable

from bridge.formats.group_keys import FOREIGN
from bridge.k8s.cache import Cache
from bridge.model.backend import Backend
from bridge.model.job import Phase
from bridge.model.pod import Pod
from bridge.model.pool import least_size
from bridge.model.reasons.base import Rejection
from bridge.model.resources import Size
from bridge.placement.node_health import causes_a_drain, faults_of
from bridge.placement.overcommit import is_full_in_slurm, overcommit
from bridge.reconcile.groups.allocation import Occupant
from bridge.reconcile.groups.caches.cluster import ClusterCache
from bridge.reconcile.groups.caches.terminations import TerminationCache
from bridge.reconcile.groups.snapshot import Usage
from bridge.reconcile.job_of_pod import jobs_of


class NodeUsage:
    def __init__(
        self, backend: Backend, cache: Cache, cluster: ClusterCache, terminations: TerminationCache
    ) -> None:
        self._backend = backend
        self._cache = cache
        self._cluster = cluster
        self._terminations = terminations

    def occupants(self, name: str) -> list[Occupant]:
        node = self._cluster.current().kube_node(name)
        return self._terminations.occupants(node.name) if node else []

    def of(self, name: str) -> Usage:
        status = self._backend.nodes.status(name)
        foreign_jobs = (job for job in self._backend.jobs(FOREIGN + name) if job.live)
        return Usage(
            native=status.native if status else Size(),
            ours=least_size(filter(self._has_running_job, self._bound(name))),
            foreign=Size.total(job.meta.components[0].size for job in foreign_jobs),
        )

    def pods_without_job(self, name: str) -> int:
        """How many pods may be running there though their job is not."""
        return sum(not self._has_running_job(pod) for pod in self._bound(name))

    def blocks_recovery(self, name: str, occupants: Iterable[Occupant]) -> bool:
        """Pods there have lost their job, and the running jobs leave no room for a new one."""
        pods = [each.pod for each in occupants if each.stops_by is None]
        by_job = {pod.job_ref.nonce: pod for pod in pods if pod.job_ref and pod.stage == "granted"}
        lost = {
            nonce
            for nonce, pod in by_job.items()
            if all(job.phase is Phase.PENDING for job in jobs_of(pod, self._backend))
        }
        machine = self._cluster.current().inventory.machines.get(name)
        if not lost or machine is None or (status := self._backend.nodes.status(name)) is None:
            return False
        needed = least_size(pod for pod in pods if pod.job_ref and pod.job_ref.nonce in lost)
        held = status.native + self._backend.usage.get(name, Size())
        return not (held + needed).fits(machine.size)

    def hidden_rejection(self, pod: Pod, name: str) -> Rejection | None:
        """Why the pod cannot go on a node, though Slurm would start its job there."""
        cluster = self._cluster.current()
        if (node := cluster.kube_node(name)) is None:
            return None
        machine = cluster.inventory.machines.get(name)
        if rejection := cluster.rejection(pod.needs, name):
            # Requests leave some faults to a drain, which may never come. They exclude the rest.
            usable = machine and not (machine.unusable or machine.sleeping)
            return rejection if usable and any(map(causes_a_drain, faults_of(node))) else None
        usage = self.of(name)
        if is_full_in_slurm(pod, machine, usage.ours + usage.foreign):
            return None
        others = [each.pod for each in self.occupants(name)]
        return overcommit([pod], others, cluster.info(name), self._cache.volumes.snapshot())

    def _bound(self, name: str) -> list[Pod]:
        return [each.pod for each in self.occupants(name) if each.pod.stage == "granted"]

    def _has_running_job(self, pod: Pod) -> bool:
        return any(job.phase is Phase.RUNNING for job in jobs_of(pod, self._backend))

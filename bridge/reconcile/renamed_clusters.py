"""Finds the job of a pod whose record names a cluster that the bridge does not have.

That is so for every pod after a site has moved to the setting `clusters`, or away from it, or has
renamed a cluster. The record is corrected in the cache, and the pod's next step stores it.
"""

import asyncio
import contextlib
from collections.abc import Callable, Mapping
from dataclasses import replace

from bridge.k8s.cache import Cache
from bridge.k8s.events import Events
from bridge.model.backend import Backend
from bridge.model.cluster_status import statuses_of
from bridge.model.errors import BackendError
from bridge.model.job import DEFAULT_CLUSTER, JobRef
from bridge.model.pod import Pod
from bridge.model.reasons.clusters import JobLeftBehind
from bridge.model.reasons.events import UnknownCluster
from bridge.workloads.group_key import lone_key

_RETRY_SECONDS = 10


class RenamedClusters:
    def __init__(
        self,
        cache: Cache,
        backends: Mapping[str, Backend],
        cluster_of_node: Callable[[str | None], str | None] | None,
    ) -> None:
        """Make it before the cache runs. Only the clusters that have names need their nodes."""
        self._cluster_of_node = cluster_of_node
        self._pods = cache.pods
        self._backends = backends
        self._strays = cache.pods.multi_index(self._keys)
        self._started = False
        self._ended_in: dict[str, str] = {}  # the cluster, by the nonce of a job that has ended
        cache.on_decode = self._corrected
        for backend in backends.values():
            backend.on_group(self._correct)
            backend.on_cluster(self._correct)

    def start(self, events: Events) -> None:
        """Call this once the back ends have had their first contact."""
        for pod in (each for each in self._pods.all if each.unbound and self._are_all_read):
            for name, status in statuses_of(pod).items():
                ref = status.job_ref if name and name not in self._backends else None
                if ref and self._cluster_with(pod, ref) is None:
                    event = JobLeftBehind(name, ref.job_id)
                    events.emit(pod, event.reason, str(event), warning=event.warning)
        self._started = True
        self._correct()
        for pod in self._strays("") if self._are_all_read else ():
            if pod.job_ref and pod.node and not pod.done:  # one that waits is told by its group
                unknown = UnknownCluster(pod.name, pod.job_ref.cluster)
                events.emit(pod, unknown.reason, str(unknown), warning=unknown.warning)

    async def search(self, cluster: str) -> None:
        """A job that ended while no bridge ran is in no cache, so the cluster is asked, once."""
        backend, asked = self._backends[cluster], set[str]()
        while refs := {
            pod.job_ref.nonce: pod.job_ref.job_id
            for pod in self._strays("")
            if pod.job_ref and pod.job_ref.nonce not in asked and not pod.done
        }:
            for nonce, job_id in refs.items() if not backend.outage else ():
                with contextlib.suppress(BackendError):
                    job = await backend.read_job(job_id)
                    if not (job and job.meta.nonce == nonce) and await backend.final_state(
                        job_id, nonce
                    ):
                        self._ended_in[nonce] = cluster
                    asked.add(nonce)
            self._correct()
            await asyncio.sleep(_RETRY_SECONDS)

    @property
    def _are_all_read(self) -> bool:
        return not any(each.outage for each in self._backends.values())

    def _keys(self, pod: Pod) -> tuple[str, ...]:
        """Its job's group, and the empty key, which finds them all."""
        ref = pod.job_ref
        return (ref.gang or lone_key(pod), "") if ref and ref.cluster not in self._backends else ()

    def _correct(self, key: str = "") -> None:
        for pod in self._strays(key):
            if (corrected := self._corrected(pod)) is not pod:
                self._pods.advance(corrected)

    def _cluster_with(self, pod: Pod, ref: JobRef) -> str | None:
        for name, backend in self._backends.items():
            if any(
                map(replace(ref, cluster=name).refers_to, backend.jobs(ref.gang or lone_key(pod)))
            ):
                return name
        return None

    def _corrected(self, pod: Pod) -> Pod:
        if (ref := pod.job_ref) is None or ref.cluster in self._backends:
            return pod
        cluster = self._ended_in.get(ref.nonce, self._cluster_with(pod, ref))
        may_guess = ref.cluster == DEFAULT_CLUSTER and self._are_all_read
        if cluster is None and may_guess and self._cluster_of_node:
            cluster = self._cluster_of_node(pod.node)  # it has lost the job
        if cluster is not None:
            return replace(pod, job_ref=replace(ref, cluster=cluster), lacks_condition=True)
        # A pod that has no node loses nothing: a job that is found later names it as a member.
        may_forget = self._started and (ref.stage != "granted" or (not ref.gang and pod.unbound))
        return replace(pod, job_ref=None, lacks_condition=True) if may_forget else pod

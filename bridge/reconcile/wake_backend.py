"""Wakes Slurm's scheduler when a pod stops whose job Slurm itself has ended.

Any sooner, and the next job would start beside the pod. A job that we end wakes it by its release.
"""

from bridge.k8s.store import Store
from bridge.model.backend import Backend
from bridge.model.pod import Pod
from bridge.reconcile.job_of_pod import jobs_of


def wake_after_stops(pods: Store[Pod], backend: Backend) -> None:
    def note(before: Pod | None, after: Pod | None) -> None:
        stops = before and before.job_ref and not before.done and (after is None or after.done)
        if before and stops and not any(job.live for job in jobs_of(before, backend)):
            backend.wake()

    pods.subscribe(note)

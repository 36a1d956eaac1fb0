"""Pods that we have seen take room which Slurm did not grant.

Only a change that we watch counts. A pod that was so at the start may be older than the
bridge, or sized by another's rules, and is never deleted for that.
"""

import time
from collections.abc import Iterable

from bridge.k8s.store import Store
from bridge.model.pod import Pod


def _has_grown(before: Pod, after: Pod) -> bool:
    if after.in_pool:
        return not after.footprint.fits(before.footprint)
    return not after.size.granted.fits(before.size.granted)


class UnallocatedUse:
    def __init__(self, pods: Store[Pod]) -> None:
        self.watching = False  # set once the first list is in
        self._since: dict[str, float] = {}
        pods.subscribe(self._on_pod)

    def of(self, pods: Iterable[Pod]) -> dict[str, float]:
        """By UID, when each was created with a node, or grew there."""
        return {pod.uid: self._since[pod.uid] for pod in pods if pod.uid in self._since}

    def _on_pod(self, before: Pod | None, after: Pod | None) -> None:
        if after is None:
            self._since.pop(before.uid if before else "", None)
        elif self.watching and after.active:
            preset = not (before or after.job_ref or after.unreadable_record)
            if preset or (before and before.node and _has_grown(before, after)):
                self._since[after.uid] = time.monotonic()

"""Gives a volume to each claim that has waited for its pod's node to be chosen."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from bridge.model.job import Job
from bridge.model.node import Node
from bridge.model.reasons import rejections
from bridge.model.reasons.base import Rejection
from bridge.placement.volumes import volume_bindings
from bridge.reconcile.groups.actions import Action, Binding, BindVolume, SaveRetries
from bridge.reconcile.groups.retries import VolumeWait
from bridge.reconcile.groups.snapshot import Snapshot


def bind_volumes(
    snapshot: Snapshot, job: Job, bindings: Sequence[Binding], now: float
) -> list[Action] | Mapping[str, Rejection]:
    """The writes that are still needed, or else the node that cannot serve a claim."""
    placed = [(each.pod, each.node) for each in bindings]
    found = volume_bindings(placed, snapshot.storage, snapshot.cluster.free_volumes)
    if isinstance(found, Node):
        return {found.slurm_name: rejections.NoVolumeLeft()}
    if not found:
        return []
    earlier = snapshot.retries.volume_wait
    sent = earlier.claims if earlier and earlier.nonce == job.meta.nonce else frozenset()
    # A provisioner that cannot serve a node takes its name off the claim.
    if refused := next((each for each in found if each.claim.uid in sent), None):
        return {refused.node.slurm_name: rejections.ProvisionerRefused(refused.claim.name)}
    sent |= {each.claim.uid for each in found if each.volume is None}
    retries = replace(snapshot.retries, volume_wait=VolumeWait(job.meta.nonce, now, sent))
    return [*map(BindVolume, found), SaveRetries(retries)]

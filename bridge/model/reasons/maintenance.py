"""The event on a pod whose node is to be maintained."""

from dataclasses import dataclass

from bridge.model.inventory import Maintenance
from bridge.model.reasons.base import Event


@dataclass(frozen=True)
class MaintenanceAhead(Event):
    node: str
    maintenance: Maintenance
    stage: str
    reason = "NodeMaintenance"
    template = (
        "Maintenance of the node {node} {stage}: Slurm has the reservation {maintenance}. "
        "The reservation does not stop the pod, but the node may be drained or turned off."
    )

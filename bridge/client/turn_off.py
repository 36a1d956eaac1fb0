"""Whether nodes are safe to turn off, by what both systems say now."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from bridge.client.access import Access
from bridge.client.lookup import list_objects
from bridge.formats.names import TURN_OFF_ANNOTATION
from bridge.k8s import decode
from bridge.model.command_queries import Occupancy
from bridge.model.maintenance import verdict_on
from bridge.model.node import Node
from bridge.model.pod import Pod

PodsByNode = Mapping[str | None, Sequence[Pod]]


async def pods_by_node(access: Access, names: Sequence[str]) -> PodsByNode:
    """Those of any scheduler, on at least these nodes."""
    found, where = defaultdict(list), f"={names[0]}" if len(names) == 1 else "!="
    selector = f"spec.nodeName{where},status.phase!=Succeeded,status.phase!=Failed"
    listed = await list_objects(access, "/api/v1/pods", fieldSelector=selector) if names else []
    for pod in map(decode.foreign_pod, listed):
        found[pod.node].append(pod)
    return found


def answer(node: Node | None, occupancy: Occupancy | None, pods: PodsByNode | None) -> str | None:
    """As in the node's annotation. None if it depends on what could not be learnt."""
    machine, status = (occupancy.machine, occupancy.status) if occupancy else (None, None)
    if status and occupancy and occupancy.used.cpus:
        status = replace(status, busy=True)
    verdict = verdict_on(node, machine, status, (pods or {}).get(node.name, ()) if node else ())
    if verdict.is_safe:
        # Slurm's list can be stale, or leave out a node. The taint shows that Slurm had it.
        in_doubt = node and (pods is None or (node.tainted_by and not occupancy))
        return None if in_doubt else str(verdict)
    # The bridge knows which jobs hold the node. To learn that here would take the whole job list.
    written = node.report.get(TURN_OFF_ANNOTATION, "") if node else ""
    return written if status and status.busy and written.startswith("no") else str(verdict)

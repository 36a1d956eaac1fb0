"""Whether nodes are safe to turn off, by what both systems say now."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from bridge.client.access import Access
from bridge.client.lookup import our_pods
from bridge.formats.names import TURN_OFF_ANNOTATION
from bridge.model.command_queries import Occupancy
from bridge.model.maintenance import verdict_on
from bridge.model.node import Node
from bridge.model.pod import Pod

PodsByNode = Mapping[str | None, Sequence[Pod]]


async def pods_by_node(access: Access) -> PodsByNode:
    found = defaultdict(list)
    selector = "spec.nodeName!=,status.phase!=Succeeded,status.phase!=Failed"
    for pod in await our_pods(access, "", selector):
        found[pod.node].append(pod)
    return found


def answer(node: Node | None, occupancy: Occupancy | None, pods: PodsByNode | None) -> str | None:
    """As in the node's annotation. None if it depends on pods that could not be listed."""
    machine, status = (occupancy.machine, occupancy.status) if occupancy else (None, None)
    if status and occupancy and occupancy.used.cpus:
        status = replace(status, busy=True)
    verdict = verdict_on(node, machine, status, (pods or {}).get(node.name, ()) if node else ())
    if verdict.is_safe:
        return None if node and pods is None else str(verdict)
    # The bridge knows which jobs hold the node. To learn that here would take the whole job list.
    written = node.report.get(TURN_OFF_ANNOTATION, "") if node else ""
    return written if status and status.busy and written.startswith("no") else str(verdict)

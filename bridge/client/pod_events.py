"""Reads the events that the bridge left on pods. They outlive a pod by an hour, by default."""

from dataclasses import dataclass

from bridge.client.access import Access
from bridge.client.lookup import list_objects
from bridge.formats import ended_event
from bridge.formats.ended_event import EndedV1
from bridge.k8s.api import Json
from bridge.model.outcome import Outcome, PodEnd


@dataclass(frozen=True)
class PodEvent:
    namespace: str
    pod: str
    uid: str
    reason: str
    message: str
    warning: bool
    ended: EndedV1 | None  # what the event `Ended` stores


def end_in(event: PodEvent, ended: EndedV1) -> PodEnd:
    return PodEnd(event.pod, Outcome(ended.reason, ended.exit_code), (ended.at, ended.pod_version))


def _event(raw: Json) -> PodEvent:
    pod, annotations = raw["involvedObject"], raw["metadata"].get("annotations", {})
    return PodEvent(
        raw["metadata"]["namespace"],
        pod.get("name", ""),
        pod.get("uid", ""),
        raw.get("reason", ""),
        raw.get("message", ""),
        raw.get("type") == "Warning",
        ended_event.decode(annotations.get(ended_event.ANNOTATION, "")),
    )


async def pod_events(access: Access, selector: str, namespace: str | None = None) -> list[PodEvent]:
    """The oldest first. `selector` is a further field selector."""
    ours = f"involvedObject.kind=Pod,source={access.policy.scheduler_names[0]},{selector}"
    found = await list_objects(access, access.path("events", namespace), fieldSelector=ours)
    found.sort(key=lambda raw: (raw.get("lastTimestamp") or "", raw["metadata"]["name"]))
    return [*map(_event, found)]

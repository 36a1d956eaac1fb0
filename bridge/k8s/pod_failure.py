"""Reads why a pod failed or was told to stop. A pod that is well never gets here."""

import re
from datetime import datetime

from pydantic import AliasPath, Field

from bridge.k8s import wire
from bridge.k8s.api import Json
from bridge.model.outcome import DELETED, Failure

_ERROR = "Error"  # as kubelet calls any other exit
_WORD = re.compile(r"[A-Za-z][A-Za-z0-9]{0,62}")
# The reasons of DisruptionTarget that Kubernetes gives. Any other, such as ours, stands as it is.
_DISRUPTIONS = {
    "DeletionByDeviceTaintManager": "Evicted",
    "DeletionByPodGC": "Evicted",
    "DeletionByTaintManager": "Evicted",
    "EvictionByEvictionAPI": "Evicted",
    "PreemptionByScheduler": "Preempted",
    "TerminationByKubelet": "Evicted",
}


class _Exit(wire.Wire):
    exit_code: int = 0
    reason: str = ""
    finished_at: datetime | None = None


class _Container(wire.Wire):
    exit: _Exit = Field(_Exit(), validation_alias=AliasPath("state", "terminated"))


class _Status(wire.Wire):
    reason: str = ""
    init_container_statuses: tuple[_Container, ...] = ()
    container_statuses: tuple[_Container, ...] = ()


def _word(*reasons: str) -> str:
    """The first that is fit for a job's record. Any controller may write these fields."""
    return next(each for each in reasons if _WORD.fullmatch(each))


def _disruption(pod: wire.Pod) -> str:
    conditions = (each for each in pod.status.conditions if each.type == "DisruptionTarget")
    reason = next((each.reason for each in conditions if each.status == "True"), "")
    return _DISRUPTIONS.get(reason, reason)


def failure(pod: wire.Pod, raw: Json) -> Failure | None:
    if deadline := pod.metadata.deletion_timestamp:
        asked_at = deadline.timestamp() - pod.metadata.deletion_grace_period_seconds
        return Failure(_word(_disruption(pod), DELETED), asked_at)
    if pod.status.phase != "Failed":
        return None
    status = _Status.model_validate(raw["status"])
    exits = (each.exit for each in (*status.init_container_statuses, *status.container_statuses))
    first = next((each for each in exits if each.exit_code), _Exit())
    reason = _word(status.reason, _disruption(pod), first.reason, _ERROR)
    return Failure(reason, first.finished_at.timestamp() if first.finished_at else 0)

"""The message of the pod condition that records how a pod stands in each of several clusters."""

from typing import Literal

from pydantic import BaseModel, ValidationError

from bridge.formats.pod_condition import ConditionV1
from bridge.formats.versions import Unreadable, leading_fields, unreadable

REASON = "Waiting"


class EntryV1(BaseModel):
    name: str
    job: ConditionV1 | None = None
    reason: str = ""
    message: str = ""
    outlook: Literal["inLine", "stuck", "notReady"] = "inLine"
    since: float | None = None
    withdrawn: bool = False


class ClustersV1(BaseModel):
    version: Literal[1]
    clusters: tuple[EntryV1, ...]


def encode(condition: ClustersV1) -> str:
    return condition.model_dump_json(exclude_defaults=True, by_alias=True)


def decode(message: str) -> ClustersV1 | Unreadable:
    try:
        return ClustersV1.model_validate_json(message)
    except ValidationError:
        return unreadable(leading_fields(message).get("version"), latest=1)

"""The message of the pod condition that records a pod's job. Users cannot write a pod's status."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from bridge.formats.versions import Unreadable, leading_fields, unreadable

StageV1 = Literal["queued", "granted", "returned"]
REQUESTED = "request"  # the `timeLimitSource` of a limit that the job was requested with


class SeatV1(BaseModel):
    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)

    node: str
    rank: int
    inherited: bool = False
    end_time: int | None = Field(default=None, alias="endTime")  # a pooled pod's own
    minutes: int | None = None  # the time limit that gave it that


class PoolV1(BaseModel):
    """The size of a pool's job. The first releases neither write nor read this."""

    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)

    cpus: int
    memory_mib: int = Field(alias="memoryMib")


class QueueV1(BaseModel):
    """The first releases neither write nor read this."""

    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)

    partition: str
    reason: str = ""
    detail: str = ""
    expected_start: int | None = Field(default=None, alias="expectedStart")
    limit: str = ""
    never: bool = False
    advice: str = ""


class ChargeV1(BaseModel):
    """The first releases neither write nor read this."""

    user: str = ""
    account: str = ""
    qos: str = ""


class ConditionV1(BaseModel):
    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)

    version: Literal[1]
    job_id: int = Field(alias="jobId")
    nonce: str
    sluid: str = ""
    end_time: int | None = Field(default=None, alias="endTime")
    stage: StageV1
    gang: str = ""
    seat: SeatV1 | None = None
    queue: QueueV1 | None = None
    pool: PoolV1 | None = None
    backend_cluster: str = Field(default="", alias="backendCluster")  # empty if it has no name
    backend: str = ""  # empty for Slurm
    charge: ChargeV1 | None = None
    time_limit: int | None = Field(default=None, alias="timeLimit")
    time_limit_source: str = Field(default="", alias="timeLimitSource")
    timelimit_seen: int | None = Field(default=None, alias="timelimitSeen")


def reason(stage: StageV1) -> str:
    """The `reason` of the condition."""
    return stage.title()


def encode(condition: ConditionV1) -> str:
    return condition.model_dump_json(exclude_defaults=True)


def decode(message: str) -> ConditionV1 | Unreadable:
    try:
        return ConditionV1.model_validate_json(message)
    except ValidationError:
        return unreadable(leading_fields(message).get("version"), latest=1)

"""The annotation on a pod's last event. It outlives the pod, for those who cannot ask Slurm."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

REASON = "Ended"
ANNOTATION = "slurm-bridge/outcome"


class EndedV1(BaseModel):
    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)

    version: Literal[1]
    job_id: int = Field(alias="jobId", ge=0, lt=2**64)
    nonce: str
    node: str
    reason: str
    exit_code: int | None = Field(default=None, alias="exitCode")
    at: int = Field(ge=0, lt=2**32)  # Unix time
    pod_version: int = Field(default=0, alias="podVersion")  # it orders the failures of one second
    controller: str = ""  # of the pod, as kind/name in lower case
    gang: str = ""  # the job's group, unless that is the pod alone
    backend_cluster: str = Field(default="", alias="backendCluster")
    backend: str = ""


def encode(ended: EndedV1) -> str:
    return ended.model_dump_json(exclude_defaults=True)


def decode(text: str) -> EndedV1 | None:
    """Users can write events, so it only informs them, and one that is unreadable is left out."""
    try:
        return EndedV1.model_validate_json(text)
    except ValidationError:
        return None

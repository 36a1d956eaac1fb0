"""The pod condition that remembers a pod's job. Users cannot write a pod's status.

This is a stored format: every later release must read version 1.
"""

from typing import Literal

from pydantic import BaseModel, ConfigDict, ValidationError
from pydantic.alias_generators import to_camel

from bridge.model.job import Placeholder, Seat, Stage


class _Record(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, validate_by_name=True)

    version: Literal[1]
    job_id: int
    nonce: str
    sluid: str = ""
    end_time: int | None = None
    stage: Stage
    gang: str = ""
    seat: Seat | None = None


_FIELDS = [name for name in _Record.model_fields if name != "version"]


def write(placeholder: Placeholder) -> str:
    record = _Record(version=1, **{name: getattr(placeholder, name) for name in _FIELDS})
    return record.model_dump_json(by_alias=True, exclude_defaults=True)


def read(message: str) -> Placeholder | None:
    try:
        record = _Record.model_validate_json(message)
    except ValidationError:
        return None
    return Placeholder(**{name: getattr(record, name) for name in _FIELDS})

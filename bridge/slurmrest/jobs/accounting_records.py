"""Reads slurmdbd's job records one at a time, since a day's may be larger than our memory."""

import asyncio
from collections.abc import Callable, Mapping
from urllib.parse import quote, urlencode

import httpx
from pydantic import AliasPath, BaseModel, Field, ValidationError

from bridge.slurmrest.api import decode_errors, replies, wire
from bridge.slurmrest.api.connection import Connection

# Each shrink and each requeue of a job begins another record, which Slurm calls a duplicate.
_FLAGS = dict.fromkeys(("skip_steps", "show_duplicates", "disable_truncate_usage_time"), "true")


class Tres(BaseModel):
    type: str
    name: str = ""
    count: int = 0


class Record(BaseModel):
    """Times are Unix times, and 0 until they have come."""

    job_id: int
    sluid: str = ""  # of this record; from v0.0.45
    het_job_id: int = Field(0, validation_alias=AliasPath("het", "job_id"))
    het_job_offset: wire.Number = Field(
        wire.Number(), validation_alias=AliasPath("het", "job_offset")
    )
    name: str = ""
    user: str = ""
    account: str = ""
    qos: str = ""
    partition: str = ""
    nodes: str = ""
    state: tuple[str, ...] = Field((), validation_alias=AliasPath("state", "current"))
    comment: str = Field("", validation_alias=AliasPath("comment", "job"))
    admin_comment: str = Field("", validation_alias=AliasPath("comment", "administrator"))
    submitted: int = Field(0, validation_alias=AliasPath("time", "submission"))
    start: int = Field(0, validation_alias=AliasPath("time", "start"))
    end: int = Field(0, validation_alias=AliasPath("time", "end"))
    allocated: tuple[Tres, ...] = Field((), validation_alias=AliasPath("tres", "allocated"))

    @property
    def leader(self) -> int:
        """The id that stands for all components of a heterogeneous job."""
        return self.het_job_id or self.job_id


async def read(
    slurm: Connection, query: Mapping[str, object], take: Callable[[Record], None], seconds: float
) -> None:
    """It may fail after some records. With no slurmdbd it raises NoRouteError."""

    async def each_record(response: httpx.Response) -> None:
        splitter = replies.JobSplitter()

        def feed(piece: str, *, last: bool = False) -> None:
            for raw in splitter.feed(piece, last=last):
                try:
                    record = Record.model_validate(raw)
                except ValidationError as error:
                    decode_errors.report("job", decode_errors.name_of(raw), error)
                else:
                    take(record)

        async for piece in response.aiter_text():
            feed(piece)
            await asyncio.sleep(0)
        feed("", last=True)
        replies.decode(response.status_code, splitter.rest, wire.AccountingJobs)

    # slurmrestd takes no comma list, so a key is given once for each value.
    route = f"jobs/?{urlencode({**query, **_FLAGS}, doseq=True, quote_via=quote)}"
    await slurm.get(route, each_record, service="slurmdb", timeout_factor=seconds / slurm.timeout)

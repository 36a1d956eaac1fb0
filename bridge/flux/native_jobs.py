"""Everyone's jobs as job-list has them, and Flux's NativeJobs."""

import asyncio
import base64
import contextlib
import errno
import os
import pwd
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Mapping
from pathlib import PurePosixPath
from typing import Any, Protocol, TypeVar

import structlog
from pydantic import AliasPath, BaseModel, Field

from bridge.flux import frames, wire
from bridge.flux.connection import Connection, FluxRefusedError, parse
from bridge.flux.eventlog import DEFAULT_QUEUE, end_time, state_of_result
from bridge.flux.sets import read_hosts
from bridge.model.errors import BackendError, UnreadableError
from bridge.model.native_job import JobOutput, NativeJob, Which
from bridge.model.ownership import has_record

log = structlog.get_logger()

M = TypeVar("M", bound=BaseModel)

_PENDING, _RUNNING, _INACTIVE = 1 | 2 | 4 | 8, 16 | 32, 64
_ATTRIBUTES = [
    "userid", "urgency", "state", "result", "name", "cwd", "queue", "bank", "nodelist", "nnodes",
    "ncores", "t_submit", "t_run", "t_inactive", "expiration", "waitstatus", "dependencies",
]  # fmt: skip
_ID_LIMIT = 2**63
_LOOKUPS_AT_ONCE = 64
_TICK, _RETRY_SECONDS = 1.0, 5
_ENDED_SECONDS = 3600  # how far back ended jobs are listed


class Reader(Protocol):
    def __call__(self, topic: str, body: dict[str, object], model: type[M], /) -> Awaitable[M]: ...


class _Job(BaseModel):
    id: int
    userid: int | None = None
    urgency: int | None = None
    state: int = 0
    result: int = 0
    name: str = ""
    cwd: str = ""
    queue: str = DEFAULT_QUEUE
    bank: str = ""
    nodelist: str = ""
    nnodes: int = 0
    ncores: int = 0
    t_submit: float = 0
    t_run: float = 0
    t_inactive: float = 0
    expiration: float = 0
    waitstatus: int | None = None
    dependencies: list[str] = []

    @property
    def reason(self) -> str:
        if not self.state & _PENDING:
            return ""
        held = "JobHeldUser" if self.urgency == 0 else ""
        return held or ("Dependency" if self.dependencies else "Resources")


class _OneJob(BaseModel):
    job: _Job


class _Jobs(BaseModel):
    jobs: list[_Job]


class _Resource(BaseModel):
    type: str
    count: int | Mapping[str, Any] | str = 1  # the last two are ranges
    children: list["_Resource"] = Field([], alias="with")

    @property
    def gpus(self) -> int:
        least = self.count.get("min") if isinstance(self.count, Mapping) else self.count
        each = 1 if self.type == "gpu" else sum(child.gpus for child in self.children)
        return each * (least if isinstance(least, int) else 1)


class _Jobspec(wire.Jobspec):
    resources: list[_Resource] = Field([])

    @property
    def for_pods(self) -> bool:
        return isinstance(self.record, str) and has_record(self.record)


class _Stored(BaseModel):
    jobspec: str = ""
    output: str = Field("", alias="guest.output")


class _Entry(BaseModel):
    id: int
    record: object = Field(
        None, validation_alias=AliasPath("jobspec", "attributes", "user", "slurm-bridge")
    )
    events: list[wire.Event]


def user_name(user: int | None) -> str:
    try:
        return "" if user is None else pwd.getpwuid(user).pw_name
    except KeyError:
        return str(user)


async def _about(
    read: Reader, topic: str, model: type[M], absent: Collection[int], **body: object
) -> M | None:
    try:
        return await read(topic, body, model)
    except FluxRefusedError as error:
        if error.errno not in absent:
            raise
        return None


async def _listed(read: Reader, job_id: int) -> _Job | None:
    if job_id >= _ID_LIMIT:
        return None
    topic, absent = "job-list.list-id", (errno.ENOENT,)
    found = await _about(read, topic, _OneJob, absent, id=job_id, attrs=_ATTRIBUTES)
    return found.job if found else None


async def _stored(read: Reader, job_id: int, key: str, *absent: int) -> _Stored:
    body = {"id": job_id, "keys": [key], "flags": 0}
    found = await _about(read, "job-info.lookup", _Stored, (errno.ENOENT, *absent), **body)
    return found or _Stored()


async def _jobspec(read: Reader, job_id: int) -> _Jobspec | None:
    """None if this user may not read it, or if its user has written nonsense."""
    with contextlib.suppress(ValueError, UnreadableError):
        text = (await _stored(read, job_id, "jobspec", errno.EPERM)).jobspec
        return _Jobspec.model_validate_json(frames.shallow(text.encode()))
    return None


def _is_for_pods(job: _Job, jobspec: _Jobspec | None) -> bool:
    """A guest cannot read a placeholder's record, and knows it only by its directory."""
    return jobspec.for_pods if jobspec else job.cwd == "/"


async def _described(read: Reader, job: _Job, cluster: str) -> NativeJob:
    """job-list counts no GPUs, so those come from the jobspec."""
    jobspec, live = await _jobspec(read, job.id), job.state != _INACTIVE
    state = "PENDING" if job.state & _PENDING else "RUNNING"
    status, hosts = None if live else job.waitstatus, list[str]()
    with contextlib.suppress(ValueError):
        hosts = read_hosts([job.nodelist]) if job.state & _RUNNING else []
    return NativeJob(
        cluster=cluster,
        backend="flux",
        id=job.id,
        name=job.name,
        user=user_name(job.userid),
        uid=job.userid,
        account=job.bank,
        partition=job.queue,
        state=state if live else state_of_result(job.result),
        live=live,
        reason=job.reason,
        nodes=job.nodelist,
        node_count=job.nnodes,
        cpus=job.ncores,
        gpus=sum(each.gpus for each in jobspec.resources) if jobspec else 0,
        submit_time=int(job.t_submit) or None,
        start_time=int(job.t_run) or None,
        end_time=end_time(job.t_inactive or job.expiration),
        exit_code=None if status is None else os.WEXITSTATUS(status),
        signal=os.WTERMSIG(status) if status and os.WIFSIGNALED(status) else None,
        hosts=frozenset(hosts),
        for_pods=_is_for_pods(job, jobspec),
    )


async def _list(read: Reader, states: str, attributes: list[str]) -> list[_Job]:
    body: dict[str, object] = {"max_entries": 0, "attrs": attributes}
    body |= {"constraint": {"states": [states]}, "since": time.time() - _ENDED_SECONDS}
    return (await read("job-list.list", body, _Jobs)).jobs


async def all_jobs(read: Reader, cluster: str, which: Which) -> list[NativeJob]:
    kinds = {"running": ["running"], "live": ["active"], "all": ["active", "inactive"]}[which]
    listed = [*{j.id: j for each in kinds for j in await _list(read, each, _ATTRIBUTES)}.values()]
    found = list[NativeJob]()
    for at in range(0, len(listed), _LOOKUPS_AT_ONCE):
        some = listed[at : at + _LOOKUPS_AT_ONCE]
        found += await asyncio.gather(*(_described(read, job, cluster) for job in some))
    return found


async def native_output(read: Reader, job_id: int) -> JobOutput | None:
    """The job's shell logs the output itself (RFC 24), or the file to which it sends it."""
    job = await _listed(read, job_id)
    if job is None or _is_for_pods(job, await _jobspec(read, job_id)):
        return None
    live, paths, data = job.state != _INACTIVE, dict[str, str](), list[bytes]()
    if not job.t_run:
        return JobOutput(live, started=False)
    try:
        node = next(iter(read_hosts([job.nodelist])), "")
        for line in filter(None, (await _stored(read, job_id, "guest.output")).output.split("\n")):
            match wire.Event.model_validate_json(line):
                case wire.Event(name="redirect", context={"stream": stream, "path": str(path)}):
                    paths.setdefault(str(stream), str(PurePosixPath(job.cwd, path)))
                case wire.Event(name="data", context={"data": str(text), "encoding": "base64"}):
                    data.append(base64.b64decode(text))
                case wire.Event(name="data", context={"data": str(text)}):
                    data.append(text.encode())
    except ValueError:
        raise UnreadableError("the job's output log is not as expected") from None
    path, errors = paths.get("stdout", ""), paths.get("stderr", "")
    stored = None if path else b"".join(data)
    return JobOutput(live, True, path, node, errors if errors != path else "", stored)


class FluxNativeJobs:
    """It has a connection of its own, since a call that times out closes the connection."""

    reports_every_change = True
    read_gap = 0.0

    def __init__(self, flux: Connection, cluster: str) -> None:
        self._flux, self._cluster = flux, cluster
        self._changed: set[int] = set()
        self._ours: set[int] = set()
        self._live: set[int] = set()  # when last read, so that an outage hides no end

    def _on_entry(self, message: frames.Message) -> None:
        with contextlib.suppress(UnreadableError):
            entry = parse(message, _Entry)
            if isinstance(entry.record, str) and has_record(entry.record):
                self._ours.add(entry.id)
            if entry.id >= 0 and entry.id not in self._ours:
                self._changed.add(entry.id)
            elif any(event.name == "clean" for event in entry.events):
                self._ours.discard(entry.id)

    async def _follow(self, report: Callable[[set[int]], None]) -> None:
        self._ours.clear()
        self._flux.follow("job-manager.events-journal", {"full": False}, self._on_entry)
        await self._flux.read("job-manager.ping", {}, wire.Empty)  # it answers after the backlog
        ended = await _list(self._flux.read, "inactive", ["state"])
        report(self._live | self._changed | {job.id for job in ended})
        broken = asyncio.ensure_future(self._flux.wait_until_broken())
        earlier, self._changed = set[int](), set()
        try:
            while not (await asyncio.wait([broken], timeout=_TICK))[0]:
                # job-list follows the same journal, and may lag. So each job is read twice.
                if ids := earlier | self._changed:
                    report(ids)
                earlier, self._changed = self._changed, set()
        finally:
            broken.cancel()

    async def _stay_connected(self, report: Callable[[set[int]], None]) -> None:
        while True:
            try:
                async with self._flux.opened():
                    await self._follow(report)
            except BackendError as error:
                log.debug("the mirror cannot follow Flux", error=str(error))
            await asyncio.sleep(_RETRY_SECONDS)

    async def changes(self) -> AsyncIterator[Collection[int]]:
        batches = asyncio.Queue[set[int]]()
        following = asyncio.create_task(self._stay_connected(batches.put_nowait))
        following.add_done_callback(lambda _: batches.put_nowait(set()))
        try:
            while not following.done():
                yield sorted(await batches.get())
            following.result()
        finally:
            following.cancel()

    async def find_edits(self) -> Collection[int]:
        return ()

    async def read(self, job_id: int) -> tuple[int, NativeJob | None]:
        listed = await _listed(self._flux.read, job_id)
        job = await _described(self._flux.read, listed, self._cluster) if listed else None
        (self._live.add if job and job.live else self._live.discard)(job_id)
        return job_id, None if job and job.for_pods else job

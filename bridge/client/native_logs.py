"""Prints the output of a native job. The bridge's server has no part in it."""

import asyncio
import contextlib
import io
import os
import re
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import BinaryIO

from bridge.client import output_file
from bridge.client.access import Access
from bridge.client.job_ids import JobId, parse_job_id
from bridge.client.native_jobs import has_every_backend, mirrored_anywhere
from bridge.client.terms import job_name, job_title, terms_of
from bridge.formats.slurm_jobs import object_name
from bridge.model.command_queries import CommandQueries
from bridge.model.errors import BridgeError, InputError
from bridge.model.native_job import JobOutput, NativeJob
from bridge.model.text import quoted

_TASK = re.compile(r"(.*[0-9])_([0-9]{1,9})")
_READ_SECONDS, _ASK_SECONDS = 0.25, 2
_APPEAR_SECONDS = 10  # a file system that is shared can take a while to show a new file


@dataclass(frozen=True)
class NativeId:
    job: JobId
    task: int | None


def parse_native_id(text: str) -> NativeId | None:
    """A job's id, or that of an array's task, such as 66_1."""
    match = _TASK.fullmatch(text.strip())
    job = parse_job_id(match[1] if match else text)
    return NativeId(job, int(match[2]) if match else None) if job else None


@dataclass(frozen=True)
class _Found:
    cluster: str
    backend: str
    output: JobOutput
    problem: str = ""  # why the mirror cannot tell where the output is
    is_mirrored: bool = False


def _from_mirror(job: NativeJob) -> _Found:
    output = JobOutput(job.live, job.start_time is not None, job.output, job.output_node)
    needs = terms_of(job.backend).needs
    problem = f"Its output can be found only with {needs}." if job.tasks or job.backend else ""
    return _Found(job.cluster, job.backend, output, problem, is_mirrored=True)


@dataclass(frozen=True, kw_only=True)
class NativeLogs:
    access: Access
    wanted: NativeId
    follow: bool
    tail: int | None
    on_line: Callable[[bytes], None]
    on_note: Callable[[str], None]

    async def _in_mirror(self, cluster: str | None) -> list[_Found]:
        access, job_id = self.access, self.wanted.job
        name = "" if cluster is None else object_name(cluster, job_id.number)
        jobs = await mirrored_anywhere(access, access.namespace, name)
        return [_from_mirror(j) for j in jobs if j.id == job_id.number and job_id.suits(j.backend)]

    async def _look_up(self, cluster: str | None) -> list[_Found]:
        job_id, task = self.wanted.job, self.wanted.task

        async def ask(own: Access, queries: CommandQueries) -> _Found | None:
            if cluster not in (None, own.cluster) or not job_id.suits(own.backend):
                return None
            output = await queries.native_output(job_id.number, task)
            return _Found(own.cluster, own.backend, output) if output else None

        found = [*filter(None, (await self.access.ask(ask)).values())]
        if not has_every_backend(self.access):
            with contextlib.suppress(BridgeError):  # the caller reports that there is no such job
                found += await self._in_mirror(cluster)
        return found

    async def show(self) -> bool:
        """Returns False if the caller can see no such native job."""
        number = self.wanted.job.number
        if not (found := await self._look_up(self.wanted.job.cluster)):
            if self.wanted.task is None:
                return False
            raise BridgeError(
                f"No array {self.wanted.job} is to be found. "
                f"An array's task needs {self.access.terms.needs}."
            )
        if len(found) > 1:
            names = " or ".join(job_name(each.cluster, number, each.backend) for each in found)
            raise InputError(f"Several clusters have a job {self.wanted.job}. Write {names}.")
        await self._show(found[0])
        return True

    def _title(self, found: _Found) -> str:
        task = "" if self.wanted.task is None else f"_{self.wanted.task}"
        return job_title(found.cluster, self.wanted.job.number, found.backend) + task

    async def _again(self, found: _Found) -> JobOutput:
        """A job that has been forgotten has ended. An error is raised, since it proves no end."""
        look_up = self._in_mirror if found.is_mirrored else self._look_up
        for each in await look_up(found.cluster):
            return each.output
        own = self.access.clusters.get(found.cluster)
        if not found.is_mirrored and own and own.outage:
            raise BridgeError(f"Cannot follow {self._title(found)}: {own.outage}.")
        return JobOutput(False, found.output.started)

    async def _show(self, found: _Found) -> None:
        title, output = self._title(found), found.output
        if found.problem:
            raise BridgeError(f"{title} is a native job. {found.problem}")
        if self.follow and output.live and not output.started:
            self.on_note(f"Waiting for {title} to start.")
        while self.follow and output.live and not (output.started and output.stored != b""):
            await asyncio.sleep(_ASK_SECONDS)
            output = await self._again(found)
        if not output.started:
            raise BridgeError(f"{title} has no output, since it has not started.")
        if output.error_path:
            self.on_note(f"Its standard error goes to {quoted(output.error_path, 4096)}.")
        if output.stored is not None:
            await self._print_stored(found, output)
        elif output.path:
            with await self._open(title, output) as file:
                await self._print_file(found, output, file)
        else:
            raise BridgeError(f"{title} is not a batch job, and so has no output file.")

    async def _open(self, title: str, output: JobOutput) -> BinaryIO:
        deadline = time.monotonic() + _APPEAR_SECONDS * (self.follow and output.live)
        while True:
            try:
                return output_file.open_regular(output.path)
            except OSError as error:
                if not isinstance(error, FileNotFoundError) or time.monotonic() >= deadline:
                    raise BridgeError(
                        f"{title} writes its output to {quoted(output.path, 4096)} on the node "
                        f"{output.node}, and it cannot be read here: {error.strerror}."
                    ) from None
            await asyncio.sleep(_READ_SECONDS)

    def _print(self, file: BinaryIO, output: JobOutput) -> None:
        for line in output_file.new_lines(file, whole=self.follow and output.live):
            self.on_line(line)

    async def _print_file(self, found: _Found, output: JobOutput, file: BinaryIO) -> None:
        asked_at = time.monotonic()
        try:
            if self.tail is not None:
                output_file.seek_tail(file, self.tail)
            self._print(file, output)
            while self.follow and output.live:
                await asyncio.sleep(_READ_SECONDS)
                if time.monotonic() - asked_at > _ASK_SECONDS:
                    output, asked_at = await self._again(found), time.monotonic()
                if os.fstat(file.fileno()).st_size < file.tell():  # as when the job is requeued
                    self.on_note("The file has been truncated.")
                    file.seek(0)
                self._print(file, output)
        except OSError as error:
            title = self._title(found)
            raise BridgeError(f"Cannot read the output of {title}: {error.strerror}.") from None

    async def _print_stored(self, found: _Found, output: JobOutput) -> None:
        """Flux keeps the output itself, unless the job names a file."""
        file = io.BytesIO(output.stored or b"")
        if self.tail is not None:
            output_file.seek_tail(file, self.tail)
        self._print(file, output)
        while self.follow and output.live:
            await asyncio.sleep(_ASK_SECONDS)
            output, at = await self._again(found), file.tell()
            (file := io.BytesIO(output.stored or b"")).seek(at)
            self._print(file, output)

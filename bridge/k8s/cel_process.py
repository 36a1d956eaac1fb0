"""Has CEL selectors evaluated in another process, so that none can stall or crash this one."""

import asyncio
import json
import os
import signal
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from bridge.model.devices import Selection, Selectors

SECONDS, SECONDS_A_DEVICE = 0.5, 0.0005  # of CPU time, for one list of selectors
MEMORY_MIB = 256
_BATCH_SECONDS = 600  # for a process that is stuck, and so uses no CPU time
_FROM_OUTSIDE = (signal.SIGKILL, signal.SIGTERM, signal.SIGINT, signal.SIGHUP)

Task = tuple[Selectors, int]  # for so many of the devices, from the first
Results = Sequence[bool | str] | str  # for each device, or why there are none


class EvaluatorError(Exception):
    """The process failed, and no selector is to blame."""


def _seconds(devices: int) -> float:
    return SECONDS + SECONDS_A_DEVICE * devices


async def _run(tasks: Sequence[Task], devices: Sequence[str]) -> list[Results]:
    """The results of at least the first task. A later one that fails is left for a new process."""
    batch = {
        "devices": devices[: max(count for _, count in tasks)],
        "tasks": [(selectors, count, _seconds(count)) for selectors, count in tasks],
        "bytes": MEMORY_MIB * 2**20,
    }
    pipe, env = asyncio.subprocess.PIPE, {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-P", "-m", "bridge.k8s.cel", stdin=pipe, stdout=pipe, stderr=pipe, env=env
    )
    try:
        async with asyncio.timeout(_BATCH_SECONDS):
            output, errors = await process.communicate(json.dumps(batch).encode())
    finally:
        if process.returncode is None:
            process.kill()
        status = await process.wait()
    lines = output.split(b"\n")[:-1]
    if not lines or -status in _FROM_OUTSIDE:
        last_words = errors.decode(errors="replace").strip().rpartition("\n")[2]
        raise EvaluatorError(last_words or f"it ended with the status {status}")
    if results := [json.loads(line) for line in lines[1:]]:
        return results
    if status == -signal.SIGPROF:
        return [f"it takes more than {_seconds(tasks[0][1]):.1f} seconds of CPU time"]
    return [f"it needs more than {MEMORY_MIB} MiB of memory, or crashes the evaluator"]


def _extended(known: Selection, devices: Sequence[str], results: Results) -> Selection:
    if isinstance(results, str):  # it keeps its matches, so that no node loses a device by this
        return replace(known, failure=results)
    pairs = [*zip(devices, results, strict=False)]
    matches = {device for device, result in pairs if result is True}
    errors = {device: sys.intern(result) for device, result in pairs if isinstance(result, str)}
    if not (matches or errors):
        return known
    return Selection(known.matches | matches, {**known.errors, **errors})


class Evaluator:
    """Evaluates each list of selectors once for each kind of device."""

    def __init__(self) -> None:
        self._selections: Mapping[Selectors, Selection] = {}
        self._devices: frozenset[str] = frozenset()  # those that all of the selections cover

    async def select(
        self, wanted: Iterable[Selectors], devices: frozenset[str]
    ) -> Mapping[Selectors, Selection]:
        """Takes the devices' `properties`, and forgets all else. Raises EvaluatorError."""
        known, new = self._selections, devices - self._devices
        ordered = [*new, *(devices - new)]
        found = {each: known.get(each) or Selection() for each in wanted}
        tasks = [
            (each, count)
            for each, selection in found.items()
            if (count := len(new if each in known else devices)) and not selection.failure
        ]
        while tasks:
            try:
                done = await _run(tasks, ordered)
            except OSError as error:  # a timeout is one too
                raise EvaluatorError(str(error) or "it does not answer") from None
            for (selectors, _), results in zip(tasks, done, strict=False):
                found[selectors] = _extended(found[selectors], ordered, results)
                await asyncio.sleep(0)
            del tasks[: len(done)]
        self._selections, self._devices = found, devices
        return found

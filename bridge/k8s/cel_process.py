"""Has CEL selectors evaluated in another process, so that none can stall or crash this one."""

import asyncio
import json
import os
import signal
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from bridge.model.devices import Selection, Selectors

SECONDS, SECONDS_A_DEVICE = 0.5, 0.001  # of CPU time, for one list of selectors
MEMORY_MIB = 256
CLASSES = ""  # in place of a namespace. The admin's selectors are all evaluated in every round.
_TURN_SECONDS, _TURN_LISTS = 0.5, 256  # then a namespace's other lists wait for the next round
_BATCH_SECONDS = 600  # for a process that is stuck, and so uses no CPU time
_FROM_OUTSIDE = (signal.SIGKILL, signal.SIGTERM, signal.SIGINT, signal.SIGHUP)

Results = Sequence[bool | str] | str  # for each device, or why there are none


@dataclass(frozen=True, slots=True)
class _Task:
    selectors: Selectors
    namespace: str
    devices: tuple[str, ...]

    @property
    def seconds(self) -> float:
        return SECONDS + SECONDS_A_DEVICE * len(self.devices)


class EvaluatorError(Exception):
    """The process failed, and no selector is to blame."""


def _batch(tasks: Sequence[_Task]) -> bytes:
    lists = {id(task.devices): task.devices for task in tasks}  # most tasks share one
    devices = {each: at for at, each in enumerate(set[str]().union(*lists.values()))}
    batch = {
        "devices": [*devices],
        "indexes": {key: [devices[device] for device in each] for key, each in lists.items()},
        "tasks": [(t.selectors, t.namespace, str(id(t.devices)), t.seconds) for t in tasks],
        "turn": _TURN_SECONDS,
        "bytes": MEMORY_MIB * 2**20,
    }
    return json.dumps(batch).encode()


async def _run(tasks: Sequence[_Task]) -> tuple[list[Results | None], bool]:
    """The results of at least the first task, and whether the last of them ended the process."""
    pipe, env = asyncio.subprocess.PIPE, {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-P", "-m", "bridge.k8s.cel", stdin=pipe, stdout=pipe, stderr=pipe, env=env
    )
    try:
        async with asyncio.timeout(_BATCH_SECONDS):
            output, errors = await process.communicate(_batch(tasks))
    finally:
        if process.returncode is None:
            process.kill()
        status = await process.wait()
    lines = output.split(b"\n")[:-1]
    if not lines or -status in _FROM_OUTSIDE:
        last_words = errors.decode(errors="replace").strip().rpartition("\n")[2]
        raise EvaluatorError(last_words or f"it ended with the status {status}")
    results = [json.loads(line) for line in lines[1:]]
    if status == -signal.SIGPROF:
        seconds = tasks[len(results)].seconds
        return [*results, f"it takes more than {seconds:.1f} seconds of CPU time"], True
    if results:  # an earlier task may have kept memory, so a later one gets a new process
        return results, False
    return [f"it needs more than {MEMORY_MIB} MiB of memory, or crashes the evaluator"], True


def _extended(known: Selection, devices: Iterable[str], results: Results) -> Selection:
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
        self._selections: dict[Selectors, Selection] = {}
        self._covered: dict[Selectors, frozenset[str]] = {}  # the devices that each has seen

    async def select(
        self, wanted: Mapping[str, Iterable[Selectors]], devices: frozenset[str]
    ) -> Mapping[Selectors, Selection]:
        """One round. It leaves out the lists that must wait for another. Raises EvaluatorError.

        It takes the lists by namespace and the devices' `properties`, and forgets all else.
        """
        lists = {namespace: dict.fromkeys(each) for namespace, each in wanted.items()}
        every = [selectors for each in lists.values() for selectors in each]
        found = self._selections = {s: self._selections.get(s) or Selection() for s in every}
        covered = self._covered = {s: self._covered.get(s, frozenset()) for s in every}
        # Equal sets are kept as one object, which compares at no cost.
        devices = next((each for each in {*covered.values()} if each == devices), devices)
        unseen = {seen: (*(devices - seen),) for seen in {*covered.values(), devices}}

        def is_due(selectors: Selectors) -> bool:
            return bool(unseen[covered[selectors]]) and not found[selectors].failure

        tasks: list[_Task] = []
        for namespace, each in lists.items():
            due = [_Task(s, namespace, unseen[covered[s]]) for s in each if is_due(s)]
            due.sort(key=lambda task: -len(task.devices))  # those that have waited longest
            tasks += due if namespace == CLASSES else due[:_TURN_LISTS]
        while tasks:
            try:
                done, crashed = await _run(tasks)
            except OSError as error:  # a timeout is one too
                raise EvaluatorError(str(error) or "it does not answer") from None
            for task, results in zip(tasks, done, strict=False):
                if results is not None:
                    found[task.selectors] = _extended(found[task.selectors], task.devices, results)
                    covered[task.selectors] = devices
                    await asyncio.sleep(0)
            last = tasks[len(done) - 1].namespace
            tasks = [task for task in tasks[len(done) :] if is_due(task.selectors)]
            if crashed and last != CLASSES:
                tasks = [task for task in tasks if task.namespace != last]
        return {selectors: each for selectors, each in found.items() if not is_due(selectors)}

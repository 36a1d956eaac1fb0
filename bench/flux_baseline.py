"""A baseline: only the Flux calls that pods need, with no Kubernetes and no scheduling."""

import base64
import contextlib
import json
import os
import socket
import struct
import time
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from lab.shell import LabError

_AT_ONCE = 64
_JOURNAL, _SUBMIT = 1, 2  # match tags; each start has one of its own, after these
_END_OF_BACKLOG = -1
_ANY, _LONG = 0xFFFFFFFF, 255
_SLOT = {"type": "slot", "count": 1, "label": "task", "with": [{"type": "core", "count": 1}]}
_JOBSPEC = {
    "version": 1,
    "resources": [_SLOT],
    "tasks": [{"command": ["true"], "slot": "task", "count": {"per_slot": 1}}],
    "attributes": {
        "system": {"duration": 0, "exec": {"test": {"override": 1, "run_duration": "1d"}}}
    },
}


def _request(topic: str, body: object, tag: int) -> bytes:
    """A message of RFC 3."""
    flags = 0x4B if tag == _JOURNAL else 0x0B
    header = struct.pack("!BBBBIIII", 0x8E, 1, 1, flags, _ANY, 0, _ANY, tag)
    parts = (b"", f"{topic}\0".encode(), f"{json.dumps(body)}\0".encode(), header)
    data = b"".join(struct.pack("!BI", _LONG, len(each)) + each for each in parts)
    return struct.pack("=I", 0xFFEE0012) + struct.pack("!I", len(data)) + data


def _response(stream: BinaryIO) -> tuple[int, int, bytes]:
    """The errno, the match tag and the payload, if there is one."""
    data, parts = stream.read(int.from_bytes(stream.read(8)[4:])), []
    while data:
        size, at = (int.from_bytes(data[1:5]), 5) if data[0] == _LONG else (data[0], 1)
        parts.append(data[at : at + size])
        data = data[at + size :]
    errno, tag = struct.unpack("!II", parts[-1][-8:])
    return errno, tag, parts[-2].rstrip(b"\0")


def _submit() -> bytes:
    texts = (f"version\0i1\0userid\0i{os.getuid()}\0mechanism\0snone\0", json.dumps(_JOBSPEC))
    signed = ".".join((*(base64.b64encode(each.encode()).decode() for each in texts), "none"))
    return _request("job-ingest.submit", {"J": signed, "urgency": 16, "flags": 0}, _SUBMIT)


@contextlib.contextmanager
def following(path: Path) -> Iterator[tuple[socket.socket, BinaryIO]]:
    with socket.socket(socket.AF_UNIX) as broker, broker.makefile("rb") as stream:
        broker.settimeout(60)
        broker.connect(str(path))
        stream.read(1)
        broker.sendall(_request("job-manager.events-journal", {"full": False}, _JOURNAL))
        while json.loads(_response(stream)[2])["id"] != _END_OF_BACKLOG:
            pass
        yield broker, stream


def allocate(broker: socket.socket, stream: BinaryIO) -> str:
    """Submits a job, and returns its node."""
    broker.sendall(_submit())
    while b'"R":' not in (payload := _response(stream)[2]):
        pass
    return str(json.loads(payload)["R"]["execution"]["nodelist"][0])


def allocation_times(path: Path, count: int) -> list[float]:
    """Seconds from each submit to its allocation, one job at a time."""
    samples = []
    with following(path) as (broker, stream):
        for _ in range(count):
            time.sleep(0.2)
            began = time.monotonic()
            allocate(broker, stream)
            samples.append(time.monotonic() - began)
    return samples


def rate(path: Path, count: int) -> float:
    """Jobs a second. Submit each, hear of its allocation from the journal, and start it."""
    submit, starts = _submit(), dict[int, bytes]()  # by match tag
    with following(path) as (broker, stream):
        began, started = time.monotonic(), 0
        broker.sendall(submit * min(count, _AT_ONCE))
        while started < count:
            errno, tag, payload = _response(stream)
            if tag in starts and errno:  # the executor hears of a job a moment after we do
                time.sleep(0.001)
                broker.sendall(starts[tag])
            elif tag in starts:
                started += 1
                broker.sendall(submit * (started + _AT_ONCE <= count))
            elif errno:
                raise LabError(f"Flux refuses a call: {payload.decode()}")
            elif tag == _JOURNAL and "R" in (entry := json.loads(payload)):
                body, tag = {"jobid": entry["id"], "event": "start"}, _SUBMIT + 1 + len(starts)
                starts[tag] = _request("job-exec.override", body, tag)
                broker.sendall(starts[tag])
        return count / (time.monotonic() - began)

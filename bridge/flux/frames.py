"""Flux's messages as bytes on a local socket (RFC 3). Raises FrameError on anything else."""

import re
import struct
from dataclasses import dataclass

MAX_BYTES = 64 * 2**20  # of one message; the R of 100,000 nodes is a few megabytes
PREFIX_BYTES = 8
MAX_DEPTH = 150  # of JSON. Flux lets a user nest 2,048 levels, and pydantic reads 200

REQUEST, RESPONSE = 1, 2
ANY = 0xFFFFFFFF  # as a node, the nearest that has the service; as a user, the one who connected
OWNER_ROLE = 1

_MAGIC = struct.pack("=I", 0xFFEE0012)  # in the host's byte order, unlike all else
_LENGTH = struct.Struct("!I")
_HEADER = struct.Struct("!BBBBIIII")
HEADER_BYTES = 1 + _HEADER.size  # as the last part of a message
_HEADER_MAGIC, _VERSION = 0x8E, 1
_TOPIC, _PAYLOAD, _ROUTE, _STREAMING = 0x01, 0x02, 0x08, 0x40
_LONG = 255  # in place of a part's length, when four bytes of length follow
_STRING_OR_BRACKET = re.compile(rb'"(?:[^"\\]++|\\.)*+"?|[\[\]{}]')


class FrameError(ValueError):
    pass


class TooLargeError(FrameError):
    def __init__(self, length: int) -> None:
        super().__init__(f"a message is over {MAX_BYTES // 2**20} MiB")
        self.before_header = length - HEADER_BYTES


@dataclass(frozen=True, slots=True, kw_only=True)
class Message:
    kind: int
    topic: str
    payload: bytes = b""  # JSON, or the sentence of an error
    tag: int = 0  # a response has its request's
    code: int = ANY  # a request's node, or a response's errno
    user: int = ANY
    role: int = 0
    streaming: bool = False


def _part(data: bytes) -> bytes:
    size = bytes([len(data)]) if len(data) < _LONG else bytes([_LONG]) + _LENGTH.pack(len(data))
    return size + data


def encode(message: Message) -> bytes:
    flags = _ROUTE | _TOPIC | _PAYLOAD * bool(message.payload) | _STREAMING * message.streaming
    header = _HEADER.pack(
        _HEADER_MAGIC, _VERSION, message.kind, flags,
        message.user, message.role, message.code, message.tag,
    )  # fmt: skip
    payload = [message.payload + b"\0"] if message.payload else []
    body = b"".join(map(_part, (b"", message.topic.encode() + b"\0", *payload, header)))
    return _MAGIC + _LENGTH.pack(len(body)) + body


def body_length(prefix: bytes) -> int:
    """Of the message that begins with these PREFIX_BYTES."""
    if len(prefix) != PREFIX_BYTES or not prefix.startswith(_MAGIC):
        raise FrameError("it is not a message of Flux")
    if (length := int.from_bytes(prefix[len(_MAGIC) :])) > MAX_BYTES:
        raise TooLargeError(length)
    return length


def _parts(body: bytes) -> list[bytes]:
    parts, at = [], 0
    while at < len(body):
        size, at = body[at], at + 1
        if size == _LONG:
            size, at = int.from_bytes(body[at : at + _LENGTH.size]), at + _LENGTH.size
        if at + size > len(body):
            raise FrameError("a part of a message is cut short")
        parts.append(body[at : at + size])
        at += size
    return parts


def decode(body: bytes) -> Message:
    """The parts are any routes, the topic, the payload and the header."""
    parts = _parts(body)
    if not parts or len(header := parts.pop()) != _HEADER.size:
        raise FrameError("a message has no header")
    magic, version, kind, flags, user, role, code, tag = _HEADER.unpack(header)
    if (magic, version) != (_HEADER_MAGIC, _VERSION):
        raise FrameError("a message is of an unknown version")
    if len(parts) < bool(flags & _PAYLOAD) + bool(flags & _TOPIC):
        raise FrameError("a message lacks a part that its header names")
    payload = parts.pop().removesuffix(b"\0") if flags & _PAYLOAD else b""
    topic = parts.pop().removesuffix(b"\0").decode(errors="replace") if flags & _TOPIC else ""
    return Message(
        kind=kind, topic=topic, payload=payload, tag=tag, code=code, user=user, role=role,
        streaming=bool(flags & _STREAMING),
    )  # fmt: skip


def unreadable(header: bytes) -> Message:
    """In place of a message that is too large: one that its caller gets, and cannot read."""
    return decode(_part(b"a call\0") + _part(b"null\0") + header)


def shallow(json: bytes) -> bytes:
    """With null in place of whatever is nested deeper than MAX_DEPTH."""
    if json.count(b"[") + json.count(b"{") <= MAX_DEPTH:
        return json
    kept, begin, depth = [], 0, 0
    for token in _STRING_OR_BRACKET.finditer(json):
        if token[0] in (b"[", b"{"):
            if depth == MAX_DEPTH:
                kept += [json[begin : token.start()], b"null"]
            depth += 1
        elif token[0] in (b"]", b"}"):
            depth -= 1
            if depth == MAX_DEPTH:
                begin = token.end()
    return b"".join((*kept, json[begin:]))

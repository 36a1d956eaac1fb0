import asyncio
import contextlib
import json
import struct

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bridge.flux import frames, wire
from bridge.flux.connection import next_message, parse
from bridge.flux.frames import FrameError, Message
from bridge.model.errors import UnreadableError

MAGIC = struct.pack("=I", 0xFFEE0012)
words = st.integers(0, 2**32 - 1)
messages = st.builds(
    Message,
    kind=st.sampled_from([frames.REQUEST, frames.RESPONSE]),
    topic=st.text(max_size=20),
    payload=st.binary(max_size=20) | st.integers(250, 258).map(bytes),
    tag=words,
    code=words,
    user=words,
    role=words,
    streaming=st.booleans(),
)


def body(message):
    return frames.encode(message)[frames.PREFIX_BYTES :]


def test_a_request_is_laid_out_as_flux_reads_it():
    message = Message(kind=frames.REQUEST, topic="a.b", payload=b"{}", tag=7, streaming=True)
    header = bytes.fromhex("8e01014b ffffffff 00000000 ffffffff 00000007")
    assert frames.encode(message) == MAGIC + b"\0\0\0\x1f\0\x04a.b\0\x03{}\0\x14" + header


@given(messages)
def test_a_message_comes_back_as_it_was(message):
    assert frames.body_length(frames.encode(message)[: frames.PREFIX_BYTES]) == len(body(message))
    assert frames.decode(body(message)) == message


@given(messages)
def test_routes_are_skipped(message):
    assert frames.decode(b"\x03abc\x02de" + body(message)) == message


@given(st.integers(0, 300), st.data())
def test_a_message_that_is_cut_short_is_refused(size, data):
    whole = body(Message(kind=frames.RESPONSE, topic="a", payload=b"x" * size))
    with pytest.raises(FrameError):
        frames.decode(whole[: data.draw(st.integers(0, len(whole) - 1))])


@given(st.lists(st.binary(max_size=22), max_size=4))
def test_any_parts_raise_nothing_but_a_frame_error(parts):
    with contextlib.suppress(FrameError):
        frames.decode(b"".join(bytes([len(each)]) + each for each in parts))


@given(messages, st.integers(0, 300), st.integers(0, 3), st.binary(max_size=6))
def test_damage_raises_nothing_but_a_frame_error(message, at, dropped, added):
    whole = body(message)
    at %= len(whole)
    with contextlib.suppress(FrameError):
        frames.decode(whole[:at] + added + whole[at + dropped :])


@pytest.mark.parametrize(
    ("header", "why"),
    [("8f010200", "unknown version"), ("8e020200", "unknown version"), ("8e010203", "lacks a")],
)
def test_a_bad_header_is_refused(header, why):
    with pytest.raises(FrameError, match=why):
        frames.decode(b"\x01a\x14" + bytes.fromhex(header) + bytes(16))


@pytest.mark.parametrize("prefix", [b"", MAGIC, b"HTTP/1.1", MAGIC[::-1] + bytes(4)])
def test_another_protocol_is_refused(prefix):
    with pytest.raises(FrameError, match="not a message of Flux"):
        frames.body_length(prefix)


def test_the_size_is_limited_before_the_body_is_read():
    assert frames.body_length(MAGIC + (64 * 2**20).to_bytes(4)) == 64 * 2**20
    with pytest.raises(FrameError, match="over 64 MiB"):
        frames.body_length(MAGIC + (64 * 2**20 + 1).to_bytes(4))


async def test_a_message_that_is_too_large_fails_its_own_call_and_no_other(monkeypatch):
    monkeypatch.setattr(frames, "MAX_BYTES", 100_000)
    reader = asyncio.StreamReader()
    for tag, size in enumerate((300_001, 5)):
        payload = json.dumps({"id": 7, "memo": "x" * size}).encode()
        message = Message(kind=frames.RESPONSE, topic="a.b", payload=payload, tag=tag, code=0)
        reader.feed_data(frames.encode(message))
    reader.feed_eof()
    large, small = await next_message(reader), await next_message(reader)
    assert (large.tag, small.tag, parse(small, wire.Submitted).id) == (0, 1, 7)
    with pytest.raises(UnreadableError):
        parse(large, wire.Submitted)


def nested(value, depth):
    for level in range(depth):
        value = [1, value, '"]'] if level % 2 else {"[{\\": value, "b": 2}
    return value


@given(st.text('[]{}"\\a', max_size=8), st.integers(0, 300))
def test_only_what_is_nested_too_deep_is_dropped(text, depth):
    def pruned(value, room):
        if isinstance(value, list):
            return [pruned(each, room - 1) for each in value] if room else None
        if isinstance(value, dict):
            return {key: pruned(each, room - 1) for key, each in value.items()} if room else None
        return value

    value = [nested(text, depth), text, nested(text, 160)]
    found = frames.shallow(json.dumps(value).encode())
    assert json.loads(found) == pruned(value, frames.MAX_DEPTH)

import asyncio
import contextlib

import httpx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bridge.model.errors import OutcomeUnknownError, RefusedError
from bridge.slurmrest.api import wire
from bridge.slurmrest.api.connection import Connection
from bridge.slurmrest.api.token import Token
from bridge.slurmrest.api.transport import Transport


def reply(body=b"{}", status=b"200 OK", more=b""):
    return b"HTTP/1.1 %s\r\n%sContent-Length: %d\r\n\r\n%s" % (status, more, len(body), body)


@contextlib.asynccontextmanager
async def serving(*replies):
    """Yields a call, and the connections so far. A reply of None closes the connection."""
    queue, opened = list(replies), []

    async def serve(reader, writer):
        opened.append(writer)
        with contextlib.suppress(asyncio.IncompleteReadError, OSError), contextlib.closing(writer):
            while queue and queue[0] and await reader.readuntil(b"\r\n\r\n"):
                writer.write(queue.pop(0))
            del queue[:1]

    async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
        url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        slurm = Connection(url, Token({"SLURM_JWT": "a.b.c"}), timeout=10)
        yield lambda: slurm.call("GET", "ping/", wire.Reply), opened
        await slurm.close()


async def test_a_refusal_counts_though_slurmrestd_sends_a_second_reply_after_it():
    refusal = b'{"errors": [{"error_number": 2000, "error": "Invalid partition"}]}'
    twice = (reply(body, b"422 X", b"Connection: Close\r\n") for body in (refusal, b"Invalid"))
    async with serving(b"".join(twice)) as (call, _):
        with pytest.raises(RefusedError, match="Invalid partition"):
            await call()


async def test_one_connection_carries_plain_and_chunked_replies():
    chunked = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\n{\r\n1\r\n}\r\n0\r\n\r\n"
    async with serving(reply(), chunked, reply()) as (call, opened):
        assert [await call() for _ in range(3)] == [wire.Reply()] * 3
        assert len(opened) == 1


@pytest.mark.parametrize("broken", [reply(b"{} ")[:-1], b"HTTP/1.1 2", b"nonsense\r\n\r\n"])
async def test_a_reply_that_is_cut_short_is_doubt(broken):
    async with serving(broken, None) as (call, _):
        with pytest.raises(OutcomeUnknownError, match="broke"):
            await call()


async def test_a_late_second_reply_is_not_the_next_answer():
    refusal = reply(b'{"errors": [{"error_number": 2017, "error": "Invalid job id"}]}')
    async with serving(reply(), reply()) as (call, opened):
        await call()
        opened[0].write(refusal)
        for _ in range(20):  # turns of the loop, in which it arrives
            await asyncio.sleep(0)

        with contextlib.suppress(OutcomeUnknownError):
            await call()

        assert len(opened) == 2


@pytest.mark.parametrize(
    "whole",
    [b"HTTP/1.0 200 OK\r\n\r\n{}", reply(b"", b"103 Early Hints") + b"HTTP/1.1 200 OK\r\n\r\n{}"],
    ids=["ended by the close", "after an interim one"],
)
async def test_replies_that_only_a_proxy_sends(whole):
    async with serving(whole, None) as (call, _):
        assert await call() == wire.Reply()


async def test_a_head_that_never_ends_is_doubt():
    async with serving(b"HTTP/1.1 200 OK\r\nX: " + b"x" * 2**20, reply()) as (call, _):
        with pytest.raises(OutcomeUnknownError, match="broke"):
            await call()


@contextlib.asynccontextmanager
async def answering(answer):
    """Yields an address, and the heads of its requests. `answer` writes each reply."""
    heads = []

    async def serve(reader, writer):
        with contextlib.suppress(OSError), contextlib.closing(writer):
            heads.append(await reader.readuntil(b"\r\n\r\n"))
            await answer(writer)

    async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
        yield f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}", heads


@given(st.lists(st.binary(min_size=1, max_size=9), max_size=4), st.booleans(), st.integers(1, 30))
def test_a_body_reads_the_same_however_it_is_cut(parts, chunked, size):
    chunks = b"".join(b"%x\r\n%s\r\n" % (len(part), part) for part in (*parts, b""))
    head = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"
    data = (head + chunks if chunked else reply(b"".join(parts))) + reply(b"second")

    async def trickle(writer):
        for at in range(0, len(data), size):
            writer.write(data[at : at + size])
            await writer.drain()
            await asyncio.sleep(0)

    async def fetch():
        async with answering(trickle) as (url, _), Transport(None, None, 10) as transport:
            return (await transport.handle_async_request(httpx.Request("GET", url))).content

    assert asyncio.run(fetch()) == b"".join(parts)


async def test_a_large_reply_comes_no_faster_than_it_is_read():
    body = bytes(range(256)) * 2**16

    async def flood(writer):
        writer.write(reply(body))
        await writer.drain()

    async with answering(flood) as (url, _), Transport(None, None, 10) as transport:
        response, pieces = await transport.handle_async_request(httpx.Request("GET", url)), []
        async for piece in response.aiter_bytes():
            pieces.append(piece)
            for _ in range(20):  # turns of the loop, in which more would arrive
                await asyncio.sleep(0)

    assert b"".join(pieces) == body
    assert max(map(len, pieces)) < 2**20


async def test_an_address_keeps_its_path():
    async def answer(writer):
        writer.write(reply())

    async with answering(answer) as (url, heads):
        slurm = Connection(f"{url}/a b", Token({"SLURM_JWT": "a.b.c"}), version="v0.0.44")
        await slurm.call("GET", "node/", wire.Reply, item="é\r\n")
        await slurm.close()

    assert heads[0].startswith(b"GET /a%20b/slurm/v0.0.44/node/%C3%A9%0D%0A HTTP/1.1\r\n")

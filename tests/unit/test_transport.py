import asyncio
import contextlib

import pytest

from bridge.model.errors import OutcomeUnknownError, RefusedError
from bridge.slurmrest import wire
from bridge.slurmrest.connection import Connection
from bridge.slurmrest.token import Token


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

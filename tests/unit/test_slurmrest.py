"""Replies that the e2e tests cannot draw from a healthy Slurm."""

import asyncio
import contextlib
import json

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from bridge.model.errors import ConfigError, NotSentError, OutcomeUnknownError, RefusedError
from bridge.model.job import Phase
from bridge.model.ownership import Owner
from bridge.slurmrest.api import wire
from bridge.slurmrest.api.connection import Connection
from bridge.slurmrest.api.token import Token
from bridge.slurmrest.backend import SlurmBackend
from bridge.slurmrest.gres import count_gpus
from bridge.slurmrest.jobs import job_mapping
from bridge.slurmrest.tracking.tracker import Tracker
from tests.contract.waiting import eventually
from tests.unit.samples import job

JWT = "aaa.bbb.c-_"
OWNER = Owner("i", "c")


def error(status, number):
    return status, {"jobs": [], "errors": [{"error_number": number, "error": "Words"}]}


def listing(state="RUNNING", comment=None, sluid="s1"):
    comment = OWNER.write(job().meta) if comment is None else comment
    found = {
        "job_id": 7,
        "job_state": [state],
        "admin_comment": comment,
        "step_id": {"sluid": sluid},
    }
    return 200, {"jobs": [found]}


@pytest.fixture
async def scripted():
    """A connection, the replies that it will get (None hangs), and the calls that it made."""
    replies, calls = [], []

    async def serve(request):
        calls.append(f"{request.method} {request.raw_path.split('/', 3)[3]}")
        if (reply := replies.pop(0)) is None:
            await asyncio.sleep(30)
        status, body = reply
        return web.Response(status=status, text=body if isinstance(body, str) else json.dumps(body))

    app = web.Application()
    app.router.add_route("*", "/{path:.*}", serve)
    async with TestServer(app, host="127.0.0.1") as server:
        connection = Connection(str(server.make_url("")), Token({"SLURM_JWT": JWT}))
        yield connection, replies, calls
        await connection.close()


@pytest.mark.parametrize(
    ("reply", "kind"),
    [
        (error(422, 2007), RefusedError), (error(511, 1007), NotSentError),
        (error(422, 2027), NotSentError), ((401, "Authentication failure"), NotSentError),
        ((404, "<html>"), NotSentError), (error(500, 5004), OutcomeUnknownError),
        ((504, "<html>"), OutcomeUnknownError), ((200, {}), OutcomeUnknownError),
        ((200, {"jobs": None}), OutcomeUnknownError), ((302, ""), OutcomeUnknownError),
        ((511, {"errors": []}), NotSentError),
    ],
)  # fmt: skip
async def test_errors_are_sorted_by_what_they_prove(scripted, reply, kind):
    connection, replies, _ = scripted
    replies.append(reply)
    with pytest.raises(kind):
        await connection.call("GET", "jobs/", wire.Jobs)


async def test_a_silent_server_is_an_unknown_outcome(scripted):
    connection, replies, _ = scripted
    replies.append(None)
    with pytest.raises(OutcomeUnknownError, match="no answer"):
        await connection.call("GET", "jobs/", wire.Jobs, timeout_factor=0.002)


async def test_a_name_stays_one_piece_of_the_url(scripted):
    connection, replies, calls = scripted
    replies.append((200, {"nodes": []}))
    await connection.call("GET", "node/", wire.Nodes, item="../jobs?x#y")
    assert calls == ["GET node/..%2Fjobs%3Fx%23y"]


@pytest.mark.parametrize("reply", [(200, {"jobs": []}), (404, "<html>"), error(500, 1001)])
async def test_only_no_such_job_makes_the_tracker_forget(scripted, reply):
    connection, replies, _ = scripted
    tracker = Tracker(connection, OWNER)
    replies += [listing(), reply, error(404, 2017)]
    await tracker.read(7)
    with pytest.raises((NotSentError, OutcomeUnknownError)):
        await tracker.read(7)
    assert len(tracker.all) == 1
    assert await tracker.read(7) is None
    assert not tracker.all


async def test_a_stale_list_is_checked_once_and_not_trusted(scripted):
    connection, replies, calls = scripted
    tracker = Tracker(connection, OWNER)
    states = [{"job_id": "7", "state": ["CANCELLED"]}, {"job_id": "66_1", "state": ["RUNNING"]}]
    replies += [listing(), (200, {"jobs": states}), listing(), (200, {"jobs": states})]
    await tracker.read(7)
    await tracker.poll()
    await tracker.poll()
    assert calls[1:] == ["GET jobs/state/", "GET job/7", "GET jobs/state/"]
    assert [each.phase for each in tracker.all] == [Phase.RUNNING]


async def test_a_job_stays_ours_if_a_site_overwrites_its_comment(scripted):
    connection, replies, _ = scripted
    tracker = Tracker(connection, OWNER)
    replies += [listing(), listing("TIMEOUT", "statistics"), listing(comment="", sluid="s2")]
    await tracker.read(7)
    assert (await tracker.read(7)).state == "TIMEOUT"
    assert await tracker.read(7) is None


@pytest.mark.parametrize("sluid", ["", "s1"])
async def test_a_release_spares_another_job_that_has_taken_the_id(scripted, sluid):
    connection, replies, calls = scripted
    slurm = SlurmBackend(connection, OWNER, fast_path=False, sweep_seconds=60)
    unknown = (200, {"meta": {}, "status": [{"error": {"code": 2017}}]})
    replies += [*([unknown] if sluid else []), listing(comment="", sluid="s2")]
    await slurm.release(job(sluid=sluid))
    assert calls[-1] == "GET job/7"
    assert "DELETE job/7" not in calls


@pytest.mark.parametrize(
    ("state", "expected"),
    [
        (["RUNNING", "SIGNALING"], Phase.RUNNING),
        (["TIMEOUT", "COMPLETING"], Phase.ENDED),
        (["NOVEL"], Phase.STARTING),
    ],
)
def test_phases(state, expected):
    assert job_mapping.phase(state) is expected


@pytest.mark.parametrize(
    ("gres", "count"),
    [
        ("", 0),
        ("gpu:4", 4),
        ("gpu:a100:2(S:0-1),gpu:2080:1(IDX:0,2),shard:8", 3),
        ("gpu:(null):2", 2),
        ("vgpu:3", 0),
    ],
)
def test_counting_gpus(gres, count):
    assert count_gpus(gres) == count


@pytest.mark.parametrize(
    "text", [JWT, f" {JWT}\r\n", f"\ufeffSLURM_JWT={JWT}\n", f'export SLURM_JWT="{JWT}"']
)
def test_a_token_as_people_paste_it(text):
    assert Token({"SLURM_JWT": text}).current() == JWT


@pytest.mark.parametrize(
    "environ", [{}, {"SLURM_JWT": f"{JWT}\r\nX-Other: 1"}, {"SLURM_JWT_FILE": JWT}]
)
def test_a_bad_token_is_refused_and_not_shown(environ):
    with pytest.raises(ConfigError, match="SLURM_JWT") as caught:
        Token(environ)
    assert "bbb" not in str(caught.value)


def test_a_token_file_in_mid_replacement_keeps_the_last_value(tmp_path):
    file = tmp_path / "token"
    file.write_text(JWT)
    token = Token({"SLURM_JWT_FILE": str(file)})
    file.write_text("")
    assert token.current() == JWT
    file.write_text("x.y.z")
    assert token.current() == "x.y.z"


async def test_a_thousand_calls_that_time_out_or_are_cancelled_leave_few_connections():
    open_now = set()

    async def ignore(reader, writer):
        open_now.add(writer)
        await reader.read()
        open_now.discard(writer)
        writer.close()

    async with await asyncio.start_server(ignore, "127.0.0.1", 0) as server:
        url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        connection = Connection(url, Token({"SLURM_JWT": JWT}), connections=4)
        for number in range(250):
            calls = [
                connection.call("GET", "jobs/", wire.Jobs, timeout_factor=n / 10_000)
                for n in range(4)
            ]
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(
                    asyncio.gather(*calls, return_exceptions=True), number % 5 / 500
                )
        await eventually(lambda: len(open_now) <= 4)
        await connection.close()

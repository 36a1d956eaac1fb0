"""Two brokers on a Unix socket: one records a real broker's traffic, and one replays it.

transcripts/README.md describes the files, and the rules of a replay.
"""

import asyncio
import base64
import contextlib
import json
import socket
import subprocess
from pathlib import Path

from bridge.flux import frames
from bridge.flux.frames import Message

TRANSCRIPTS = Path(__file__).parent / "transcripts"
# They change nothing, and how often they are asked depends on how events fall together.
QUESTIONS = ("attr.get", "config.get", "job-info.lookup", "job-manager.ping", "resource.status")
CONNECT, CUT = {"connection": "opened"}, {"connection": "cut"}


def load(name):
    return [json.loads(line) for line in (TRANSCRIPTS / f"{name}.jsonl").read_text().splitlines()]


def _body(payload):
    """With J taken out of base64, so that it can be read and compared."""
    body = json.loads(payload or b"null")
    if body and "J" in body:
        header, jobspec, signature = body["J"].split(".")
        header, jobspec = base64.b64decode(header).decode(), json.loads(base64.b64decode(jobspec))
        body["J"] = {"header": header, "jobspec": jobspec, "signature": signature}
    return body


def _payload(body):
    if body and (signed := body.get("J")):
        parts = (signed["header"], json.dumps(signed["jobspec"]))
        parts = (base64.b64encode(each.encode()).decode() for each in parts)
        body = body | {"J": ".".join((*parts, signed["signature"]))}
    return b"" if body is None else json.dumps(body).encode()


def _request_line(message):
    line = {"request": message.topic, "tag": message.tag, "body": _body(message.payload)}
    if message.code != frames.ANY:
        line["rank"] = message.code
    if (message.user, message.role) != (frames.ANY, 0):
        line |= {"user": message.user, "role": message.role}
    return line | ({"streaming": True} if message.streaming else {})


def _response_line(message):
    line = {"response": message.topic, "tag": message.tag}
    if message.code:
        return line | {"errno": message.code, "error": message.payload.decode()}
    return line | {"body": _body(message.payload)}


def _response(line, tag):
    payload = line["error"].encode() if "errno" in line else _payload(line["body"])
    topic, code = line["response"], line.get("errno", 0)
    message = Message(kind=frames.RESPONSE, topic=topic, payload=payload, tag=tag, code=code)
    return frames.encode(message)


def _untagged(line):
    return line | {"tag": None}


async def _messages(reader):
    """Each with its own bytes."""
    with contextlib.suppress(EOFError, ConnectionError):
        while True:
            prefix = await reader.readexactly(frames.PREFIX_BYTES)
            body = await reader.readexactly(frames.body_length(prefix))
            yield frames.decode(body), prefix + body


class Recorder:
    def __init__(self, name):
        self.failure = asyncio.Future()
        self._name, self._lines, self._loses = name, [], None
        # Not the leader's, since some services answer only there and a pod may be on any node.
        uri = subprocess.check_output(["flux", "exec", "-r", "1", "flux", "getattr", "local-uri"])
        self._path = uri.decode().strip().removeprefix("local://")

    async def serve(self, reader, writer):
        self._lines.append(CONNECT)
        from_flux, to_flux = await asyncio.open_unix_connection(self._path)
        writer.write(await from_flux.readexactly(1))
        lost = set()

        async def pass_responses():
            async for message, raw in _messages(from_flux):
                if message.tag in lost:
                    self._lines.append(CUT)
                    break
                if not lost:
                    self._lines.append(_response_line(message))
                    writer.write(raw)
            writer.close()

        responses = asyncio.create_task(pass_responses())
        try:
            async for message, raw in _messages(reader):
                self._lines.append(_request_line(message))
                to_flux.write(raw)
                if message.topic == self._loses:
                    self._loses = None
                    lost.add(message.tag)
        finally:
            responses.cancel()
            to_flux.close()
            writer.close()

    def lose_the_reply_to(self, topic):
        self._loses = topic

    async def run(self, *arguments, stdin=""):
        """A command of somebody else's. Gives its output."""
        self._lines.append(line := {"command": ["flux", *map(str, arguments)]})
        options = {"input": stdin, "text": True, "timeout": 60}
        output = await asyncio.to_thread(subprocess.check_output, line["command"], **options)
        line["output"] = output.strip()
        return line["output"]

    async def finish(self):
        text = "".join(f"{json.dumps(line, separators=(',', ':'))}\n" for line in self._lines)
        for private in (socket.gethostname(), str(Path.home()), str(Path.cwd()), self._path):
            assert private not in text
        (TRANSCRIPTS / f"{self._name}.jsonl").write_text(text)
        for command in (("cancel", "--all", "--user=all"), ("queue", "idle", "--timeout=60")):
            await asyncio.to_thread(subprocess.check_output, ["flux", *command])


class Player:
    def __init__(self, lines):
        self.failure = asyncio.Future()
        self._lines, self._at = lines, 0
        self._writer, self._tags = None, {}  # ours, by those of the recording
        self._moved = asyncio.Event()

    @property
    def _next(self):
        return self._lines[self._at] if self._at < len(self._lines) else {}

    def _play(self):
        """All up to the next line that the test or the back end must supply, in one write."""
        self._at, data = self._at + 1, b""
        while "response" in (line := self._next) or line.get("request") in QUESTIONS:
            if "response" in line and line["response"] not in QUESTIONS:
                data += _response(line, self._tags[line["tag"]])
            self._at += 1
        self._writer.write(data)
        if self._next == CUT:
            self._at += 1
            self._writer.close()
        self._moved.set()

    def _answer(self, question):
        """The latest that has been played, or else the first to come."""
        answers, tags = {}, set()
        for at, line in enumerate(self._lines):
            if line == CONNECT:
                tags.clear()
            elif _untagged(line) == _untagged(question):
                tags.add(line["tag"])
            elif "response" in line and line["tag"] in tags:
                answers[at] = line
        assert answers, f"the recording has no answer to {question}"
        return answers[max((at for at in answers if at < self._at), default=min(answers))]

    async def serve(self, reader, writer):
        try:
            assert self._next == CONNECT, f"a new connection, in place of {self._next}"
            self._writer, self._tags = writer, {}
            writer.write(b"\0")
            self._play()
            async for message, _ in _messages(reader):
                line = _request_line(message)
                if message.topic in QUESTIONS:
                    writer.write(_response(self._answer(line), message.tag))
                    continue
                assert _untagged(line) == _untagged(self._next), "not as recorded"
                self._tags[self._next["tag"]] = message.tag
                self._play()
        except Exception as error:  # noqa: BLE001
            if not self.failure.done():
                self.failure.set_result(error)
        finally:
            writer.close()

    def lose_the_reply_to(self, topic):
        """The recording has the cut."""

    async def run(self, *arguments, stdin=""):
        while "request" in (line := self._next):
            self._moved.clear()
            await self._moved.wait()
        assert line.get("command") == ["flux", *map(str, arguments)]
        self._play()
        return line["output"]

    async def finish(self):
        assert not self._next, "the back end never got this far"

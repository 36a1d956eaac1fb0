"""`logs` on a native job's file: the caller's rights, odd files, and the terminal."""

import asyncio
import io
import os
import sys
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bridge.cli import main
from bridge.cli.shared import CommonOptions
from bridge.client import native_logs, output_file
from bridge.client.logs import Line
from bridge.k8s.api import KubeError
from bridge.model.errors import BridgeError
from bridge.model.native_job import JobOutput, NativeJob
from tests.sim import clock

NOBODY = 65534


@pytest.fixture
def show(monkeypatch):
    """Each look in the mirror gets the next answer, which is a job's fields or an error."""

    def show(*answers, follow=False, tail=None):
        left, lines = iter(answers), []

        async def mirrored(*_):
            if isinstance(answer := next(left), Exception):
                raise answer
            return [NativeJob(id=7, state="RUNNING", start_time=1, output_node="n1", **answer)]

        monkeypatch.setattr(native_logs, "mirrored_anywhere", mirrored)
        clusters = {"": SimpleNamespace(queries=None)}
        access = SimpleNamespace(
            clusters=clusters, namespace="a", ask=lambda _: asyncio.sleep(0, {})
        )
        logs = native_logs.NativeLogs(
            access=access, wanted=native_logs.parse_native_id("7"), follow=follow, tail=tail,
            on_line=lines.append, on_note=print,
        )  # fmt: skip
        clock.run(logs.show, 0)
        return b"".join(lines)

    return show


@pytest.fixture
def not_root():
    before = os.geteuid()
    yield lambda: os.seteuid(before or NOBODY)
    os.seteuid(before)


def test_a_file_that_the_caller_may_not_read_is_named_with_its_node(show, tmp_path, not_root):
    (path := tmp_path / "out").write_text("secret\n")
    assert show({"output": str(path)}) == b"secret\n"
    path.chmod(0)
    not_root()

    with pytest.raises(BridgeError, match=f"'{path}' on the node n1, .*: Permission denied"):
        show({"output": str(path)})


def test_the_tail_of_a_huge_file_reads_only_its_end(show, tmp_path):
    with (path := tmp_path / "out").open("wb") as file:
        file.seek(2**40)
        file.write(b"\none\ntwo\n")

    assert show({"output": str(path)}, tail=2) == b"one\ntwo\n"
    path.unlink()


def test_an_outage_does_not_pass_for_the_end_of_a_followed_job(show, tmp_path):
    (path := tmp_path / "out").touch()

    with pytest.raises(BridgeError, match="no answer"):
        show({"output": str(path)}, KubeError("no answer"), follow=True)


def test_nor_does_the_outage_of_one_of_several_clusters(tmp_path):
    (path := tmp_path / "out").touch()

    async def native_output(*_):
        own.outage, own.queries = "no answer", None
        return JobOutput(True, True, str(path))

    async def ask(query):
        return {"east": await query(own, own.queries)} if own.queries else {}

    async def pages(*_):
        raise KubeError("no kubeconfig")
        yield

    queries = SimpleNamespace(native_output=native_output)
    own = SimpleNamespace(cluster="east", backend="", queries=queries, outage=None)
    access = SimpleNamespace(
        clusters={"east": own}, namespace="a", ask=ask, api=SimpleNamespace(pages=pages),
        policy=SimpleNamespace(instance="slurm-bridge"),
    )  # fmt: skip
    logs = native_logs.NativeLogs(
        access=access, wanted=native_logs.parse_native_id("7"), follow=True, tail=None,
        on_line=print, on_note=print,
    )  # fmt: skip
    with pytest.raises(BridgeError, match=r"Cannot follow .*7: no answer"):
        clock.run(logs.show, 0)


def test_a_pipe_is_not_opened(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")

    with pytest.raises(OSError, match="not a regular file"):
        output_file.open_regular(str(pipe))


def test_a_file_that_becomes_a_pipe_is_not_read(tmp_path, monkeypatch):
    (path := tmp_path / "out").touch()
    stat = os.stat

    def replace_after_stat(file):
        monkeypatch.undo()
        found = stat(file)
        path.unlink()
        os.mkfifo(path)
        return found

    monkeypatch.setattr(os, "stat", replace_after_stat)
    with pytest.raises(OSError, match="not a regular file"):
        output_file.open_regular(str(path))


@pytest.mark.parametrize("is_terminal", [True, False])
def test_a_terminal_gets_colours_and_no_other_escape(monkeypatch, capsysbinary, is_terminal):
    text = "\x1b[1;31mé\x1b[0m\t50%\r\x1b]0;title\x07\x1b[2J\x9b2J\n".encode()
    safe = "\x1b[1;31mé\x1b[0m\t50%\r ]0;title  [2J 2J\n".encode()

    def run(_, work):
        work(None)

    def logs(on_line, **_):
        return SimpleNamespace(show=lambda _: on_line(Line("", "", text, prefixed=False)))

    monkeypatch.setattr(CommonOptions, "run", run)
    monkeypatch.setattr("bridge.client.logs.Logs", logs)
    monkeypatch.setattr(sys.stdout, "isatty", lambda: is_terminal)
    main.main(["logs", "7"], standalone_mode=False)

    assert capsysbinary.readouterr().out == (safe if is_terminal else text)


@given(st.text("a\n", max_size=30), st.integers(0, 12))
def test_the_tail_of_a_file(text, count):
    file = io.BytesIO(data := text.encode())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(output_file, "_BLOCK", 4)
        output_file.seek_tail(file, count)

    assert file.read() == b"".join(data.splitlines(keepends=True)[-count:] if count else ())


def test_half_a_line_waits_for_its_end():
    file = io.BytesIO(b"one\ntw")

    assert [*output_file.new_lines(file, whole=True)] == [b"one\n"]
    assert [*output_file.new_lines(file, whole=False)] == [b"tw"]

"""Commands and waits, each with a time limit."""

import shlex
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")


class LabError(Exception):
    """The lab cannot go on; the message says why."""


@contextmanager
def exit_on_error() -> Iterator[None]:
    """Exit with a plain message on a LabError, and handle SIGTERM like Ctrl-C."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    except LabError as error:
        sys.exit(f"error: {error}")


def run(
    command: Sequence[str | Path],
    *,
    timeout: float = 60,
    stdin: str = "",
    env: Mapping[str, str] | None = None,
) -> str:
    """Return a command's output, or raise LabError with the end of it."""
    args = [str(word) for word in command]
    try:
        done = subprocess.run(
            args,
            input=stdin,
            capture_output=True,
            text=True,
            timeout=timeout,
            env=env,
            check=False,
        )
    except subprocess.TimeoutExpired:
        raise LabError(f"no end after {timeout:.0f} s: {shlex.join(args)}") from None
    except OSError as error:
        raise LabError(f"cannot run {args[0]}: {error.strerror}") from None
    if done.returncode:
        output = (done.stdout + done.stderr).strip()[-2000:]
        raise LabError(f"exit status {done.returncode}: {shlex.join(args)}\n{output}")
    return done.stdout


def wait_for(what: str, check: Callable[[], T | None], timeout: float = 60) -> T:
    """Return the first true value of `check`. A LabError from it counts as "not yet"."""
    deadline = time.monotonic() + timeout
    last = ""
    while time.monotonic() < deadline:
        try:
            if value := check():
                return value
        except LabError as error:
            last = f"\n{error}"
        time.sleep(0.1)
    raise LabError(f"waited {timeout:.0f} s for {what}{last}")

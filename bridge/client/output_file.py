"""Reads the lines of a job's output file, on the caller's machine and with the caller's rights."""

import errno
import os
import stat
from collections.abc import Iterator
from typing import BinaryIO

_BLOCK = 2**16


def _check_regular(file: str | int) -> None:
    if not stat.S_ISREG(os.stat(file).st_mode):  # noqa: PTH116
        raise OSError(errno.EINVAL, "it is not a regular file")


def open_regular(path: str) -> BinaryIO:
    """Raises OSError. A job's user chooses the path, and a pipe or a device would never end."""
    _check_regular(path)  # merely to open a device can act on it
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
    try:
        _check_regular(descriptor)  # the user may have replaced it meanwhile
    except OSError:
        os.close(descriptor)
        raise
    return os.fdopen(descriptor, "rb")


def seek_tail(file: BinaryIO, count: int) -> None:
    """Go to the start of the last `count` lines, and read no more than those."""
    size = file.seek(0, os.SEEK_END)
    end = size - 1  # the newline that ends the last line begins no other
    while count and end > 0:
        start = file.seek(max(0, end - _BLOCK))
        block = file.read(end - start)
        at = len(block)
        while (at := block.rfind(b"\n", 0, at)) >= 0:
            if not (count := count - 1):
                file.seek(start + at + 1)
                return
        end = start
    file.seek(0 if count else size)


def new_lines(file: BinaryIO, *, whole: bool) -> Iterator[bytes]:
    """From the present position. With `whole`, a last line that is still being written waits."""
    while line := file.readline(_BLOCK):
        if whole and len(line) < _BLOCK and not line.endswith(b"\n"):
            file.seek(-len(line), os.SEEK_CUR)
            return
        yield line

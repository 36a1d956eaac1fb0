"""The JWT for slurmrestd. No message here may hold any of it."""

import base64
import json
import math
import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import webencodings

from bridge.model.errors import ConfigError, NotSentError

_MAX_BYTES = 16384
# With the prefix that `scontrol token` prints. `SLURM_JWT=$(cat FILE)` keeps the file's BOM.
_TOKEN = re.compile(r"""(?:(?:export )?SLURM_JWT=)?["']?([\w-]+\.[\w-]+\.[\w-]+)["']?""", re.ASCII)
_MAKE_ONE = "`scontrol token username=slurm lifespan=SECONDS` makes one"

T = TypeVar("T")


def _clean(text: str, source: str) -> str:
    if match := _TOKEN.fullmatch(text.lstrip("\ufeff").strip()):
        return match[1]
    raise ConfigError(f"{source} does not hold a JWT; {_MAKE_ONE}.")


class Token:
    def __init__(
        self,
        environ: Mapping[str, str] = os.environ,
        file: Path | None = None,
        *,
        lazy: bool = False,
    ) -> None:
        """`file` wins over the environment. If `lazy`, a bad file fails only the calls."""
        name = environ.get("SLURM_JWT_FILE", "").strip()
        self._file = file or (Path(name) if name else None)
        self._source = "`tokenFile`" if file else "SLURM_JWT_FILE"
        self._stamp: tuple[int, int, int] | None = None
        self._value = ""
        if self._file:
            self._value = "" if lazy else self._read(self._file)
        elif text := environ.get("SLURM_JWT"):
            self._value = _clean(text, "SLURM_JWT")
        else:
            raise ConfigError(f"No token for Slurm. Set SLURM_JWT or SLURM_JWT_FILE; {_MAKE_ONE}.")

    def _read(self, file: Path) -> str:
        try:
            with file.open("rb") as stream:
                text, _ = webencodings.decode(stream.read(_MAX_BYTES), "utf-8")
        except OSError as error:
            # Not named, since a token put in the wrong variable would be the name.
            raise ConfigError(
                f"Cannot read the file in {self._source}: {error.strerror}."
            ) from None
        return _clean(text, f"{self._source} ({file})")

    def current(self) -> str:
        """The latest good value: a file may be missing or half written while it is replaced."""
        if self._file and not self._value:
            try:
                self._value = self._read(self._file)
            except ConfigError as error:
                raise NotSentError(str(error).rstrip(".")) from None
        if self._file:
            try:
                stat = self._file.stat()
                if (stamp := (stat.st_ino, stat.st_mtime_ns, stat.st_size)) != self._stamp:
                    self._value, self._stamp = self._read(self._file), stamp
            except (OSError, ConfigError):
                self._stamp = None
        return self._value

    def _claim(self, name: str, read: Callable[[Any], T], default: T) -> T:
        try:
            claims = json.loads(base64.urlsafe_b64decode(self.current().split(".")[1] + "=="))
            return read(claims[name])
        except (ValueError, LookupError, TypeError, NotSentError):
            return default

    def expiry(self) -> float:
        """Unix time; infinite if the token does not tell."""
        return self._claim("exp", float, math.inf)

    def user(self) -> str:
        """Empty if the token does not tell."""
        return self._claim("sun", str, "") or self._claim("username", str, "")

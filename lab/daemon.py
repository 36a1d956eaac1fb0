"""One daemon of a lab, which any process can start, stop, pause and resume."""

import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from lab.sandbox import INSIDE, Sandbox, process_identity
from lab.shell import LabError, wait_for


@dataclass(frozen=True)
class Daemon:
    sandbox: Sandbox
    name: str
    command: Sequence[str]
    is_ready: Callable[[], object]

    @property
    def log(self) -> Path:
        return self.sandbox.directory / "log" / f"{self.name}.log"

    @property
    def _pid_file(self) -> Path:
        return self.sandbox.directory / "pid" / self.name

    @property
    def pid(self) -> int | None:
        """Its process id inside the lab, or None if it is not running."""
        if not self._pid_file.exists():
            return None
        saved = self._pid_file.read_text()
        pid = int(saved.split()[0])
        return pid if process_identity(self.sandbox.proc, pid) == saved else None

    def start(self) -> None:
        """Start it unless it runs, and wait until it answers."""
        if self.pid is None:
            log = INSIDE / "log" / self.log.name
            script = f"setsid {shlex.join(self.command)} </dev/null >>{log} 2>&1 & echo $!"
            pid = int(self.sandbox.run("sh", "-c", script))
            self._pid_file.write_text(process_identity(self.sandbox.proc, pid) or "0")
        try:
            wait_for(f"{self.name} to answer", lambda: self.pid is None or self.is_ready(), 120)
            if self.pid is None:
                raise LabError(f"{self.name} has exited")
        except LabError as error:
            tail = "\n".join(self.log.read_text(errors="replace").splitlines()[-15:])
            raise LabError(f"{error}\nIts log ends:\n{tail}") from None

    def stop(self, *, kill: bool = False) -> None:
        """Stop it with SIGTERM, or with SIGKILL if `kill` is set."""
        self._signal("KILL" if kill else "TERM", "CONT")
        wait_for(f"{self.name} to stop", lambda: self.pid is None, 90)

    def restart(self, *, kill: bool = False) -> None:
        self.stop(kill=kill)
        self.start()

    def pause(self) -> None:
        self._signal("STOP")

    def resume(self) -> None:
        self._signal("CONT")

    def _signal(self, *names: str) -> None:
        if (pid := self.pid) is not None:
            script = "".join(f"kill -s {name} {pid}; " for name in names)
            self.sandbox.run("sh", "-c", f"{script}true")  # it may have gone since the check

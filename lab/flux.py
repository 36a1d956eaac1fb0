"""A Flux instance with a broker for each node, from the `flux` that is on the PATH.

It has namespaces of its own, with no network, and ends with the process that started it. So it
needs root, but no lab.
"""

import json
import os
import shutil
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from lab.host import UNSHARE
from lab.shell import LabError, run, wait_for

MISSING = "there is no `flux` on the PATH"

# This is process 1, so all the others are killed when its input closes.
_INIT = '("$@" </dev/null; touch ended) & read -r _'


def is_installed() -> bool:
    return shutil.which("flux") is not None


@dataclass(frozen=True)
class Node:
    name: str
    cores: int = 4
    gpus: int = 0
    properties: tuple[str, ...] = ()

    @property
    def config(self) -> dict[str, object]:
        gpus = {"gpus": _ids(self.gpus)} if self.gpus else {}
        properties = {"properties": self.properties} if self.properties else {}
        return {"hosts": self.name, "cores": _ids(self.cores), **gpus, **properties}


def _ids(count: int) -> str:
    return f"0-{count - 1}" if count > 1 else "0"


class Flux:
    def __init__(
        self,
        nodes: Sequence[Node],
        queues: Sequence[str] = (),
        config: Mapping[str, object] | None = None,
        *,
        owner: int = 0,
    ) -> None:
        """A queue has the nodes with a property of its name, and the first is the default.

        `config` has further tables of Flux's configuration. `owner` is the UID that runs it.
        """
        if (program := shutil.which("flux")) is None:
            raise LabError(MISSING)
        as_owner = ("setpriv", f"--reuid={owner}", f"--regid={owner}", "--clear-groups")
        self.nodes, self._owner = nodes, owner
        self._program = (*as_owner, program) if owner else (program,)
        # A socket's path has a small limit.
        self.directory = Path(tempfile.mkdtemp(prefix="flux-", dir="/tmp"))
        os.chown(self.directory, owner, -1)
        self.socket, self.log = self.directory / "run/local-0", self.directory / "log"
        self.uri = f"local://{self.socket}"
        self._process: subprocess.Popen[bytes] | None = None
        self._env = {"PATH": os.environ["PATH"], "HOME": str(self.directory), "LANG": "C.UTF-8"}
        resources = [node.config for node in nodes]
        tables: dict[str, object] = {
            "resource": {"noverify": True, "norestrict": True, "config": resources},
            "exec": {"testexec": {"allow-guests": True}},
        }
        if queues:
            tables["queues"] = {name: {"requires": [name]} for name in queues}
            tables["policy"] = {"jobspec": {"defaults": {"system": {"queue": queues[0]}}}}
        (self.directory / "config.json").write_text(json.dumps({**tables, **(config or {})}))

    def run(self, *args: str | int, stdin: str = "", **variables: str) -> str:
        """Run one of Flux's commands, as the instance's owner."""
        env = {**self._env, "FLUX_URI": self.uri, **variables}
        return run([*self._program, *map(str, args)], env=env, stdin=stdin).strip()

    def start(self) -> None:
        """Start it from its last checkpoint, if it has one, and wait until it schedules."""
        if self._process:
            raise LabError("that Flux instance is already running")
        is_restart = (self.directory / "state").exists()
        shutil.rmtree(self.directory / "run", ignore_errors=True)
        for name in ("run", "state"):
            (self.directory / name).mkdir(exist_ok=True)
            os.chown(self.directory / name, self._owner, -1)
        (ended := self.directory / "ended").unlink(missing_ok=True)
        command = (
            *self._program, "start", f"--test-size={len(self.nodes)}",
            f"--test-hosts={','.join(node.name for node in self.nodes)}",
            f"--test-rundir={self.directory}/run", "--test-exit-mode=leader",
            f"--config-path={self.directory}/config.json",
            f"-Sstatedir={self.directory}/state", "-Sbroker.rc2_none",
        )  # fmt: skip
        with self.log.open("a") as log:
            self._process = subprocess.Popen(
                [*UNSHARE, "--mount-proc", "sh", "-c", _INIT, "sh", *command],
                cwd=self.directory,
                env=self._env,
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        try:
            wait_for("Flux to start", lambda: ended.exists() or self._is_ready(), 120)
            if ended.exists():
                raise LabError("Flux has exited")
        except LabError as error:
            self.kill()
            raise LabError(f"{error}\nIts log ends:\n{self.log.read_text()[-2000:]}") from None
        if is_restart:
            self.reload_fluxion()
        self.run("queue", "start", "--all")  # named queues begin stopped

    @property
    def has_fluxion(self) -> bool:
        return "sched-fluxion-qmanager" in self.run("module", "list")

    def reload_fluxion(self) -> None:
        """It learns of queues only in this way, and forgets the jobs that a restart has ended."""
        if self.has_fluxion:
            self.run("module", "remove", "sched-fluxion-qmanager")
            self.run("module", "remove", "sched-fluxion-feasibility")
            self.run("module", "reload", "sched-fluxion-resource")
            self.run("module", "load", "sched-fluxion-feasibility")
            self.run("module", "load", "sched-fluxion-qmanager")

    def _is_ready(self) -> bool:
        return self.socket.exists() and self.run("uptime").split()[1] == "run"

    def checkpoint(self) -> None:
        """A crash loses whatever has happened since the last of these."""
        self.run("kvs", "sync")

    def kill(self) -> None:
        """End every broker and job at once, as a crash of the machine would."""
        if self._process:
            self._process.communicate(timeout=60)
            self._process = None

    def shut_down(self) -> None:
        """As an admin does."""
        self.run("shutdown", "--background")
        wait_for("Flux to stop", (self.directory / "ended").exists, 120)
        self.kill()

    def lose_state(self) -> None:
        self.kill()
        shutil.rmtree(self.directory / "state")

    def remove(self) -> None:
        self.kill()
        shutil.rmtree(self.directory)

"""Runs `slurm-bridge` as a fork of a process that has done its imports.

Those imports would otherwise take half of the suite's CPU. A fork joins the network of the
thread that starts it, since a test may have a lab of its own.
"""

import multiprocessing
import os
import subprocess
import sys
from multiprocessing.connection import Connection
from pathlib import Path

from bridge.cli import main
from lab.sandbox import set_network

_SERVER = multiprocessing.get_context("forkserver")
_SERVER.set_forkserver_preload([__name__, "bridge.app"])
_NETWORK = Path("/proc/thread-self/ns/net")


def _run_in_child(args, env, cwd, files, network):
    if network and not os.path.samestat(os.fstat(network.fileno()), _NETWORK.stat()):
        set_network(network.fileno())
    os.environ.clear()
    os.environ.update(env)
    os.chdir(cwd)
    for descriptor, file in enumerate(files):
        flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT if descriptor else os.O_RDONLY
        os.dup2(os.open(file, flags, 0o600), descriptor)
    # Buffered as for a user, whatever PYTHONUNBUFFERED the server was started with.
    sys.stdin, sys.stdout = os.fdopen(0), os.fdopen(1, "w")
    sys.stderr = os.fdopen(2, "w", buffering=1)
    sys.stdin.buffer.raw.name = "<stdin>"
    main(args, prog_name="slurm-bridge")


class Fork:
    """As much of subprocess.Popen as the tests use. The streams are paths, and are appended to."""

    def __init__(self, args, *, env, stdout, stderr, stdin=os.devnull, cwd="."):
        self._words = [str(word) for word in args]
        # multiprocessing hands a Connection's descriptor to the child.
        network = Connection(os.open(_NETWORK, os.O_RDONLY)) if _NETWORK.exists() else None
        given = (self._words, env, cwd, (stdin, stdout, stderr), network)
        self._process = _SERVER.Process(target=_run_in_child, args=given, daemon=True)
        self._process.start()
        if network:
            network.close()

    def poll(self):
        return self._process.exitcode

    def wait(self, timeout):
        self._process.join(timeout)
        if self.poll() is None:
            raise subprocess.TimeoutExpired(self._words, timeout)
        return self.poll()

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self._process.pid, number)

    def kill(self):
        if self.poll() is None:
            self._process.kill()

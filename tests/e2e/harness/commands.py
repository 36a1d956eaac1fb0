"""Runs the `slurm-bridge` commands as a user would."""

import json
import subprocess
import tempfile
from pathlib import Path

from tests.e2e.harness.forks import Fork

_LIMIT = 150


class Cli:
    def __init__(self, env, *options):
        self.env, self.options = {**env, "COLUMNS": "80"}, options

    def _fork(self, command, args, **streams):
        return Fork([command, *self.options, *args], env=self.env, **streams)

    def run(self, command, *args, code=0, stdin_text=""):
        """Return the completed process. With `code=None`, any exit status is accepted."""
        with tempfile.TemporaryDirectory() as directory:
            stdin, stdout, stderr = (Path(directory, name) for name in ("in", "out", "err"))
            stdin.write_text(stdin_text)
            fork = self._fork(command, args, stdin=stdin, stdout=stdout, stderr=stderr)
            try:
                status = fork.wait(_LIMIT)
            finally:
                fork.kill()
            done = subprocess.CompletedProcess(
                command, status, stdout.read_text(), stderr.read_text()
            )
        assert "Traceback" not in done.stderr, done.stderr
        assert "eyJ" not in done.stdout + done.stderr, "a JWT was printed"
        assert code in (None, done.returncode), done.stdout + done.stderr
        return done

    def json(self, command, *args, **options):
        found = json.loads(self.run(command, "-o", "json", *args, **options).stdout)
        return found.get("items", found)

    def text(self, command, *args, **options):
        """Check that the output fits 80 columns, and return it joined into one line.

        The tables of `queue` and `nodes` are fitted only to a terminal.
        """
        done = self.run(command, *args, **options)
        widest = max(map(len, done.stdout.splitlines()), default=0)
        assert widest <= 80 or command in ("queue", "nodes")
        return " ".join((done.stdout + done.stderr).split())

    def start(self, command, *args, output):
        output.write_text("")
        return self._fork(command, args, stdout=output, stderr=output)

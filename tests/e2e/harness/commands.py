"""The commands, as a person runs them."""

import json
import subprocess
import sys

_LIMIT = 150


class Person:
    def __init__(self, env, *options):
        self.env, self.options = {**env, "COLUMNS": "80"}, options

    def _words(self, command, words):
        return [sys.executable, "-m", "bridge", command, *self.options, *map(str, words)]

    def run(self, command, *words, code=0, given=None):
        """Returns all that it printed. With `code` None, any will do."""
        done = subprocess.run(
            self._words(command, words),
            env=self.env, input=given, capture_output=True, text=True, timeout=_LIMIT,
        )  # fmt: skip
        assert "Traceback" not in done.stderr, done.stderr
        assert "eyJ" not in done.stdout + done.stderr, "a JWT was printed"
        assert code in (None, done.returncode), done.stdout + done.stderr
        return done

    def json(self, command, *words, **options):
        found = json.loads(self.run(command, "-o", "json", *words, **options).stdout)
        return found.get("items", found)

    def text(self, command, *words, **options):
        """On one line, once it is known to fit 80 columns."""
        done = self.run(command, *words, **options)
        assert max(map(len, done.stdout.splitlines()), default=0) <= 80
        return " ".join((done.stdout + done.stderr).split())

    def start(self, command, *words, output):
        with output.open("w") as stream:
            return subprocess.Popen(
                self._words(command, words), env=self.env, stdout=stream, stderr=stream
            )

"""The commands in the `console` blocks of docs/tutorial.md print what the tutorial shows."""

import functools
import re
import subprocess

import pytest

from lab import probes
from lab.cluster import Lab
from tests.e2e.harness.tools import ROOT
from tests.e2e.harness.waiting import until

WRITES = re.compile(r"kubectl apply|sbatch|scancel|slurm-bridge cancel")
VARIES = (
    r"(?<=Expected start: )[^.]*",
    r"(?<=PENDING) +(-|\d\d:\d\d|\w{3} \d\d)(?= )",  # the column START
    r"(?m:(?<=  )(\d\d:\d\d|\w{3} \d\d)$)",  # the column UNTIL
    r"\b(\d+m)?\d+[sm]\b",  # an age
    r"(?<=\(Deleted), exit \d+",  # a pod can go before its container's end is reported
    r"(?<=train-\d-)\w+",
    r"v1\.\d+\.\d+",
)


def steps():
    """Each command, with the output that follows it."""
    text = (ROOT / "docs/tutorial.md").read_text()
    for block in re.findall(r"^```console\n(.*?)^```", text, re.MULTILINE | re.DOTALL):
        for step in re.split(r"^\$ ", block, flags=re.MULTILINE)[1:]:
            yield step.split("\n", 1)


def comparable(output):
    """Lines are sorted, because the pods of a gang print in any order."""
    lines = re.sub("|".join(VARIES), "", output).splitlines()
    return sorted(line.split() for line in lines)


@pytest.fixture
def new_lab(can_host, name):
    """The tutorial's job ids start at 1, so it cannot use the shared lab."""
    lab = Lab(name)
    lab.up()
    try:
        lab.sandbox.spawn(["slurm-bridge", "run"], lab.environment(), lab.directory / "log/bridge")
        until(lambda: probes.serves(lab.sandbox, 8080, "/readyz"))
        with lab.sandbox.network():
            yield lab
    finally:
        lab.down()


def test_the_tutorial(new_lab):
    env = {**new_lab.environment(), "COLUMNS": "80"}

    def prints(command, expected):
        done = subprocess.run(
            ["sh", "-c", command], cwd=ROOT, env=env, capture_output=True, text=True, timeout=60
        )
        print(f"$ {command}\n{done.stdout}{done.stderr}")
        return comparable(done.stdout + done.stderr) == comparable(expected)

    assert list(steps())
    for command, expected in steps():
        if WRITES.match(command):
            assert prints(command, expected)
        else:
            until(functools.partial(prints, command, expected), 90)  # backfill runs every 30 s

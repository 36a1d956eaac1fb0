"""Ends pods on nodes with no kubelet, and reads their jobs with the sacct lines of the docs."""

import re
import shlex
from collections import Counter
from pathlib import Path

PAGE = Path(__file__).parents[3] / "docs/accounting.md"


def exit_with(pod, code, reason="Error", at="2026-01-01T00:00:00Z"):
    """Report the end of the pod's container, as kubelet would."""
    state = {"terminated": {"exitCode": code, "reason": reason, "finishedAt": at}}
    status = {"phase": "Failed", "containerStatuses": [{"name": "main", "state": state}]}
    pod.kube.call("PATCH", f"{pod.path}/status", {"status": status})


def documented_sacct_lines():
    return [
        shlex.split(line) for line in re.findall(r"^(?:\$ )?(sacct .*)", PAGE.read_text(), re.M)
    ]


def results(lab, namespace):
    """The derived exit code and the comment of each job that has one, by its pod or gang."""
    lines = lab.slurm.run("sacct", "-aXnP", "-Snow-1hour", "-o", "JobName,DerivedExitCode,Comment")
    rows = (line.split("|") for line in lines.splitlines() if line.startswith(f"{namespace}/"))
    return {name.partition("/")[2]: (code, comment) for name, code, comment in rows if comment}


def charged(lab, namespace):
    """The hours of CPUs, GPUs and GiB that sacct has for a namespace's jobs."""
    fields = "JobName,ElapsedRaw,AllocTRES"
    lines = lab.slurm.run("sacct", "-aDXnP", "--noconvert", "-Snow-1hour", "-o", fields)
    hours = Counter()
    for line in (each for each in lines.splitlines() if each.startswith(f"{namespace}/")):
        _, seconds, allocated = line.split("|")
        for name, count in re.findall(r"([\w/]+)=(\d+)", allocated):
            hours[name] += int(count) * int(seconds) / 3600 / (1024 if name == "mem" else 1)
    return hours

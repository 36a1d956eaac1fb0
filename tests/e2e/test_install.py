"""The two ways to install, each run from outside the checkout."""

import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tests.e2e.harness.waiting import until

ROOT = Path(__file__).parents[2]


def run(*command, cwd=None):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, timeout=400)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module", params=["wheel", "git"])
def installed(request, tmp_path_factory):
    """Module scope puts this ahead of `network`, which has no way to the package index."""
    work = tmp_path_factory.mktemp(request.param)
    source, pip = work / "source", (sys.executable, "-m", "pip")
    shutil.copytree(ROOT, source, ignore=shutil.ignore_patterns(".*", "__pycache__"))
    if request.param == "wheel":
        run(*pip, "wheel", "--no-deps", "--wheel-dir", work, source)
        (target,) = work.glob("*.whl")
        with zipfile.ZipFile(target) as wheel:
            tops = {name.split("/")[0] for name in wheel.namelist() if ".dist-info/" not in name}
        assert tops == {"bridge"}
    else:
        author = ("-c", "user.name=e2e", "-c", "user.email=e2e@example.org")
        for args in (("init",), ("add", "."), (*author, "commit", "--no-gpg-sign", "-m", "copy")):
            run("git", *args, cwd=source)
        target = f"git+{source.as_uri()}"
    run(sys.executable, "-m", "venv", work / "venv")
    pins = ROOT / "requirements.txt"
    run(work / "venv/bin/pip", "install", "--no-compile", "--constraint", pins, target)
    shutil.rmtree(source)
    return work / "venv/bin/slurm-bridge"


@pytest.mark.timeout(900)
def test_an_installed_bridge_runs_a_pod(installed, bridge, pods, slurm):
    assert run(installed, "--version").startswith("slurm-bridge, version ")
    bridge.env.pop("PYTHONPATH", None)
    bridge.start(command=installed)

    pod = pods.create(script="echo installed")

    until(lambda: pod.phase() == "Succeeded", 90)
    assert pod.logs() == "installed\n"
    until(lambda: slurm.state(pod.job_id()) == "CANCELLED")

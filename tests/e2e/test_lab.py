"""The lab itself, and the demo."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from lab import probes
from lab.cluster import Lab
from tests.e2e.harness.waiting import until

ROOT = Path(__file__).parents[2]
SYSCTLS = ("vm/overcommit_memory", "vm/panic_on_oom", "kernel/panic", "kernel/panic_on_oops")


def script(*args, env=None):
    done = subprocess.run(args, cwd=ROOT, env=env, capture_output=True, text=True, timeout=400)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def host_state():
    files = ["/proc/self/mounts", "/proc/sys/kernel/hostname", *(f"/proc/sys/{s}" for s in SYSCTLS)]
    return [Path(name).read_text() for name in files], sorted(Path("/sys/class/net").iterdir())


@pytest.mark.timeout(600)
def test_the_demo_runs_beside_another_lab_and_leaves_the_host_as_it_was(lab, name):
    before, kept = host_state(), Lab(name)
    try:
        output = script("scripts/demo", "--keep", "--name", name)

        assert re.search(r"2 +default/hello +PENDING +\(Resources\)", output)
        assert re.search(r"Message: +Slurm job 2 is queued .* Expected start: .* UTC", output)
        assert "Bound to h1 on Slurm job 2" in output
        assert "\nHello from a pod that Slurm scheduled\n" in output
        assert re.search(r"2 +default/hello +h1 +[\d:]+ CANCELLED", output)
        assert f"scripts/lab --name {name} down" in output
        assert "Completed" in script(
            "scripts/lab", "--name", name, "exec", "--", "kubectl", "get", "pods"
        )
        assert "hello" not in lab.kubernetes.kubectl("get", "pods")
        assert probes.serves(kept.sandbox, 8080, "/readyz")
        assert host_state() == before
    finally:
        script("scripts/lab", "--name", name, "down")
    assert not kept.directory.exists()
    assert host_state() == before


@pytest.mark.timeout(600)
def test_each_daemon_can_be_paused_stopped_and_restarted(can_host, name):
    lab = Lab(name)
    script("scripts/lab", "--name", name, "up", "--nodes", "2")
    try:
        assert lab.slurm.run("sinfo", "-h", "-p", "simulated", "-o", "%N %t") == "n[1-2] idle\n"
        assert lab.kubernetes.kubectl("get", "nodes", "-o", "name").split() == [
            "node/h1", "node/n1", "node/n2",
        ]  # fmt: skip
        assert len(lab.daemons) == 11
        for daemon in lab.daemons.values():
            first = daemon.pid
            status = lab.sandbox.proc / str(first) / "status"
            daemon.pause()
            until(lambda status=status: "T (stopped)" in status.read_text())
            daemon.resume()
            until(lambda status=status: "T (stopped)" not in status.read_text())
            daemon.stop()
            assert daemon.pid is None
            daemon.start()
            assert daemon.pid not in (None, first)
    finally:
        lab.down()


def test_the_suite_accepts_an_existing_cluster(lab, network):
    env = {**lab.environment(), "E2E_SLURM_URL": lab.slurm.url}
    env = {key: value for key, value in env.items() if not key.startswith("PYTEST_")}
    chosen = "runs_on_its_jobs_node or queues_behind_a_native_job"

    pytest_run = (sys.executable, "-m", "pytest", "-p", "no:cacheprovider", "tests/e2e")
    output = script(*pytest_run, "-k", chosen, env=env)

    assert "1 passed, 1 skipped" in output


@pytest.mark.parametrize("args", [("scripts/demo",), ("scripts/test", "--e2e"), (".ci/run",)])
def test_a_machine_without_namespaces_is_told_so(can_host, tmp_path, args):
    (tmp_path / "unshare").symlink_to("/bin/false")
    env = {**os.environ, "PATH": f"{tmp_path}:{os.environ['PATH']}"}

    done = subprocess.run(args, cwd=ROOT, env=env, capture_output=True, text=True, timeout=60)

    assert done.returncode == 1
    assert "it may not create namespaces here" in done.stderr
    assert "scripts/test --unit" in done.stderr
    assert "Traceback" not in done.stderr

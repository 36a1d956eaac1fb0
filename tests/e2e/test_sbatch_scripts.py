"""A script does in pods what it does under Slurm. It is one test, since it needs its own lab."""

import secrets
import socket
from pathlib import Path

import pytest

from lab import shell_image
from lab.cluster import Lab
from tests.e2e.harness.bridge import Bridge
from tests.e2e.harness.kube import Kube
from tests.e2e.harness.script_site import PATIENCE, Result, ScriptSite
from tests.e2e.harness.waiting import until

SCRIPTS = sorted(Path(__file__).with_name("sbatch").glob("*.sbatch"))
MODULES = """\
#!/bin/bash
#SBATCH --nodes=2
set -e
module load solver/1.0
srun bash -c 'echo $SOLVER_HOME; module unload solver; echo ${SOLVER_HOME:-unloaded}' | sort
for node in $(scontrol show hostnames); do
    [ "$(srun -N1 -w $node hostname)" = $node ]
    srun getent hosts $node | wc -l
done
"""
HELD_OPEN = """\
#!/bin/sh
#SBATCH --nodes=2
trap 'wait; srun ls /slurm-bridge-run/intruder 2> /dev/null; echo "ended $?"; sleep 600' TERM
srun sh -c 'trap "sleep 1; echo task $SLURM_PROCID saves; exit 0" TERM; echo up; sleep 600 & wait' &
wait
"""


@pytest.fixture
def site(can_host, name, tmp_path_factory):
    """Slurm's scheduling delays are shortened, since 70 jobs take turns on four CPUs."""
    lab, directory = Lab(f"test-{secrets.token_hex(3)}"), tmp_path_factory.mktemp("site")
    lab.up(two_nodes=True, tuned=True)
    try:
        shell_image.write(archive := lab.directory / "shell.tar")
        lab.load_archive(archive)
        with lab.sandbox.network():
            kube = Kube(lab.environment(), directory / "socket")
            settings = {"exclusive": False, "leaderElection": False}
            bridge = Bridge(directory / "bridge", lab.environment(), settings)
            try:
                bridge.start()
                yield ScriptSite(lab, kube, name, directory)
            finally:
                bridge.kill()
                kube.close()
    finally:
        lab.down()


def reply_to(pod, port, request, body=""):
    with socket.create_connection((pod["status"]["podIP"], port), timeout=60) as connection:
        connection.sendall(request.ljust(80).encode() + body.encode())
        try:
            return connection.recv(100).decode()
        except ConnectionResetError:
            return ""


def check_that_only_the_job_starts_tasks(site, name, first, second):
    settings = site.kube.call("GET", f"{site.pods.path}/configmaps/{name}")["data"]["job"]
    port = int(settings.split("_port=")[1].split()[0])
    task = "ranks=0 tasks=1 command='touch /slurm-bridge-run/intruder'\n"
    key = site.run_in(second, "cat", "/slurm-bridge-run/state/key").strip()
    other = "0" * len(key)

    assert reply_to(second, port, f"{key} describe 0").startswith("accepted")
    for wrong in (other, key[:-1], "*", ""):
        assert reply_to(second, port, f"{wrong} start 7 {len(task)} 0", task) == ""
    assert reply_to(second, port, f"{other} signal 0 KILL") == ""
    assert reply_to(first, port, f"{other} join 1") == ""
    assert reply_to(first, port, f"{key} start 7 {len(task)} 0", task) == ""


def check_a_job_in_busybox_up_to_its_cancellation(site):
    site.submit("held", HELD_OPEN, image="busybox:stable", readOnlyRootFilesystem=True)
    until(lambda: any(site.logs(pod) == "up\nup\n" for pod in site.pods_of("held")), PATIENCE)
    first, second = site.pods_of("held")
    assert (first["spec"]["nodeName"], second["spec"]["nodeName"]) == ("h1", "h2")
    check_that_only_the_job_starts_tasks(site, "held", first, second)

    site.user.run("cancel", "held")

    lines = until(lambda: "ended" in (text := site.logs(first)) and text, 60).splitlines()
    assert sorted(lines) == ["ended 1", "task 0 saves", "task 1 saves", "up", "up"]


@pytest.mark.timeout(1200)
def test_scripts_do_in_pods_what_they_do_under_sbatch(site):
    ids = {}
    # Those that wait for --signal go first, and do so while the others are submitted.
    for script in sorted(SCRIPTS, key=lambda script: "--signal" not in script.read_text()):
        ids[script.stem] = site.sbatch(script)
        site.submit(script.stem, script)
    warned = site.submit("modules", MODULES).stderr

    under_slurm = {name: site.under_slurm(job_id) for name, job_id in ids.items()}
    in_pods = {name: site.in_pods(name) for name in ids}

    assert len(under_slurm) >= 30
    assert all(each.output for results in under_slurm.values() for each in results)
    assert in_pods == under_slurm
    assert "line 4: 'module' works only if the image has" in warned
    assert site.in_pods("modules") == [Result("/opt/solver\n" * 2 + "unloaded\n" * 2 + "2\n2\n", 0)]
    check_a_job_in_busybox_up_to_its_cancellation(site)

"""The launcher and srun of one pod, under each shell. The e2e tests compare them with Slurm."""

import contextlib
import os
import re
import shutil
import signal
import subprocess

import pytest

from bridge.batch.objects import Submission
from bridge.batch.translation import translate

SHELLS = [name for name in ("dash", "bash") if shutil.which(name)]


class Pod:
    """Runs what kubelet would, with the pod's directories and its /bin/sh moved under `root`."""

    def __init__(self, root, shell):
        self.root, self._processes = root, []
        (root / "sh").symlink_to(shutil.which(shell))

    def _moved(self, text):
        return re.sub(r"/slurm-bridge|/bin(?=/sh\b)", lambda match: self._place(match[0]), text)

    def _place(self, path):
        return str(self.root) + path.removeprefix("/bin")

    def start(self, header, body, **env):
        text = f"#!/bin/sh\n#SBATCH {header}\n{body}\n"
        found = translate(text.encode(), "job.sh", force=True)
        files, job = Submission(
            name=f"j{os.getpid()}", plan=found.plan, script=found.script, runtime=found.runtime,
            arguments=(), image="i", scheduler="s", gpu_resource="g",
        ).objects(None)  # fmt: skip
        pod = job["spec"]["template"]["spec"]
        (self.root / "slurm-bridge-run").mkdir()
        for item in pod["volumes"][0]["configMap"]["items"]:
            path = self.root / "slurm-bridge" / item["path"]
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(self._moved(files["data"][item["key"]]))
            path.chmod(0o555)
        (container,) = pod["containers"]
        self.before_stop = [*map(self._moved, container["lifecycle"]["preStop"]["exec"]["command"])]
        stated = {each["name"]: each.get("value", "") for each in container["env"]}
        known = {"SLURM_JOB_ID": "7", "SLURM_JOB_NODELIST": "n1", "SLURMD_NODENAME": "n1"}
        self._processes.append(
            subprocess.Popen(
                [*map(self._moved, container["command"])],
                env={"PATH": os.defpath, **stated, **known, **env},
                cwd=self.root, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT, text=True, start_new_session=True,
            )
        )  # fmt: skip
        return self._processes[-1]

    def run(self, header, body, **env):
        return self.start(header, body, **env).communicate(timeout=60)[0]

    def end(self):
        for process in self._processes:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait(60)
            process.stdout.close()


@pytest.fixture(params=SHELLS)
def pod(request, tmp_path):
    pod = Pod(tmp_path, request.param)
    yield pod
    pod.end()


def test_tasks_get_their_ranks_words_and_input(pod):
    body = """
        echo in | srun -l sh -c 'echo "$SLURM_PROCID/$SLURM_NTASKS $(cat) $1"' - "it's \\$x" | sort
        srun -Q sh -c 'exit $((SLURM_PROCID + 3))' 2> /dev/null; echo $?
    """
    assert pod.run("-n2", body) == "0: 0/2 in it's $x\n1: 1/2 in it's $x\n4\n"


def test_one_task_passes_any_bytes(pod):
    body = r"printf 'a\0\377b' | srun cat | od -An -tx1"
    assert pod.run("", body).split() == ["61", "00", "ff", "62"]


def test_an_option_that_cannot_be_honoured_fails_by_name(pod):
    expected = {
        "--pty": "--pty cannot be honoured",
        "--multi": "--multi-prog cannot be honoured",
        "--mpi=pmix": "--mpi=pmix cannot be honoured",
        "-m plane=2": "--distribution=plane=2 cannot be honoured",
        "-i 0": "--input=0 cannot be honoured",
        "--jobid=8": "--jobid=8 cannot be honoured",
        "--container-image=x": "unrecognized option '--container-image'",
        "--nt=1": "'--nt' is ambiguous",
        "-n0": 'Invalid numeric value "0" for --ntasks',
        "--gres=gpu:1": "Invalid generic resource",
        "-o /none/out": "Could not open the file /none/out",
    }
    body = "\n".join(f"srun {options} echo ran && echo passed" for options in expected)

    lines = pod.run("", body + "\nscontrol requeue 7 && echo passed").splitlines()

    assert len(lines) == len(expected) + 1
    for line, text in zip(lines, [*expected.values(), "`scontrol requeue 7` cannot"], strict=True):
        assert text in line


def test_steps_and_tasks_get_gpus_of_their_own(pod):
    body = """
        srun printenv CUDA_VISIBLE_DEVICES | sort
        srun --gpu-bind=none printenv CUDA_VISIBLE_DEVICES
        mkfifo first
        srun --exact -n1 --gres=gpu:3 sh -c 'echo $CUDA_VISIBLE_DEVICES > first; cat first' &
        cat first
        srun --exact -n1 --gpus=1 sh -c 'echo $CUDA_VISIBLE_DEVICES > first'
        wait
    """
    output = pod.run("-n2 --gpus-per-task=2", body, CUDA_VISIBLE_DEVICES="a,b,c,d")
    assert output.split() == ["a,b", "c,d", "a,b,c,d", "a,b,c,d", "a,b,c", "d"]


def test_a_step_ends_with_its_srun_and_frees_its_cpus(pod):
    body = """
        mkfifo up
        srun sh -c 'echo > up; exec sleep 600' 2> /dev/null | cat &
        cat up
        kill -KILL "$(ls /slurm-bridge-run/state/held)"
        wait 2> /dev/null
        srun -Q sh -c '(sleep 600 &); echo next'
    """
    assert pod.run("", body).split()[-1] == "next"


def test_on_sigterm_the_pod_waits_for_its_tasks(pod):
    task = 'trap "sleep 0.3; echo saved; exit 0" TERM; sleep 600 & echo up; wait'
    process = pod.start("", f"srun sh -c '{task}'")
    assert process.stdout.readline() == "up\n"

    process.terminate()

    assert process.wait(60) == 143
    os.set_blocking(process.stdout.fileno(), False)
    assert "saved" in process.stdout.read()


def test_host_lists(pod):
    lists = ("n[08-10],m", "r[1-2]x[3,5]y", "a b", "n[3-1]", "n[1", "n[0-99999999]", "*")
    body = "\n".join(f"echo $(scontrol show hostnames '{each}' 2>&1 | tr '*' S)" for each in lists)

    assert pod.run("", body).splitlines() == [
        "n08 n09 n10 m",
        "r1x3y r1x5y r2x3y r2x5y",
        "a b",
        *(f"scontrol: error: Invalid hostlist: {each}" for each in lists[3:6]),
        "S",
    ]


def test_the_script_starts_in_a_relative_directory(pod):
    (pod.root / "run").mkdir()
    assert pod.run("-D run", "srun pwd") == f"{pod.root}/run\n"


def test_scontrol_succeeds_when_head_has_stopped_reading(pod):
    body = "mkfifo f; { cat f; scontrol show hostnames a,b; echo $? >&2; } | { exec <&-; : > f; }"
    assert pod.run("", body) == "0\n"


def test_a_script_that_kubelet_stops_does_not_succeed(pod):
    process = pod.start("", "trap 'exit 0' TERM; sleep 600 & echo up; wait")
    assert process.stdout.readline() == "up\n"

    subprocess.run(pod.before_stop, check=True, timeout=60)
    process.terminate()

    assert process.wait(60) == 143


def test_a_script_that_signals_its_own_processes_succeeds(pod):
    assert pod.start("", "trap exit TERM; trap 'kill 0' EXIT; sleep 600 &").wait(60) == 0

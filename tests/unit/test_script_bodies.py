"""What `submit` makes of the commands in an sbatch script."""

import re
import shlex
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bridge.batch import srun_options
from bridge.batch.objects import Submission
from bridge.batch.shell_commands import commands_in
from bridge.batch.translation import translate
from bridge.model.errors import InputError


def translated(body, header="", **options):
    return translate(f"#!/bin/bash\n#SBATCH {header}\n{body}\n".encode(), "job.sh", **options)


def job_of(header, pod=None):
    found = translated("srun a", header)
    *_, job = Submission(
        name="j", plan=found.plan, script=found.script, runtime=found.runtime, arguments=(),
        image="i", scheduler="s", gpu_resource="gpu",
    ).objects({"spec": {"template": {"spec": pod or {}}}})  # fmt: skip
    return job["spec"]["template"]["spec"]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("clear; srun --pty bash | tee log", "line 3: 'srun --pty' cannot be honoured"),
        (
            "a\nsrun -n 2 \\\n -l --mpi pmix b",
            "line 4: 'srun --mpi=pmix' cannot be honoured",
        ),
        ("f() { A=1 time srun -lE a; }", "line 3: 'srun --preserve-env'"),
        ("srun > log --multi a.conf", "'srun --multi-prog'"),
        ("srun --container-image=x a", "use --image"),
        ("srun -n1 a : -n2 b", "heterogeneous"),
        ("/opt/slurm/bin/srun a", "write srun without a directory"),
        ('echo "left: $(squeue -h -j "$ID")"', "line 3: 'squeue' cannot reach Slurm"),
        ("cat <<E\nit's\nE\nid=`sbatch next.sh`", "line 6: 'sbatch' cannot reach Slurm"),
        ("if a; then\n  scontrol requeue $ID\nfi", "line 4: 'scontrol requeue .*' cannot"),
        ("case $1 in a) scancel 3 ;; esac", "'scancel'"),
        ("a\ntrap 'b; scontrol requeue $ID' USR1", "line 4: 'scontrol requeue .*' cannot"),
        ('trap -- "sbatch $0" USR1', "line 3: 'sbatch' cannot reach Slurm"),
        ("timeout -s INT 23h srun --mpi=pmix a", "'srun --mpi=pmix'"),
        ("time -p srun --pty a", "'srun --pty'"),
        ("env -u SLURM_CPU_BIND a=b srun --pty a", "'srun --pty'"),
        ("(( a << b ))\nsbatch c", "line 4: 'sbatch'"),
        ("a=(b $(squeue))", "'squeue'"),
        ("/usr/bin/time -v stdbuf -oL srun --pty a", "'srun --pty'"),
    ],
)
def test_what_a_pod_cannot_do_is_refused_with_its_line(body, message):
    with pytest.raises(InputError, match=message):
        translated(body)
    assert re.search(message, " ".join(translated(body, force=True).plan.notes))


@pytest.mark.parametrize(
    "body",
    [
        "# srun --pty\necho a # sbatch b",
        "echo sbatch 'a; squeue' \"b; sacct\" ${#x} $((1 << 2))",
        "srun -n2 a --pty",
        "srun -J --pty -K -n$N --mpi=$MPI $MORE --pty",
        "cat <<-'END' > b\n\tsbatch c\n\tEND\n/usr/bin/srun --mpi=none a",
        "case $1 in\n sbatch) a ;;\nesac",
        "trap 'echo sbatch' EXIT; trap - INT; trap; timeout 5 man sbatch; nice",
        "tools=(sinfo squeue); tools+=(\n sacct\n)",
        "command -v sbatch; ./sinfo; a > sacct",
        "for each in $(scontrol show hostname $LIST); do a; done",
    ],
)
def test_what_only_looks_like_it_passes(body):
    assert translated(body).plan.notes == ()


def test_another_language_is_not_read_as_shell():
    assert translate(b"#!/usr/bin/python3\nsacct = 1\n", "job.py").plan.notes == ()


@pytest.mark.parametrize(
    ("header", "body", "note"),
    [
        ("", "module purge\nmodule load a", "line 3: 'module' works only if the image has"),
        ("", "srun --cpu-bind=cores a", "line 3: 'srun --cpu-bind' has no effect"),
        ("-N2", "torchrun a", "runs once, on the first node"),
        ("-N2", "# MPI\nsrun ./mpi_hello", "line 4: a pod's srun has no PMI"),
        ("-m plane=2", "a", "--distribution is left out"),
    ],
)
def test_a_difference_gets_one_note(header, body, note):
    (found,) = translated(body, header).plan.notes
    assert note in found


def test_a_bad_signal_is_refused():
    with pytest.raises(InputError, match="line 2: --signal is 'B:NOPE@9': write a signal"):
        translated("a", "--signal=B:NOPE@9")


@pytest.mark.parametrize(
    "unit", ["$(", '"$(', "'", "<<a ", "<<a\n", "$((", "${", "srun -", "`", "mpi", "nice "]
)
def test_a_script_of_any_shape_is_read_in_one_pass(unit):
    """A second pass for each repeat would run into the test's time limit."""
    assert translated(unit * (60_000 // len(unit)), force=True).script


@given(st.lists(st.text(st.characters(exclude_characters="\0")), max_size=5), st.integers(0, 3))
def test_quoted_words_come_back(words, blank_lines):
    (command,) = commands_in("\n" * blank_lines + shlex.join(["srun", *words]))
    assert (command.line, command.words) == (blank_lines + 1, ("srun", *words))


@given(st.lists(st.sampled_from([*"\"'`$(){}<>\\#;&|=-\n nK", "srun ", "scontrol ", "--", "<<a"])))
def test_any_body_gives_a_plan_or_a_clear_error(parts):
    try:
        translated("".join(parts))
    except InputError as error:
        assert str(error).startswith("job.sh, line ")  # noqa: PT017


def test_the_manual_names_each_option_that_srun_honours():
    text = (Path(__file__).parents[2] / "docs/srun.md").read_text()
    assert srun_options.HONOURED.keys() - {*re.findall(r"`--([a-z-]+)", text)} == {"tasks-per-node"}


def test_only_a_job_of_several_nodes_needs_busybox():
    assert "initContainers" not in job_of("-n4")

    pod = job_of("-N2 --mem=1G --gpus-per-node=1", {"securityContext": {"runAsNonRoot": True}})

    (init,) = pod["initContainers"]
    assert init["securityContext"] == {"runAsUser": 65534}
    assert "securityContext" not in pod["containers"][0]
    assert init["resources"] == {
        "requests": {"cpu": "1", "memory": "1024Mi"},
        "limits": {"memory": "1024Mi"},
    }

"""Flux's jobspecs.

Those in jobspecs/ are from flux-core 0.88. `MADE_BY` has the command that wrote each.
"""

import contextlib
import copy
import json
import os
import shlex
import signal
import subprocess
import time
from dataclasses import replace
from pathlib import Path

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from bridge.batch.flux.tasks import STARTER
from bridge.batch.translation import translate
from bridge.model.errors import InputError
from tests.unit.test_cli import ROOT, run
from tests.unit.test_flux_scripts import needs_flux

SAMPLES = Path(__file__).parent / "jobspecs"
PLAIN = "--dry-run --env=-* --rlimit=-* --cwd=/data"
MADE_BY = {
    "run": f"flux run {PLAIN} --env=TOKEN=secret --env=OMP_NUM_THREADS=2 --rlimit=nofile=1024 "
    "-N2 -n3 -c2 -g1 -t 30m -q gpu -B lab --requires='ib&(a100|h100)' ./sim --steps 5",
    "submit": f"flux submit {PLAIN} -N2 --tasks-per-node=3 --job-name=each --output=out hostname",
    "batch": f"flux batch {PLAIN} --env=GREETING=Hi --env=TOKEN=secret examples/flux-hello.sh x",
}
RUN = json.loads((SAMPLES / "run.json").read_text())
SYSTEM, SLOT = "attributes.system", "resources.0.with.0"


def sample(name, **more):
    return translate((SAMPLES / f"{name}.json").read_bytes(), "job.json", **more)


def edited(changes, base=RUN):
    jobspec = copy.deepcopy(base)
    for path, value in changes.items():
        *keys, last = (int(key) if key.isdigit() else key for key in path.split("."))
        parent = jobspec
        for key in keys:
            parent = parent[key]
        parent[last] = value
    return jobspec


def read(changes, **more):
    return translate(json.dumps(edited(changes), indent=1).encode(), "job.json", **more)


@needs_flux
@pytest.mark.slow
@pytest.mark.parametrize("name", MADE_BY)
def test_the_real_flux_still_writes_what_the_sample_means(name):
    written = subprocess.check_output(shlex.split(MADE_BY[name]), cwd=ROOT)

    assert translate(written, "job.json") == sample(name)


def test_it_makes_the_plan_of_the_matching_sbatch_script():
    line = "-N2 -n3 -c2 --gres=gpu:2 -t30 -p gpu -A lab -C 'ib&(a100|h100)' -D /data -J sim"
    theirs = translate(f"#!/bin/sh\n#SBATCH {line}\n".encode(), "job.sh").plan

    found = sample("run")

    assert replace(found.plan, notes=(), variables={}) == replace(theirs, notes=())
    assert found.plan.variables == {"FLUX_JOB_SIZE": "3", "FLUX_JOB_NNODES": "2"}
    assert (found.script, found.arguments) == (STARTER, ("./sim", "--steps", "5"))


def test_tasks_per_node():
    plan = sample("submit").plan

    assert plan.annotations == {"job-name": "each", "exclusive": "true"}
    assert plan.variables["FLUX_JOB_SIZE"] == "6"
    assert "options.output is left out" in plan.notes[0]


@pytest.mark.parametrize(
    ("changes", "tasks"),
    [
        ({"tasks.0.count": {"per_slot": 1}}, 4),
        ({f"{SYSTEM}.shell.options.per-resource": {"type": "core", "count": 2}}, 16),
        ({"tasks.0.count": {"per_slot": 1}, "resources.0.count": {"min": 3, "max": 9}}, 6),
        ({"tasks.0.count": {"per_slot": 1}, "resources.0.count": "3+"}, 6),
        ({"tasks.0.count": {"per_slot": 1}, "resources": RUN["resources"][0]["with"]}, 2),
    ],
)
def test_the_number_of_tasks(changes, tasks):
    assert read(changes).plan.variables["FLUX_JOB_SIZE"] == str(tasks)


def test_a_batch_jobspec_runs_its_script_with_the_variables_that_the_script_names():
    found = sample("batch")

    assert found.script == (ROOT / "examples/flux-hello.sh").read_bytes()
    assert (found.arguments, found.plan.variables) == (("x",), {"GREETING": "Hi"})


def test_a_batch_jobspecs_script_is_checked_and_keeps_its_urgency():
    script = "#!/bin/sh\n# flux: --urgency=hold\nflux run a\n"
    base = json.loads((SAMPLES / "batch.json").read_text())
    data = json.dumps(edited({f"{SYSTEM}.files.script.data": script}, base)).encode()

    with pytest.raises(InputError, match="in the script, line 3: `flux run` cannot be honoured"):
        translate(data, "job.json")
    assert translate(data, "job.json", force=True).plan.annotations["priority"] == "0"


@pytest.mark.parametrize(
    ("rules", "names"),
    [
        ("", set()),
        ("--env=OMP_*", {"OMP_NUM_THREADS"}),
        ("--env=* --env=-TOKEN", {"OMP_NUM_THREADS"}),
        ("--env=FLUX_URI --env=N=$OMP_NUM_THREADS", {"FLUX_URI", "N"}),
    ],
)
def test_only_the_variables_that_are_asked_for_reach_the_pod(rules, names):
    odd = {"FLUX_URI": "local:///x", "JOB_COMPLETION_INDEX": "7", "BASH_FUNC_a%%": "\udcff"}
    found = read({f"{SYSTEM}.environment.{k}": v for k, v in odd.items()}, flux=[rules])

    assert found.plan.variables.keys() - {"FLUX_JOB_SIZE", "FLUX_JOB_NNODES"} == names
    assert "secret" not in repr(found)
    assert any("of the jobspec's environment" in note for note in found.plan.notes)


@pytest.mark.parametrize(
    ("path", "value", "named"),
    [
        (f"{SYSTEM}.dependencies", [{"scheme": "afterok", "value": "1"}], "dependencies"),
        (f"{SYSTEM}.constraints", {"hostlist": ["n1"]}, "constraints"),
        (f"{SYSTEM}.constraints", {"or": [{"not": [{"properties": ["a"]}]}]}, "constraints"),
        (f"{SYSTEM}.files", {"in": {"data": "x"}}, "files.in"),
        (f"{SYSTEM}.preemptible-after", 0, "preemptible-after"),
        (f"{SYSTEM}.shell.options.input", {"stdin": {"type": "file"}}, "input"),
        (f"{SYSTEM}.shell.options.taskmap", {"scheme": "cyclic"}, "taskmap"),
        (f"{SLOT}.with.1.type", "memory", "'memory'"),
        ("tasks.0.command", ["a", "{{tmpdir}}/b"], "{{tmpdir}}"),
        ("tasks.0.command", ["sh", "-c", "flux run a"], "`flux run`"),
        ("tasks.0.command", ["/bin/flux", "start"], "`flux`"),
    ],
)
def test_what_cannot_be_honoured_is_refused_unless_forced(path, value, named):
    with pytest.raises(InputError, match=r"job.json, line \d+: .* cannot be honoured; ") as caught:
        read({path: value})

    assert named in str(caught.value)
    assert named in read({path: value}, force=True).plan.notes[0]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"version": 2}, "version 1"),
        ({"resource": []}, "did you mean resources"),
        ({"apiVersion": "v1"}, "--template"),
        ({"tasks": None}, "has no `tasks`"),
        ({"tasks": RUN["tasks"] * 2}, "write one task"),
        ({"tasks.0.command": "a b"}, "list of words"),
        ({"tasks.0.command": ["a\0"]}, "NUL"),
        ({"tasks.0.command": ["a", "b" * 200_000]}, "over 128 KiB"),
        ({"tasks.0.count.total": 10**6}, "1 to 4096 on each node"),
        ({f"{SLOT}.count": 1.5}, "whole number"),
        ({f"{SLOT}.type": "socket"}, "a slot of cores and GPUs"),
        ({f"{SYSTEM}.duration": -1}, "write seconds"),
        (
            {
                "resources.0.exclusive": True,
                f"{SYSTEM}.shell.options.per-resource": {"type": "core"},
            },
            "use --tasks-per-node",
        ),
    ],
)
def test_a_mistake_is_named_with_its_line_and_its_fix(changes, message):
    with pytest.raises(InputError, match=rf"job.json, line \d+: .*{message}"):
        read(changes, force=True)


@pytest.mark.parametrize("dump", [yaml.safe_dump, lambda value: json.dumps(value, indent="\t")])
def test_the_line_is_that_of_the_field(dump):
    text = dump(edited({f"{SYSTEM}.queue": "a b"}))
    line = text.count("\n", 0, text.index("queue")) + 1

    with pytest.raises(InputError, match=f"line {line}: attributes.system.queue is 'a b'"):
        translate(text.encode(), "job")


def test_a_size_cannot_be_overridden():
    with pytest.raises(InputError, match="--nodes cannot change a jobspec"):
        sample("run", flux=["-N1"])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (json.dumps(RUN)[:-9], "this is not JSON"),
        (f"{json.dumps(RUN)}\n" * 2, "line 2, column 1: .*one jobspec"),
        ('{"version": 1,\n"version": 1}', "line 2: `version` is set a second time"),
        ("version: 1\ntasks: [", "this is not YAML"),
        ("version: 1\n" + "#" * 2**20, "over 1024 KiB"),
        ('{"a": [' + "1," * 500_000 + "1]}", "at most 10000 values"),
        ("tasks: [" + "1," * 500_000 + "1]", "at most 10000 values"),
        ("tasks: " + "[" * 500_000, "50 levels deep"),
        ('{"a":' * 100_000, "right file"),
        ("tasks: &a [*a, *a]", "50 levels deep"),
        ("hello", "not a batch script.* or a jobspec"),
    ],
    ids=range(11),
)
def test_a_broken_or_vast_file_is_refused_quickly(text, message):
    started = time.process_time()
    with pytest.raises(InputError, match=message):
        translate(text.encode(), "job")
    assert time.process_time() - started < 3


@given(
    st.lists(
        st.text(st.characters(codec="utf-8", exclude_characters="\0{"), max_size=8), max_size=3
    ),
    st.sampled_from([json.dumps, lambda v: json.dumps(v, ensure_ascii=False), yaml.safe_dump]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.sampled_from(["\n", "\r\n"]),
)
def test_any_words_stay_as_they_are_however_the_file_was_saved(words, dump, encoding, ending):
    text = dump(edited({"tasks.0.command": ["a", *words]})).replace("\n", ending)

    assert translate(text.encode(encoding), "job").arguments == ("a", *words)


def paths(value, prefix=""):
    if isinstance(value, dict | list):
        for key, each in value.items() if isinstance(value, dict) else enumerate(value):
            yield f"{prefix}{key}"
            yield from paths(each, f"{prefix}{key}.")


@given(st.sampled_from(sorted(MADE_BY)), st.data(), st.booleans())
def test_any_damage_gives_a_plan_or_an_input_error(name, data, force):
    base = json.loads((SAMPLES / f"{name}.json").read_text())
    path = data.draw(st.sampled_from(list(paths(base))))
    value = data.draw(
        st.sampled_from([None, [], {}, [{}], {"a": []}, "", "\udcff", 0, 10**40, True])
    )

    with contextlib.suppress(InputError):
        translate(json.dumps(edited({path: value}, base)).encode(), "job", force=force)


def start(node, nodes, tasks, *command):
    sizes = {"SLURM_NODEID": node, "FLUX_JOB_NNODES": nodes, "FLUX_JOB_SIZE": tasks}
    env = {"PATH": os.defpath, **{key: str(value) for key, value in sizes.items()}}
    words = ["/bin/sh", "-c", STARTER.decode(), "script", *command]
    return subprocess.Popen(words, env=env, stdout=subprocess.PIPE, text=True, process_group=0)


def test_each_rank_runs_once_and_a_node_ends_with_its_highest_exit_code():
    task = 'echo "$FLUX_TASK_RANK $FLUX_TASK_LOCAL_ID $0"; exit $((9 - FLUX_TASK_RANK))'
    nodes = [start(node, 3, 5, "sh", "-c", task, "$(a); *") for node in range(3)]

    printed = [sorted(each.communicate(timeout=20)[0].splitlines()) for each in nodes]

    ranks = [["0 0", "1 1"], ["2 0", "3 1"], ["4 0"]]
    assert printed == [[f"{each} $(a); *" for each in node] for node in ranks]
    assert [each.returncode for each in nodes] == [9, 7, 5]


def test_the_tasks_have_time_to_handle_sigterm():
    task = "trap 'sleep 0.1; exit 7' TERM; echo up; for _ in $(seq 200); do sleep 0.1; done"
    with start(0, 1, 2, "sh", "-c", task) as node:
        assert [node.stdout.readline() for _ in range(2)] == ["up\n"] * 2
        os.killpg(node.pid, signal.SIGTERM)
        assert node.wait(20) == 7


def test_a_dry_run_fills_a_template_and_needs_no_cluster():
    template = (f"--template={ROOT / 'examples/template.yaml'}", "--set=CLAIM=data")
    text = json.dumps(edited({"tasks.0.command": ["echo", "$(A) ${CLAIM}"]}))
    words = ("submit", "-", "--image=i", "--dry-run", "--flux=--urgency=3", *template, "more")

    printed = run(*words, given=text).stdout

    *others, job = yaml.safe_load_all(printed)
    pod = job["spec"]["template"]["spec"]
    assert [each["kind"] for each in others] == ["ConfigMap", "Service"]
    assert pod["containers"][0]["args"] == ["echo", "$$(A) $${CLAIM}", "more"]
    assert pod["volumes"][0]["persistentVolumeClaim"]["claimName"] == "data"
    assert "3" in job["metadata"]["annotations"].values()
    assert "secret" not in printed

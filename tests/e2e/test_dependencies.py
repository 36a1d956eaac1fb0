"""Chains of submitted scripts, and their headers, beside the same under the real sbatch."""

import json
import math
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

import pytest

from bridge.batch import option_values, start_options
from bridge.formats import names
from bridge.model.quantity import parse_quantity
from tests.e2e.harness.kube import JOB
from tests.e2e.harness.waiting import until

NEVER = "DependencyNeverSatisfied"
# The task 3 of the array fails.
EARLIER = {"good": ("", "true"), "bad": ("", "exit 3"), "array": ("-a 2-3", "exit $((T - 2))")}
DEPENDENCIES = [
    "afterok:{good}", "afterok:{bad}", "afternotok:{good}", "afternotok:{bad}",
    "afterany:{bad}:{array}", "after:{good}", "afterok:{array}", "afternotok:{array}",
    "afterok:{array}_2", "afterok:{array}_3", "afterok:{good},afterok:{bad}",
    "afterok:{bad}?afterok:{good}", "aftercorr:{array}",
]  # fmt: skip


@pytest.fixture
def submit(user, pods):
    def run(header, body="true", *args, cli=user, **more):
        script = f"#!/bin/sh\n#SBATCH {header}\nT=$SLURM_ARRAY_TASK_ID\n{body}\n"
        words = ("submit", "-", f"--image={pods.image}", "--parsable", *args)
        return cli.run(*words, stdin_text=script, **more)

    return run


@pytest.fixture
def name_of(submit):
    return lambda header, *more: submit(f"--mem=16M {header}", *more).stdout.removesuffix("\n")


def pods_of(kube, pods, job):
    query = {"labelSelector": f"batch.kubernetes.io/job-name={job}"}
    found = kube.call("GET", f"{pods.path}/pods", params=query)["items"]
    return sorted(found, key=lambda pod: pod["metadata"]["name"])


def reasons(kube, pods, job):
    """For each pod, the first word of why its gate holds it, or None if it has none."""
    return [
        "".join(c.get("message", "") for c in pod["status"].get("conditions", ())).split(":")[0]
        if pod["spec"].get("schedulingGates")
        else None
        for pod in pods_of(kube, pods, job)
    ]


def test_dependencies_come_out_as_in_slurm(lab, bridge, pods, kube, name_of, sbatch, name):
    """The later jobs are held, so that only their dependencies are at work."""
    bridge.start(exclusive=False)

    def native(header, body="true"):
        options = ("--parsable", "--mem=16M", "-o/dev/null", f"-J{name}", *header.split())
        return lab.slurm.run("sbatch", *options, f"--wrap=T=$SLURM_ARRAY_TASK_ID; {body}").strip()

    def later(submit, jobs):
        def one(text):
            return submit(f"{'-a 2-3' * ('corr' in text)} {held} -d {text.format(**jobs)}")

        held = "-H" if submit is name_of else "--begin=now+1hour"
        with ThreadPoolExecutor(4) as threads:
            return dict(zip(DEPENDENCIES, threads.map(one, DEPENDENCIES), strict=True))

    ids = {key: native(f"-H {header}", body) for key, (header, body) in EARLIER.items()}
    gate = name_of("-H")
    ours = {key: name_of(f"{head} -d {gate}", body) for key, (head, body) in EARLIER.items()}
    in_slurm, on_ours, on_natives = later(native, ids), later(name_of, ours), later(name_of, ids)
    waiting = [*on_ours.values(), *on_natives.values()]
    until(lambda: all({*reasons(kube, pods, job)} == {"Dependency"} for job in waiting))

    bridge.kill()
    kube.call("DELETE", pods.url(JOB, gate), {"propagationPolicy": "Background"})
    lab.slurm.run("scontrol", "release", ",".join(ids.values()))
    bridge.start()

    def slurms(job_id):
        lines = lab.slurm.run("squeue", "-hr", "-j", job_id, "-o%K %E", "-Si").splitlines()
        left = [line.split()[1] for line in sorted(lines)]
        return [None if e == "(null)" else NEVER if "(failed)" in e else "Dependency" for e in left]

    def settled(read, jobs):
        found = {text: read(job) for text, job in jobs.items()}
        return all("Dependency" not in each for each in found.values()) and found

    expected = until(lambda: settled(slurms, in_slurm), 120)
    assert [*expected.values()].count([None]) == 7
    assert expected["aftercorr:{array}"] == [None, NEVER]
    for jobs in (on_ours, on_natives):
        assert until(lambda: settled(lambda j: reasons(kube, pods, j), jobs), 120) == expected  # noqa: B023


def test_a_pipeline_waits_and_gets_exit_codes(bridge, pods, kube, user, submit, name_of, slurm):
    bridge.start(exclusive=False)
    first = name_of("-J same -H", "sleep 2; date +%s; exit 5")
    (pod,) = pods.listed(1)
    placeholder = until(pod.job_id)
    second = name_of("-J same -d singleton -D etc", "date +%s; pwd; echo $SLURM_SUBMIT_DIR")
    begin = int(time.time()) + 8
    cpus = "echo $SLURM_CPUS_ON_NODE $SLURM_TASKS_PER_NODE"
    timed = name_of(f"--begin=uts{begin} -D . --exclusive", f"date +%s; {cpus}")
    until(lambda: reasons(kube, pods, second) == ["Dependency"])
    assert "until singleton is met" in user.text("explain", second)

    def waited(header, body="true"):
        return submit(f"--mem=16M {header}", body, "--wait", code=None).returncode

    with ThreadPoolExecutor() as threads:
        codes = [
            threads.submit(waited, f"-d afternotok:{placeholder},afterok:{second}:{timed}"),
            threads.submit(waited, "-a [4,9,6]%2", "exit $T"),
            threads.submit(waited, f"-d afterok:{first} --kill-on-invalid-dep=yes"),
        ]
        slurm.release(placeholder)
    assert [each.result() for each in codes] == [0, 9, 1]
    ended, (started, *directories), (begun, *counts) = (
        user.run("logs", job).stdout.split() for job in (first, second, timed)
    )
    assert int(ended[0]) <= int(started)
    assert int(begun) >= begin
    offered = parse_quantity(kube.node(pod.node())["status"]["allocatable"]["cpu"])
    assert counts == [str(math.ceil(offered))] * 2
    assert directories == ["/etc", "/"]


def test_a_cancel_counts_even_while_the_bridge_is_down(
    bridge, pods, kube, user, admin, submit, name_of
):
    first = name_of("-H")
    ok, not_ok = (name_of(f"-H -d {kind}:{first}") for kind in ("afterok", "afternotok"))
    unknown = name_of("-d afterok:999999")
    user.run("cancel", first)

    bridge.start()

    expected = [[NEVER], [None], [NEVER]]
    until(lambda: [reasons(kube, pods, job) for job in (ok, not_ok, unknown)] == expected)
    assert "has failed or was cancelled" in user.text("explain", ok)
    for header, cli, message in (
        (f"-d afterok:{first}", user, "has no such Job"),
        (f"-d afterok:{ok}_1", user, "has no array task 1"),
        ("-d afterok:999999", admin, "Slurm has no such job"),
        ("-x h9", admin, "no such node"),
    ):
        assert message in submit(header, cli=cli, code=2).stderr
    assert len(kube.call("GET", pods.url(JOB))["items"]) == 3


def test_a_script_that_is_stopped_has_failed_although_it_exits_with_0(
    lab, bridge, pods, kube, name_of
):
    bridge.start(exclusive=False)
    first = name_of("", "trap 'exit 0' TERM; echo up; sleep 600 & wait")
    (pod,) = pods.listed(1)
    later = [name_of(f"-H -d {kind}:{first}") for kind in ("afterok", "afternotok")]
    until(lambda: pod.running() and pod.phase() == "Running")
    # The Job controller then misses the moment at which the pod is deleted and has not ended.
    lab.daemons["kube-controller-manager"].pause()
    try:
        pod.delete()  # as the bridge does at the time limit
        until(lambda: pod.phase() != "Running")
    finally:
        lab.daemons["kube-controller-manager"].resume()

    def settled():
        found = [reasons(kube, pods, job) for job in later]
        return ["Dependency"] not in found and found

    assert until(settled) == [[NEVER], [None]]


def test_arrays_and_times_read_as_the_real_sbatch_reads_them(lab, slurm, sbatch):
    arrays = ["[0-8]", "[1-4]%2", "[1-4%2]", "[1,3],[5-9:2]", "1-4%2,7", "1,", "1-4%", "2-4]"]
    times = ["23:59", "1:05PM", "noon", "tomorrow", "tomorrow-fika", "2040-02-03T04:05:06", "01/02",
             "010240", "07.04.40-12:30am", "uts2200000000"]  # fmt: skip

    for text in arrays:
        job_id = sbatch("--hold", f"--array={text}")
        tasks = lab.slurm.run("squeue", "-hr", f"-j{job_id}", "-o%K").split()
        limit = slurm.job(job_id)["array_max_tasks"]["number"]
        ours = option_values.array(text)
        assert (ours.tasks, ours.parallelism) == ((*sorted(map(int, tasks)),), limit or len(tasks))
    for text in times:
        before = start_options.begin(text, datetime.now().astimezone())
        theirs = slurm.job(sbatch(f"--begin={text}"))["eligible_time"]["number"]
        assert theirs in (before, start_options.begin(text, datetime.now().astimezone())), text


def test_sizes_follow_the_nodes_and_the_partition(
    lab, bridge, pods, kube, slurm, pool, admin, submit, name
):
    nodes = pool(3, cpus=8, gpus=4)
    lab.slurm.run("scontrol", "update", f"PartitionName={name}", "DefMemPerCPU=300")
    bridge.start()

    job = submit(f"-p {name} --gpus=8 -c2 -x {nodes[0]}", cli=admin).stdout.strip()

    gang = pods.listed(2)
    assert {until(pod.node) for pod in gang} == {*nodes[1:]}
    held = slurm.job(gang[0].job_id())["tres_alloc_str"]
    assert {"cpu=4", "mem=1200M", "gres/gpu=8"} <= {*held.split(",")}
    assert pods_of(kube, pods, job)[0]["metadata"]["labels"][names.SUBMITTED_LABEL] == "stdin"
    whole = submit(f"-p {name} --exclusive --gpus=1", "true", "--dry-run", "-ojson", cli=admin)
    pod = json.loads(whole.stdout)["items"][-1]["spec"]["template"]["spec"]
    assert pod["containers"][0]["resources"]["limits"] == {"nvidia.com/gpu": "4"}

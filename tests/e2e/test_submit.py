"""An sbatch script as a Job. Directives must parse as the real sbatch parses them."""

import json
import re
import subprocess
from pathlib import Path

import pytest

from bridge.batch import options
from bridge.batch.plan import plan_of
from bridge.batch.script import read_script
from bridge.model.errors import InputError
from tests.e2e.harness.kube import JOB
from tests.e2e.harness.waiting import until

EXAMPLES = Path(__file__).parents[2] / "examples"
HEADERS = [
    "#SBATCH -J short -p simulated -A acct -q normal -t 90 -c 2 --mem 100",
    "#SBATCH --job-name=long --partition simulated --account=acct --time=1:30 --mem=1G",
    "#SBATCH -Jjoined -c2 -t1-0 --mem=2g",
    "#SBATCH --job 'two words' --part=simulated --time 1-2:3 --mem=1500K # -J no",
    '#SBATCH -J a"b c"\\#d#e\n#SBATCH --time=1:2:3\t--mem=1GB',
    "#SBATCH -J 'a\\b' -t 1-2:3:4 --mem=2T",
    "#SBATCH -J first -t 5\n\n  # comment\n#SBATCH -J=last -t 0",
    "#SBATCH -HJ\n#SBATCH next --time=UNLIMITED",
    "#SBATCH-J tight\n #SBATCH -J indented\n##SBATCH -J off\n#sbatch -J low\ntrue\n#SBATCH -J late",
    "#SBATCH -J n -N2 -n1",
    "#SBATCH -J n -N2 --tasks-per-node=3 -c2",
    "#SBATCH -J n -n6 --ntasks-per-node=3 --mem-per-cpu=10M",
    "#SBATCH -J a b",
    "#SBATCH --tim=5",
    "#SBATCH --mem=1.5G",
    "#SBATCH --mem=1 --mem-per-cpu=1",
    "#SBATCH --time=soon",
    "#SBATCH -J 'open",
    "#SBATCH --hold=yes",
    "#SBATCH -c 0.5",
    "#SBATCH -N 3-2",
]


def as_sbatch_reads(script, env, slurm, partition):
    done = subprocess.run(
        ["sbatch", "--parsable", "--hold", "--output=/dev/null", "--chdir=/", "-p", partition],
        input=script, env=env, capture_output=True, text=True, timeout=60,
    )  # fmt: skip
    if done.returncode:
        return None
    job = slurm.job(int(done.stdout))
    slurm.cancel(job["job_id"])
    memory = job["memory_per_node"]["number"] * job["node_count"]["number"]
    memory = memory or job["memory_per_cpu"]["number"] * job["cpus"]["number"]
    numbers = (job[key]["number"] for key in ("time_limit", "node_count", "cpus"))
    return job["name"], *numbers, memory


def as_we_read(script):
    try:
        plan = plan_of(read_script(script.encode(), "job.sh"))
    except InputError:
        return None
    minutes, nodes = int(plan.annotations.get("timelimit", 0)), plan.nodes
    memory = (plan.memory_mib or 0) * nodes
    return plan.annotations["job-name"], minutes, nodes, plan.cpus * nodes, memory


def test_directives_read_as_the_real_sbatch_reads_them(kube, slurm, pool, name):
    pool(2, memory_mib=3_000_000)
    scripts = [f"#!/bin/sh\n{header}\ntrue\n" for header in HEADERS]

    theirs = {script: as_sbatch_reads(script, kube.env, slurm, name) for script in scripts}

    assert {script: as_we_read(script) for script in scripts} == theirs
    assert sum(map(bool, theirs.values())) == 12


def test_every_option_of_the_real_sbatch_is_known(lab):
    found = re.findall(
        r"^ +(?:-(\w), )?--([a-z-]+)", lab.slurm.run("sbatch", "--help"), re.MULTILINE
    )

    assert len(found) > 80
    assert {name for _, name in found} - options.ARITY.keys() - options.ALIASES.keys() == set()
    assert {(letter, name) for letter, name in found if letter} <= set(options.SHORT.items())


@pytest.fixture
def submit(user, pods):
    def run(header, body, *args, **more):
        script = f"#!/bin/sh\n#SBATCH --mem=32M {header}\n{body}\n"
        return user.json("submit", "-", f"--image={pods.image}", *args, stdin_text=script, **more)

    return run


def test_a_script_runs_as_data_with_slurms_variables(bridge, pods, slurm, user, submit, kube):
    bridge.start()
    body = """printf '%s|' "$SLURM_JOB_ID" "$SLURM_JOB_NAME" "$SLURM_TOPOLOGY_ADDR" \\
        "$SLURM_CPUS_PER_TASK" "$A" '$$ $(A) é' "$@"; exit 3""".replace("\n", "\r\n")
    made = submit("-J 'my $(A)' -t 7 -c2 --export=A=b", body, "--", "--x", "$$ $(A); y")
    (pod,) = pods.listed(1)
    job_id = until(pod.job_id)

    printed = user.run("logs", "-f", job_id).stdout

    assert printed == f"{job_id}|my $(A)|h1|2|b|$$ $(A) é|--x|$$ $(A); y|"
    job = slurm.job(job_id)
    assert (job["name"], job["time_limit"]["number"]) == ("my $(A)", 7)
    until(lambda: pod.phase() == "Failed")
    assert pod.get()["status"]["containerStatuses"][0]["state"]["terminated"]["exitCode"] == 3
    ended = ("--for=condition=Failed", "--timeout=40s", f"--namespace={made[-1]['namespace']}")
    kube.kubectl("wait", f"job/{made[-1]['name']}", *ended)
    assert "has already ended" in user.text("cancel", "my $(A)", code=1)
    user.run("cancel", made[-1]["name"])
    until(lambda: not kube.call("GET", f"{pods.path}/configmaps/{made[0]['name']}"))


def test_an_array_runs_each_index_and_one_task_can_be_cancelled(bridge, pods, user, submit):
    bridge.start(exclusive=False)
    body = "echo up $SLURM_ARRAY_TASK_ID; [ $SLURM_ARRAY_TASK_ID != 3 ] || sleep 600"
    submit("--array=3,10-20:10%1", body)
    (first,) = pods.listed(1)
    job_id = first.running()
    assert first.logs() == "up 3\n"

    assert [each["kind"] for each in user.json("cancel", job_id)] == ["Pod"]

    until(lambda: first.get() is None, 25)  # within its grace period, so SIGTERM reached `sleep`
    rest = pods.listed(2, fieldSelector="status.phase=Succeeded")
    assert [pod.logs() for pod in rest] == ["up 10\n", "up 20\n"]


def test_a_flux_script_on_several_nodes_makes_a_gang_that_can_find_rank_0(
    lab, bridge, pods, pool, name, submit, user, kube, slurm
):
    """An sbatch script would wait for both pods; test_sbatch_scripts.py has two kubelets."""
    (other,) = pool()
    lab.slurm.run("scontrol", "update", f"PartitionName={name}", f"Nodes=h1,{other}")
    bridge.start()
    body = "echo up $SLURM_NNODES $SLURM_NODEID $SLURM_PROCID $MASTER_ADDR $(hostname); sleep 600"
    flux = f"--flux=-N2 -n4 -q {name} --job-name=pair"
    submit("", body, "--name=j", flux, "--sbatch=--mem=32M")
    gang = pods.listed(2)
    assert {until(pod.node) for pod in gang} == {"h1", other}
    (real,) = (pod for pod in gang if pod.node() == "h1")
    job_id, rank = real.running(), real.rank()

    assert real.logs() == f"up 2 {rank} {2 * rank} j-0.j j-{rank}\n"
    slices = f"/apis/discovery.k8s.io/v1/namespaces/{name}/endpointslices"
    until(lambda: f'"hostname": "j-{rank}"' in json.dumps(kube.call("GET", slices)))
    assert slurm.ids(name) == [job_id]
    assert [each["name"] for each in user.json("cancel", "pair")] == ["j"]
    until(lambda: not real.untouched())


def test_a_template_is_filled_and_a_refused_one_leaves_nothing(
    bridge, pods, user, kube, submit, tmp_path
):
    bridge.start()
    container = {"env": [{"name": "DATA", "value": "${DATA}"}]}
    spec = {"template": {"spec": {"containers": [container]}}}
    site = tmp_path / "site.yaml"
    site.write_text(json.dumps({"apiVersion": "batch/v1", "kind": "Job", "spec": spec}))
    hostile = 'a"}], b: \n- c'
    submit("", 'echo "up $DATA"', f"--template={site}", f"--set=DATA={hostile}", "--name=good")
    (pod,) = pods.listed(1)
    pod.running()
    assert pod.logs() == f"up {hostile}\n"

    site.write_text(site.read_text().replace('"env"', '"evn"'))
    args = ("submit", "-", "--image=i", f"--template={site}", "--set=DATA=", "--name=bad")
    output = user.text(*args, stdin_text="#!/bin/sh\n", code=1)

    assert "evn" in output
    assert "Nothing was submitted" in output
    assert kube.call("GET", f"{pods.path}/configmaps/bad") is None
    assert kube.call("GET", pods.url(JOB, "bad")) is None


def test_a_workload_owns_its_config_and_never_its_data(pods, user, kube):
    claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Mi"}}}
    kinds = {"Pod": pods.manifest(), "PersistentVolumeClaim": {"spec": claim}, "ConfigMap": {}}
    named = {"apiVersion": "v1", "metadata": {"name": "${NAME}"}}
    site = "\n---\n".join(json.dumps({**v, **named, "kind": k}) for k, v in kinds.items())

    assert "Submitted Pod" in user.text("submit", "--template=-", "--name=x", stdin_text=site)

    found = (
        kube.call("GET", f"{pods.path}/{k}/x") for k in ("configmaps", "persistentvolumeclaims")
    )
    assert [len(each["metadata"].get("ownerReferences", ())) for each in found] == [1, 0]


def test_a_jobspec_and_a_flux_script_complete(bridge, pods, slurm, user, kube, name):
    bridge.start()
    expected = {
        "flux-jobspec.yaml": ("ranks", ["Task 0 of 2", "Task 1 of 2"]),
        "flux-hello.sh": ("hello", ["Hello from h1"]),
    }
    for file, (job_name, lines) in expected.items():
        words = (str(EXAMPLES / file), f"--image={pods.image}", "--sbatch=--mem=32M")
        made = user.json("submit", *words)[-1]["name"]

        ended = ("--for=condition=Complete", "--timeout=60s", f"--namespace={name}")
        kube.kubectl("wait", f"job/{made}", *ended)

        (pod,) = pods.listed(1, labelSelector=f"batch.kubernetes.io/job-name={made}")
        job = slurm.job(pod.job_id())
        assert sorted(pod.logs().splitlines()) == lines
        assert (job["name"], job["time_limit"]["number"]) == (job_name, 5)

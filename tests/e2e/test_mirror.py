"""Native jobs as SlurmJob objects, and in `queue`, `explain` and `logs`."""

import json
import subprocess

import pytest

from bridge.slurmrest.api.connection import Connection
from bridge.slurmrest.api.token import Token
from bridge.slurmrest.jobs import native_mapping
from bridge.slurmrest.tracking.native_edits import NativeEdits
from tests.contract.waiting import eventually
from tests.e2e.harness.commands import Cli
from tests.e2e.harness.kube import MANIFESTS, Pods
from tests.e2e.harness.mirror import SlurmJobs
from tests.e2e.harness.tools import run
from tests.e2e.harness.waiting import until
from tests.e2e.test_manifests import TEMPLATE, URL, objects

SECRET = "s3cret"


@pytest.fixture
def mirror(kube, bridge, pods, name):
    """The test's namespace is alice's. Ended jobs of earlier tests may show in it too."""
    SlurmJobs.install(kube)
    bridge.settings |= {"mirrorJobs": True, "tenants": {name: {"user": "alice"}}}
    return SlurmJobs(kube, name)


@pytest.fixture
def submit(lab, name):
    def submit(*options, script=f"sleep 600 # {SECRET}", user="alice"):
        args = ("--parsable", f"--job-name={name}", "--mem=10", "--chdir=/tmp", *options)
        return int(lab.slurm.run("sbatch", *args, f"--wrap={script}", user=user))

    yield submit
    lab.slurm.run("scancel", "--user=alice")
    lab.slurm.run("scancel", "--user=bob")
    until(lambda: not lab.slurm.run("squeue", "--noheader", "--user=alice,bob"))


@pytest.fixture
def others(kube, name):
    namespace = Pods(kube, f"{name}-admins", "")
    yield SlurmJobs(kube, namespace.namespace)
    namespace.remove_all()


def writes(bridge):
    counts = (
        bridge.metric("kubernetes_requests_total", method=m) for m in ("POST", "PATCH", "DELETE")
    )
    return sum(counts)


def kubectl(user, *args):
    return ["kubectl", f"--kubeconfig={user.env['KUBECONFIG']}", *args]


def test_the_chart_has_the_crd_only_for_the_mirror(can_host):
    plain = objects((MANIFESTS / "crds/slurmjobs.yaml").read_text())
    entry = "name=east", "slurmRestApi=http://east", "mirrorJobs=Yes"

    def rendered(*options):
        found = objects(run(*TEMPLATE, *options))
        return {key: each for key, each in found.items() if key in plain}

    assert rendered(URL, "--set=config.mirrorJobs=true") == plain, "run scripts/render"
    assert rendered(*(f"--set=config.clusters[0].{each}" for each in entry)) == plain
    assert rendered(URL) == rendered(URL, "--set=config.mirrorJobs=true,installCrds=false") == {}


@pytest.mark.core
def test_a_jobs_life_shows_in_its_tenants_namespace(
    lab, kube, slurm, bridge, pods, mirror, others, submit, user, admin, name, tmp_path
):
    earlier = submit("--hold", f"--export=TOKEN={SECRET}", f"--comment={SECRET}")
    bridge.start(mirrorNamespace=f"{name}-admins")
    mirror.shows(earlier, state="PENDING", reason="JobHeldUser", user="alice", jobName=name)
    with (watched := tmp_path / "watched").open("w") as output:
        watch = subprocess.Popen(
            kubectl(user, "get", "slurmjobs", "-w"), env=kube.env, stdout=output
        )
    try:
        until(lambda: "JobHeldUser" in watched.read_text())
        failing, bobs = submit(script="exit 3"), submit("--hold", user="bob")
        array = submit("--array=1-6%1", script="[ $SLURM_ARRAY_TASK_ID = 1 ] || sleep 600")
        parts = submit("--hold", ":", "--mem=10", "--cpus-per-task=2")
        mirror.shows(failing, state="FAILED", exitCode=3, nodes="h1", ended=True)
        until(lambda: "FAILED" in watched.read_text())
    finally:
        watch.kill()
        watch.wait(10)

    header = " ".join(watched.read_text().splitlines()[0].split())
    assert header == "NAME ID JOB NAME USER PARTITION STATE REASON NODES GPUS AGE"
    mirror.shows(array, state="RUNNING", taskSummary="4 pending, 1 running, 1 completed")
    mirror.shows(parts, cpus=3, nodeCount=2)
    others.shows(bobs, user="bob")
    lab.slurm.run("scancel", f"{array}_5")
    lab.slurm.run("scontrol", "update", f"job={earlier}", "name=new\x1b[31mname")  # not announced
    mirror.shows(array, taskSummary="3 pending, 1 running, 1 completed")
    mirror.shows(earlier, jobName="new [31mname")
    ours = {int(each) for each in mirror.all() if int(each) >= earlier}
    assert ours == {earlier, failing, array, parts}
    assert SECRET not in json.dumps(mirror.all())

    def as_user(*args):
        command = kubectl(user, *args)
        return subprocess.run(command, env=kube.env, capture_output=True, text=True, timeout=60)

    assert "JobHeldUser" in as_user("describe", "slurmjob", str(earlier)).stdout
    assert "Forbidden" in as_user("get", "slurmjobs", f"--namespace={name}-admins").stderr
    assert "Forbidden" in as_user("delete", "slurmjob", str(earlier)).stderr

    # Not even an admin's edit or deletion reaches the job.
    uid = mirror.get(array)["metadata"]["uid"]
    edit = {"metadata": {"labels": None}, "status": {"state": "CANCELLED", "signal": 9}}
    kube.call("PATCH", f"{mirror.path}/{earlier}", edit)
    kube.call("DELETE", f"{mirror.path}/{array}")
    assert "signal" not in mirror.shows(earlier, state="PENDING")
    mirror.shows(array, state="RUNNING")
    assert mirror.get(array)["metadata"]["uid"] != uid
    assert (slurm.state(earlier), slurm.state(array)) == ("PENDING", "PENDING")

    # A new process writes only what has changed, and then nothing.
    versions = {n: each["metadata"]["resourceVersion"] for n, each in mirror.all().items()}
    bridge.stop()
    lab.slurm.run("scancel", str(bobs), str(array))
    bridge.start()
    others.shows(bobs, state="CANCELLED", ended=True)
    assert mirror.shows(array, state="CANCELLED", ended=True)["tasks"]["completed"] == 1
    before = writes(bridge)
    bridge.settle(2, "GET jobs")
    assert writes(bridge) == before
    for job in (earlier, failing, parts):
        assert mirror.get(job)["metadata"]["resourceVersion"] == versions[str(job)]

    bridge.stop()
    remover = Cli(bridge.env, f"--config={bridge.config}")
    assert f"SlurmJobs in {name}" in remover.run("uninstall", "--dry-run").stdout
    assert mirror.all()
    remover.run("uninstall")
    assert mirror.all() == others.all() == {}
    assert slurm.state(earlier) == "PENDING"


@pytest.mark.core
async def test_each_edit_is_found_and_an_unchanged_list_is_not_sent(lab, slurm, submit):
    running, held = submit("--time=30"), submit("--hold", "--time=30")
    array, parts = submit("--hold", "--array=1-3"), submit("--hold", ":", "--mem=10")
    waiting = submit("--begin=now+1hour")
    until(lambda: slurm.state(running) == "RUNNING")
    until(lambda: "BeginTime" in lab.slurm.run("squeue", f"-j{waiting}", "-o%r"))
    connection = Connection(lab.slurm.url, Token(lab.environment()))
    await connection.discover()
    edits = NativeEdits(connection)

    async def read(job_id):
        for each in await native_mapping.fetch(connection, job_id):
            edits.note_read(each)

    async def is_quiet():
        """Slurm's scheduler may change a reason meanwhile."""
        for job_id in (found := await edits.find()) or ():
            await read(job_id)
        return found is None

    async def found_after(job_id, change):
        await eventually(is_quiet, 90)
        lab.slurm.run("scontrol", "update", f"job={job_id}", change)
        found = await edits.find()
        await read(job_id)
        return found

    try:
        for job_id in (running, held, array, parts, waiting):
            await read(job_id)
        assert running not in await found_after(running, "comment=not-shown")
        for job_id, change in (
            (held, "name=other"), (held, "mincpusnode=2"), (held, "admincomment=x"),
            (running, "timelimit=20"), (array, "name=other"), (parts + 1, "name=other"),
            (waiting, "priority=0"),
        ):  # fmt: skip
            assert job_id in await found_after(job_id, change), change
    finally:
        await connection.close()


def test_the_cap_spares_other_tenants_and_ended_jobs_go(
    lab, kube, bridge, pods, mirror, others, submit, name
):
    flood, bobs = [submit("--hold") for _ in range(5)], submit("--hold", user="bob")
    tenants = {name: {"user": "alice"}, f"{name}-adm*": {"user": "bob"}}
    bridge.start(tenants=tenants, mirrorMaxJobs=3, mirrorEndedSeconds=0)

    until(lambda: sorted(map(int, mirror.all() | others.all())) == [*flood[:2], bobs])
    until(lambda: bridge.metric("mirror_jobs", state="over_cap") == 3)
    assert "has reached mirrorMaxJobs" in bridge.log.read_text()
    assert "at most 3 in all" in until(
        lambda: (
            kube.kubectl("get", "events", f"--namespace={name}", "--output=name")
            and kube.kubectl("get", "events", f"--namespace={name}")
        )
    )

    lab.slurm.run("scancel", *map(str, (*flood[:2], bobs)))
    until(lambda: sorted(map(int, mirror.all() | others.all())) == flood[2:])
    until(lambda: bridge.metric("mirror_jobs", state="over_cap") == 0)

    doctor = Cli(bridge.env, f"--config={bridge.config}")
    assert "It has its CRD, its permissions and its namespaces." in doctor.text("doctor", code=None)
    bridge.stop()
    bridge.start(mirrorJobs=False)
    until(lambda: not mirror.all())


@pytest.mark.core
def test_the_commands(lab, bridge, pods, mirror, submit, user, admin, name, tmp_path):
    # Like a shared file system: one path leads to one directory, on the node and here.
    (lab.directory / name).mkdir()
    (lab.directory / name).chmod(0o777)
    (shared := tmp_path / "shared").symlink_to(lab.directory / name)
    lab.slurm.run("sh", "-ec", f"mkdir -p {tmp_path}; ln -s /lab/{name} {shared}")
    bridge.start()
    script = f"seq 3; until [ -e {shared}/go ]; do sleep 0.1; done; printf last"
    job = submit("--hold", "--time=30", f"--output={shared}/%x-%j.out", script=script)
    assert "has not started" in admin.text("logs", str(job), code=1)
    follower = admin.start("logs", "-f", str(job), output=(followed := tmp_path / "followed"))
    until(lambda: "Waiting for" in followed.read_text())
    lab.slurm.run("scontrol", "release", str(job))
    local = submit("--array=7-8%1", script="echo task; sleep 600")
    until(lambda: "1\n2\n3\n" in followed.read_text(), 60)
    mirror.shows(job, state="RUNNING")
    mirror.shows(local, state="RUNNING", taskSummary="1 pending, 1 running")

    for cli in (admin, user):  # from Slurm, and from the mirror
        assert cli.run("logs", str(job), "--tail=2").stdout == "2\n3\n"
    no_kubernetes = Cli({**admin.env, "KUBECONFIG": str(tmp_path / "none")}, *admin.options)
    assert json.loads(no_kubernetes.run("logs", str(job), "--tail=1", "-o", "json").stdout) == {
        "pod": None, "container": None, "line": "3",
    }  # fmt: skip
    assert f"Name a task, as in {local}_7." in admin.text("logs", str(local), code=2)
    assert f"'/tmp/slurm-{local}_7.out' on the node h1" in admin.text("logs", f"{local}_7", code=1)
    assert "has not started" in admin.text("logs", f"{local}_8", code=1)
    assert "has no task 9" in admin.text("logs", f"{local}_9", code=2)

    pod = pods.create()
    pod.waits("Resources")
    for cli in (admin, user):
        listed = json.loads(cli.run("queue", "--native", "-o", "json").stdout)
        assert [each["name"] for each in listed["items"]] == ["pod"]
        found = [(each["jobId"], each["user"], each["state"]) for each in listed["nativeJobs"]]
        assert found == [(job, "alice", "RUNNING"), (local, "alice", "RUNNING")]
        assert listed["nativeJobs"][1]["tasks"]["pending"] == 1
        assert [each["jobId"] for each in cli.json("explain", "pod")[0]["holders"]] == [job, local]
    assert f"{job} {name} alice h1 1 -" in admin.text("explain", "pod")
    assert f"{local}_*" in user.text("queue", "--native")
    assert mirror.get(pod.job_id()) is None

    (shared / "go").touch()
    assert follower.wait(60) == 0
    assert followed.read_text().endswith("1\n2\n3\nlast")


def test_private_jobs_stay_private_in_the_commands(
    lab, slurm_conf, bridge, pods, submit, admin, tmp_path
):
    slurm_conf("PrivateData=jobs")
    job = submit("--exclusive")
    bridge.start()
    until(lambda: lab.slurm.run("squeue", "-h", "-tR", f"-j{job}"))
    pods.create().waits("Resources")
    (token := tmp_path / "bob.jwt").write_text(lab.slurm.token("bob"))
    env = {k: v for k, v in admin.env.items() if k != "SLURM_JWT"}
    bob = Cli({**env, "SLURM_JWT_FILE": str(token)}, *admin.options)

    (found,) = bob.json("explain", "pod")
    assert found["holders"] == []
    assert "Jobs that you may not see hold 1 node." in found["notes"]
    assert json.loads(bob.run("queue", "--native", "-o", "json").stdout)["nativeJobs"] == []
    assert "slurm-" + str(job) not in bob.text("logs", str(job), code=1)


def test_each_cluster_is_mirrored_and_one_that_hangs_delays_no_other(
    bridge, mirror, clusters, admin, name
):
    def held(cluster):
        clusters.add_nodes(cluster, gpus=2)
        options = ("--parsable", "--hold", f"--partition={name}", "--gpus=2", "--wrap=true")
        return int(cluster.run("sbatch", "--chdir=/tmp", *options))

    east, west = map(held, clusters)
    bridge.start(mirrorNamespace=name)
    mirror.shows(f"east-{east}", cluster="east", jobId=str(east), gpus=2)
    mirror.shows(f"west-{west}", cluster="west", state="PENDING", gpus=2)  # with no TRES for it
    listed = admin.text("queue", "--native")
    assert f"east/{east}" in listed
    assert f"west/{west}" in listed

    clusters.east.slurmctld.pause()
    clusters.west.run("scancel", str(west))
    mirror.shows(f"west-{west}", state="CANCELLED")
    mirror.shows(f"east-{east}", state="PENDING")
    clusters.east.slurmctld.resume()

    bridge.stop()
    Cli(bridge.env, f"--config={bridge.config}").run("uninstall", "--cluster=west")
    assert {each.partition("-")[0] for each in mirror.all()} == {"east"}


@pytest.mark.flux
def test_flux(flux_site, bridge, pods, mirror, user, admin, name, tmp_path):
    flux = flux_site({"cores": 4, "gpus": 2})
    earlier = flux.submit("--urgency=0", "--job-name=held", "--gpus-per-task=2")
    bridge.start(mirrorNamespace=name, tenants=None)
    mirror.shows(earlier, jobId=flux.f58(earlier), state="PENDING", reason="JobHeldUser", gpus=2)

    def submit(*args):
        return flux.run("submit", f"--cwd={tmp_path}", *args)

    script = f"seq 3; until [ -e {tmp_path}/go ]; do sleep 0.1; done; echo last; exit 3"
    stored = submit("-n1", "-c2", "sh", "-c", script)
    filed = submit("-n1", "-c2", "--output=out-{{id}}", "sh", "-c", script)
    ids = [int(flux.run("job", "id", each)) for each in (stored, filed)]
    for each in ids:
        mirror.shows(each, state="RUNNING", nodes=flux.nodes[0], cpus=2, user="root")
    for each in (stored, filed):
        until(lambda: admin.run("logs", each, "--tail=2", code=None).stdout == "2\n3\n")  # noqa: B023
    follower = admin.start("logs", "-f", stored, output=(followed := tmp_path / "followed"))
    pod = pods.create()
    until(pod.job_id)
    assert sorted(each["jobId"] for each in admin.json("explain", "pod")[0]["holders"]) == ids
    for cli in (admin, user):
        listed = json.loads(cli.run("queue", "--native", "-o", "json").stdout)["nativeJobs"]
        assert [each["fluxJobId"] for each in listed] == [flux.f58(earlier), stored, filed]

    (tmp_path / "go").touch()
    mirror.shows(ids[0], state="FAILED", exitCode=3)
    assert follower.wait(60) == 0
    assert followed.read_text() == "1\n2\n3\nlast\n"
    until(pod.node)
    assert {*map(int, mirror.all())} == {earlier, *ids}

    flux.instance.checkpoint()
    flux.instance.kill()
    flux.instance.start()
    flux.run("cancel", earlier)
    mirror.shows(earlier, state="CANCELLED")

"""The commands and the webhook with Flux, alone and beside Slurm."""

import asyncio
import errno
import json
from dataclasses import replace

import pytest
import structlog

from bridge.admission.clusters import Cluster
from bridge.admission.review import Reviewer
from bridge.config import Settings
from bridge.flux import command_queries
from bridge.flux.command_queries import FluxQueries
from bridge.model.errors import OutcomeUnknownError
from bridge.model.job import JobMeta, JobRef, Member, QueueStatus
from bridge.model.ownership import Owner
from bridge.model.pod import ClusterStatus, Waiting
from bridge.model.reasons.queued import Queued
from bridge.model.wording import FLUX, speaking
from tests.unit import samples
from tests.unit.guest_broker import Broker
from tests.unit.test_cluster_commands import explained, picked, problems
from tests.unit.test_cluster_webhook import raw
from tests.unit.test_pool_commands import words
from tests.unit.two_slurms import START, Site, granted, queued

ID, F58 = 0x0000_00B2_0D00_0000, "ƒM66tb4b"
SPELLINGS = [F58, f"f{F58[1:]}", str(ID), hex(ID), "0000.00b2.0d00.0000"]
URI = "local:///flux"


@pytest.fixture
def flux(monkeypatch):
    return Broker(monkeypatch)


@pytest.fixture
def mixed(flux, monkeypatch, tmp_path):
    """east is Slurm, and west is Flux."""
    site = Site(monkeypatch, tmp_path)
    site.entries["west"] = {"fluxUri": URI, "partition": "gpu"}
    return site


@pytest.fixture
def alone(mixed):
    mixed.entries, mixed.settings = {}, {"fluxUri": URI, "leaderElection": False}
    mixed.node("w1", 8, gpus=4)
    return mixed


def running(site, name, job_id=ID, cluster=""):
    site.pod(name, ref=granted(cluster, job_id, backend="flux"), node="w1")


def waits_in_west():
    queue = QueueStatus("gpu", "Resources", expected_start=START)
    with speaking(FLUX):
        why = Waiting.of(Queued(ID, queue))
    return ClusterStatus("west", JobRef(ID, "n", queue=queue, cluster="west", backend="flux"), why)


def record(group="pod/ns/p/u"):
    meta = JobMeta(group, "n", (Member("ns", "p", "u", 0),), {"cpus": 1, "memory_mib": 64})
    return Owner("slurm-bridge", "cluster").write(meta)


def test_a_user_with_no_config_sees_each_job_as_its_back_end_spells_it(mixed, flux):
    mixed.pod("p", queued("east", 4), waits_in_west())

    rows = mixed.table("queue", config=False)[1:]
    east, west = mixed.json("queue", config=False)["items"][0]["clusters"]

    assert [(row[1], row[-1]) for row in rows] == [("4", "(Resources)"), (F58, "(Resources)")]
    assert (west["jobId"], west["fluxJobId"], "fluxJobId" in east) == (ID, F58, False)
    assert west["expectedStart"]
    assert f"as Slurm and Flux jobs east/4 and west/{F58}" in words(
        mixed.run("explain", "p", config=False)
    )
    assert flux.topics == []


def test_a_guest_sees_the_queue_and_the_state(alone, flux):
    flux.user = 1000
    flux.job(ID, "RUN")
    running(alone, "p")

    header, row = alone.table("queue")

    assert (header[:2], row[:2]) == (["JOB", "QUEUE"], [F58, "gpu"])
    found = picked(alone.json("queue")["items"], "slurmState", "account", "user")
    assert found == [("RUN", "art", str(2**31))]


def test_no_back_end_is_asked_about_the_job_of_another(mixed, flux):
    running(mixed, "p", cluster="gone")
    mixed.pod("q", ref=granted("gone", 7), node="e1")
    flux.job(7)

    assert picked(mixed.json("queue")["items"], "cluster", "partition") == [("gone", None)] * 2
    assert not any(str(ID) in path for _, path in mixed.calls)


@pytest.mark.parametrize("prefix", ["", "west/"])
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_each_spelling_of_an_id(mixed, spelling, prefix):
    running(mixed, "p", cluster="west")
    running(mixed, "other", ID + 1, "west")

    assert f"ns/p is RUNNING as Flux job west/{F58}" in words(
        mixed.run("explain", prefix + spelling)
    )
    assert "Pod p: it has no log" in words(mixed.run("logs", prefix + spelling))
    assert mixed.run("cancel", prefix + spelling, config=False).exit_code == 0
    assert mixed.pods == ["other"]


def test_a_name_wins_over_an_id_and_no_slurm_job_is_taken_for_one(mixed):
    running(mixed, "f2", 5, "west")
    running(mixed, "has-that-id", 1, "west")
    mixed.pod("in-slurm", ref=granted("east", 2), node="e1")

    assert "ns/f2 is" in words(mixed.run("explain", "f2"))
    mixed.run("cancel", "f2")
    assert "no Job or pod called 'f3'" in words(mixed.run("cancel", "f3"))
    assert "has Flux job ƒ3." in words(mixed.run("cancel", "ƒ3"))
    assert mixed.pods == ["has-that-id", "in-slurm"]


def test_an_id_with_no_pod(alone, flux):
    assert f"No pod in any namespace has Flux job {F58}." in words(alone.run("logs", SPELLINGS[1]))
    flux.job(ID)
    assert f"Flux job {F58} is not a pod's job." in words(alone.run("logs", F58))
    flux.user = 1000  # who cannot tell
    assert "No pod in any namespace" in words(alone.run("logs", F58))


def test_only_the_owners_record_makes_a_job_a_pools(alone, flux, monkeypatch):
    async def cluster_id(_):
        return "cluster"

    monkeypatch.setattr("bridge.k8s.reads.cluster_id", cluster_id)
    flux.job(ID, record=record("pool/ns/web/digest/n"))
    flux.job(ID + 1, record=record("pool/ns/forged/digest/n"), mechanism="munge")
    flux.job(ID + 2, record=record())

    assert picked(alone.json("queue")["poolJobs"], "pool", "fluxJobId") == [("web", F58)]
    assert alone.table("queue")[1][:3] == ["web", F58, "PENDING"]


@pytest.mark.parametrize(
    ("fault", "why"),
    [({"is_missing": True}, "No such file"), ({"verdict": errno.EPERM}, "not admit")],
)
def test_the_commands_go_on_without_flux(alone, flux, fault, why):
    vars(flux).update(fault)
    running(alone, "p")

    for command in (["queue"], ["nodes"], ["explain", F58], ["cancel", F58]):
        result = alone.run(*command)
        assert (result.exit_code, "Slurm" in result.output) == (0, False)
        assert "Continuing without Flux" in words(result)
        assert why in words(result)
    assert picked(problems(alone), "status", "check") == [("FAIL", "socket")]


async def test_a_broken_connection_is_opened_again(flux, monkeypatch):
    monkeypatch.setattr(command_queries, "_RECONNECT_SECONDS", 0)
    flux.job(ID)
    await (queries := FluxQueries(URI, 5, "")).open()

    flux.reader.feed_eof()
    async with asyncio.timeout(10):
        assert isinstance(await queries._flux.wait_until_broken(), OutcomeUnknownError)

    assert (await queries.listing(ID)).state == "SCHED"
    await queries.close()


def test_nodes_have_kubernetes_memory_less_the_share_of_the_cores_in_use(alone, flux):
    flux.allocated = [("w1", "0-1", "0")]

    table = alone.table("nodes")

    assert table[0][:3] == ["NODE", "QUEUES", "FLUX"]
    assert ["w1", "gpu", "up", "Ready", "6/8", "46/62", "gpu:3/4"] in table
    assert ["gpu", "up", "yes", "1/1", "6/8", "gpu:3/4"] in table


def test_nodes_of_both_back_ends(mixed):
    header, *rows = mixed.table("nodes")[:3]
    assert header[2:4] == ["PARTITIONS", "SLURM/FLUX"]
    assert [row[:2] for row in rows] == [["east", "e1"], ["west", "w1"]]


@pytest.mark.parametrize(
    ("job", "memory", "code", "text"),
    [
        ({}, "1Gi", 0, "QUEUE FITS WHY gpu* now there is room"),
        ({}, "40000Mi", 0, "later it needs 40000 MiB of memory, but no node has more than 32000"),
        ({"qos": "high"}, "1Gi", 1, "Flux cannot honour a QOS."),
        (
            {"timelimit": "91"},
            "1Gi",
            1,
            "at most 90 min * is requested. It cannot be scheduled as it is. It fits no queue",
        ),
        ({"partition": "gpv"}, "1Gi", 1, "Flux has no queue 'gpv'"),
    ],
)
def test_explain(alone, flux, job, memory, code, text):
    flux.allocated, flux.config["policy"] = [("w1", "0-3", "")], {"limits": {"duration": "1.5h"}}
    alone.settings |= {
        "exclusive": False,
        "tenants": {"ns": {"qos": "high"}} if "qos" in job else {},
    }
    pod = samples.raw_pod(
        job=job, schedulerName="slurm-bridge", containers=[samples.asking({"memory": memory})]
    )

    result = alone.run(
        "explain", "-f", "-", given=json.dumps({"apiVersion": "v1", "kind": "Pod", **pod})
    )

    assert text in words(result)
    assert (result.exit_code, "Slurm" in result.output) == (code, False)


def test_explain_in_both_back_ends(mixed):
    assert "west gpu* now there is room" in words(explained(mixed, cpus=4))


def test_doctor_finds_no_fault_in_a_healthy_site(mixed):
    assert problems(mixed) == []
    assert "ok owner west: This user" in words(mixed.run("doctor"))


@pytest.mark.parametrize(
    ("broker", "settings", "expected", "fix"),
    [
        ({"user": 1000}, {}, "FAIL owner", "as root"),
        ({}, {"partition": "gpv"}, "FAIL queues", "choose from gpu"),
        ({"queue": {"enable": True, "start": False}}, {}, "WARN queues", "`flux queue start gpu`"),
        ({"config": {"queues": {"gpu": {"requires": ["x"]}}}}, {}, "WARN queues", "`requires`"),
        (
            {"hosts": [("w1", "0-7", "0-3"), *[("twin", "0", "")] * 2]},
            {},
            "WARN host names",
            "one broker",
        ),
        ({"hosts": [("w1", "0-7", "0-3"), ("w2", "0", "")]}, {}, "WARN nodes", "name in Flux"),
        ({"hosts": [("w1", "0-8", "0-3")]}, {}, "WARN sizes", "`resource.config`"),
        ({}, {"tenants": {"ns": {"user": "7"}}}, "FAIL allow-guests", "allow-guests = true"),
        (
            {},
            {"tenants": {"ns": {"user": "7"}}, "fluxExecutor": "sleep"},
            "FAIL allow-guests",
            "auto",
        ),
    ],
)
def test_doctor_gives_the_fix(mixed, flux, broker, settings, expected, fix):
    vars(flux).update(broker)
    mixed.entries["west"] |= settings

    found = problems(mixed)[0]

    assert (found["cluster"], f"{found['status']} {found['check']}") == ("west", expected)
    assert fix in found["mend"]
    assert "Slurm" not in found["text"] + found["mend"]


async def test_the_webhook_asks_each_cluster_in_its_name_and_speaks_its_words():
    asked = []

    async def partitions():
        asked.append(structlog.contextvars.get_contextvars().get("cluster"))
        return frozenset({"gpu"})

    entries = [{"name": "east", "slurmRestApi": "unix:///east"}, {"name": "west", "fluxUri": URI}]
    settings = Settings(clusters=entries)
    clusters = {name: Cluster(own.policy, partitions) for name, own in settings.by_cluster.items()}
    clusters["west"] = replace(clusters["west"], wording=FLUX)

    request = {"object": raw(partition="cpu"), "namespace": "ns"}
    answer = await Reviewer(settings.policy, clusters).validate(request)

    assert sorted(asked) == ["east", "west"]
    assert "east: Slurm has no partition" in answer["status"]["message"]
    assert "west: Flux has no queue" in answer["status"]["message"]

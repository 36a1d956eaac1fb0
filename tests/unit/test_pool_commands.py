"""The users' commands with pools, against a small stand-in for the API server."""

import contextlib
import json
from dataclasses import replace
from types import SimpleNamespace

import pytest

from bridge.client.access import Access
from bridge.client.pool_jobs import pool_job_rows
from bridge.client.pool_members import full_pool
from bridge.client.pool_request import job_with_room
from bridge.formats import names
from bridge.k8s import decode
from bridge.k8s.api import NotFoundError, RejectedError
from bridge.model.command_queries import Listing
from bridge.model.job import JobMeta, Member, Phase, QueueStatus
from bridge.model.pod import Waiting
from bridge.model.policy import Policy
from bridge.model.reasons.pools import PoolCannotGrow, PoolFull
from bridge.model.reasons.queued import Queued
from bridge.model.text import timestamp
from bridge.workloads.pools import waiter_of
from tests.unit import samples
from tests.unit.pool_samples import POOL, bound, namespace, waiting
from tests.unit.test_cli import run

MIB = 2**20
QUEUED = PoolCannotGrow("web", Queued(9, QueueStatus("batch", "Resources")))


def owned_by(job):
    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": job, "uid": job, "controller": True}
    return {"ownerReferences": [owner]}


def submitted(name, completions):
    meta = {"namespace": "ns", "name": name, "uid": name, "resourceVersion": "1"}
    meta["labels"] = {names.SUBMITTED_LABEL: name}
    return {"metadata": meta, "spec": {"completions": completions, "template": {"spec": {}}}}


class Cluster:
    def __init__(self):
        self.pods, self.jobs, self.deleted, self.vanished = [], [], [], set()
        self.namespace, self.namespace_verbs = namespace(""), {"get"}

    def _namespace(self, verb):
        if verb not in self.namespace_verbs:
            raise RejectedError("forbidden")
        return self.namespace

    async def call(self, method, path, *_, **__):
        if method == "DELETE":
            self.deleted.append(path.partition("/ns/")[2])
            return {}
        if path == "/api/v1/namespaces/ns":
            return self._namespace("get")
        raise RejectedError("forbidden")

    async def pages(self, path, query):
        kind = path.rpartition("/")[2]
        items = [self._namespace("list")] if kind == "namespaces" else getattr(self, kind)
        key, _, value = query.get("labelSelector", "").partition("=")
        if value:
            items = [each for each in items if each["metadata"].get("labels", {}).get(key) == value]
        key, _, value = query.get("fieldSelector", "").partition(",")[0].partition("=")
        if key == "spec.schedulerName":
            items = [each for each in items if each["spec"]["schedulerName"] == value]
        if key == "metadata.name":
            items = [each for each in items if each["metadata"]["name"] == value]
        yield {"items": items}

    @contextlib.asynccontextmanager
    async def lines(self, path, *_):
        async def log():
            yield f"from {name}\n".encode()

        if (name := path.split("/")[-2]) in self.vanished:
            raise NotFoundError("not found")
        yield log()


@pytest.fixture
def cluster(monkeypatch):
    made = Cluster()

    async def connect(access, _):
        vars(access).update(_api=made, namespace="ns")

    monkeypatch.setattr(Access, "_connect_kubernetes", connect)
    return made


def words(result):
    return " ".join(result.output.split())


def as_json(*args, given=None):
    return json.loads(run(*args, "-ojson", given=given).stdout)


def explained(*objects):
    (found,) = as_json("explain", "-f", "-", given="\n---\n".join(map(json.dumps, objects)))[
        "items"
    ]
    return found, {each["name"]: (each["value"], each["origin"]) for each in found["request"]}


def test_queue_lists_each_pod_and_how_full_each_job_is(cluster):
    cluster.pods = [
        bound("a", ends=1_800_000_000),
        bound("b", cpu="500m"),
        bound("ended", phase="Succeeded"),
        bound("c", 8, memory_mib=0),
        waiting("d", reason=QUEUED),
        waiting("alone", annotations={}),
    ]

    found, text = as_json("queue"), words(run("queue"))

    assert [(r["name"], r["pool"], r["jobId"], r["reason"]) for r in found["items"]] == [
        ("a", "web", 7, None),
        ("b", "web", 7, None),
        ("c", "web", 8, None),
        ("alone", None, None, None),
        ("d", "web", None, "PoolFull"),
    ]
    assert [r["endTime"] for r in found["items"][:2]] == [timestamp(1_800_000_000), None]
    assert [(j["pods"], j["millicores"], j["memoryBytes"]) for j in found["poolJobs"]] == [
        (2, {"used": 750, "booked": 2000}, {"used": 128 * MIB, "booked": 1024 * MIB}),
        (1, {"used": 250, "booked": 2000}, {"used": 64 * MIB, "booked": None}),
    ]
    assert (
        "web 7 RUNNING 2 0.75 of 2 128 of 1024 MiB n1 web 8 RUNNING 1 0.25 of 2 64 MiB of all"
        in text
    )


def test_queue_does_not_mention_pools_where_there_are_none(cluster):
    cluster.pods = [waiting("alone", annotations={})]
    assert "POOL" not in run("queue").output


def test_queue_reads_a_shared_job_once(cluster, monkeypatch):
    cluster.pods, reads = [bound(name) for name in "abc"], []

    async def listing_of(ref):
        reads.append(ref.job_id)
        return Listing(state="RUNNING", partition="batch")

    async def pool_jobs(*_):
        return []

    connect = Access._connect_kubernetes

    async def connect_both(access, stack):
        await connect(access, stack)
        access.queries = SimpleNamespace(listing_of=listing_of, pool_jobs=pool_jobs)

    monkeypatch.setattr(Access, "_connect_kubernetes", connect_both)

    assert [row["partition"] for row in as_json("queue")["items"]] == ["batch"] * 3
    assert reads == [7]


@pytest.mark.parametrize(("verbs", "pool"), [({"get"}, "web"), ({"list"}, "web"), (set(), None)])
def test_the_namespaces_pool_counts_if_it_can_be_read(cluster, verbs, pool):
    cluster.namespace, cluster.namespace_verbs = namespace("web"), verbs
    cluster.pods = [waiting("p", annotations={})]

    result = run("explain", "p")

    assert as_json("queue")["items"][0]["pool"] == pool
    assert result.exit_code == 0
    assert ("the annotation pool of the Namespace ns" in words(result)) == bool(pool)
    assert ("The namespace ns cannot be read" in words(result)) == (not pool)


@pytest.mark.parametrize("reason", [PoolFull("a.b-c"), replace(QUEUED, pool="a.b-c")])
def test_a_pool_is_known_from_each_reason_that_it_gives(reason):
    assert full_pool(samples.pod(waiting=Waiting.of(reason))) == "a.b-c"
    assert full_pool(samples.pod(waiting=Waiting.of(QUEUED.cause))) is None


def test_a_pod_that_waits_for_its_pools_queued_job_can_be_scheduled(cluster):
    cluster.pods, cluster.namespace_verbs = [waiting("p", annotations={}, reason=QUEUED)], set()

    result = run("explain", "p")

    assert result.exit_code == 0
    assert "ns/p is WAITING for the pool web." in result.output


def test_explain_shows_one_pod_of_a_job_and_the_pool_that_it_is_really_in(cluster):
    cluster.pods = [bound("a", annotations={POOL: "edited"}), bound("b"), bound("c", 8, pool="db")]

    (found,) = as_json("explain", "a")["items"]

    assert (found["pool"], found["status"]["pods"]) == ("web", ["a"])
    assert found["request"][0] == {"name": "pool", "value": "web", "origin": "the pod's status"}
    assert [(job["jobId"], job["pods"]) for job in found["poolJobs"]] == [(7, 2)]
    assert as_json("explain", "pool/db")["items"][0]["name"] == "ns/c"


def test_explain_shows_the_true_size_and_where_defaults_come_from():
    _, stated = explained(waiting("p"))
    _, unstated = explained(waiting("p", None, None))

    assert (stated["CPUs"][0], stated["memory"][0]) == ("0.25", "64 MiB")
    assert stated["name"][0] == "ns/pool/web"
    assert unstated["CPUs"] == ("0.1", "a pool's default")
    assert unstated["memory"][0] == "102.4 MiB"
    assert "`defaultMemory`" in unstated["memory"][1]


@pytest.mark.parametrize(
    ("annotations", "pool", "origin"),
    [
        ({}, "web", "the annotation pool of the Namespace ns"),
        ({POOL: "DB"}, "db", "the annotation pool of the pod"),
        ({POOL: "none"}, None, "the annotation pool of the pod"),
        ({f"{names.JOB_ANNOTATION_PREFIX}exclusive": "true"}, None, "it asks for a whole node"),
    ],
)
def test_explain_says_what_chose_the_pool_or_a_job_of_its_own(annotations, pool, origin):
    found, request = explained(namespace("web"), waiting("p", annotations=annotations))

    assert (found["pool"], request["pool"][0]) == (pool, pool or "none")
    assert request["pool"][1].endswith(origin)
    assert request["CPUs"][0] == ("0.25" if pool else "1")


def pools_job(pod, asked=None, phase=Phase.RUNNING, job_id=7, **fields):
    asked = asked or samples.request(cpus=2)
    group = f"{waiter_of(pod, asked, Policy()).pool}/nonce{job_id}"
    meta = JobMeta(group, f"nonce{job_id}", (Member("ns", "web", "", 30),), asked.spec)
    job = samples.job(phase, job_id, asked, **{"start_time": int(samples.NOW), **fields})
    return replace(job, meta=meta)


def test_slurm_adds_pending_and_empty_jobs_but_not_ended_ones():
    pod = decode.pod(bound("a"))
    jobs = [
        pools_job(pod),
        pools_job(pod, job_id=8),
        pools_job(pod, phase=Phase.PENDING, job_id=9, reason="Priority"),
        pools_job(pod, phase=Phase.ENDED, job_id=10),
    ]

    rows = pool_job_rows([pod], jobs, Policy())

    assert [(r.job_id, r.used.pods, r.booked.cpus, r.node, r.reason) for r in rows] == [
        (7, 1, 2, "n1", None),
        (8, 0, 2, "n1", None),
        (9, 0, 2, None, "Priority"),
    ]


@pytest.mark.parametrize(
    ("cpu", "request_fields", "job_fields", "has_room"),
    [
        pytest.param("1750m", {}, {}, True, id="just fits"),
        pytest.param("1751m", {}, {}, False, id="too large"),
        pytest.param("1", {"account": "other"}, {}, False, id="other options"),
        pytest.param("1", {"excluded": ("n1",)}, {}, False, id="unfit node"),
        pytest.param("1", {"time_limit": 60}, {"end_time": 1600}, False, id="ends too soon"),
        pytest.param("1", {}, {"start_time": -9000}, False, id="too old"),
    ],
)
def test_a_job_has_room_only_if_the_pool_would_use_it(cpu, request_fields, job_fields, has_room):
    pod = decode.pod(waiting("p", cpu))
    rows = pool_job_rows([decode.pod(bound("a"))], [pools_job(pod, **job_fields)], Policy())

    found = job_with_room(pod, samples.request(**request_fields), rows, Policy(), samples.NOW)

    assert bool(found) == has_room


@pytest.mark.parametrize(
    ("what", "lines", "jobs"),
    [
        ("a", ["from a"], [7]),
        ("7", ["[a] from a", "[b] from b"], [7]),
        ("8", ["[c] from c"], [8]),
        ("Pool/Web", ["[a] from a", "[b] from b", "[c] from c"], [7, 8]),
    ],
)
def test_logs_of_a_pod_a_job_and_a_pool(cluster, what, lines, jobs):
    cluster.pods = [bound("b"), bound("a"), bound("c", 8), bound("x", 9, pool="db"), waiting("w")]

    result = run("logs", what)

    assert (result.exit_code, result.stdout.splitlines()) == (0, lines)
    assert [each for each in (7, 8, 9) if f"Slurm job {each} of the" in result.stderr] == jobs


def test_a_pod_that_has_left_the_pool_does_not_fail_its_logs(cluster):
    cluster.pods, cluster.vanished = [bound("a"), bound("b")], {"a"}

    result = run("logs", "pool/web")

    assert (result.exit_code, result.stdout) == (0, "[b] from b\n")
    assert run("logs", "a").exit_code == 1


@pytest.mark.parametrize(
    ("what", "deleted"),
    [
        ("a", ["pods/a"]),
        ("7", ["pods/a", "jobs/script", "pods/task"]),
        ("pool/web", ["pods/w", "pods/a", "jobs/script", "jobs/array", "pods/c"]),
    ],
)
def test_cancel_deletes_no_more_than_it_is_asked_to(cluster, what, deleted):
    cluster.jobs = [submitted("script", 1), submitted("array", 5)]
    cluster.pods = [
        bound("a"),
        bound("step", **owned_by("script")),
        bound("task", **owned_by("array")),
        bound("ended", phase="Succeeded"),
        bound("c", 8),
        bound("other-pool", 9, pool="db"),
        waiting("w"),
        waiting("alone", annotations={}),
    ]

    assert run("cancel", what).exit_code == 0
    assert cluster.deleted == deleted


def test_cancel_deletes_nothing_for_an_unknown_or_ambiguous_pool(cluster):
    cluster.pods = [bound("a"), bound("b", namespace="other")]

    assert "did you mean web?" in run("cancel", "pool/wep").stderr
    assert "choose one with -n" in run("cancel", "-A", "pool/web").stderr
    assert cluster.deleted == []

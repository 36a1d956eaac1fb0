"""The commands with several clusters."""

import asyncio
import json

import pytest
import yaml

from bridge.client import access
from bridge.client.job_ids import JobId, parse_job_id
from bridge.client.queue import Queue
from bridge.config import Settings
from bridge.formats import names
from bridge.model.job import Slot
from bridge.model.pod import ClusterStatus, Waiting
from bridge.model.reasons.clusters import Withdrawn
from bridge.model.resources import Size
from bridge.model.text import timestamp
from tests.sim.slurm import Slurm
from tests.sim.slurm_job import PARTITION
from tests.sim.slurmctld import Shape
from tests.unit.test_pool_commands import owned_by, submitted, words
from tests.unit.two_slurms import START, Site, granted, queued

CLUSTERS = names.CLUSTERS_ANNOTATION
WITHDRAWN = ClusterStatus("east", None, Waiting.of(Withdrawn(1)), withdrawn=True)


@pytest.fixture
def site(monkeypatch, tmp_path):
    return Site(monkeypatch, tmp_path)


@pytest.fixture
def twins(site):
    """Two running pods whose jobs have one id."""
    site.pod("a", ref=granted("east", 7), node="e1")
    site.pod("b", ref=granted("west", 7), node="w1")
    return site


def picked(items, *keys):
    return [tuple(each[key] for key in keys) for each in items]


def explained(site, *flags, cpus=1, clusters=None, **spec):
    container = {"name": "main", "resources": {"requests": {"cpu": str(cpus)}}}
    pod = {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": "new", "annotations": {CLUSTERS: clusters} if clusters else {}},
        "spec": {"schedulerName": "slurm-bridge", "containers": [container], **spec},
    }
    return site.run("explain", "-f", "-", *flags, given=json.dumps(pod))


def explanation(site, *flags, **options):
    return json.loads(explained(site, "-ojson", *flags, **options).stdout)["items"][0]


def problems(site, *flags):
    found = site.json("doctor", *flags)["items"]
    return [each for each in found if each["status"] in ("WARN", "FAIL")]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (" East/42 ", JobId(42, "east")),
        ("gpu_2.b/68+1", JobId(68, "gpu_2.b")),
        ("42", JobId(42)),
        ("pools/1", JobId(1, "pools")),
        *((text, None) for text in ("job/42", "pod/42", "pool/42", "east/", "/4", "a/b/4", "a/b")),
    ],
)
def test_job_ids(text, expected):
    assert parse_job_id(text) == expected


def test_queue_shows_each_cluster_to_a_user_with_no_config(site):
    site.pod("p", queued("east", 4, start=START), queued("west", 9, "Priority"))
    site.pod("q", ref=granted("west", 4), node="w1")

    header, *rows = site.table("queue", config=False)
    item, _ = site.json("queue", config=False)["items"]

    assert header[:3] == ["CLUSTER", "JOB", "NAME"]
    assert [(*row[:3], row[-1]) for row in rows] == [
        ("east", "4", "p", "(Resources)"),
        ("west", "9", "p", "(Priority)"),
        ("west", "4", "q", "w1"),
    ]
    assert picked([item, *item["clusters"]], "cluster", "jobId", "expectedStart") == [
        ("east", 4, timestamp(START)),
        ("east", 4, timestamp(START)),
        ("west", 9, None),
    ]
    assert site.calls == []


def test_queue_shows_a_withdrawal_and_the_job_that_is_left(site):
    site.pod("p", WITHDRAWN, queued("west", 9))
    (item,) = site.json("queue", config=False)["items"]
    assert picked([item, *item["clusters"]], "cluster", "state") == [
        ("west", "PENDING"), ("east", "WITHDRAWN"), ("west", "PENDING"),
    ]  # fmt: skip


@pytest.mark.parametrize("config", [True, False])
def test_queue_of_one_cluster(twins, config):
    twins.pod("p", queued("east", 4), queued("west", 9))
    items = twins.json("queue", "--cluster", " West", config=config)["items"]
    assert picked(items, "name", "cluster", "jobId") == [("b", "west", 7), ("p", "west", 9)]
    assert {host for host, _ in twins.calls} <= {"west"}


def test_queue_asks_each_cluster_only_about_its_own_job(site):
    site.job("east", "east1")
    site.job("west", "other")
    site.pod("p", queued("east", 1), queued("west", 1))
    (item,) = site.json("queue")["items"]
    assert picked(item["clusters"], "slurmState") == [("PENDING",), (None,)]
    assert sorted(host for host, path in site.calls if path.endswith("job/1")) == ["east", "west"]


def test_pools_jobs_with_one_id_stay_apart(site):
    for name, node in (("east", "e1"), ("west", "w1")):
        gang, slot = f"pool/ns/web/digest/{name}7", Slot(node, 0)
        site.pod(name, ref=granted(name, 7, gang=gang, slot=slot, pool_size=Size(2, 99)), node=node)

    assert picked(site.json("queue")["poolJobs"], "cluster", "pods") == [("east", 1), ("west", 1)]
    assert "web west/7 RUNNING" in words(site.run("queue", config=False))
    site.run("cancel", "pool/web", "--cluster", "west")
    assert site.pods == ["east"]


async def test_a_watch_of_one_cluster_tells_a_pod_that_left_from_one_that_is_gone(site):
    site.pod("p", queued("east", 4), queued("west", 9))
    opened = access.Access(Settings(), access.Target(clusters=("east",)), print)
    async with opened.opened(), asyncio.timeout(10):
        changes = Queue(opened, ended=False).changes(print)
        assert [row.state for row in await anext(changes)] == ["PENDING"]
        site.pod("p", ref=granted("west", 9), node="w1")
        assert [row.clusters[0].state for row in await anext(changes)] == ["LEFT"]
        await changes.aclose()


@pytest.mark.parametrize("command", ["cancel", "logs", "explain"])
def test_an_ambiguous_id_lists_the_choices(twins, command):
    result = twins.run(command, "7", config=False)
    assert result.exit_code == 2
    assert "east/7 (the pod ns/a) or west/7 (the pod ns/b)" in words(result)
    assert twins.pods == ["a", "b"]


@pytest.mark.parametrize("named", [["west/7"], ["7", "--cluster", "west"], ["b", "--cluster=west"]])
def test_cancel_in_one_cluster(twins, named):
    assert twins.run("cancel", *named).exit_code == 0
    assert twins.pods == ["a"]


@pytest.mark.parametrize(
    ("named", "status", "text"),
    [
        (["west/7", "--cluster", "east"], 2, "west/7 is not in east"),
        (["a", "--cluster", "west"], 1, "neither runs nor waits in west"),
        (["wset/7"], 1, "no cluster wset (did you mean west?)"),
        (["7", "--cluster", "wset"], 2, "no cluster wset (did you mean west?)"),
        (["7", "--cluster", ""], 2, "--cluster is ''"),
    ],
)
def test_cancel_in_the_wrong_cluster_deletes_nothing(twins, named, status, text):
    result = twins.run("cancel", *named)
    assert (result.exit_code, twins.pods) == (status, ["a", "b"])
    assert text in words(result)


@pytest.mark.parametrize("named", ["west/9", "9", "p"])
def test_cancel_ends_a_pod_that_waits_in_two_clusters(site, named):
    site.pod("p", queued("east", 4), queued("west", 9))
    assert "cancels all of east/4, west/9" in words(site.run("cancel", named, config=False))
    assert site.pods == []


def test_cancel_in_one_cluster_spares_a_job_that_also_runs_in_another(site):
    site.kube.put("jobs", "array", submitted("array", 2))
    site.pod("a", ref=granted("east", 1), node="e1", **owned_by("array"))
    site.pod("b", ref=granted("west", 1), node="w1", **owned_by("array"))
    assert "also has pods in west" in words(site.run("cancel", "array", "--cluster", "east"))


def test_logs_keep_to_the_cluster(twins):
    assert "'a' has no pod in west" in words(twins.run("logs", "a", "--cluster", "west"))


def test_a_record_with_no_cluster_is_placed_by_its_nonce(site):
    site.job("east", "other")
    site.job("west", "old")
    site.pod("p", ref=granted("", 1, nonce="old"), node="w1")

    assert picked(site.json("queue")["items"], "cluster") == [("west",)]
    assert "record names no cluster" in words(site.run("cancel", "west/1", config=False))
    assert (site.run("cancel", "east/1").exit_code, site.pods) == (1, ["p"])
    assert (site.run("cancel", "west/1").exit_code, site.pods) == (0, [])


def test_explain_shows_where_a_pod_fits_in_each_cluster(site):
    found = explanation(site, cpus=4)
    assert picked(found["partitions"], "cluster", "fits") == [("east", "never"), ("west", "now")]
    assert (found["cluster"], found["problem"]) == ("west", None)
    assert f"west {PARTITION}* now there is room" in words(explained(site, cpus=4))


def test_explain_fails_only_if_no_cluster_could_run_the_pod(site):
    result = explained(site, cpus=16)
    assert result.exit_code == 1
    assert "as it is. east: " in words(result)
    assert explained(site, "--cluster", "east", cpus=4).exit_code == 1
    site.down.add("west")
    result = explained(site, cpus=16)
    assert result.exit_code == 0
    assert "west - unknown cannot connect" in words(result)


def test_explain_follows_the_annotation_and_the_tenants(site):
    def clusters(**options):
        return picked(explanation(site, **options)["clusters"], "cluster", "problem")

    assert clusters(clusters="west,east") == [("west", None), ("east", None)]
    assert "does not name this cluster" in clusters(clusters="west")[1][1]
    assert "not one of the bridge's" in explanation(site, clusters="west,north")["problem"]
    site.settings["tenants"] = {"ns": {"clusters": ["west"]}}
    assert "may not use this cluster" in clusters()[1][1]
    assert explained(site, clusters="east").exit_code == 1


def test_explain_uses_each_clusters_own_settings(site):
    site.entries["west"]["defaultMemory"] = "3Gi"
    east, west = words(explained(site)).split("In east:")[1].split("In west:")
    assert "1024 MiB" in east
    assert "3072 MiB" in west


def test_explain_keeps_equal_node_names_apart(site):
    site.slurms["west"] = Slurm({"e1": 2})
    site.node("e1", labels={names.CLUSTER_LABEL: "east"})
    site.node("w1", labels={names.CLUSTER_LABEL: "west", names.NODE_NAME_LABEL: "e1", "a": "b"})
    found = explanation(site, nodeSelector={"a": "b"})
    assert picked(found["partitions"], "fits") == [("never",), ("now",)]


@pytest.mark.parametrize("config", [True, False])
def test_explain_names_each_job_of_a_waiting_pod(site, config):
    site.pod("p", queued("east", 4), queued("west", 9))
    result = site.run("explain", "west/9", config=config)
    assert result.exit_code == 0
    assert "ns/p is PENDING as Slurm jobs east/4 and west/9." in words(result)


def test_nodes_shows_free_gpus_by_type_cluster_and_partition(site):
    site.slurms["east"] = Slurm({"e1": Shape(2, gpus=2), "e2": 2, "e3": 2})
    site.node("e2")
    site.slurms["east"].node_fields["e1"] = {"gres": "gpu:h100:2", "gres_used": "gpu:h100:1"}
    site.slurms["east"].node_fields["e2"] = site.slurms["east"].node_fields["e3"] = {
        "gres": "gpu:h100:2"
    }
    site.slurms["west"].node_fields["w1"] = {"gres": "gpu:a100:4", "gres_used": "gpu:a100:1"}

    assert site.table("nodes")[-3:] == [
        ["GPU", "CLUSTER", "PARTITION", "PODS", "FREE", "MOST", "ON", "A", "NODE"],
        ["a100", "west", PARTITION, "yes", "3/4", "3"],
        ["h100", "east", PARTITION, "yes", "3/6", "2"],  # Kubernetes does not have e3
    ]
    site.entries, site.settings["slurmRestApi"] = {}, "unix:///west"
    assert site.table("nodes")[-1] == ["a100", PARTITION, "yes", "3/4", "3"]


def test_nodes_that_no_one_cluster_has(site):
    site.slurms["west"] = Slurm({"e1": 2, "w1": 8})
    site.node("plain")
    site.node("old", tainted_for="north")
    site.node("typo", labels={names.CLUSTER_LABEL: "wset"})

    found = site.json("nodes")

    assert picked(found["nodes"], "cluster", "name", "kubernetes") == [
        ("east", "e1", "disputed"), ("west", "e1", "disputed"), ("west", "w1", "Ready"),
        ("north", "old", "Ready"), (None, "plain", "Ready"), (None, "typo", "disputed"),
    ]  # fmt: skip
    assert picked(found["partitions"], "usableNodes") == [(0,), (1,)]


@pytest.mark.parametrize("config", [True, False])
def test_nodes_of_one_cluster(site, config):
    found = site.json("nodes", "--cluster", "west", config=config)
    assert picked(found["nodes"], "cluster", "name") == [("west", "w1")]


def test_a_lone_slurm_is_not_taken_for_the_cluster_that_is_named(site):
    site.entries, site.settings["slurmRestApi"] = {}, "unix:///east"
    assert picked(site.json("nodes", "--cluster", "west")["nodes"], "name") == [("w1",)]
    assert site.calls == []
    assert site.run("doctor", "--cluster", "west").exit_code == 2
    assert site.run("uninstall", "--cluster", "west").exit_code == 2


@pytest.mark.parametrize("command", ["queue", "nodes", "explain p", "cancel p"])
def test_clusters_that_hang_are_waited_for_together(site, monkeypatch, command):
    monkeypatch.setattr(access, "_SLURM_SECONDS", 0.3)
    site.slurms["north"], site.entries["north"] = Slurm({}), {"slurmRestApi": "unix:///north"}
    site.hangs = {"east": "ping", "north": "jobs/state"}  # in north, only slurmctld
    site.pod("p", queued("east", 4), queued("west", 9))

    result = site.run(*command.split())

    assert (result.exit_code, site.most_hanging) == (0, 2)
    assert "Continuing without the cluster east: no answer" in words(result)
    assert "Continuing without the cluster north: no answer" in words(result)


def test_a_cluster_that_hangs_later_is_given_up_once(site, monkeypatch):
    monkeypatch.setattr(access, "_SLURM_SECONDS", 1)
    site.settings["slurmTimeoutSeconds"], site.hangs = 1, {"east": "job/"}
    site.job("west", "west1")
    for number in range(1, 40):
        site.pod(f"p{number}", queued("east", number), queued("west", number))

    result = site.run("queue", "-ojson")

    first = json.loads(result.stdout)["items"][0]
    assert picked(first["clusters"], "slurmState") == [(None,), ("PENDING",)]
    assert result.stderr.count("Continuing without the cluster east") == 1


def test_submit_annotates_the_job_and_its_pods(site):
    flags = ("--image", "i", "--dry-run", "--cluster", "west", "--cluster", "East")
    *others, job = yaml.safe_load_all(site.run("submit", "-", *flags, given="#!/bin/sh\n").stdout)
    for each in (job, job["spec"]["template"]):
        assert each["metadata"]["annotations"][CLUSTERS] == "west,east"
    assert CLUSTERS not in json.dumps(others)


def test_doctor_checks_each_cluster_and_its_token(site, tmp_path):
    found = picked(site.json("doctor")["items"], "cluster", "check", "status")
    assert {(name, "nodes", "ok") for name in site.slurms} < {*found}
    assert (None, "clusters", "ok") in found
    site.entries["east"]["tokenFile"] = str(tmp_path / "absent")
    assert picked(problems(site), "cluster", "check") == [("east", "token")]
    assert "west: Slurm and Kubernetes share 1 node" in words(site.run("doctor"))
    assert problems(site, "--cluster", "west") == []


def test_doctor_goes_on_without_a_cluster_that_is_down(site):
    site.down.add("east")
    assert picked(problems(site), "cluster", "check") == [("east", "slurmrestd")]


def test_doctor_reports_a_node_that_two_claim_and_a_label_that_names_none(site):
    site.slurms["east"] = Slurm({"e1": 2, "both": 2})
    site.slurms["west"].nodes["both"] = 2
    site.node("both")
    site.node("typo", labels={names.CLUSTER_LABEL: "wset"})

    claimed, labelled = (each["text"] for each in problems(site))

    assert "east and west each claim both" in claimed
    assert "of typo names wset, which is not one of `clusters` (did you mean west?)" in labelled


def test_doctor_reports_two_entries_that_lead_to_one_slurm(site):
    site.slurms["west"] = site.slurms["east"]
    assert "east and west lead to one Slurm" in words(site.run("doctor"))


@pytest.mark.parametrize("has_clusters", [True, False])
def test_doctor_reports_what_a_removed_cluster_has_left(site, has_clusters):
    site.pod("runs", ref=granted("west", 7), node="w1")
    site.pod("waits", queued("east", 1), queued("west", 8))
    site.pod("old", ref=granted("", 3), node="e1")
    del site.entries["west"]
    if not has_clusters:
        site.entries, site.settings["slurmRestApi"] = {}, "unix:///east"

    text = problems(site)[-1]["text"]

    assert "The cluster west is no longer in the settings" in text
    assert "pods: ns/runs (west/7), ns/waits (west/8)." in text
    assert text.endswith(": w1.")

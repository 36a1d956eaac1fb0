"""The label slurm_cluster, in what a scrape returns."""

import asyncio

import pytest
from prometheus_client import generate_latest
from prometheus_client.parser import text_string_to_metric_families

from bridge.observe import metrics
from bridge.observe.by_cluster import LABEL, working_for
from bridge.reconcile.groups.recovery.circuit_breaker import CircuitBreaker


@pytest.fixture(autouse=True)
def new_process(monkeypatch):
    for family in metrics._by_cluster:
        monkeypatch.setattr(family, "copies", {})
    metrics.serve_clusters(["east", "west"])


def scraped(name):
    """By cluster. None is for a series without the label."""
    families = text_string_to_metric_families(generate_latest().decode())
    samples = [s for each in families for s in each.samples if s.name == f"slurm_bridge_{name}"]
    found = {each.labels.get(LABEL): each.value for each in samples}
    assert len(found) == len(samples)
    return found


def test_one_cluster_with_no_name_has_no_label():
    metrics.serve_clusters([""])
    with working_for(""):
        metrics.SLURM_UP.set(1)
    metrics.SLURM_SECONDS.labels("ping").observe(1)

    assert LABEL not in generate_latest().decode()
    assert scraped("slurm_up") == scraped("slurm_request_seconds_count") == {None: 1}


def test_each_cluster_has_its_series_from_the_start():
    assert scraped("pods_bound_total") == scraped("brake") == {"east": 0, "west": 0}
    assert [*scraped("leader")] == [None]
    assert generate_latest().count(b"# TYPE slurm_bridge_pods_bound_total ") == 1


async def test_a_task_counts_for_the_cluster_that_started_it():
    async def work(times):
        for _ in range(times):
            await asyncio.sleep(0)
            metrics.SLURM_SECONDS.labels("ping").observe(1)

    async with asyncio.TaskGroup() as tasks:
        for name, times in (("east", 2), ("west", 3)):
            with working_for(name):
                tasks.create_task(work(times))

    assert scraped("slurm_request_seconds_count") == {"east": 2, "west": 3}


@pytest.mark.parametrize("west", [0, 1])
def test_slurm_is_up_overall_only_while_every_cluster_is(west):
    for name, up in (("east", 1), ("west", west)):
        with working_for(name):
            metrics.SLURM_UP.set(up)

    assert scraped("slurm_up") == {"east": 1, "west": west, None: west}


async def test_a_standby_keeps_only_its_counters_and_its_tokens():
    for name in ("east", "west"):
        with working_for(name):
            metrics.SLURM_UP.set(1)
            metrics.JOBS.labels("running").set(4)
            metrics.TOKEN_EXPIRY.set_function(lambda: 99)
            CircuitBreaker(jobs=1).note("nonce")

    metrics.end_term()

    assert scraped("slurm_up") == {"east": 0, "west": 0, None: 0}
    assert (scraped("jobs"), scraped("brake")) == ({}, {"east": 0, "west": 0})
    assert scraped("jobs_vanished_total") == {"east": 1, "west": 1}
    assert scraped("slurm_token_expiry_timestamp_seconds") == {"east": 99, "west": 99}


async def test_a_new_term_reports_only_its_own_state():
    for tripped, other in (("east", "west"), ("west", "east")):
        with working_for(tripped):
            CircuitBreaker(jobs=1).note("nonce")
            metrics.JOBS.labels("running").set(4)

        assert (scraped("brake"), scraped("jobs")) == ({tripped: 1, other: 0}, {tripped: 4})
        metrics.end_term()

"""What only Flux's other scheduler does. All the tests that are marked `flux` run on it too."""

import pytest

from tests.e2e.harness.flux import WHOLE_NODE, placed, queued
from tests.e2e.harness.gangs import size
from tests.e2e.harness.waiting import until

pytestmark = pytest.mark.flux


def test_a_waiting_pod_has_an_expected_start_and_a_short_one_is_backfilled(flux_site, bridge, pods):
    flux = flux_site(config={"sched-fluxion-qmanager": {"queue-policy": "easy"}})
    if not flux.instance.has_fluxion:
        pytest.skip("this Flux has no Fluxion")
    bridge.start()
    native = flux.submit("--cores-per-task=2", "--time-limit=1h")
    large = pods.create("large", resources=WHOLE_NODE, job={"timelimit": "60"})
    job_id = queued(flux, large)
    large.waits("Expected start: 20")

    short = pods.create("short", resources=size(2), job={"timelimit": "5"})

    until(short.node)
    assert large.node() is None
    short.finish()
    flux.run("cancel", native)
    assert placed(large) == job_id

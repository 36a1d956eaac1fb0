import time

import pytest

from bridge.k8s.store import Store
from bridge.reconcile.groups.departures import Departures
from tests.unit.samples import pod


@pytest.mark.parametrize(
    ("history", "hold"),
    [
        ([{}], 0),
        ([{"node": "n1", "stopped": True}], 0),
        ([{"node": "n1"}], 35),
        ([{"node": "n1", "terminating": True}], 35),
        ([{"node": "n1", "terminating": True, "deletion_grace": grace} for grace in (90, 0)], 95),
    ],
)
async def test_how_long_a_deleted_pod_may_still_run(history, hold):
    pods = Store()
    departures = Departures(pods, lambda _: [], lambda _: False, lambda _: None)
    earliest = time.monotonic()
    for fields in history:
        pods.set("uid-p", pod(**fields))
    assert departures.gone_by("uid-p") is None

    pods.set("uid-p", None)

    assert earliest <= departures.gone_by("uid-p") - hold <= time.monotonic()
    assert len(departures.neighbours("n1")) == bool(hold)

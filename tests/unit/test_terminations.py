import time
from types import SimpleNamespace

import pytest

from bridge.k8s.store import Store
from bridge.reconcile.groups.caches.terminations import TerminationCache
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
    terminations = TerminationCache(
        SimpleNamespace(pods=pods, pods_on=lambda _: []), None, lambda _: None
    )
    earliest = time.monotonic()
    for fields in history:
        pods.set("uid-p", pod(**fields))
    assert terminations.gone_by("uid-p") is None

    pods.set("uid-p", None)

    assert earliest <= terminations.gone_by("uid-p") - hold <= time.monotonic()
    assert len(terminations.occupants("n1")) == bool(hold)

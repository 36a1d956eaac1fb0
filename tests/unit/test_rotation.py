"""When the rotation of a controller's replicas begins."""

from bridge.model.pod import Pod
from bridge.reconcile.rotation.schedule import Expiring, next_due

DAY = 86400


def replicas(*starts, limit=DAY):
    return [
        Expiring(Pod(namespace="ns", name=f"p{at}", uid=str(at)), None, start, start + limit)
        for at, start in enumerate(starts)
    ]


def minutes_ahead(expiring):
    due, when = next_due(expiring)
    return due.pod.name, round((due.stop_at - when) / 60)


def test_each_replica_that_ends_at_the_same_time_adds_to_the_lead():
    found = [minutes_ahead(replicas(*[0] * count)) for count in (1, 2, 3)]
    assert found == [("p0", 29), ("p0", 59), ("p0", 88)]  # as docs/services.md has it


def test_replicas_that_end_far_apart_add_nothing():
    assert minutes_ahead(replicas(7200, 0, 14400)) == ("p1", 29)


def test_a_short_limit_leaves_five_minutes_for_each_and_never_costs_more_than_half():
    assert minutes_ahead(replicas(0, 0, limit=3600)) == ("p0", 11)
    assert minutes_ahead(replicas(*[0] * 50, limit=3600)) == ("p0", 30)

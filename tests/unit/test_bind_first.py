"""When a pod is bound before its status is written."""

from dataclasses import replace

import pytest

from bridge.flux.nodes import CAPABILITIES as FLUX
from bridge.model.job import JobRef, Phase
from bridge.reconcile.groups import actions as do
from bridge.reconcile.groups.decide import decide
from tests.unit.deciding import kinds, queued, snapshot_of
from tests.unit.samples import NOW, inventory, job, pod


def first_actions(member, *, capabilities=FLUX, can_sign=True):
    known = replace(inventory(), capabilities=capabilities)
    return decide(replace(snapshot_of([member], [job()], known=known), can_sign=can_sign), NOW)


def test_on_flux_a_new_pods_bind_carries_its_record():
    (bind,) = first_actions(pod())
    assert (type(bind), bind.record) == (do.Bind, JobRef.of(job(), "granted"))


@pytest.mark.parametrize(
    ("fields", "options"),
    [
        ({}, {"capabilities": inventory().capabilities}),
        ({}, {"can_sign": False}),
        ({"reads_job_label": True}, {}),
        ({"waiting": queued(job(Phase.PENDING))}, {}),
    ],
)
def test_otherwise_the_status_comes_first(fields, options):
    assert kinds(first_actions(pod(**fields), **options)) == [do.SetStatus]

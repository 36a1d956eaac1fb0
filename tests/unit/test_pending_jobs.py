"""What changes a pending job, and what does not."""

from dataclasses import replace

import pytest

from bridge.model.inventory import Capabilities
from bridge.model.job import JobRef, Phase, QueueStatus
from bridge.model.ownership import Owner
from bridge.model.policy import Policy
from bridge.model.reasons.claims import SelectorsPending
from bridge.model.reasons.rejections import TooManyPods
from bridge.model.resources import Size
from bridge.placement.cluster import ClusterSnapshot
from bridge.placement.node_health import History
from bridge.reconcile.groups import actions as do
from bridge.reconcile.groups.decide import decide
from bridge.reconcile.groups.retries import Attempt, Since
from bridge.slurmrest.api.errors import SlurmRefusedError
from bridge.slurmrest.jobs.job_mapping import amendments
from bridge.slurmrest.jobs.update import _updates
from bridge.workloads.tenancy import may_update
from tests.unit.deciding import kinds, queued, run, snapshot_of
from tests.unit.samples import NOW, inventory, job, machine, node, pod, request, storage

TWO = {"known": inventory(machine(), machine("n2")), "nodes": [node(), node("n2")]}


def test_a_pod_keeps_its_reason_while_slurm_has_none():
    updated = job(Phase.PENDING)
    earlier = replace(updated, reason="Resources")
    ref = replace(JobRef.of(updated, "queued"), queue=QueueStatus.of(earlier))
    waiting = pod(
        job_ref=ref, waiting=queued(earlier), spec={"tolerations": [{"operator": "Exists"}]}
    )

    assert run([waiting], [updated]) == []
    (status,) = run([waiting], [job(Phase.PENDING, 8)], lost_jobs={"nonce7"})
    assert "Resources" not in status.waiting.message


@pytest.mark.parametrize(("code", "cured"), [(2014, True), (2018, True), (2050, False)])
def test_only_a_refusal_for_the_nodes_is_retried_when_one_returns(code, cured):
    attempt = Attempt(request(excluded=("n2",)), NOW - 2, 5, SlurmRefusedError("no", code))
    assert (do.Submit in kinds(run([pod()], [], attempt=attempt, **TWO))) == cured


@pytest.mark.parametrize(
    ("drains", "undrains", "unusable", "excluded"),
    [
        (True, True, False, ()),
        (False, True, True, ()),
        (False, True, False, ("n2",)),
        (True, False, False, ("n2",)),
    ],
)
def test_a_cordoned_node_is_excluded_only_if_slurm_would_use_it(
    drains, undrains, unusable, excluded
):
    known = inventory(
        machine(),
        replace(machine("n2"), unusable=unusable),
        capabilities=Capabilities(undrains_external=undrains),
    )
    nodes, policy = [node(), node("n2", cordoned=True)], Policy(drain_nodes=drains)
    snapshot = replace(snapshot_of([pod()], []), cluster=ClusterSnapshot(known, nodes, policy))

    assert decide(snapshot, NOW)[-1].request.excluded == excluded


@pytest.mark.parametrize(("label", "closed"), [("true", set()), ("false", {"n1"})])
def test_a_registered_node_that_is_drained_for_its_health_may_stay_excluded(label, closed):
    known = inventory(replace(machine(), ours=True, drained=True))
    nodes = [node(labels={"scheduler.slinky.slurm.net/external-node": label})]
    history = History(drained_for_health=frozenset({"n1"}))

    assert ClusterSnapshot(known, nodes, Policy(), history=history).being_removed == closed


@pytest.mark.parametrize(("cpus", "excluded"), [(4, ()), (1, ("n1",))])
def test_a_node_that_a_foreign_pods_job_fills_is_not_excluded_after_a_miss(cpus, excluded):
    snapshot = snapshot_of(
        [pod()], [], avoided={"n1": (NOW, TooManyPods())}, foreign=Size(cpus), **TWO
    )

    (submit,) = decide(snapshot, NOW)

    assert submit.request.excluded == excluded


@pytest.mark.parametrize(("user", "allowed"), [(None, False), ("root", False), ("alice", True)])
def test_an_administrators_job_is_replaced_where_an_update_would_lift_a_limit(user, allowed):
    before = request(user=user, time_limit=9)

    assert may_update(before.spec, replace(before, time_limit=5).spec) == allowed
    assert may_update(before.spec, replace(before, excluded=("n1",), name="new").spec)


def test_a_crash_between_the_users_update_and_the_record_leaves_the_option_to_be_set_again():
    owner, before = Owner("i", "c"), request(user="alice", time_limit=9)
    after = replace(before, time_limit=5, excluded=("n1",))

    updates = _updates(owner, job(asked=before), after, amendments(before.spec, after))

    first, users, last = (body for _, body in updates)
    assert (users.keys(), users["user_id"]) == ({"time_limit", "user_id"}, "alice")
    assert last.keys() == {"excluded_nodes", "admin_comment"}
    assert owner.read(last["admin_comment"]).spec == after.spec
    left = owner.read(first["admin_comment"]).spec
    assert all("time_limit" in amendments(left, each)[0] for each in (before, after))
    assert amendments(left, replace(before, time_limit=None)) is None


@pytest.mark.parametrize("unknown", ["nodes", "partitions", "volumes", "selectors"])
def test_a_pending_job_outlasts_a_list_that_is_empty_or_unreadable(unknown):
    pending, volumes, known = job(Phase.PENDING), storage(), inventory()
    waiting = pod(job_ref=JobRef.of(pending, "queued"))
    if unknown == "nodes":
        known = replace(known, machines={})
    elif unknown == "partitions":
        known = inventory(machine(partitions=("batch", "gpu")), partitions_are_known=False)
    elif unknown == "selectors":
        waiting = replace(waiting, claim_problems=(SelectorsPending(),))
    else:
        waiting = replace(waiting, volume_claims=(("c", False),))
        volumes = replace(volumes, error="403 Forbidden")

    since = Since(pending.meta.nonce, NOW - 60)
    actions = run([waiting], [pending], known=known, storage=volumes, unusable_since=since)

    assert [
        each.retries.unusable_since for each in actions if isinstance(each, do.SaveRetries)
    ] == [None]
    assert kinds(run([waiting], [pending], known=known, storage=volumes)) == [do.SetStatus]

"""Which nodes a gang releases, and which of those Slurm can take."""

import asyncio
from dataclasses import replace
from unittest.mock import AsyncMock, Mock

import pytest

from bridge.model.inventory import Capabilities
from bridge.model.job import JobRef, Phase, Slot
from bridge.model.resources import Size
from bridge.model.workload import JOB, Gang, Ref, Workload
from bridge.reconcile.groups import actions as do
from bridge.reconcile.groups.allocation import Occupant
from bridge.reconcile.groups.retries import Retries, Shrinking
from bridge.reconcile.groups.shrink_executor import shrink_job
from bridge.slurmrest.api import wire
from bridge.slurmrest.api.capabilities import SlurmCapabilities
from bridge.slurmrest.jobs.job_mapping import translate
from bridge.slurmrest.jobs.shrink import with_no_kill
from tests.unit import deciding, samples
from tests.unit.deciding import kinds
from tests.unit.samples import NOW, inventory, machine, node, pod, request

KEY, NODES = "job/ns/g", ("n1", "n2", "n3")
SPREAD = request(members=3, min_nodes=3, max_nodes=3, sharing="node")
SHARING = replace(SPREAD, sharing="any")
FINISHED, FAILED = {"stopped": True, "succeeded": True}, {"stopped": True}


def job(nodes=NODES, **fields):
    shares = dict.fromkeys(nodes, Size(4, 8192))
    made = samples.job(asked=SPREAD, shares=shares, removable=frozenset(nodes), **fields)
    return replace(made, meta=replace(made.meta, group=KEY, members=()))


def member(rank, size=3, unread=(), *, bound=True, **fields):
    """Of a Job, whose size is what it still wants at once."""
    gang = Gang(key=KEY, name="ns/g", size=size, done=0, finished="none")
    ref = JobRef.of(job(), "granted", Slot(NODES[rank], rank))
    workload, where = Workload(gang=gang, unread=unread), NODES[rank] if bound else None
    return pod(f"m{rank}", workload=workload, **{"job_ref": ref, "node": where, **fields})


def run(pods, jobs=None, *, shrinks=True, **values):
    known = inventory(*map(machine, NODES), capabilities=Capabilities(shrinks=shrinks))
    nodes = [*map(node, NODES)]
    return deciding.run(pods, jobs or [job()], key=KEY, known=known, nodes=nodes, **values)


def after(seconds, pods, *, tried_at=float("-inf"), **values):
    """The actions, once the unneeded nodes have been so for this long."""
    saved = [each for each in run(pods, **values) if isinstance(each, do.SaveRetries)]
    nodes = saved[0].retries.shrinking.unneeded_since if saved else ()
    state = Shrinking("nonce7", dict.fromkeys(nodes, NOW - seconds), tried_at)
    return run(pods, shrinking=state, **values)


def released(pods, **values):
    shrinks = (each for each in after(60, pods, **values) if isinstance(each, do.Shrink))
    return {name for each in shrinks for name in each.nodes}


@pytest.mark.parametrize(
    ("size", "last", "nodes"),
    [
        (2, FINISHED, {"n3"}),
        (3, FINISHED, {"n3"}),  # the next index gets a job of its own
        (3, FAILED, set()),
        (2, FAILED, {"n3"}),  # it has scaled down, or the index has failed for good
        (None, FAILED, set()),
        (2, {"terminating": True}, set()),
        (2, {}, set()),
    ],
)
def test_a_node_goes_if_its_member_has_stopped_and_none_is_owed(size, last, nodes):
    assert released([member(0, size), member(1, size), member(2, size, **last)]) == nodes


def test_a_node_is_held_for_a_while_and_tries_are_spaced():
    pods = [member(0), member(1), member(2, **FINISHED)]
    assert after(5, pods) == [do.Wait(10)]
    assert after(60, pods, tried_at=NOW - 3) == [do.Wait(7)]
    (shrink,) = after(15, pods)
    assert [each.name for each in shrink.pods] == ["m0", "m2"]


def test_a_gated_pod_keeps_a_free_slot_even_beyond_the_gangs_size():
    gated = member(2, 2, bound=False, job_ref=None, gates=("later",))
    gone = [Occupant(member(2), NOW)]
    pods = [member(0, 2), member(1, 2)]
    (status,) = run([*pods, gated], deleted=gone)
    assert released(pods, deleted=gone) == {"n3"}
    assert run([*pods, replace(gated, waiting=status.waiting)], deleted=gone) == []


def test_a_slot_whose_node_is_unknown_keeps_every_node_or_waits_out_the_grace_period():
    assert released([member(0), member(1, **FINISHED)]) == set()
    assert after(15, [member(0, 2), member(1, 2)]) == [do.Wait(20)]


def test_the_owner_is_read_before_its_size_is_believed():
    owner = Ref(JOB, "ns", "g")
    assert run([member(0, 2, (owner,)), member(1, 2, (owner,))]) == [do.ReadOwner(owner)]


def test_nothing_goes_without_the_capability_or_during_an_outage():
    pods = [member(0), member(1), member(2, **FINISHED)]
    assert released(pods, shrinks=False) == released(pods, outage="down") == set()


def test_a_new_member_does_not_crowd_the_nodes_that_were_kept():
    pods = [member(0), member(1), member(2, bound=False, job_ref=None)]
    assert do.Regroup in kinds(run(pods, [job(NODES[:2], resized=True)]))


@pytest.mark.parametrize("bound", [0, 2])
def test_no_member_is_bound_to_a_node_that_its_job_has_lost(bound):
    pods = [member(rank, bound=rank < bound) for rank in range(3)]
    status, *_, notice = run(pods, [job(NODES[:2], resized=True)])
    assert (status.job_ref.stage, "lost its node" in str(notice.event)) == ("returned", True)


def test_a_job_that_was_requeued_meanwhile_is_not_reported_as_shrunk():
    backend, events = Mock(shrink=AsyncMock()), Mock()
    backend.jobs.return_value = [replace(job(), phase=Phase.PENDING, shares={})]
    action = do.Shrink(job(), frozenset({"n3"}), (member(0),))
    asyncio.run(shrink_job(backend, events, action, Retries()))
    events.emit.assert_not_called()


def slurm_job(cpus=(1, 1, 1), names=NODES, **fields):
    shares = [{"name": n, "cpus": {"count": c}} for n, c in zip(names, cpus, strict=False)]
    resources = {"nodes": {"allocation": shares}}
    return wire.Job(**{"job_id": 7, "job_state": ["RUNNING"], "job_resources": resources, **fields})


def removable(*components, asked=SHARING):
    translated = translate(components, samples.job(asked=asked).meta, "")
    assert translated.phase is Phase.RUNNING
    return sorted(translated.removable)


@pytest.mark.parametrize(
    ("fields", "nodes"),
    [
        ({}, ["n1", "n2", "n3"]),
        ({"cpus": (4, 4, 2), "batch_host": "n1"}, ["n1", "n2", "n3"]),
        ({"batch_flag": True, "batch_host": "n1"}, ["n2", "n3"]),
        ({"required_nodes": "n[1-3]"}, []),
        ({"cpus": (1,)}, []),
        ({"shared": ["none"]}, []),
        ({"gres_detail": ["gpu:1(IDX:0)"] * 3}, ["n1", "n2", "n3"]),
        ({"gres_detail": ["gpu:1(IDX:0)", "gpu:1(IDX:1)", "gpu:1(IDX:1)"]}, ["n2", "n3"]),
        ({"gres_detail": ["gpu:1(IDX:0)"] * 2}, ["n3"]),
    ],
)
def test_the_nodes_that_slurm_can_take(fields, nodes):
    assert removable(slurm_job(**fields)) == nodes


def test_a_job_that_asked_for_whole_nodes_keeps_them():
    assert removable(slurm_job(), asked=SPREAD) == []


def test_a_gres_with_no_detail_goes_by_the_count_of_tasks():
    assert removable(slurm_job((4, 4, 2)), asked=replace(SHARING, gres="gres/fpga:1")) == ["n3"]


def test_a_component_of_one_node_keeps_it():
    head, workers = slurm_job((1,)), slurm_job((1, 1), NODES[1:], job_id=8)
    assert removable(head, workers, asked=request(others=(SHARING,))) == ["n2", "n3"]


@pytest.mark.parametrize(
    ("asked", "ours", "undrains", "marked"),
    [
        (SPREAD, True, True, False),
        (SHARING, True, True, True),
        (SHARING, False, True, False),
        (SHARING, True, False, False),
        (replace(SHARING, partition="other"), True, True, False),
        (replace(SHARING, others=(request(),)), True, True, False),
        (request(), True, True, False),
    ],
)
def test_no_kill_is_only_for_jobs_that_need_it_to_shrink(asked, ours, undrains, marked):
    can = Capabilities(shrinks=True, undrains_external=undrains)
    known = inventory(replace(machine(), ours=ours), capabilities=can)
    assert with_no_kill(samples.job().meta, asked, known).no_kill == marked


def test_no_job_shrinks_where_external_nodes_cannot_be_told_or_the_site_forbids_it():
    versions = ("v0.0.42", "v0.0.43", "v0.0.44")
    assert [SlurmCapabilities(each, (26, 5)).shrinks for each in versions] == [True, False, True]
    assert wire.Conf.Values(SchedulerParameters=["defer", "disable_job_shrink"]).forbids_shrinking

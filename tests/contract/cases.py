"""Each case takes a Cluster. The tuples at the end say which nodes it must have."""

import time
from dataclasses import asdict, replace

import pytest

from bridge.formats.group_keys import ADOPTED, FOREIGN
from bridge.formats.nodes import DRAIN_CAUSES
from bridge.model.errors import (
    NotSentError,
    OutcomeUnknownError,
    RefusalCause,
    RefusedError,
    UnreadableError,
)
from bridge.model.inventory import NodeDefinition
from bridge.model.job import Phase
from bridge.model.resources import Gres, Size
from tests.contract.jobs import MEMBER, ask, held, meta_of, plain, reaches, update
from tests.contract.waiting import eventually

CAUSE = min(DRAIN_CAUSES)


async def a_job_is_queued_updated_found_again_run_and_released(cluster):
    (node,) = cluster.nodes
    async with cluster.backend() as backend:
        job = await ask(backend, held(cluster))
        assert (job.phase, job.partition) == (Phase.PENDING, cluster.partition)
        assert (job.meta, [*backend.all_jobs]) == (meta_of(held(cluster)), [job])
        assert backend.cluster == job.cluster == cluster.name
        for excluded in ((node,), ()):
            changed = held(cluster, time_limit=9, excluded=excluded)
            if cluster.updates_in_place:
                assert await backend.update(job, changed) == "done"
                assert await cluster.excluded_nodes(job.id) == excluded
                (job,) = backend.jobs("group")
            elif excluded:  # a new job with no node to run on would be refused
                continue
            else:
                job = await update(cluster, backend, job, changed)
            assert job.meta.spec == changed.spec
        assert await backend.update(job, replace(changed, cpus=2)) == "impossible"
    async with cluster.backend() as backend:
        assert [(each.cluster, each.meta) for each in backend.jobs("group")] == [
            (cluster.name, job.meta)
        ]
        backend.on_group((heard := []).append)
        await cluster.unhold(job.id)
        job = await reaches(backend, Phase.RUNNING)
        assert (job.shares, len(job.resource_ids[node].cores)) == ({node: Size(1, 64)}, 1)
        assert (backend.usage, set(heard)) == (job.shares, {"group"})
        assert job.end_time
        assert await backend.update(job, replace(changed, account="x")) == "too late"
        external_jobs = backend.nodes.inventory.capabilities.external_jobs
        assert await cluster.is_external(job.id) == external_jobs
        await backend.release(job)
        assert ([each.live for each in backend.jobs("group")], backend.usage) == ([False], {})
        await backend.release(job)
        assert await cluster.state(job.id) == "CANCELLED"
        assert await backend.read_job(job.id + 9999) is None


async def members_pack_and_an_ending_is_noticed(cluster):
    async with cluster.backend() as backend:
        await ask(backend, plain(cluster, members=2, packed=True))
        job = await reaches(backend, Phase.RUNNING)
        assert job.shares == {cluster.nodes[0]: Size(2, 128)}
        await cluster.cancel(job.id)
        assert (await reaches(backend, Phase.ENDED)).state == "CANCELLED"


async def a_refusal_is_told_from_a_failure(cluster):
    async with cluster.backend() as backend:
        for mistake in ({"partition": "none"}, {"licenses": "none:1"}, {"user": "nobody-at-all"}):
            with pytest.raises(RefusedError):
                await ask(backend, held(cluster, **mistake))
        with pytest.raises(RefusedError) as refused:
            await ask(backend, held(cluster, required=("nonesuch",)))
        assert refused.value.cause is RefusalCause.UNKNOWN_NODE
        assert (backend.outage, [*backend.all_jobs]) == (None, [])


async def nodes_are_read_and_drained(cluster):
    (name,) = cluster.nodes
    async with cluster.backend() as backend:
        nodes, before = backend.nodes, backend.nodes.inventory
        assert asdict(before.capabilities).items() >= cluster.capabilities.items()
        machine = before.machines[name]
        assert (machine.size, machine.ours) == (Size(2, 4000), False)
        assert machine.external == cluster.nodes_are_external
        nodes.on_machine((heard := []).append)
        await nodes.drain(name, CAUSE)
        assert (nodes.status(name).our_cause, nodes.status(name).taken_out) == (CAUSE, False)
        assert (name in heard, before.machines[name].drained) == (True, False)
    async with cluster.backend() as backend:
        nodes = backend.nodes
        assert nodes.status(name).our_cause == CAUSE
        await nodes.drain(name, None)
        assert not nodes.inventory.machines[name].drained
        await nodes.read("nonesuch")
        assert nodes.status("nonesuch") is None
        asked_at = time.monotonic()
        await nodes.refresh()
        assert nodes.inventory.read_at >= asked_at


async def a_node_is_created_changed_and_deleted_where_the_back_end_can(cluster):
    name, gpus = cluster.instance, (Gres("gpu", "b", 2), Gres("gpu", "a", 1))
    definition = NodeDefinition(
        name=name, address="127.0.0.1", cpus=4, threads=2, memory_mib=99, gres=gpus,
        indexed=frozenset({"gpu"}), features=frozenset({"simulated"}),
    )  # fmt: skip
    async with cluster.backend() as backend:
        nodes = backend.nodes
        assert nodes.inventory.capabilities.registration == cluster.capabilities["registration"]
        if not nodes.inventory.capabilities.registration:
            return
        await nodes.create(definition)
        try:
            made = nodes.inventory.machines[name]
            assert (made.size, made.gres, made.ours) == (Size(4, 99, 3), gpus, True)
            assert (made.external, made.features) == (True, definition.features)
            await nodes.update_address(replace(definition, address="127.0.0.2"))
            assert nodes.inventory.machines[name].address == "127.0.0.2"
            async with cluster.backend("another") as other:
                theirs = other.nodes.inventory.machines[name]
                assert not theirs.ours
                await other.nodes.adopt(theirs)
                assert other.nodes.inventory.machines[name].ours
        finally:
            await nodes.delete(name)
        assert name not in nodes.inventory.machines


async def only_our_own_jobs_are_seen_and_touched(cluster):
    native = await cluster.submit_native()
    async with cluster.backend() as backend, cluster.backend("another") as other:
        ours, theirs = await ask(backend, held(cluster)), await ask(other, held(cluster))
        assert [await backend.read_job(each) for each in (native, theirs.id)] == [None, None]
        # As if each had taken the id of a job that the cluster has lost.
        lost = replace(ours, meta=replace(ours.meta, nonce="lost"), sluid="")
        for job in (replace(lost, id=each) for each in (native, theirs.id, ours.id)):
            assert await backend.update(job, held(cluster, time_limit=9)) == "too late"
            await backend.release(job)
            assert await cluster.state(job.id) == "PENDING"
        assert [each.meta for each in backend.all_jobs] == [ours.meta]
        await other.release(theirs)
    await cluster.cancel(native)


async def a_running_jobs_time_limit_is_changed(cluster):
    async with cluster.backend() as backend:
        await ask(backend, plain(cluster, time_limit=5))
        job = await reaches(backend, Phase.RUNNING)
        limits = await backend.limits([job.charge.user])
        assert limits.partitions[cluster.partition].max_time is None
        for minutes in (9, 0, 2):
            await backend.set_time_limit(job, minutes)
            (job,) = backend.jobs("group")
            assert job.time_limit == minutes
            assert round(((job.end_time or job.start_time) - job.start_time) / 60) == minutes
        with pytest.raises(NotSentError, match="just been changed"):
            await backend.set_time_limit(replace(job, time_limit=9), 5)
        assert backend.jobs("group")[0].time_limit == 2
        await backend.release(job)
        await backend.set_time_limit(job, 7)


async def a_later_record_is_doubt(cluster):
    async with cluster.backend() as backend:
        job = await ask(backend, held(cluster))
    await cluster.make_record_later(job.id)
    async with cluster.backend() as backend:
        (found,) = backend.unreadable_jobs
        assert (found.id, found.group, found.live, found.why.later) == (job.id, "group", True, True)
        assert backend.unreadable_job(job.id) == backend.live_unreadable_job("group") == found
        with pytest.raises(UnreadableError):
            await backend.read_job(job.id)
        with pytest.raises(NotSentError):
            await ask(backend, held(cluster))
        assert not backend.all_jobs


async def a_job_that_we_did_not_see_created_is_found(cluster):
    async with cluster.backend() as backend:
        cluster.loses_the_reply_to_a_request = True
        with pytest.raises(OutcomeUnknownError):
            await ask(backend, held(cluster))
        lost_at, cluster.loses_the_reply_to_a_request = time.monotonic(), False
        await eventually(lambda: backend.searched_at > lost_at)
        assert [job.meta for job in backend.all_jobs] == [meta_of(held(cluster))]
    async with cluster.backend() as backend, cluster.backend() as former_leader:
        for group in ("late", "later", "latest"):  # each is a race with the cluster's own writes
            await ask(former_leader, held(cluster), group)
            backend.sweep_soon()
            await reaches(backend, Phase.PENDING, group)


async def an_outage_or_a_lost_lease_changes_nothing(cluster):
    cluster.unreachable, leading, outages = True, [True], []
    async with cluster.backend(may_write=lambda: bool(leading)) as backend:
        assert (bool(backend.outage), backend.nodes.inventory) == (True, None)
        backend.on_cluster(lambda: outages.append(bool(backend.outage)))
        cluster.unreachable = False
        await eventually(lambda: False in outages)
        job = await ask(backend, held(cluster))
        for fault in (lambda: setattr(cluster, "unreachable", True), leading.clear):
            fault()
            await eventually(lambda: outages[-1] == cluster.unreachable)
            with pytest.raises(NotSentError):
                await backend.release(job)
            with pytest.raises(NotSentError):
                await ask(backend, held(cluster))
            assert [(each.id, each.live) for each in backend.all_jobs] == [(job.id, True)]
            cluster.unreachable = False
        assert await cluster.state(job.id) == "PENDING"


async def demand_records_and_endings_are_kept_count_of(cluster):
    async with cluster.factory() as factory:
        assert cluster.partition in await factory.partitions()
    async with cluster.backend() as backend:
        demands = []

        async def hook(request, meta):
            demands.append((len(backend.jobs(meta.group)), backend.demand(request.partition)))

        backend.before_request(hook)
        job = await ask(backend, held(cluster))
        await ask(backend, held(cluster), FOREIGN + "node")
        assert demands[0] == (0, Size(1, 64))
        assert (backend.records, backend.foreign_records) == (1, 1)
        await cluster.cancel(job.id)
        await backend.refresh()
        assert ([each.live for each in backend.jobs("group")], backend.records) == ([False], 1)


async def a_predecessors_job_is_adopted(cluster):
    job_id = await cluster.submit_adoptable(["ns/pod"])
    async with cluster.backend() as backend, cluster.backend() as next_leader:
        found = [each for each in await backend.adoptable_jobs() if each[0].id == job_id]
        if job_id is None:
            assert await backend.adoptable_jobs() == []
            return
        ((job, pods),) = found
        assert (pods, job.cluster) == (["ns/pod"], cluster.name)
        assert job.meta.nonce.startswith(ADOPTED)
        assert job.meta in [each.meta for each, _ in await backend.adoptable_jobs()]
        meta = replace(job.meta, group="group", members=(MEMBER,))
        await backend.adopt(replace(job, meta=meta))
        assert [(each.id, each.meta) for each in backend.jobs("group")] == [(job_id, meta)]
        next_leader.sweep_soon()
        assert (await reaches(next_leader, Phase.PENDING)).meta == meta


async def a_job_that_waits_for_nodes_is_told_from_a_held_one(cluster):
    async with cluster.backend() as backend:
        await ask(backend, plain(cluster, cpus=2))
        running = await reaches(backend, Phase.RUNNING)
        ours, native = await ask(backend, held(cluster), "next"), await cluster.submit_native()
        await backend.refresh()
        is_unread = not backend.nodes.inventory.capabilities.has_journal  # the native job
        assert backend.others_wait_for(running) == is_unread
        for job_id in (native, ours.id):
            await eventually(lambda: not backend.others_wait_for(running))
            await cluster.unhold(job_id)
            await eventually(lambda: backend.others_wait_for(running))
            await cluster.cancel(job_id)
        await eventually(lambda: not backend.others_wait_for(running))


async def jobs_pack_queue_and_end(cluster):
    async with cluster.backend() as backend:
        packed = plain(cluster, cpus=2, members=3, packed=True, time_limit=2)
        packed = replace(packed, excluded=(cluster.nodes[0],))
        await ask(backend, packed, "first")
        first = await reaches(backend, Phase.RUNNING, "first")
        assert sorted(share.cpus for share in first.shares.values()) == [2, 4]
        assert (cluster.nodes[0] in first.shares, first.end_time - first.start_time) == (False, 120)
        assert await backend.update(first, replace(packed, account="x")) == "too late"
        wide = plain(cluster, cpus=4, min_nodes=3, max_nodes=3)
        second = await ask(backend, wide, "second")
        assert second.phase is Phase.PENDING
        assert backend.demand(f"none,{cluster.partition}") == Size(12, 192)
        second = await update(cluster, backend, second, replace(wide, time_limit=5))
        for _ in range(2):
            await backend.release(first)
        await reaches(backend, Phase.RUNNING, "second")
        assert backend.demand(cluster.partition) == Size()
        assert (await backend.read_job(first.id)).state == "CANCELLED"
        assert await backend.update(first, replace(packed, account="x")) == "too late"
        assert await backend.read_job(first.id + 9999) is None
        ending = await eventually(lambda: backend.final_state(first.id, first.meta.nonce))
        assert ending == "CANCELLED"
        assert await backend.final_state(first.id, "another") is None
        assert await backend.final_state(second.id, second.meta.nonce) is None


async def a_wake_starts_the_next_job(cluster):
    async with cluster.backend() as backend:
        wide = held(cluster, cpus=4, min_nodes=3, max_nodes=3)
        # Together, so that the pass which starts the first is the last that they cause.
        for job in [await ask(backend, wide, group) for group in ("first", "second")]:
            await cluster.unhold(job.id)
        first = await reaches(backend, Phase.RUNNING, "first")
        await cluster.cancel(first.id)
        backend.wake()
        await reaches(backend, Phase.RUNNING, "second", seconds=20)


async def a_job_releases_the_nodes_that_it_safely_can(cluster):
    """The second node is another's, if they are external. The third has a second job at first."""
    first, second, third = cluster.nodes
    wide = plain(cluster, cpus=2, min_nodes=3, max_nodes=3, members=3, time_limit=5)
    async with cluster.backend() as backend:
        nodes = backend.nodes
        assert nodes.inventory.capabilities.shrinks == cluster.capabilities.get("shrinks", True)
        for name in (first, third) if cluster.nodes_are_external else ():
            await nodes.adopt(nodes.inventory.machines[name])
        await ask(backend, wide)
        before = await reaches(backend, Phase.RUNNING)
        if not nodes.inventory.capabilities.shrinks:
            await backend.shrink(before, [second])
            assert (before.removable, backend.jobs("group")) == (set(), [before])
            return
        assert (before.removable, before.resized) == ({first, second, third}, False)
        await ask(backend, plain(cluster, required=(third,)), "beside")
        beside = await reaches(backend, Phase.RUNNING, "beside")

        await backend.shrink(replace(before, meta=replace(before.meta, nonce="lost")), [first])
        assert (await backend.read_job(before.id)).shares == before.shares
        await backend.shrink(before, [second, third])
        (job,) = backend.jobs("group")
        assert [*job.shares] == (cluster.nodes if cluster.nodes_are_external else [first])
        assert await cluster.state(beside.id) == "RUNNING"
        await backend.release(beside)

        async def is_left_with_one_node():
            await backend.shrink(backend.jobs("group")[0], [first, third])
            return len(backend.jobs("group")[0].shares) == 1

        await eventually(is_left_with_one_node)
        job = await backend.read_job(before.id)
        kept = second if cluster.nodes_are_external else first
        assert (job.phase, job.resized, job.removable) == (Phase.RUNNING, True, set())
        assert job.shares == backend.usage == {kept: before.shares[kept]}
        same = ("meta", "sluid", "start_time", "end_time")
        assert [getattr(job, key) for key in same] == [getattr(before, key) for key in same]
        await ask(backend, plain(cluster, cpus=4, min_nodes=2, max_nodes=2), "next")
        await reaches(backend, Phase.RUNNING, "next")
        assert await backend.final_state(job.id, job.meta.nonce) is None
        await backend.release(job)
        assert await eventually(lambda: backend.final_state(job.id, job.meta.nonce)) == "CANCELLED"


# One node. These touch every kind of call, so they suit each version of a back end's API.
BASICS = (
    a_job_is_queued_updated_found_again_run_and_released,
    members_pack_and_an_ending_is_noticed,
    a_refusal_is_told_from_a_failure,
    nodes_are_read_and_drained,
    a_node_is_created_changed_and_deleted_where_the_back_end_can,
)
ON_ONE_NODE = (
    only_our_own_jobs_are_seen_and_touched,
    a_later_record_is_doubt,
    a_running_jobs_time_limit_is_changed,
    a_job_that_we_did_not_see_created_is_found,
    an_outage_or_a_lost_lease_changes_nothing,
    demand_records_and_endings_are_kept_count_of,
    a_predecessors_job_is_adopted,
    a_job_that_waits_for_nodes_is_told_from_a_held_one,
)
ON_THREE_NODES = (
    jobs_pack_queue_and_end,
    a_wake_starts_the_next_job,
    a_job_releases_the_nodes_that_it_safely_can,
)

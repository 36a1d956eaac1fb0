"""What `explain` shows for a pod that names a pool: what it takes of a job, and where that fits."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from bridge.client import pool_text
from bridge.client.fit import Fit, fit_of
from bridge.client.namespace_pools import with_namespace_pool
from bridge.client.pool_jobs import PoolJobRow
from bridge.client.request_origins import (
    NO_TIME_LIMIT,
    RequestValue,
    annotation_origin,
    settings_origin,
)
from bridge.client.terms import terms_of
from bridge.formats.group_keys import pool_of_group
from bridge.model.command_queries import Overview
from bridge.model.job import Phase, Request
from bridge.model.pod import Pod
from bridge.model.policy import Policy
from bridge.model.pool import booked_for, room_of
from bridge.model.reasons.pools import NotPooled
from bridge.model.resources import Footprint
from bridge.reconcile.groups.pools import closing, packing
from bridge.workloads.annotations import options_of
from bridge.workloads.pools import job_name, pool_of, waiter_of

_OWN = "the pod's requests and limits"


def own_job_values(pod: Pod) -> Iterator[RequestValue]:
    """Why a pod gets a job of its own, if any annotation speaks of a pool."""
    if (origin := annotation_origin([pod], "pool")) is None:
        return
    if isinstance(found := pool_of(pod), NotPooled):
        origin += f" names {found.pool}, but the pod gets a job of its own, since {found.cause}"
    elif found:
        origin += f" names {found}, but the pod already had a job of its own"
    yield RequestValue("pool", "none", origin)


def pooled_values(
    pod: Pod, pool: str, alone: Iterable[RequestValue], policy: Policy, *, configured: bool
) -> Iterator[RequestValue]:
    """`alone` describes the job that the pod would have by itself."""
    options, booked, own = options_of(pod), booked_for(pod, policy), pod.footprint
    origin = annotation_origin([pod], "pool") if options.pool == pool else None
    yield RequestValue("pool", pool, origin or "the pod's status")
    share = f"its CPUs' share of {settings_origin(configured=configured)} `defaultMemory`"
    changed = {
        "CPUs": (pool_text.cpus(booked.millicores), _OWN if own.millicores else "a pool's default"),
        "memory": (pool_text.mebibytes(booked.memory), _OWN if own.memory else share),
    }
    if not options.job_name:
        changed["name"] = job_name(pod.namespace, pool), "the namespace and the pool"
    for value in alone:
        if value.name in changed:
            yield RequestValue(value.name, *changed[value.name])
        elif value.name == "time limit" and value.origin == NO_TIME_LIMIT:
            yield replace(value, value="that of the pool's job")
        elif value.name != "nodes":
            yield value


def job_with_room(
    pod: Pod, alone: Request, rows: Sequence[PoolJobRow], policy: Policy, unix_time: float
) -> PoolJobRow | None:
    """The running job that the pool would choose. `rows` are the jobs of the pod's pool."""
    found = []
    for row in rows:
        if (job := row.job) is None or job.phase is not Phase.RUNNING:
            continue
        # The bridge derives the sharing from the nodes, which the user may be unable to list.
        request = replace(alone, sharing=job.meta.sharing)
        waiter = waiter_of(with_namespace_pool(pod, row.pool), request, policy)
        room = room_of(row.booked)
        room = replace(room, memory=room.memory or row.used.memory + waiter.booked.memory)
        view = packing.PoolJob(job, room, row.used)
        if (
            waiter.pool == pool_of_group(job.meta.group)
            and view.node not in alone.excluded
            and waiter.booked.fits(view.free)
            and packing.suits(job, waiter, unix_time)
            and not closing.is_unfit(view, unix_time)
            and closing.seconds_left(view, None, policy, unix_time) > 0
        ):
            found.append((view.fullness, row))
    return max(found, key=lambda pair: pair[0])[1] if found else None


def pooled_fit(
    booked: Footprint,
    with_room: PoolJobRow | None,
    request: Request,
    view: Overview,
    name: str,
    *,
    requested: bool,
) -> Fit:
    """In a job that the pool has, or else in the smallest that it could add."""
    if with_room and with_room.job and with_room.job.partition == name:
        job_id = terms_of(with_room.backend).wording.job_id(with_room.job_id)
        return Fit(name, requested, "now", f"the pool's job {job_id} has room")
    least = replace(request, cpus=booked.size.cpus, memory_mib=booked.size.memory_mib)
    fit = fit_of(least, view, name, requested=requested)
    if fit.fits == "now":
        return replace(fit, why="there is room for a new job of the pool")
    return replace(fit, why=f"the pool needs a new job, and {fit.why}")

"""Requesting a job of any back end, changing it, and waiting for its phase."""

from dataclasses import replace

from bridge.model.job import JobMeta, Member, Request
from tests.contract.waiting import eventually

MEMBER = Member("ns", "pod", "uid", 30)


def plain(cluster, **fields):
    request = Request(name="contract", partition=cluster.partition, cpus=1, memory_mib=64)
    return replace(request, **fields)


def held(cluster, **fields):
    return replace(plain(cluster, priority=0), **fields)


def meta_of(request, group="group"):
    return JobMeta(group, f"nonce-of-{group}", (MEMBER,), request.spec, "owner")


async def ask(backend, request, group="group"):
    await backend.request(request, meta_of(request, group))
    return max(backend.jobs(group), key=lambda job: job.id)


def reaches(backend, phase, group="group", seconds=40):
    jobs = lambda: (job for job in backend.jobs(group) if job.phase is phase)  # noqa: E731
    return eventually(lambda: next(jobs(), None), seconds)


async def update(cluster, backend, job, request):
    """Change a pending job as the reconciler does, and return the job that then stands for it."""
    if cluster.updates_in_place:
        assert await backend.update(job, request) == "done"
        return next(each for each in backend.jobs(job.meta.group) if each.id == job.id)
    assert await backend.update(job, request) == "impossible"
    await backend.release(job)
    return await ask(backend, request, job.meta.group)

"""Slurm loses its state and gives a job's id to another job, which the bridge must not touch."""

import asyncio
from dataclasses import replace

import pytest

from bridge.model.errors import BackendError, OutcomeUnknownError, RefusedError
from bridge.model.job import JobMeta
from bridge.model.ownership import Owner
from tests.sim import clock
from tests.sim.slurm import Slurm
from tests.sim.test_sweeps import REQUEST, following

HELD = replace(REQUEST, priority=0)
TENANTS = replace(REQUEST, user="alice")
NATIVE = {"name": "other", "cpus_per_task": 1, "priority": {"number": 0}}


def meta(group, request=REQUEST):
    return JobMeta(group, group.encode().hex()[:16].ljust(16, "0"), (), request.spec)


def namesake(**fields):
    return {**NATIVE, "name": REQUEST.name, **fields}


def reuse_the_id(slurm, spec, before):
    """Just before the first such call arrives. The list that is returned then gets the new job."""
    handle, made = slurm.handle, []

    def intercept(method, path, body, *user):
        if not made and f"{method} {path.split('/', 2)[2]}".startswith(before):
            slurm.wipe()
            made.append(slurm.submit(spec))
        return handle(method, path, body, *user)

    slurm.handle = intercept
    return made


def drop_comments(slurm):
    """As a job_submit plugin may."""
    record = slurm._record
    slurm._record = lambda spec: record({**spec, "admin_comment": "the site's"})


def is_untouched(job):
    return (job.state, job.spec) == ("PENDING", job.first_spec)


@pytest.mark.parametrize("request_", [REQUEST, HELD, TENANTS], ids=["allocate", "submit", "tenant"])
@pytest.mark.parametrize(
    "other",
    [
        NATIVE,
        namesake(current_working_directory="/home/alice"),
        namesake(admin_comment=Owner("another", "c").write(meta("theirs"))),
        namesake(admin_comment=Owner("i", "c").write(meta("another request"))),
    ],
    ids=["native", "namesake", "another bridge's", "another of ours"],
)
def test_before_the_first_read(request_, other):
    async def main():
        slurm = Slurm({"n1": 8})
        async with following(slurm) as backend:
            made = reuse_the_id(slurm, other, before="GET job/1")

            with pytest.raises(OutcomeUnknownError):
                await backend.request(request_, meta("new", request_))

            await asyncio.sleep(30)
            assert is_untouched(*made)

    clock.run(main, 0)


@pytest.mark.parametrize("reused", [False, True])
def test_a_new_job_without_our_record_is_cancelled_unless_its_id_is_reused_first(reused):
    async def main():
        slurm = Slurm({"n1": 8})
        drop_comments(slurm)
        async with following(slurm) as backend:
            made = reuse_the_id(slurm, NATIVE, before="DELETE" if reused else "never")

            with pytest.raises(RefusedError, match="dropped the job's admin_comment"):
                await backend.request(HELD, meta("new", HELD))

            assert is_untouched(*made) if reused else slurm.jobs[1].state == "CANCELLED"

    clock.run(main, 0)


def test_before_a_tenants_job_is_cancelled():
    async def main():
        slurm = Slurm({"n1": 8})
        slurm._update = lambda *_: (422, {"errors": [{"error_number": 2002, "error": "No"}]})
        async with following(slurm) as backend:
            made = reuse_the_id(slurm, NATIVE, before="DELETE")
            await backend.request(TENANTS, meta("new", TENANTS))
            assert is_untouched(*made)

    clock.run(main, 0)


def test_before_an_update():
    async def main():
        slurm = Slurm({"n1": 8})
        async with following(slurm) as backend:
            await backend.request(HELD, meta("new", HELD))
            (job,) = backend.jobs("new")
            slurm.wipe()
            other = slurm.submit(NATIVE)

            assert await backend.update(job, replace(HELD, time_limit=5)) == "too late"

            assert is_untouched(other)

    clock.run(main, 0)


def test_before_a_take_over():
    async def main():
        slurm = Slurm({"n1": 8})
        slurm.submit({**NATIVE, "admin_comment": '{"pods": ["ns/p"]}'})
        async with following(slurm) as backend:
            ((job, _),) = await backend.adoptable_jobs()
            await asyncio.sleep(5)
            slurm.wipe()
            other = slurm.submit(NATIVE)

            with pytest.raises(BackendError, match="job 1 has gone"):
                await backend.adopt(replace(job, meta=replace(job.meta, group="g")))

            assert is_untouched(other)

    clock.run(main, 0)

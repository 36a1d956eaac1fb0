"""A job whose comment is of a later version is never cancelled, or requested again."""

from unittest import mock

import pytest

from bridge.formats.signature import Signer
from bridge.model.errors import NotSentError, UnreadableError
from bridge.model.job import JobMeta
from bridge.slurmrest.api import wire
from bridge.slurmrest.backend import SlurmBackend
from bridge.slurmrest.jobs.ownership import Owner
from bridge.slurmrest.submit.tenant_jobs import UNCLAIMED, TenantJobs
from tests.unit.samples import request

OWNER = Owner("i", "c")
CLAIM = JobMeta("node/n1", "ab", (), request().spec)
LATER = OWNER.write(CLAIM).replace(":1,", ":2,", 1)


def job(admin_comment, **fields):
    fields = {"job_state": ["PENDING"], "step_id": {"sluid": "s1"}, **fields}
    return wire.Job(job_id=7, admin_comment=admin_comment, **fields)


def slurm_with(*answers):
    """Each read of the job gets the next answer."""
    replies = [mock.Mock(jobs=[each]) for each in answers]
    connection = mock.Mock(connections=1, call=mock.AsyncMock(side_effect=replies))
    return SlurmBackend(connection, OWNER, fast_path=False, sweep_seconds=60)


async def test_no_second_job_is_requested_for_other_schedulers_pods():
    slurm = slurm_with(job(LATER))
    with pytest.raises(UnreadableError, match="job 7 was written by a later release"):
        await slurm.read_job(7)

    with pytest.raises(NotSentError, match="job 7 exists already"):
        await slurm.request(request(), CLAIM)


async def test_a_known_job_outlasts_damage_to_its_comment_but_not_a_later_version():
    slurm = slurm_with(job(OWNER.write(CLAIM)), job(OWNER.write(CLAIM)[:-9]), job(LATER))
    assert [(await slurm.read_job(7)).meta for _ in range(2)] == [CLAIM, CLAIM]

    with pytest.raises(UnreadableError):
        await slurm.read_job(7)

    assert (slurm.jobs(CLAIM.group), [each.id for each in slurm.unreadable_jobs]) == ([], [7])


@pytest.mark.parametrize(("comment", "cancelled"), [("", True), (LATER, False)])
def test_a_tenants_job_with_a_later_comment_is_not_left_from_a_crash(comment, cancelled):
    tenants = TenantJobs(None, None, OWNER, None)
    tenants.signer = Signer(b"key")
    signed = job(comment, comment=UNCLAIMED, command=tenants.signer.sign(1, "ab").text)
    assert tenants.is_unclaimed(signed) == cancelled

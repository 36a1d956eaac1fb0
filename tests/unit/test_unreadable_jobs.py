"""A job whose comment is of a later version is never cancelled, or requested again."""

import contextlib
from unittest import mock

import pytest

from bridge.formats.signature import Signer
from bridge.model.errors import NotSentError, UnreadableError
from bridge.model.job import JobMeta, JobRef
from bridge.model.ownership import Owner
from bridge.reconcile.groups.caches.unreadable_records import UnreadableRecords
from bridge.slurmrest.api import wire
from bridge.slurmrest.backend import SlurmBackend
from bridge.slurmrest.submit.tenant_jobs import UNCLAIMED, TenantJobs
from bridge.uninstall import _Remover
from tests.unit.samples import request

OWNER = Owner("i", "c")
CLAIM = JobMeta("node/n1", "ab", (), request().spec)
LATER = OWNER.write(CLAIM).replace(":1,", ":2,", 1)
NO_OWNER = 'user said: {"slurmBridge":2,"group":"node/n1"}'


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


@pytest.mark.parametrize(("comment", "cancelled"), [("", True), (NO_OWNER, True), (LATER, False)])
def test_a_tenants_job_with_a_later_comment_is_not_left_from_a_crash(comment, cancelled):
    tenants = TenantJobs(None, None, OWNER, None)
    tenants.signer = Signer(b"key")
    signed = job(comment, comment=UNCLAIMED, command=tenants.signer.sign(1, "ab").text)
    assert tenants.is_unclaimed(signed) == cancelled


async def read_all(*jobs):
    slurm = slurm_with(*jobs)
    for _ in jobs:
        with contextlib.suppress(UnreadableError):
            await slurm.read_job(7)
    return slurm


def pod_on(job_id, slurm):
    return mock.Mock(done=False, job_ref=JobRef(job_id, "ab", cluster=slurm.cluster))


async def test_a_known_job_outlasts_a_later_version_that_names_no_owner():
    slurm = await read_all(job(OWNER.write(CLAIM)), job(NO_OWNER))
    assert [each.meta for each in slurm.all_jobs] == [CLAIM]


@pytest.mark.parametrize(
    "comment",
    [
        NO_OWNER,
        'sbatch -J {"slurmBridge" x.sh',
        '{"slurmBridge":2,"instance":"i","group":"node/n1"}',
        '{"slurmBridge":2,"cluster":"c","group":"node/n1"}',
    ],
)
@pytest.mark.parametrize(("named", "in_doubt"), [(7, True), (8, False)])
async def test_a_record_with_no_owner_counts_only_if_a_pod_names_its_job(comment, named, in_doubt):
    held = {"nodes": {"allocation": [{"name": "n1", "cpus": {"count": 1}}]}}
    slurm = await read_all(job(comment, job_state=["RUNNING"], job_resources=held))
    pods = [pod_on(named, slurm)]

    records = UnreadableRecords(mock.Mock(all=[]), slurm)
    assert bool(records.of_group(CLAIM.group, pods)) == in_doubt
    remover = _Remover(slurm, None, mock.Mock(pods=mock.Mock(all=pods)))
    assert bool(remover.unreadable()) == in_doubt
    assert slurm.usage == {}


@pytest.mark.parametrize(
    ("then", "blocked"),
    [
        (job(LATER), [CLAIM.group]),
        (job(LATER.replace("n1", "n2")), ["node/n2"]),
        (job(LATER, job_state=["CANCELLED"]), []),
        (job(NO_OWNER), []),
        (job("site"), []),
    ],
)
async def test_a_group_finds_its_unreadable_job_without_a_pass_over_all(then, blocked):
    slurm = await read_all(job(LATER), then)
    records = UnreadableRecords(mock.Mock(all=[]), slurm)

    with mock.patch.object(SlurmBackend, "unreadable_jobs", None):
        groups = (CLAIM.group, "node/n2")
        assert [each for each in groups if records.of_group(each, [pod_on(8, slurm)])] == blocked

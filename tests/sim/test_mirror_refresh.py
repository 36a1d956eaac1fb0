"""How soon the mirror finds the changes that Slurm does not announce, in a long queue."""

import asyncio

from tests.sim.mirror_site import busiest_second, number, simulated

JOBS = 400  # a read of each takes 40 seconds or more


async def long_queue(site):
    """Job 200 is at its head, and job 100 is held."""
    for job_id in range(1, JOBS + 1):
        site.put(job_id, priority=number(1000 - abs(job_id - 200)))
    site.jobs[100] |= {"state_reason": "JobHeldUser", "priority": number(0)}
    site.start(mirror_requests_per_second=100)
    await asyncio.sleep(30)
    assert len(site.shown()) == JOBS


async def shows_in_time(site, reasons, seconds=10):
    for job_id, reason in reasons.items():
        site.jobs[job_id]["state_reason"] = reason
    await asyncio.sleep(seconds)
    assert reasons.items() <= site.shown("reason").items()


@simulated
async def test_the_likely_changes_show_within_ten_seconds(site):
    await long_queue(site)
    site.reads.clear()
    await shows_in_time(site, {200: "Resources"})
    assert busiest_second(site.reads) == 10  # a new head says nothing about the jobs behind it
    await shows_in_time(site, {100: "Priority"})

    site.put(JOBS + 1, state_reason="None")
    site.put(JOBS + 2)
    await asyncio.sleep(20)
    await shows_in_time(site, {JOBS + 1: "Priority", JOBS + 2: "JobHeldUser"})


@simulated
async def test_a_change_to_many_jobs_is_read_at_the_full_rate(site):
    await long_queue(site)
    await shows_in_time(site, dict.fromkeys(range(201, JOBS + 1), "PartitionDown"), 25)


@simulated
async def test_every_job_has_its_turn_within_the_budget_at_rest(site):
    await long_queue(site)
    site.reads.clear()
    for job_id in range(7, JOBS, 50):
        site.jobs[job_id]["name"] = "new"
    await asyncio.sleep(JOBS / 5)

    names = [each["status"].get("jobName") for each in site.kube.all("slurmjobs")]
    assert (names.count("new"), busiest_second(site.reads)) == (JOBS / 50, 10)

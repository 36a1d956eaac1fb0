"""How soon the mirror finds the changes that Slurm does not announce, and at what cost."""

import asyncio
import itertools
import time

from bridge.model.errors import OutcomeUnknownError, UnreadableError
from tests.sim.mirror_site import number, simulated

JOBS = 400  # a read of each takes 4 seconds
SLOW = 7  # seconds for a list, as with 10,000 jobs


async def long_queue(site, list_seconds, **settings):
    """Job 200 is at its head, and job 100 is held."""
    site.list_seconds = list_seconds
    for job_id in range(1, JOBS + 1):
        site.put(job_id, priority=number(1000 - abs(job_id - 200)))
    site.jobs[100] |= {"state_reason": "JobHeldUser", "priority": number(0)}
    site.start(mirror_requests_per_second=100, **settings)
    await asyncio.sleep(30)
    assert len(site.shown()) == JOBS


async def shows_in_time(site, reasons, seconds=10):
    for job_id, reason in reasons.items():
        site.jobs[job_id]["state_reason"] = reason
    await asyncio.sleep(seconds)
    assert reasons.items() <= site.shown("reason").items()


async def stay_busy(site):
    """Slurm then has a new list each time, with nothing new to show."""
    for priority in range(1000):
        site.jobs[1]["priority"] = number(priority)
        await asyncio.sleep(0.7)


def gaps(times):
    return {round(later - earlier) for earlier, later in itertools.pairwise(times)}


@simulated
async def test_while_the_list_is_quick_every_edit_shows_within_ten_seconds(site):
    await long_queue(site, 0.7)
    busy = asyncio.create_task(stay_busy(site))
    site.reads.clear()
    for job_id in range(7, JOBS, 50):  # each at another moment between two lists
        await shows_in_time(site, {job_id: "JobHeldUser"})
        await asyncio.sleep(0.8)
    busy.cancel()
    assert len(site.reads) == JOBS / 50


@simulated
async def test_a_slow_list_takes_its_share_of_the_time_and_finds_every_edit(site):
    await long_queue(site, SLOW)
    busy = asyncio.create_task(stay_busy(site))
    await asyncio.sleep(30)
    site.lists.clear()
    for job_id in (7, 57, 307):
        await shows_in_time(site, {job_id: "JobHeldAdmin"}, 11 * SLOW + 2)
    busy.cancel()
    assert gaps(site.lists) == {10 * SLOW}


@simulated
async def test_the_admin_sets_that_share(site):
    await long_queue(site, SLOW, mirror_list_share=0.5)
    busy = asyncio.create_task(stay_busy(site))
    site.lists.clear()
    await asyncio.sleep(60)
    busy.cancel()
    assert gaps(site.lists) == {2 * SLOW}


@simulated
async def test_beside_a_slow_list_the_likely_changes_show_within_ten_seconds(site):
    await long_queue(site, 10 * SLOW)
    await asyncio.sleep(10 * SLOW)
    site.reads.clear()
    await shows_in_time(site, {200: "Resources"})
    await shows_in_time(site, {100: "Priority"})
    assert 0 < len(site.reads) <= 3 * 40

    site.put(JOBS + 1, state_reason="None")
    site.put(JOBS + 2)
    await asyncio.sleep(20)
    await shows_in_time(site, {JOBS + 1: "Priority", JOBS + 2: "JobHeldUser"})
    assert len(site.lists) == 1


@simulated
async def test_so_they_do_while_the_list_fails(site):
    site.lists_fail = True
    await long_queue(site, 0.5)
    await shows_in_time(site, {200: "Resources"})

    await asyncio.sleep(60)
    assert gaps(site.searches) == {5, 10, 20, 40}

    site.lists_fail = False
    await shows_in_time(site, {7: "JobHeldUser"}, 70)


@simulated
async def test_after_a_failed_search_it_comes_to_rest_again(site):
    await long_queue(site, 0.5)
    site.lists_fail = True
    await asyncio.sleep(3)
    site.lists_fail = False
    await asyncio.sleep(10)
    site.reads.clear()
    await asyncio.sleep(20)
    assert site.reads == []


@simulated
async def test_one_search_that_hangs_earns_no_pause_and_a_second_does(site):
    await long_queue(site, 0.5)
    site.searches.clear()
    site.lists_fail, site.seconds_to_fail = True, 300
    await asyncio.sleep(10)
    await shows_in_time(site, {200: "Resources"})
    await asyncio.sleep(3400)
    assert [round(b - a) for a, b in itertools.pairwise(site.searches)] == [300, 3000]


@simulated
async def test_under_a_rate_limit_searches_and_reads_take_a_fifth_of_it(site):
    site.seconds_per_job_read = 1
    for job_id in range(1, 11):
        site.put(job_id)
    site.start()
    await asyncio.sleep(50)
    assert site.searches == []  # until each job has been read
    await asyncio.sleep(110)
    assert gaps(site.searches) == {25}
    assert len(site.reads) + len(site.searches) <= 160 / 5


@simulated
async def test_an_edit_of_many_jobs_delays_no_change_of_state(site):
    await long_queue(site, 0.1)
    site.seconds_per_job_read = 0.02  # so these take 50 seconds
    for job in site.jobs.values():
        job["state_reason"] = "PartitionDown"
    await asyncio.sleep(5)
    site.put(JOBS, "RUNNING")
    await asyncio.sleep(4)
    assert site.shown()[JOBS] == "RUNNING"
    assert site.shown("reason")[JOBS - 1] == "Priority"
    await shows_in_time(site, dict.fromkeys(range(1, JOBS), "PartitionDown"), 50)


@simulated
async def test_the_edits_of_jobs_that_are_shown_come_first(site):
    for job_id in range(1, JOBS + 1):
        site.put(job_id, user="alice" if job_id == JOBS else "nobody")
    site.start()
    await asyncio.sleep(15)
    for job in site.jobs.values():
        job["state_reason"] = "PartitionDown"
    await shows_in_time(site, {JOBS: "PartitionDown"}, 4)


@simulated
async def test_an_edit_can_bring_a_job_into_a_namespace(site):
    site.put(1, user="nobody", account="other")
    site.start(tenants={"a": {"account": "physics"}})
    await asyncio.sleep(10)
    assert site.shown() == {}
    site.jobs[1]["account"] = "physics"
    await asyncio.sleep(10)
    assert site.shown("namespace") == {1: "a"}


@simulated
async def test_a_change_whose_time_slurm_does_not_note_shows_in_the_end(site):
    site.put(1)
    site.start()
    await asyncio.sleep(20)
    site.notes_changes = False
    site.jobs[1]["state_reason"] = "Licenses"
    await asyncio.sleep(20)
    assert site.shown("reason") == {1: "Priority"}
    await shows_in_time(site, {1: "Licenses"}, 290)


@simulated
async def test_edits_starve_no_retry(site):
    await long_queue(site, 0.1)
    site.seconds_per_job_read = 0.02
    site.odd[JOBS] = OutcomeUnknownError("no answer")
    for job in site.jobs.values():
        job["state_reason"] = "PartitionDown"
    site.put(JOBS, "RUNNING")
    await asyncio.sleep(3)
    site.odd.clear()
    await asyncio.sleep(6)
    assert site.shown()[JOBS] == "RUNNING"


@simulated
async def test_an_edited_job_that_cannot_be_decoded_is_read_once_a_minute(site):
    await long_queue(site, 0.1)
    busy = asyncio.create_task(stay_busy(site))
    site.odd[7], site.jobs[7]["name"] = UnreadableError("a bad field"), "new"
    site.reads.clear()
    await asyncio.sleep(130)
    busy.cancel()
    assert gaps(site.reads) == {60}


async def array_of(site, count):
    """Its first task is pending, and so has the array's id."""
    for task in range(1, count + 1):
        site.put(task, "RUNNING" if task > 1 else "PENDING", array_job_id=number(1))
    site.states = {f"{n}_{n}": tuple(job["job_state"]) for n, job in site.jobs.items()}
    site.start()
    await asyncio.sleep(60)
    site.reads.clear()


@simulated
async def test_an_edit_of_a_whole_array_takes_one_read(site):
    await array_of(site, 50)
    for job in site.jobs.values():
        job["name"] = "new"
    await asyncio.sleep(10)
    assert (site.shown("jobName"), len(site.reads)) == ({1: "new"}, 1)


@simulated
async def test_an_array_that_is_slow_to_read_is_read_seldom(site):
    site.read_seconds[1] = 2
    await array_of(site, 5)
    for count in range(30):
        site.jobs[1]["state_reason"] = f"Reason{count}"
        await asyncio.sleep(3)
    await shows_in_time(site, {1: "Last"}, 45)
    assert gaps(site.reads) == {40}


@simulated
async def test_what_happens_between_two_state_lists_is_found(site):
    site.put(1, user_id=1)
    site.put(2, "RUNNING", time_limit=number(30), end_time=number(time.time() + 1800))
    site.put(3)
    site.start()
    await asyncio.sleep(10)
    site.reads.clear()
    site.writes.clear()
    site.put(1, user="bob", user_id=2)  # the id is used again
    site.jobs[2]["end_time"]["number"] += 60  # it was suspended
    site.jobs[3]["end_time"] = number(time.time())  # backfill's plan
    await asyncio.sleep(10)
    assert site.shown("namespace") == {1: "b-1", 2: "a", 3: "a"}
    assert (len(site.reads), len(site.writes)) == (2, 3)  # to move an object takes two


@simulated
async def test_nothing_is_kept_of_a_job_that_has_gone(site):
    await array_of(site, 3)
    site.put(9)
    await asyncio.sleep(5)
    assert len(site.source._edits._hashes) == 4
    for job_id in (3, 2, 1, 9):
        del site.jobs[job_id]
    site.states = {}
    await asyncio.sleep(5)
    assert site.source._edits._hashes == {}

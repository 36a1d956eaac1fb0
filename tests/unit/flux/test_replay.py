"""FluxBackend against transcripts of a real broker. See transcripts/README.md."""

import asyncio
import contextlib
import json
import os
import re
import tempfile
from dataclasses import replace

import pytest

from bridge.flux.backend import FluxBackend
from bridge.flux.connection import Connection
from bridge.model.errors import OutcomeUnknownError, RefusedError
from bridge.model.job import JobMeta, Member, Phase, Request
from bridge.model.ownership import Owner
from bridge.model.resources import Size
from tests.unit.flux.brokers import TRANSCRIPTS, Player, Recorder, load

RECORDING = bool(os.environ.get("RECORD_FLUX"))
replay_only = pytest.mark.skipif(RECORDING, reason="it records nothing")

OWNER = Owner("instance", "kubernetes")
REQUEST = Request(name="ns/p", partition="default", cpus=1, memory_mib=64, required=("n1",))
TENANT = {"user": "1234", "gpus": 1, "gres": "gres/gpu:1", "constraints": "fast", "required": ()}
DEEP = json.loads("[" * 250 + "]" * 250)  # Flux takes 2,048 levels, and pydantic 200


def meta(request=REQUEST):
    return JobMeta("group", "nonce", (Member("ns", "p", "uid", 30),), request.spec)


class Site:
    def __init__(self, broker, uri):
        self.broker, self._uri, self._task = broker, uri, None

    async def stop(self):
        if self._task:
            self._task.cancel()
            with contextlib.suppress(asyncio.CancelledError):
                await self._task

    async def restart(self):
        await self.stop()
        self.backend = FluxBackend(Connection(self._uri), OWNER)
        self._task = asyncio.create_task(self.backend.run())
        await self.backend.wait_for_first_contact()
        assert self.backend.outage is None

    @property
    def job(self):
        [job] = self.backend.jobs("group")
        return job

    async def until(self, holds):
        async with asyncio.timeout(15):
            while not (holds() or self.broker.failure.done()):  # noqa: ASYNC110
                await asyncio.sleep(0.002)

    async def running(self, **changes):
        request = replace(REQUEST, **changes)
        await self.backend.request(request, meta(request))
        jobs = self.backend._journal.jobs  # the start may follow, and must keep its place
        await self.until(lambda: jobs[self.job.id].has_started)
        assert self.job.phase is Phase.RUNNING
        return self.job

    async def native(self, cores, *options, user=None, **system):
        """A job on n1, which runs until it is cancelled."""
        slot = {"type": "slot", "count": 1, "label": "a"}
        system |= {"duration": 0, "exec": {"test": {"run_duration": "1h"}}}
        jobspec = {
            "version": 1,
            "resources": [slot | {"with": [{"type": "core", "count": cores}]}],
            "tasks": [{"command": ["true"], "slot": "a", "count": {"per_slot": 1}}],
            "attributes": {
                "system": system | {"constraints": {"hostlist": ["n1"]}},
                "user": user or {"a": 1},
            },
        }
        return await self.broker.run("job", "submit", *options, stdin=json.dumps(jobspec))

    def native_cpus(self):
        return self.backend.nodes.status("n1").native.cpus

    async def result(self, job):
        """As Flux's own command shows it, once the job is inactive."""
        await self.broker.run("job", "wait-event", "--quiet", job.id, "clean")
        return await self.broker.run("jobs", "-no", "{name} {result} {returncode}", job.id)


@contextlib.asynccontextmanager
async def serving(broker):
    with tempfile.TemporaryDirectory() as directory:  # tmp_path can be too long for a socket
        async with await asyncio.start_unix_server(broker.serve, f"{directory}/local"):
            site = Site(broker, f"local://{directory}/local")
            try:
                await site.restart()
                yield site
            finally:
                await site.stop()
                if broker.failure.done():
                    raise broker.failure.result()


@contextlib.asynccontextmanager
async def transcript(name):
    broker = Recorder(name) if RECORDING else Player(load(name))
    async with serving(broker) as site:
        yield site
    await broker.finish()


@pytest.mark.parametrize(
    ("name", "exit_code", "state", "shown"),
    [
        ("completed", 0, "COMPLETED", "ns/p COMPLETED 0"),
        ("failed", 3, "FAILED", "ns/p FAILED 3"),
        ("released", None, "CANCELLED", "ns/p CANCELED"),
    ],
)
async def test_a_job_ends_with_the_result_of_its_pods(name, exit_code, state, shown):
    async with transcript(name) as site:
        job = await site.running(time_limit=2)
        assert job.shares == site.backend.usage == {"n1": Size(1, 64)}
        assert job.end_time - job.start_time in (119, 120)
        assert site.native_cpus() == 0

        await site.backend.release(job, exit_code)

        assert (site.job.live, site.job.state) == (False, state)
        assert (await site.result(job)).startswith(shown)
        await site.restart()
        assert not site.backend.all_jobs
        assert await site.backend.final_state(job.id, "nonce") == state
        assert await site.backend.final_state(job.id, "another") is None
        assert await site.backend.read_job(job.id + 1) is None


@pytest.mark.parametrize(
    ("kind", "state", "note"),
    [
        ("cancel", "CANCELLED", "why"),
        ("timeout", "TIMEOUT", "why"),
        ("fire", "FAILED", "fire: why"),
    ],
)
async def test_a_fatal_exception_ends_a_job(kind, state, note):
    async with transcript(f"exception-{kind}") as site:
        job = await site.running()

        await site.broker.run("job", "raise", f"--type={kind}", "--message=why", job.id)

        await site.until(lambda: not site.job.live)
        assert (site.job.state, site.job.note) == (state, note)
        await site.backend.release(job, 0)  # it sends nothing


async def test_a_tenants_job_is_checked_and_found_after_a_restart():
    async with transcript("tenant") as site:
        job = await site.running(**TENANT)
        assert job.shares == {"n3": Size(1, 64, 1)}
        assert await site.broker.run("jobs", "-no", "{userid}", job.id) == "1234"

        await site.restart()

        assert site.job == job
        await site.backend.release(job, 0)
        assert site.job.state == "COMPLETED"


def restarted(name):
    """The lines of a transcript's second connection, up to its first write."""
    lines = load(name)
    lines = lines[[at for at, line in enumerate(lines) if "connection" in line][1] :]
    writes = (at for at, line in enumerate(lines) if line.get("request") == "job-exec.override")
    return lines[: next(writes)]


@replay_only
@pytest.mark.parametrize(
    "signed",
    [
        {"header": "version\0i1\0userid\0i1234\0mechanism\0smunge\0"},
        {"signature": "cannot.be.read"},
    ],
    ids=["a user's", "unreadable"],
)
async def test_a_copy_of_our_record_makes_no_job_ours(signed):
    """Only a Flux with flux-security takes a job from a guest, so this edits the recorded J."""
    lines = restarted("tenant")
    for line in lines:
        if "J" in (line.get("body") or {}):
            line["body"]["J"] |= signed

    async with serving(Player(lines)) as site:
        assert not site.backend.all_jobs
        assert site.backend.nodes.status("n3").native == Size(1, 0, 1)


@replay_only
@pytest.mark.parametrize(
    ("name", "prolog", "phase"),
    [
        ("completed", False, Phase.RUNNING),
        ("completed", True, Phase.STARTING),
        ("tenant", False, Phase.STARTING),
    ],
)
async def test_a_job_runs_from_its_allocation_if_nothing_can_stop_its_start(name, prolog, phase):
    """The executor never answers here."""
    lines = load(name)
    start = next(at for at, each in enumerate(lines) if each.get("request") == "job-exec.override")
    if prolog:
        alloc = next(each for each in lines if "alloc" in str(each) and "R" in each["body"])
        alloc["body"]["events"].append({"timestamp": 1, "name": "prolog-start"})
    request = replace(REQUEST, **(TENANT if name == "tenant" else {"time_limit": 2}))

    async with serving(Player(lines[: start + 1])) as site:
        await site.backend.request(request, meta(request))

        assert site.job.phase is phase


async def test_a_job_waits_for_a_native_one():
    async with transcript("queued") as site:
        native = await site.native(4)
        await site.until(lambda: site.native_cpus() == 4)
        await site.backend.request(REQUEST, meta())
        await site.until(lambda: site.job.reason)
        assert (site.job.phase, site.job.reason) == (Phase.PENDING, "Resources")
        assert await site.backend.update(site.job, REQUEST) == "impossible"

        await site.broker.run("cancel", native)

        await site.until(lambda: site.job.phase is Phase.RUNNING and not site.native_cpus())
        assert not site.backend.others_wait_for(site.job)
        native = await site.native(4)
        await site.until(lambda: site.backend.others_wait_for(site.job))
        await site.broker.run("cancel", native)
        await site.until(lambda: not site.backend.others_wait_for(site.job))


async def test_a_refusal_is_in_fluxs_words():
    async with transcript("refused") as site:
        await site.broker.run("queue", "disable", "--message=closed for repairs")

        with pytest.raises(RefusedError, match="closed for repairs"):
            await site.backend.request(REQUEST, meta())

        assert not site.backend.all_jobs
        await site.broker.run("queue", "enable")
        await site.running()  # with the test executor still


async def test_a_lost_reply_leaves_one_job_that_is_found_and_started():
    async with transcript("lost-reply") as site:
        site.broker.lose_the_reply_to("job-ingest.submit")

        with pytest.raises(OutcomeUnknownError):
            await site.backend.request(REQUEST, meta())

        await site.until(lambda: site.backend.all_jobs and site.job.phase is Phase.RUNNING)
        await site.until(lambda: not site.backend.outage)
        assert (site.job.meta, site.native_cpus()) == (meta(), 0)


async def test_what_users_write_hides_no_job():
    async with transcript("hostile") as site:
        job = await site.running(user="1234")
        await site.native(2, user={"slurm-bridge": DEEP})
        await site.until(lambda: site.native_cpus() == 2)
        await site.broker.run("job", "memo", job.id, f"a={json.dumps(DEEP)}")
        await site.broker.run("job", "raise", "--severity=1", "--type=cancel", job.id)

        await site.restart()

        assert (site.job, site.native_cpus()) == (job, 2)


async def test_our_drain_is_told_from_an_admins():
    async with transcript("drain") as site:
        nodes = site.backend.nodes
        assert nodes.inventory.machines["n3"].size == Size(4, 0, 2)
        for cause in ("cordoned", "not ready"):
            await nodes.drain("n1", cause)
            assert (nodes.status("n1").our_cause, nodes.status("n1").taken_out) == (cause, False)
            assert nodes.inventory.machines["n1"].drained
        await nodes.drain("n1", None)
        assert not nodes.inventory.machines["n1"].unusable

        await site.broker.run("resource", "drain", "n2", "a bad fan")

        await site.until(lambda: nodes.status("n2").taken_out)
        with pytest.raises(RefusedError, match="already drained"):
            await nodes.drain("n2", "cordoned")
        assert (nodes.status("n2").reason, nodes.status("n2").our_cause) == ("a bad fan", None)
        await site.broker.run("resource", "undrain", "n2")
        await site.until(lambda: not nodes.status("n2").taken_out)


@replay_only
async def test_a_request_that_was_not_recorded_fails_the_replay():
    with pytest.raises(AssertionError, match="not as recorded"):
        async with transcript("completed") as site:
            await site.running(time_limit=3)


@replay_only
def test_the_transcripts_say_nothing_of_the_machine_that_recorded_them():
    text = "".join(path.read_text() for path in TRANSCRIPTS.glob("*.jsonl"))
    paths = set(re.findall(r"""(?<![\w/])/[\w./]+""", text))
    assert paths == {"/bin/sh", "/usr/bin", "/bin"}  # those of our own jobspec
    assert set(re.findall(r'"environment":({.*?})', text)) == {'{"PATH":"/usr/bin:/bin"}'}
    hosts = re.findall(r'"(?:nodelist|hosts)\\?":\[?\\?"(.*?)\\?"', text)
    assert all(re.fullmatch(r"n[-\[\],1-3]+", each) for each in hosts)

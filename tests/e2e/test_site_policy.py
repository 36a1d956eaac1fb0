"""A job_submit plugin, a rate limit, and settings that doctor names."""

import asyncio

import pytest

from bridge.model.errors import OutcomeUnknownError, RefusedError
from bridge.slurmrest.api import wire
from bridge.slurmrest.api.connection import Connection
from bridge.slurmrest.api.token import Token
from bridge.slurmrest.nodes import snapshot
from tests.e2e.harness.waiting import until

PLUGIN = """
local verdicts = {no = slurm.ERROR, time = slurm.ESLURM_MISSING_TIME_LIMIT}
local function judge(job)
  if job.comment == "crash" then error("a bug") end
  if job.name and job.name:find("unwelcome") then return slurm.ERROR end
  return verdicts[job.comment] or slurm.SUCCESS
end
function slurm_job_submit(job) return judge(job) end
function slurm_job_modify(job) return judge(job) end
"""
JOB = {"flags": ["EXTERNAL_JOB"], "current_working_directory": "/"}


def with_connection(lab, user, work):
    async def main():
        connection = Connection(lab.slurm.url, Token({"SLURM_JWT": lab.slurm.token(user)}))
        try:
            await connection.discover()
            return await work(connection)
        finally:
            await connection.close()

    return asyncio.run(main())


def test_a_plugins_refusal_is_no_outage_and_an_outage_is_no_refusal(
    lab, slurm_conf, slurm, bridge, pods
):
    (lab.directory / "etc/job_submit.lua").write_text(PLUGIN)
    slurm_conf("JobSubmitPlugins=lua\nMessageTimeout=2")
    held = slurm.submit(hold=True)

    async def refused(connection):
        for comment in ("no", "time", "crash"):
            job = {**JOB, "comment": comment}
            for route, body in {
                "job/submit": {"job": job},
                "job/submit/": {"jobs": [job, job]},
                "job/allocate": {"job": {**job, "immediate": True}},
                f"job/{held}": {"comment": comment},
            }.items():
                with pytest.raises(RefusedError, match="job_submit"):
                    await connection.call("POST", route, wire.Updated, body=body)

    with_connection(lab, "slurm", refused)
    bridge.start()
    assert pods.create("unwelcome").waits("job_submit")["reason"] == "RefusedBySlurm"
    assert until(pods.create().node) == "h1"
    bridge.kill()

    async def cut_off(connection):
        slurmctld = lab.daemons["slurmctld"]
        slurmctld.pause()
        body = {"job": {**JOB, "comment": "no"}}
        call = asyncio.create_task(connection.call("POST", "job/submit", wire.Created, body=body))
        try:
            await asyncio.to_thread(slurmctld.stop, kill=True)
            with pytest.raises(OutcomeUnknownError):
                await call
        finally:  # any sooner, and slurmrestd could reach the new one, whose refusal is a true one
            slurmctld.start()

    slurm.cancel(held)
    with_connection(lab, "slurm", cut_off)


@pytest.fixture
def admin_level(lab, name):
    """bob is an administrator, and not SlurmUser."""
    lab.slurm.run("sacctmgr", "-i", "add", "account", name)
    lab.slurm.run("sacctmgr", "-i", "add", "user", "bob", f"account={name}", "adminlevel=Admin")
    yield "bob"
    lab.slurm.run("sacctmgr", "-i", "delete", "user", "bob")
    lab.slurm.run("sacctmgr", "-i", "delete", "account", name)


def test_calls_keep_within_the_rate_limit(lab, slurm_conf, slurm, admin_level, admin):
    slurm_conf("SlurmctldParameters=rl_enable,rl_bucket_size=40,rl_refill_rate=20")
    held = slurm.submit(hold=True)
    log = lab.daemons["slurmctld"].log

    def flood(user):
        async def work(connection):
            await snapshot.read_nodes(connection, "", fast_path=False)
            routes = [("jobs/state/", None), ("job/", held), ("node/", "h1")] * 18
            reads = [
                connection.call("GET", route, wire.Reply, item=item, user=user)
                for route, item in routes
            ]
            await asyncio.gather(*reads)
            return connection.acts_for_others

        return work

    start = len(log.read_bytes())
    assert with_connection(lab, "slurm", flood("alice")) is True
    assert with_connection(lab, admin_level, flood(None)) is False
    assert b"rate limit exceeded" not in log.read_bytes()[start:]
    slurm.cancel(held)

    admin.env = {**admin.env, "SLURM_JWT_FILE": "", "SLURM_JWT": lab.slurm.token(admin_level)}
    output = admin.text("doctor")
    assert "WARN token rights Its user is neither SlurmUser nor root" in output
    assert "rl_enable allows 20 calls a second" in output


def test_doctor_names_defer_and_a_federation(lab, slurm_conf, admin, name):
    slurm_conf("SchedulerParameters=defer")
    assert "WARN fast path SchedulerParameters has `defer`" in admin.text("doctor")

    lab.slurm.run("sacctmgr", "-i", "add", "federation", name, "clusters=lab")
    try:
        until(lambda: name in lab.slurm.run("scontrol", "show", "federation"))
        assert "FAIL federation" in admin.text("doctor", code=1)
    finally:
        lab.slurm.run("sacctmgr", "-i", "delete", "federation", name)
        until(lambda: name not in lab.slurm.run("scontrol", "show", "federation"))

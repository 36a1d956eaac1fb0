"""From pods' statuses to a job's outcome, and from job records to hours of use."""

import asyncio
import csv
import io
import time
from dataclasses import replace
from datetime import UTC, datetime
from unittest import mock

import click
import pytest
from hypothesis import given, strategies

from bridge.cli import usage as usage_command
from bridge.cli.times import Time
from bridge.client.usage import Usage, UsageRow
from bridge.k8s import decode
from bridge.model.outcome import Outcome, PodEnd, outcome_of_job
from bridge.model.ownership import Owner, outcome_in
from bridge.model.past_jobs import PastJob, PastJobQuery
from bridge.model.pod_end import end_of
from bridge.model.resources import Size
from bridge.slurmrest import past_jobs
from bridge.slurmrest.jobs import accounting_records
from bridge.slurmrest.jobs.accounting_records import Record
from bridge.slurmrest.jobs.accounting_writer import wait_status
from tests.unit.samples import job, raw_pod, request
from tests.unit.test_cli import run

HOUR, DAY = 3600, 86400


def exited(code, reason="Error"):
    return [{"state": {"terminated": {"exitCode": code, "reason": reason}}}]


def disrupted(reason, status="True"):
    return [{"type": "DisruptionTarget", "status": status, "reason": reason}]


@pytest.mark.parametrize(
    ("status", "is_deleted", "expected"),
    [
        ({"phase": "Succeeded"}, False, ("Completed", 0)),
        ({"phase": "Succeeded"}, True, ("Deleted", 0)),
        ({"containerStatuses": exited(0) + exited(137, "OOMKilled")}, False, ("OOMKilled", 137)),
        ({"initContainerStatuses": exited(2), "containerStatuses": [{}]}, False, ("Error", 2)),
        ({"reason": "Evicted", "containerStatuses": exited(137)}, False, ("Evicted", 137)),
        ({"reason": "OutOfcpu"}, False, ("OutOfcpu", None)),
        ({"reason": "two words, 'quoted'\n"}, False, ("Error", None)),
        ({"conditions": disrupted("PreemptionByScheduler")}, True, ("Preempted", None)),
        ({"conditions": disrupted("SlurmJobTimeout")}, True, ("SlurmJobTimeout", None)),
        ({"conditions": disrupted("EvictionByEvictionAPI", "False")}, True, ("Deleted", None)),
    ],
)
def test_a_pods_outcome(status, is_deleted, expected):
    raw = raw_pod(status={"phase": "Failed", **status})
    raw["metadata"] |= {"deletionTimestamp": "2026-01-01T00:00:00Z"} if is_deleted else {}
    assert end_of(decode.pod(raw)).outcome == Outcome(*expected)


def test_a_gangs_outcome():
    good = PodEnd("good", Outcome("Completed", 0))
    cause = PodEnd("cause", Outcome("OOMKilled", 137), (5, 10))
    in_that_second = PodEnd("next", Outcome("Error", 1), (5, 11))
    later = PodEnd("later", Outcome("Deleted"), (6, 3))
    assert outcome_of_job([later, in_that_second, cause], 3) == Outcome("OOMKilled", 137, "cause")
    assert outcome_of_job([cause, good, good], 2) == Outcome("Completed", 0)
    assert outcome_of_job([good], 2) is None


@pytest.mark.parametrize(
    ("code", "status"), [(3, 3 << 8), (0, 15), (None, 15), (256, 1 << 8), (-1, 255 << 8)]
)
def test_no_failure_looks_like_success_in_sacct(code, status):
    assert wait_status(Outcome("Error", code)) == status


def test_an_outcome_joins_the_record_and_the_sites_text_stays():
    owner, outcome = Owner("i", "c"), Outcome("Completed", 0)
    meta = owner.read(f'ticket 7; {owner.write(job().meta)} {{"site": 1}}')
    written = owner.write(meta, outcome)
    assert written.startswith('ticket 7; {"slurmBridge":1,')
    assert written.endswith('"exitCode":0,"reason":"Completed"} {"site": 1}')
    assert (owner.read(written), outcome_in(written)) == (job().meta, outcome)


def past(start, end, size, **fields):
    return PastJob(
        id=1, name="", record="", state="", ended=True, start=start, end=end, size=size, **fields
    )


def test_usage_counts_what_lies_in_the_period():
    usage, meta = Usage(["namespace"], 10 * HOUR, 20 * HOUR, None), job().meta
    usage.add("", past(9 * HOUR, 12 * HOUR, Size(4, 2048, 2)), meta)
    usage.add("", past(12 * HOUR, None, Size(1, 1024, 1)), meta)  # it has shrunk, and runs on
    usage.add("", past(HOUR, 10 * HOUR, Size(99)), replace(meta, nonce="earlier"))
    assert usage.rows == [UsageRow(("ns",), 1, 16, 12, 12)]


def test_usage_counts_the_gpus_that_slurm_does_not_track():
    asked = request(others=(request(gpus=2, min_nodes=3),))
    usage = Usage(["namespace"], 0, DAY, None)
    for component in (0, 1):
        usage.add("", past(1, HOUR + 1, Size(1), component=component), job(asked=asked).meta)
    assert usage.rows[0].gpu_hours == 6


def test_a_long_period_is_read_in_spans_and_each_record_counts_once():
    times = [(1, 400 * DAY), (10 * DAY, 11 * DAY), (11 * DAY, 11 * DAY), (12 * DAY - 1, 99 * DAY)]
    taken, spans = [], []

    async def read(_slurm, query, take, _seconds):
        spans.append(query["end_time"] - query["start_time"])
        for start, end in times:
            if start <= query["end_time"] and end >= query["start_time"]:
                fields = {"time": {"start": start, "end": end}, "comment": {"administrator": "x"}}
                take(Record(job_id=1, tres={"allocated": [{"type": "cpu"}]}, **fields))

    with mock.patch.object(accounting_records, "read", read):
        asyncio.run(
            past_jobs.read(None, PastJobQuery(since=10 * DAY, until=375 * DAY), taken.append)
        )

    assert sorted((each.start, each.end) for each in taken) == times
    assert (sum(spans), max(spans), len(spans)) == (365 * DAY, 31 * DAY, 16)


@pytest.mark.parametrize(
    ("name", "cell"),
    [
        ("physics", "physics"), ('a,"b"', 'a,"b"'), ("=1+1", "'=1+1"), ("+1", "'+1"), ("-1", "'-1"),
        ("@SUM(A1)", "'@SUM(A1)"), ("\t=1", "' =1"), ("a;=1\r\n=2", "a =1  =2"),
    ],
)  # fmt: skip
def test_a_name_stays_text_in_csv(name, cell, capsys):
    usage_command._show_csv([UsageRow((name,), 1, 0.5, 0, 1e-3)], ["account"])
    assert [*csv.reader(io.StringIO(capsys.readouterr().out))] == [
        ["account", "jobs", "cpu_hours", "gpu_hours", "memory_gib_hours"],
        [cell, "1", "0.5000", "0.0000", "0.0010"],
    ]


def test_times():
    assert Time()(" 2026-09-01t02:00+02:00 ") == datetime(2026, 9, 1, tzinfo=UTC).timestamp()
    assert Time()("2026-09-01") == time.mktime((2026, 9, 1, 0, 0, 0, 0, 0, -1))
    assert Time()("2D") == pytest.approx(time.time() - 2 * DAY, abs=60)


@given(strategies.text("0123456789-:TZ+ dwé\0", max_size=24))
def test_any_text_is_a_time_that_slurm_can_hold_or_is_refused(text):
    try:
        assert 0 < Time()(text) < 2**32
    except click.BadParameter:
        return


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--since=yesterday"], "Write a date such as"),
        (["--since=0001-01-01"], "Invalid value for '--since'"),
        (["--since=999999999w"], "between the years"),
        (["--since=2099-01-01"], "in the future"),
        (["--since=1d", "--until=2d"], "later than --since"),
        (["--since=1d", "--by=pod"], "not one of namespace, account"),
        (["--since=1d"], "slurmRestApi"),
    ],
)
def test_usage_names_bad_input(options, message):
    done = run("usage", *options)
    assert (done.exit_code, message in " ".join(done.stderr.split())) == (2, True)

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bridge.flux import frames, wire
from bridge.flux.connection import Connection, FluxRefusedError
from bridge.flux.eventlog import FluxJob, to_job
from bridge.flux.journal import Journal
from bridge.flux.nodes import FluxNodes
from bridge.model.job import Phase
from bridge.model.job_cache import JobCache
from bridge.model.ownership import Owner
from bridge.model.resources import Size
from tests.unit import samples

R = {
    "execution": {
        "R_lite": [
            {"rank": "7", "children": {"core": "0-3", "gpu": "1"}},
            {"rank": "2", "children": {"core": "2-3"}},
        ],
        "nodelist": ["z", "a"],
        "expiration": 160.5,
    }
}
SUBMIT, PRIORITY = ("submit", {"userid": 5, "urgency": 16}), ("priority", {"priority": 16})
ALLOC, START = ("alloc", {}), ("start", {})


def exception(kind, severity=0, **more):
    return "exception", {"type": kind, "severity": severity, **more}


def after(*events):
    job = FluxJob(1)
    for name, context in (SUBMIT, *events):
        job.apply(wire.Event(name=name, timestamp=100.5, context=context))
        if name == "alloc":
            job.allocate(wire.R.model_validate(R))
    return job


def shown(*events, **asked):
    return to_job(after(*events), samples.job(asked=samples.request(**asked)).meta, "east")


@pytest.mark.parametrize(
    ("events", "phase", "state", "note"),
    [
        ([], Phase.PENDING, "PENDING", ""),
        ([ALLOC], Phase.STARTING, "RUNNING", ""),
        ([ALLOC, START, exception("cancel", 1)], Phase.RUNNING, "RUNNING", ""),
        ([ALLOC, START, ("finish", {"status": 0})], Phase.ENDED, "COMPLETED", ""),
        ([ALLOC, START, ("finish", {"status": 256})], Phase.ENDED, "FAILED", ""),
        ([exception("timeout"), ("finish", {"status": 0})], Phase.ENDED, "TIMEOUT", ""),
        ([exception("cancel", note="a\nb"), exception("exec")], Phase.ENDED, "CANCELLED", "a b"),
        ([exception("preempt")], Phase.ENDED, "PREEMPTED", ""),
        ([exception("node-failure")], Phase.ENDED, "NODE_FAIL", ""),
        ([exception("alloc", note="too large")], Phase.ENDED, "FAILED", "alloc: too large"),
        ([("invalidate", {})], Phase.ENDED, "FAILED", ""),
    ],
)
def test_the_state(events, phase, state, note):
    job = shown(*events)
    assert (job.phase, job.state, job.note) == (phase, state, note)


def test_why_a_job_waits():
    def why(*events):
        job = shown(*events)
        return job.reason, job.detail, job.expected_start

    sched = "annotations", {"annotations": {"sched": {"reason_pending": "a", "t_estimate": 9.5}}}
    limit = ("dependency-add", {"description": "b"}), ("dependency-remove", {"description": "b"})
    assert why() == why(*limit) == why(PRIORITY, sched, ALLOC) == ("", "", None)
    assert why(PRIORITY, sched) == ("Resources", "a", 9)
    assert why(limit[0]) == ("Dependency", "b", None)
    assert why(PRIORITY, ("urgency", {"urgency": 0}))[0] == "JobHeldUser"
    assert after(PRIORITY).waits_for_nodes
    assert not after(PRIORITY, ("urgency", {"urgency": 0})).waits_for_nodes


def test_an_admins_updates_are_followed():
    queue = "jobspec-update", {"attributes.system.queue": "debug"}
    assert (shown(ALLOC).start_time, shown(ALLOC).end_time) == (100, 160)
    assert shown(ALLOC, ("resource-update", {"expiration": 200.0})).end_time == 200
    assert shown(ALLOC, ("resource-update", {"expiration": 0})).end_time is None
    assert shown(ALLOC, ("resource-update", {"expiration": 9223372036})).end_time is None
    assert shown(queue).partition == "debug"


def test_a_job_that_a_restart_fails_before_its_start_is_dropped_too():
    failed = exception("exec", userid=0, note="failed to create guest ns: No such file")
    assert (after(ALLOC, failed).dropped_by, after(SUBMIT, failed).dropped_by) == (0, None)


def test_prologs_are_counted():
    assert after(*[("prolog-start", {})] * 2, ("prolog-finish", {})).prologs == 1


def test_hosts_follow_the_sorted_ranks_and_each_slot_has_its_memory():
    job = shown(ALLOC, members=3, packed=True)
    assert job.shares == {"z": Size(2, 1024), "a": Size(4, 2048, 1)}
    assert (job.resource_ids["z"].cores, job.resource_ids["a"].devices) == ({2, 3}, {("gpu", 1)})
    assert shown(ALLOC, min_nodes=2).shares["a"] == Size(4, 1024, 1)
    assert shown(ALLOC, sharing="node").shares["a"] == Size(4, 0, 1)


scalars = (
    st.none() | st.booleans() | st.integers(-1, 2**63 - 1) | st.just(1e308) | st.text(max_size=5)
)
values = st.one_of(
    scalars,
    st.lists(scalars, max_size=2),
    st.dictionaries(st.sampled_from(["sched", "test", "queue", "slurm-bridge"]), scalars),
    st.just("DEEP"),
    st.just("\x1b[2J" * 500),
)
attributes = st.fixed_dictionaries(
    {
        "user": values | st.fixed_dictionaries({"slurm-bridge": values}),
        "system": values | st.fixed_dictionaries({"queue": values, "exec": values}),
    }
)
CONTEXTS = {
    "memo": ["sched"],
    "annotations": ["annotations"],
    "exception": ["type", "severity", "note"],
    "jobspec-update": ["attributes.system.queue", "attributes.user"],
    "dependency-add": ["description"],
    "urgency": ["urgency"],
}
events = st.one_of(
    st.tuples(st.just(name), st.fixed_dictionaries(dict.fromkeys(keys, values)))
    for name, keys in CONTEXTS.items()
)


@given(values, values)
def test_a_users_exception_is_one_short_line(kind, note):
    text = shown(exception(kind, note=note)).note
    assert text.isprintable()
    assert len(text) <= 200


class Following:
    """A journal, to which the test gives the broker's messages."""

    def __init__(self):
        flux, cache = Connection("local:///unused"), JobCache()
        self.journal = Journal(flux, Owner("a", "b"), cache, FluxNodes(flux, "mark", cache.usage))

    def hear(self, payload, code=0):
        message = frames.Message(kind=frames.RESPONSE, topic="a", payload=payload, code=code)
        self.journal._on_message(message)

    def event(self, event, **more):
        entry = {"id": 1, "events": [{"name": event[0], "context": event[1]}], **more}
        self.hear(json.dumps(entry).replace('"DEEP"', "[" * 2000 + "]" * 2000).encode())


@settings(max_examples=60)
@given(attributes, st.lists(events, max_size=3))
def test_a_native_job_is_counted_whatever_its_user_writes(attributes, events):
    following = Following()
    following.event(SUBMIT, jobspec={"attributes": attributes})
    for event in (PRIORITY, *events):
        following.event(event)
    following.event(ALLOC, R=R)
    assert following.journal.jobs[1].shares() == {"z": Size(2), "a": Size(4, 0, 1)}

    following.event(("clean", {}))

    assert not following.journal.jobs
    assert not any(following.journal.natives_waiting.values())


def test_an_unreadable_entry_is_skipped_but_the_end_of_the_stream_is_not():
    following = Following()
    following.hear(b"[")
    following.event(SUBMIT, jobspec={})
    following.event(ALLOC, R={"execution": R["execution"] | {"nodelist": ["one"]}})
    following.event(PRIORITY)
    assert following.journal.natives_waiting == {"default": 1}
    with pytest.raises(FluxRefusedError):
        following.hear(b"", code=61)

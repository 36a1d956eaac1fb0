"""The journal when a broker comes back from a crash. The e2e tests have a real one crash."""

import json

import pytest

from bridge.flux import frames
from bridge.flux.journal import Journal
from bridge.flux.nodes import FluxNodes
from bridge.model.job_cache import JobCache
from tests.unit.flux.test_replay import OWNER, meta

JOB, USER = 7, 2001
R = {"execution": {"R_lite": [{"rank": "0", "children": {"core": "0"}}], "nodelist": ["n1"]}}
NOT_RESTORED = "failed to create guest ns: No such file or directory"


def running(record):
    submit = {"name": "submit", "context": {"userid": USER, "urgency": 16}}
    jobspec = {"attributes": {"user": {"slurm-bridge": record}}}
    events = [submit, {"name": "alloc"}, {"name": "start"}]
    return {"id": JOB, "events": events, "jobspec": jobspec, "R": R}


class Broker:
    """It has one job of ours, which runs."""

    def __init__(self):
        self.cache, self.backlog = JobCache(), []
        self.nodes = FluxNodes(self, OWNER.mark, self.cache.usage)
        self.journal = Journal(self, OWNER, self.cache, self.nodes)

    def follow(self, topic, body, listener):
        self.send = lambda entry: listener(
            frames.Message(
                kind=frames.RESPONSE, topic=topic, code=0, payload=json.dumps(entry).encode()
            )
        )
        for entry in (*self.backlog, {"id": -1, "events": []}):
            self.send(entry)

    async def read(self, topic, body, model):
        assert topic == "job-manager.ping"


@pytest.fixture
async def broker():
    broker, record = Broker(), OWNER.write(meta())
    await broker.journal.follow()
    broker.journal.in_flight[record] = USER, meta()
    broker.send(running(record))
    assert broker.cache.get(JOB).live
    return broker


@pytest.mark.parametrize(
    ("user", "note", "states"),
    [(0, NOT_RESTORED, []), (USER, NOT_RESTORED, ["FAILED"]), (0, "no shell", ["FAILED"])],
)
async def test_only_a_job_that_the_restart_failed_is_lost(broker, user, note, states):
    context = {"type": "exec", "severity": 0, "userid": user, "note": note}

    for event in ({"name": "exception", "context": context}, {"name": "free"}, {"name": "clean"}):
        broker.send({"id": JOB, "events": [event]})

    assert [job.state for job in broker.cache.all] == states
    assert not any(size.cpus for size in broker.nodes._native.values())


@pytest.mark.parametrize("is_ours", [True, False])
async def test_a_job_that_has_taken_the_id_of_ours_is_not_ours(broker, is_ours):
    broker.backlog = [running(OWNER.write(meta()) if is_ours else "")]

    await broker.journal.follow()

    assert len(broker.cache.all) == is_ours

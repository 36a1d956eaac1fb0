"""Entries that cannot be decoded, a slurmdbd that hangs, and the rate limit, on a virtual clock."""

import asyncio
import json
import time

import httpx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bridge.model.errors import NotSentError, OutcomeUnknownError, UnreadableError
from bridge.slurmrest.api import rate_limit, replies, wire
from bridge.slurmrest.api.connection import Connection
from bridge.slurmrest.api.rate_limit import RateLimit
from bridge.slurmrest.nodes.slurm_nodes import SlurmNodes
from tests.sim import clock

NO_TRES = {"error_number": 111, "error": "Connection refused", "source": "slurmdb_tres_get"}


def decode(status, reply, model):
    return replies.decode(status, json.dumps(reply), model)


class Stub(Connection):
    """`answers` has the reply to each route, and `delays` the seconds that it takes."""

    def __init__(self, **conf):
        super().__init__("unix:///none", None)
        self.calls, self.delays = [], {}
        self.answers = {
            "conf": {"slurm_conf": conf},
            "jobs": {"jobs": []},
            "reservations": {"reservations": []},
            "partitions": {"partitions": [{"name": "a", "flags": ["DEFAULT"]}, {"name": "empty"}]},
            "nodes": {"nodes": [{"name": "n1", "partitions": ["a"]}, {"name": "n2"}]},
        }
        self.nodes = SlurmNodes(self, "m", dict, lambda: asyncio.sleep(0, True), fast_path=False)

    async def _send(self, method, path, body, user):
        route = path.split("/")[2]
        self.calls.append((route, user, time.monotonic()))
        await asyncio.sleep(self.delays.get(route, 0.001))
        return httpx.Response(200, json=self.answers[route])

    async def read_inventory(self):
        await asyncio.sleep(10)
        await self.nodes.refresh()
        return self.nodes.inventory

    def read_as(self, user):
        return self.call("GET", "jobs/state/", wire.JobStates, user=user)


@pytest.mark.parametrize("bad", [None, 3, {}, {"job_id": "2", "state": None}])
def test_the_state_list_loses_only_the_bad_entry(bad):
    entries = [{"job_id": "1", "state": ["RUNNING"]}, bad]
    assert decode(200, {"jobs": entries}, wire.JobStates).by_name == {"1": ("RUNNING",)}


def test_a_direct_read_of_a_bad_job_is_an_error_that_quotes_no_value():
    with pytest.raises(UnreadableError, match="job 7: restart_cnt") as raised:
        decode(200, {"jobs": [{"job_id": 7, "job_state": [], "restart_cnt": "secret"}]}, wire.Jobs)
    assert "secret" not in str(raised.value)


async def test_a_heterogeneous_job_is_skipped_whole():
    def entry(job_id, leader, **fields):
        return {
            "job_id": job_id,
            "job_state": [],
            "het_job_id": {"set": True, "number": leader},
            **fields,
        }

    listed = [entry(1, 1), entry(2, 1, partition=None), entry(3, 3), entry(4, 3), entry(5, 0), 6]
    taken = []
    await replies.each_job(taken.append)(httpx.Response(200, json={"jobs": listed}))
    assert sorted(job.job_id for job in taken) == [3, 4, 5]


@pytest.mark.parametrize(
    ("reply", "model"),
    [
        ({"partitions": [], "errors": [NO_TRES, {"error_number": 1800}]}, wire.Partitions),
        ({"errors": [NO_TRES]}, wire.Partitions),
        ({"qos": [], "errors": [NO_TRES]}, wire.QosList),
        ({"errors": [{"error_number": -1, "source": "slurm_load_node"}]}, wire.Nodes),
        ({"errors": [{"error_number": 5004, "source": "slurm_submit_batch_job()"}]}, wire.Created),
    ],
)
def test_other_errors_stay_outages(reply, model):
    with pytest.raises(OutcomeUnknownError):
        decode(500, reply, model)


@pytest.mark.parametrize("bad", [{"name": "n1", "cpus": None}, {"name": None}])
def test_a_bad_node_or_partition_stays_as_it_was(bad):
    async def main():
        slurm = Stub()
        before, status = await slurm.read_inventory(), slurm.nodes.status("n1")
        slurm.answers["nodes"]["nodes"][0] = bad
        slurm.answers["node"] = {"nodes": [bad]}
        slurm.answers["partitions"]["partitions"][0] = {"name": bad["name"] and "a", "flags": 1}

        assert await slurm.read_inventory() == before
        with pytest.raises(UnreadableError):
            await slurm.nodes.read("n1")
        assert (slurm.nodes.inventory, slurm.nodes.status("n1")) == (before, status)

    clock.run(main, 0)


def test_one_call_waits_for_a_hung_slurmdbd_and_the_nodes_tell_the_partitions():
    async def main():
        slurm = Stub()
        await slurm.read_inventory()
        slurm.delays["partitions"], slurm.calls = 90, []
        assert (await slurm.read_inventory()).default_partition == "a"
        slurm.answers["nodes"]["nodes"][0]["partitions"] = ["new"]
        for _ in range(5):
            assert (await slurm.read_inventory()).partitions == {"new", "empty"}
            with pytest.raises(OutcomeUnknownError, match="slurmdbd"):
                await slurm.call("GET", "qos/", wire.QosList, service="slurmdb")
        assert [call[0] for call in slurm.calls if call[0] in ("partitions", "qos")] == [
            "partitions"
        ]
        assert slurm.slurmdbd.error
        with pytest.raises(NotSentError, match="slurmdbd hangs"):
            await slurm.nodes.delete("n1")
        await asyncio.sleep(90)
        assert slurm.slurmdbd.error is None

    clock.run(main, 0)


def test_partitions_that_always_come_late_are_still_learnt():
    async def main():
        slurm = Stub()
        slurm.delays["partitions"] = 8
        assert not (await slurm.read_inventory()).partitions_are_known
        assert (await slurm.read_inventory()).default_partition == "a"

    clock.run(main, 0)


@given(st.lists(st.text() | st.text("0123456789²").map("rl_refill_rate={}".format)))
def test_any_parameters_give_a_usable_limit(parameters):
    limit = rate_limit.parse(["rl_enable", *parameters])
    assert limit.interval > 0
    assert limit.burst > 0


def test_the_limit_is_read_from_the_parameters():
    assert rate_limit.parse(["rl_bucket_size=5"]) is None
    assert rate_limit.parse(["RL_enable", "rl_refill_period=3"]) == RateLimit(30, 2, 3)


def test_one_users_calls_fit_slurms_bucket_and_delay_no_other():
    async def main():
        slurm = Stub(SlurmctldParameters=["rl_enable"])
        await slurm.read_inventory()
        began = time.monotonic()
        await asyncio.gather(*map(slurm.read_as, ["alice"] * 100 + [None] * 100 + ["bob"]))
        tokens, second = 30, 0
        for _, user, at in slurm.calls:
            if user == "alice":
                tokens, second = min(30, tokens + 2 * (int(at) - second)) - 1, int(at)
                assert tokens >= 0
            else:
                assert at < began + 1
        assert (slurm.is_throttled("alice"), slurm.is_throttled("bob")) == (True, False)

    clock.run(main, 0)


def test_a_stall_throttles_for_a_while_where_the_settings_are_hidden():
    async def main():
        slurm = Stub()
        slurm.delays["jobs"] = 1.1
        await asyncio.gather(slurm.read_as("alice"), slurm.read_as(None))
        assert (slurm.is_throttled("alice"), slurm.is_throttled()) == (True, False)
        await asyncio.sleep(61)
        slurm.delays, began = {}, time.monotonic()
        await asyncio.gather(*map(slurm.read_as, ["alice"] * 100))
        assert time.monotonic() < began + 1

    clock.run(main, 0)

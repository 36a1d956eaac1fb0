"""An object that a decoder, an index or a listener fails on stops nothing else."""

import asyncio
import contextlib
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from prometheus_client import REGISTRY
from structlog.testing import capture_logs

from bridge.k8s import cache, decode, informer, parents, reads, replies
from bridge.k8s.api import KubeError
from bridge.k8s.owner_cache import OwnerCache
from bridge.k8s.store import Store
from bridge.model.workload import Kind, Ref
from tests.unit.samples import node, pod, raw_pod

EXPIRED = ("ERROR", {"kind": "Status", "code": 410})


def counted(kind):
    return REGISTRY.get_sample_value("slurm_bridge_unreadable_total", {"kind": kind}) or 0


def bad(name, version=1):
    return raw_pod(name, version, priorityClassName="bad")


def fragile(raw):
    if raw["spec"].get("priorityClassName") == "bad":
        raise OverflowError
    return decode.pod(raw)


class Script:
    """Each round is a list, and the events of the watch that follows it."""

    def __init__(self, rounds):
        self.rounds, self.over = list(rounds), asyncio.Event()

    async def pages(self, *_):
        items, self.events = self.rounds.pop(0)
        yield {"items": items, "metadata": {"resourceVersion": "1"}}

    @contextlib.asynccontextmanager
    async def stream(self, *_):
        async def events():
            for kind, raw in self.events:
                yield {"type": kind, "object": raw}
            self.over.set()
            await asyncio.Future()

        yield events()


@pytest.fixture
def watch(monkeypatch):
    monkeypatch.setattr(informer, "jittered", lambda _: 0)

    async def watch(*rounds):
        api, store, changes = Script(rounds), Store("pods"), []
        store.subscribe(lambda old, new: changes.append(f"{'+-'[not new]}{(new or old).name}"))
        async with asyncio.timeout(20), asyncio.TaskGroup() as tasks:
            task = tasks.create_task(informer.Informer(api, "pods", "", fragile, store).run())
            await api.over.wait()
            task.cancel()
        return changes

    return watch


async def test_any_error_of_a_decoder_is_logged_once_and_counted_each_time(watch):
    before, events = counted("pods"), [("MODIFIED", bad("a", 2)), ("ADDED", raw_pod("c"))]

    with capture_logs() as logs:
        assert await watch(([bad("a"), raw_pod("b")], events)) == ["+b", "+c"]

    assert [each["exc_info"] for each in logs] == [True]
    assert counted("pods") == before + 2


async def test_a_known_object_that_turns_unreadable_stays(watch):
    first = [raw_pod("a")], [("MODIFIED", bad("a", 2)), EXPIRED]

    assert await watch(first, ([bad("a", 2)], [])) == ["+a"]


@pytest.mark.parametrize("rest", [[[("DELETED", bad("a", 3))]], [[EXPIRED], []]])
async def test_the_deletion_of_an_unreadable_object_is_seen(watch, rest):
    first = [raw_pod("a")], [("MODIFIED", bad("a", 2)), *rest[0]]

    assert await watch(first, *(([], events) for events in rest[1:])) == ["+a", "-a"]


async def test_a_list_of_nonsense_is_tried_again(watch):
    assert await watch(([{"metadata": {}}], []), ([raw_pod("a")], [])) == ["+a"]


@given(st.lists(st.tuples(st.sampled_from("abc"), st.sampled_from(["n1", "n2", "bad", None]))))
def test_indexes_and_listeners_outlast_each_others_failures(steps):
    def keys(item):
        yield item.node
        assert item.node != "bad"

    store, heard, last_good, present = Store(), [], {}, set()
    on, named = store.multi_index(keys), store.index(lambda item: item.name)
    store.subscribe(lambda *_: 1 / 0)
    store.subscribe(lambda _, after: heard.append(after))
    with capture_logs():
        for name, place in steps:
            item, heard[:] = place and pod(name, node=place), []
            store.set(f"uid-{name}", item)
            assert heard == ([item] if item or name in present else [])
            (present.add if item else present.discard)(name)
            if place != "bad":
                last_good[name] = place
            for each in ("n1", "n2", "bad"):
                assert {p.name for p in on(each)} == {k for k, v in last_good.items() if v == each}
            assert named(name) == ([item] if item else [])


def test_a_failure_is_logged_once_while_its_object_lasts():
    store = Store()
    store.subscribe(lambda _, after: after and 1 / 0)

    with capture_logs() as logs:
        for item in (pod(), pod(version=2), None, pod()):
            store.set("uid-p", item)

    assert len(logs) == 2


class Answers:
    def __init__(self, reply):
        self.reply = reply

    async def call(self, method, path, **_):
        kinds = [{"name": "rcs", "kind": "ReplicationController", "namespaced": True}]
        return {"resources": kinds} if path == "/api/v1" else self.reply


async def test_an_owner_outlasts_a_failing_listener_and_a_failing_decoder(monkeypatch):
    owner_cache, heard = OwnerCache(Answers(raw_pod("owner"))), []
    ref = Ref(Kind("", "ReplicationController"), "ns", "owner", "uid-owner")
    owner_cache.subscribe(lambda _: 1 / 0)
    owner_cache.subscribe(heard.append)
    owner_cache.find(ref)

    await owner_cache.read(ref)
    monkeypatch.setattr(parents, "parent", lambda *_: 1 / 0)
    await owner_cache.read(ref)

    assert heard == [ref, ref]
    assert owner_cache.find(ref).parent.name == "owner"


async def test_a_direct_read_of_an_unreadable_pod_does_not_say_that_it_is_gone():
    with pytest.raises(KubeError, match="ns/p cannot be decoded"):
        await reads.find_pod(Answers(raw_pod(containers="?")), pod().member)


VALUES = st.recursive(
    st.none() | st.integers() | st.text('[]{}"\\a\ud800'),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text('{"\\'), inner, max_size=3),
    max_leaves=8,
)


@given(VALUES, st.integers(0, 10_000))
def test_deep_nesting_and_broken_text_spoil_no_neighbour(value, depth):
    text, deep = json.dumps(value), "[" * depth + "0" + "]" * depth
    data = f'{{"before": {text}, "deep": {deep}, "after": {text}}}'.encode()

    found = replies.parse(data)

    assert found["before"] == found["after"] == value
    assert replies.parse(data[:-1]) is None
    assert replies.parse(data[: len(data) // 2]) is None


def test_a_node_of_unreadable_size_keeps_its_last_or_is_not_ready():
    status = {"allocatable": {"cpu": "?"}, "conditions": [{"type": "Ready", "status": "True"}]}
    raw = {**raw_pod("n1", 2, status=status), "spec": {"unschedulable": True}}

    known, unknown = cache._partial_node(raw, node()), cache._partial_node(raw, None)

    assert (known.allocatable, known.ready, known.cordoned) == (node().allocatable, True, True)
    assert (unknown.name, unknown.ready) == ("n1", False)

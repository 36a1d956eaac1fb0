"""The informer against a scripted server on loopback, for faults that are hard to cause."""

import asyncio
import contextlib
import json

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer
from kubernetes_asyncio.client import ApiClient, Configuration

from bridge.k8s import decode, informer
from bridge.k8s.api import Api
from bridge.k8s.store import Store
from tests.unit.samples import pod, raw_pod

GONE = {"kind": "Status", "code": 410, "message": "too old"}


def page(*items, version="10", more=None):
    return json.dumps({"items": items, "metadata": {"resourceVersion": version, "continue": more}})


def event(kind, item):
    return json.dumps({"type": kind, "object": item}) + "\n"


@pytest.fixture
def play(monkeypatch):
    """Serves the replies in order, and returns the store, its changes and the queries."""
    monkeypatch.setattr(informer, "jittered", lambda _: 0)

    async def play(*replies):
        script, queries, changes, over = list(replies), [], [], asyncio.Event()

        async def serve(request):
            queries.append(dict(request.query))
            if not script:
                over.set()
                await asyncio.sleep(30)
            reply = script.pop(0)
            status, text = reply if isinstance(reply, tuple) else (200, reply)
            return web.Response(status=status, text=text)

        app, store = web.Application(), Store()
        app.router.add_get("/api/v1/pods", serve)
        store.subscribe(
            lambda before, after: changes.append(f"{'+' if after else '-'}{(after or before).name}")
        )
        async with TestServer(app, host="127.0.0.1") as server, asyncio.timeout(20):
            settings = Configuration(host=str(server.make_url("")))
            settings.trust_env = False
            async with ApiClient(settings) as client:
                task = asyncio.create_task(
                    informer.Informer(Api(client), "pods", "", decode.pod, store).run()
                )
                await over.wait()
                task.cancel()
                with contextlib.suppress(asyncio.CancelledError):
                    await task
        return store, changes, queries

    return play


async def test_pages_then_a_watch_that_resumes_after_a_cut_line(play):
    huge = raw_pod("c", 11, padding="x" * 5_000_000)
    bookmark = event("BOOKMARK", {"metadata": {"resourceVersion": "12"}})
    cut = event("ADDED", raw_pod("d", 13))[:40]

    _, changes, queries = await play(
        page(raw_pod("a"), more="t"), page(raw_pod("b")), event("ADDED", huge) + bookmark + cut
    )

    assert changes == ["+a", "+b", "+c"]
    assert [q.get("continue") or q.get("resourceVersion") for q in queries] == [
        None,
        "t",
        "10",
        "12",
    ]


@pytest.mark.parametrize("expiry", [(410, json.dumps(GONE)), event("ERROR", GONE)])
async def test_an_expired_watch_relists_and_reports_what_vanished(play, expiry):
    reborn = raw_pod("a", 20)
    reborn["metadata"]["uid"] = "another"

    store, changes, _ = await play(page(raw_pod("a")), expiry, page(reborn))

    assert changes == ["+a", "-a", "+a"]
    assert [each.uid for each in store.all] == ["another"]


@pytest.mark.parametrize("fault", [(500, "oops"), (404, "<html>"), "{}", "<html>"])
async def test_an_incomplete_list_removes_nothing(play, fault):
    _, changes, _ = await play(page(raw_pod("a")), event("ERROR", GONE), page(more="t"), fault)

    assert changes == ["+a"]


async def test_an_unreadable_object_stops_no_other(play):
    _, changes, _ = await play(page(raw_pod("bad", containers="?"), raw_pod("good")))

    assert changes == ["+good"]


def test_a_store_keeps_our_own_write_until_the_watch_catches_up():
    store = Store()
    store.set("uid-p", pod(version=5))
    store.assume(pod(version=6, node="n1"))()
    assert store.get("uid-p").node is None
    store.assume(pod(version=6, node="n1"))
    store.advance(pod(version=5))
    assert store.get("uid-p").node == "n1"
    store.set("uid-p", None)
    store.advance(pod(version=9))
    assert not store.all

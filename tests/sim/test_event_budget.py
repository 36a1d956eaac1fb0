"""Events over minutes and hours, on the virtual clock."""

import asyncio
import functools
import time
from collections import Counter, defaultdict
from itertools import pairwise

import pytest

from bridge.k8s.events import Events
from bridge.k8s.store import Store
from bridge.model.job import JobRef
from bridge.model.pod import Waiting
from bridge.reconcile.groups.waiting_events import repeat_waiting_events
from tests.sim import clock
from tests.unit.samples import job, pod

HOUR = 3600


class Recorder:
    def __init__(self):
        self.by_pod = defaultdict(list)
        self.start()

    def start(self):
        self.events = Events(self, "test")
        self.task = asyncio.create_task(self.events.run())

    async def call(self, method, path, event):
        await asyncio.sleep(0.005)
        self.by_pod[event["involvedObject"]["name"]].append({**event, "at": time.time()})

    def of(self, name, field="message"):
        return [event[field] for event in self.by_pod[name]]

    def emit(self, name, reason, message):
        self.events.emit(pod(name), reason, message, warning=False)


def on_virtual_clock(test):
    @functools.wraps(test)
    def run(**arguments):
        clock.run(lambda: test(**arguments), 0)

    del run.__wrapped__
    return run


@on_virtual_clock
async def test_a_flood_of_warnings_crowds_out_no_other_event():
    api = Recorder()
    for number in range(4000):
        api.emit("noisy", "AnnotationIgnored", str(number))
    for reason in ("Waiting", "Scheduled", "SlurmJobTimeout"):
        api.emit("noisy", reason, "words")
    api.emit("quiet", "Scheduled", "words")

    await asyncio.sleep(1)
    assert api.of("quiet") == ["words"]
    assert api.of("noisy", "reason")[25:] == ["Waiting", "Scheduled", "SlurmJobTimeout"]
    await asyncio.sleep(HOUR)
    assert api.of("noisy")[28:] == ["3999"]


@on_virtual_clock
async def test_endless_edits_get_an_event_a_minute_and_the_last_reason_arrives():
    api = Recorder()
    for number in range(600):
        api.emit("p", ("Waiting", "FailedScheduling")[number % 2], str(number))
        await asyncio.sleep(1)
    await asyncio.sleep(61)

    assert len(api.of("p")) == 25 + 10
    assert api.of("p")[-1] == "599"


@on_virtual_clock
async def test_a_reason_for_waiting_that_comes_back_is_sent_again_and_a_warning_is_not():
    api = Recorder()
    for message in "aaba":
        api.emit("waits", "Waiting", message)
        api.emit("warned", "AnnotationIgnored", message)
    await api.events.flush()

    assert (api.of("waits"), api.of("warned")) == ([*"aba"], [*"ab"])


@pytest.mark.parametrize("last", [("Scheduled", "bound"), ("Waiting", "24")])
def test_a_deferred_reason_that_is_no_longer_true_is_dropped(last):
    async def main():
        api = Recorder()
        for number in range(30):
            api.emit("p", "Waiting", str(number))
        api.emit("p", *last)
        await asyncio.sleep(HOUR)
        return api.of("p")

    assert clock.run(main, 0)[-1] == last[1]


@on_virtual_clock
async def test_only_objects_that_exist_are_remembered():
    api = Recorder()
    api.events.exists = lambda uid: uid == "uid-stays"
    for _ in range(2):
        api.emit("stays", "NoSlurmJob", "words")
        api.emit("goes", "NoSlurmJob", "words")
        await asyncio.sleep(60)

    assert (len(api.of("stays")), len(api.of("goes"))) == (1, 2)


def store_of(*pods):
    store = Store()
    for each in pods:
        store.set(each.uid, each)
    return store


@on_virtual_clock
async def test_waiting_pods_always_have_an_event_with_no_burst_across_restarts():
    began, waiting = time.time(), Waiting("WaitingForGang", "words")
    pods = store_of(*(pod(f"p{number}", waiting=waiting, created=began) for number in range(500)))
    api = Recorder()
    for up, down in ((1000, 600), (2500, 20), (4000, 0)):
        repeating = asyncio.create_task(repeat_waiting_events(pods, api.events))
        await asyncio.sleep(up)
        repeating.cancel()
        api.task.cancel()
        await asyncio.sleep(down)
        api.start()

    times = [api.of(each.name, "at") for each in pods.all]
    gaps = [b - a for each in times for a, b in pairwise((began, *each, time.time()))]
    assert max(gaps) < HOUR
    assert max(map(len, times)) <= 6
    assert max(Counter(at // 60 for each in times for at in each).values()) < 500 / 10


@on_virtual_clock
async def test_a_repeat_is_like_the_first_event_and_only_for_a_pod_that_waits():
    full = Waiting("Unschedulable", "words")
    pods = store_of(
        pod("queued", waiting=full, job_ref=JobRef.of(job(), "queued")),
        pod("stuck", waiting=full),
        pod("bound", waiting=full, node="n1"),
        pod("deleted", waiting=full, terminating=True),
        pod("unseen"),
    )
    api = Recorder()
    api.emit("queued", "Waiting", "words")
    await asyncio.sleep(300)
    repeating = asyncio.create_task(repeat_waiting_events(pods, api.events))
    await asyncio.sleep(1504)
    repeating.cancel()

    assert {name: [(e["type"], e["reason"]) for e in got] for name, got in api.by_pod.items()} == {
        "queued": [("Normal", "Waiting")] * 2,
        "stuck": [("Warning", "FailedScheduling")],
    }

import asyncio

from bridge.k8s import events
from bridge.k8s.api import KubeError
from tests.unit.samples import pod


async def test_an_event_is_sent_once_unless_an_outage_lost_it(monkeypatch):
    monkeypatch.setattr(events, "backoff", lambda *_: 0)
    failures, delivered = [KubeError("down")] * 3, []

    class Api:
        async def call(self, method, path, event):
            if failures:
                raise failures.pop()
            delivered.append(event["message"])

    sender = events.Events(Api(), "test")
    task = asyncio.create_task(sender.run())
    async with asyncio.timeout(20):
        for _ in range(3):
            sender.emit(pod(), "Reason", "words", warning=False)
            await sender.flush()
    task.cancel()

    assert delivered == ["words"]

"""For how long a request waits for its allocation, which spares its pod a write."""

import asyncio
import time
from types import SimpleNamespace

import pytest

from bridge.flux.eventlog import FluxJob
from bridge.flux.placeholders import Placeholders
from tests.sim import clock


@pytest.mark.parametrize(("others", "seconds"), [(0, 0.1), (7, 0.5), (100, 1.5)])
def test_it_waits_while_other_jobs_are_allocated_but_not_for_ever(others, seconds):
    placeholders = Placeholders(None, None, SimpleNamespace(jobs={0: FluxJob(0)}), None, "test")

    async def allocate():
        for number in range(others):
            await asyncio.sleep(0.049)
            placeholders.note_change(FluxJob(number + 1, hosts=["n1"]))

    async def main():
        began, task = time.monotonic(), asyncio.create_task(allocate())
        await placeholders._await_allocation(0)
        task.cancel()
        assert time.monotonic() - began == pytest.approx(seconds, abs=0.01)

    clock.run(main, 0)

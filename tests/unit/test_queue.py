import asyncio
import contextlib

from bridge.model.errors import BridgeError
from bridge.reconcile.queue import WorkQueue


@contextlib.asynccontextmanager
async def working(reconcile):
    queue = WorkQueue("test", reconcile)
    task = asyncio.create_task(queue.run(4))
    try:
        async with asyncio.timeout(20):
            yield queue
    finally:
        task.cancel()


async def test_a_key_has_one_worker_and_runs_again_if_added_meanwhile():
    begun, gate = asyncio.Queue(), asyncio.Event()

    async def reconcile(key):
        begun.put_nowait(key)
        await gate.wait()

    async with working(reconcile) as queue:
        for key in "aaa":
            queue.add(key)
        assert await begun.get() == "a"
        for key in "aab":
            queue.add(key)
        assert await begun.get() == "b"
        gate.set()
        assert await begun.get() == "a"
        queue.add("c")
        assert await begun.get() == "c"


async def test_a_failing_key_is_retried_and_stops_no_other():
    failures, done = [RuntimeError("bug")] * 2, asyncio.Queue()

    async def reconcile(key):
        if key == "bad" and failures:
            raise failures.pop()
        done.put_nowait(key)

    async with working(reconcile) as queue:
        queue.add("bad")
        queue.add("good")
        assert [await done.get(), await done.get()] == ["good", "bad"]


async def test_the_earliest_timer_wins():
    done = asyncio.Queue()

    async with working(done.put) as queue:
        for seconds in (3600, 0.01, 3600):
            queue.add_after("a", seconds)
        assert await done.get() == "a"


async def test_close_finishes_the_key_in_hand_and_takes_no_more():
    begun, gate, finished = asyncio.Event(), asyncio.Event(), []

    async def reconcile(key):
        begun.set()
        await gate.wait()
        finished.append(key)

    async with working(reconcile) as queue:
        queue.add("a")
        await begun.wait()
        asyncio.get_running_loop().call_soon(queue.add, "b")
        asyncio.get_running_loop().call_soon(gate.set)
        await queue.close()
        assert finished == ["a"]


async def test_a_failing_pass_that_adds_its_own_key_still_backs_off():
    times = asyncio.Queue()

    async def reconcile(key):
        times.put_nowait(asyncio.get_running_loop().time())
        queue.add(key)
        raise BridgeError("down")

    async with working(reconcile) as queue:
        queue.add("a")
        first, second = await times.get(), await times.get()
        assert second - first > 0.05


async def test_a_recent_change_overtakes_low_priority_keys():
    seen = []

    async def reconcile(key):
        seen.append(key)

    queue = WorkQueue("test", reconcile)
    for number in range(100):
        queue.add(f"old{number}", low_priority=True)
    queue.add("new")
    queue.add("old99")
    worker = asyncio.create_task(queue.run(1))
    async with asyncio.timeout(10):
        while not queue.is_idle:  # noqa: ASYNC110
            await asyncio.sleep(0)
    worker.cancel()

    assert seen == ["new", "old99", *(f"old{number}" for number in range(99))]


async def test_clear_dirty_drops_earlier_adds_but_not_later_ones():
    turns, done = [], asyncio.Event()

    async def reconcile(key):
        turns.append(key)
        if key == "last":
            done.set()
        elif turns.count(key) == 1:
            queue.add(key)
            queue.clear_dirty(key)
            if key == "later":
                queue.add(key)
        else:
            queue.add("last")

    async with working(reconcile) as queue:
        queue.add("seen")
        queue.add("later")
        await done.wait()

    assert turns == ["seen", "later", "later", "last"]

"""An event loop on a virtual clock: where it would wait, time jumps instead."""

import asyncio
import contextlib
import random
import selectors
from unittest import mock

EPOCH = 1_800_000_000


class _Selector(selectors.DefaultSelector):
    now = 1000.0

    def select(self, timeout=None):
        assert timeout is not None, "every task waits, and no timer is set"
        self.now += timeout + 1e-6
        return []


def run(main, seed):
    """Run `main()`. With the same PYTHONHASHSEED, a seed gives the same run."""
    selector, tokens = _Selector(), random.Random(seed)
    random.seed(seed)
    with contextlib.ExitStack() as stack:
        for name, stand_in in {
            "time.monotonic": lambda: selector.now,
            "time.time": lambda: EPOCH + selector.now,
            "time.time_ns": lambda: int(selector.now * 1e9),
            "secrets.token_hex": lambda count: tokens.randbytes(count).hex(),
        }.items():
            stack.enter_context(mock.patch(name, stand_in))
        with asyncio.Runner(loop_factory=lambda: asyncio.SelectorEventLoop(selector)) as runner:
            return runner.run(main())

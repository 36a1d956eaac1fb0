"""Waits that work on the real clock and on the virtual one."""

import asyncio
import inspect


async def eventually(check, seconds=40):
    """The first true value of `check`, which may be a coroutine function."""
    async with asyncio.timeout(seconds):
        while True:
            value = check()
            if value := await value if inspect.isawaitable(value) else value:
                return value
            await asyncio.sleep(0.05)

"""Does one thing to many objects, some at a time."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

AT_ONCE = 16

T = TypeVar("T")


async def in_parallel(step: Callable[[T], Awaitable[None]], items: Sequence[T]) -> None:
    """One item's failure stops no other. The first is raised once all have had their turn."""
    if len(items) == 1:
        await step(items[0])
        return
    queue, errors = iter(items), list[Exception]()

    async def work() -> None:
        for item in queue:
            try:
                await step(item)
            except Exception as error:  # noqa: BLE001
                errors.append(error)

    await asyncio.gather(*(work() for _ in range(min(AT_ONCE, len(items)))))
    if errors:
        raise errors[0]

"""Running coroutines side by side until one of them ends."""

import asyncio
from collections.abc import Collection, Coroutine
from typing import Any, TypeVar

import anyio

V = TypeVar("V")


async def cancel_and_wait(tasks: Collection[asyncio.Task[Any]]) -> None:
    """Cancels the tasks, and waits until they have ended. Their errors are dropped."""
    for task in tasks:
        task.cancel()
    with anyio.CancelScope(shield=True):
        await asyncio.gather(*tasks, return_exceptions=True)


async def race(*coroutines: Coroutine[Any, Any, V]) -> V:
    """The result or the error of the first coroutine to end. The others are cancelled.

    Of several that end together, the one that is listed first counts.
    """
    tasks = [asyncio.create_task(each) for each in coroutines]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        return min(done, key=tasks.index).result()
    finally:
        await cancel_and_wait(tasks)

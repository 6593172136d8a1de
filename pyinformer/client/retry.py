"""Read-modify-write that outlasts other writers."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar

from pyinformer._async.pacing import jitter
from pyinformer.client.errors import Conflict

R = TypeVar("R")


async def retry_on_conflict(attempt: Callable[[], Awaitable[R]], *, attempts: int = 8) -> R:
    """Call `attempt` until it raises no `Conflict`. It must read the object anew each time."""
    for failures in range(attempts - 1):
        try:
            return await attempt()
        except Conflict:
            await asyncio.sleep(0.01 * min(2**failures, 100) * jitter.uniform(0.5, 1.5))
    return await attempt()

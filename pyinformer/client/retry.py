"""Retrying a read-modify-write when another writer causes a conflict."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar

from pyinformer._async.backoff import jittered_backoff
from pyinformer.client.errors import Conflict

R = TypeVar("R")

_FIRST_BACKOFF, _MAX_BACKOFF = 0.015, 1.5


async def retry_on_conflict(attempt: Callable[[], Awaitable[R]], *, attempts: int = 8) -> R:
    """Call `attempt` until it raises no `Conflict`. It must read the object anew each time."""
    for failures in range(1, attempts):
        try:
            return await attempt()
        except Conflict:
            await asyncio.sleep(jittered_backoff(failures, _FIRST_BACKOFF, _MAX_BACKOFF))
    return await attempt()

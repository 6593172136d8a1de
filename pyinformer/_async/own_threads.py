"""Threads for the library's own blocking work, which a program's calls cannot use up."""

import asyncio
import contextvars
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
V = TypeVar("V")

_MAX_THREADS = 32


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(_MAX_THREADS, "pyinformer")


os.register_at_fork(after_in_child=_pool.cache_clear)  # A child process has none of the threads.


async def in_own_thread(function: Callable[P, V], /, *args: P.args, **kwargs: P.kwargs) -> V:
    """Like `asyncio.to_thread`, but it goes on working when the loop's default pool is full."""
    context = contextvars.copy_context()
    return await asyncio.wrap_future(_pool().submit(lambda: context.run(function, *args, **kwargs)))

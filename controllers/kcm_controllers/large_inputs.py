"""Making a decision about a large input without holding up the event loop."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar, TypeVarTuple

Arguments = TypeVarTuple("Arguments")
R = TypeVar("R")

_LARGE = 500
# Every busy thread competes with the event loop for the GIL, so there are few. They are not the
# loop's default executor, which name lookups and credentials must not have to wait for.
_THREADS = ThreadPoolExecutor(2, "kcm-decisions")


async def decide(size: int, function: Callable[[*Arguments], R], *arguments: *Arguments) -> R:
    """Returns `function(*arguments)`, from a thread if `size` is above 500.

    `size` counts what the function goes through, such as pods or containers, at some 10 µs each.
    The function may read objects and caches, but no other state that the loop changes.
    """
    if size <= _LARGE:
        return function(*arguments)
    return await asyncio.get_running_loop().run_in_executor(_THREADS, function, *arguments)

"""Running a pure function in a thread when its input is large enough to stall the event loop."""

import asyncio
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from typing import TypeVar, TypeVarTuple

from kcm_controllers.common.per_version import per_version
from pyinformer.api import Model

Arguments = TypeVarTuple("Arguments")
R = TypeVar("R")

_LARGE = 500
_BYTES_PER_UNIT = 2000
_LARGE_OBJECT_BYTES = 50_000
# Every busy thread competes with the event loop for the GIL, so there are only two. They are
# separate from the loop's default executor, so that DNS lookups and credentials never wait for
# them.
_THREADS = ThreadPoolExecutor(2, "kcm-decisions")


async def decide(size: int, function: Callable[[*Arguments], R], *arguments: *Arguments) -> R:
    """Returns `function(*arguments)`, from a thread if `size` is above 500.

    `size` counts what the function goes through, such as pods or containers, at some 10 µs each.
    The function may read objects and caches, but no other state that the loop changes.
    """
    if size <= _LARGE:
        return function(*arguments)
    return await asyncio.get_running_loop().run_in_executor(_THREADS, function, *arguments)


def size_of(*groups: Iterable[Model]) -> int:
    """Estimates a `size` for `decide`.

    The result is above 500 for more than 500 objects, 1 MB in all, or one object of 50 kB.
    """
    size = 0
    for obj in chain(*groups):
        if (size := size + _size(obj)) > _LARGE:
            break
    return size


@per_version
def _size(obj: Model) -> int:
    length = len(obj.to_json())
    return 1 + (length // _BYTES_PER_UNIT if length < _LARGE_OBJECT_BYTES else _LARGE)

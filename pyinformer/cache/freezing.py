"""Using `gc.freeze()`, so that Python's garbage collector does not scan a large cache."""

import asyncio
import gc
from collections.abc import Iterator
from typing import NoReturn

_STEPS_PER_FREEZE = 1000
_MAX_OLD_OBJECTS = 200_000
"""A full collection of this many takes about 50 ms."""
MIN_OBJECTS_TO_FREEZE = 1000
"""A list with fewer new objects does not freeze. It would gain little, and whatever cycles are
alive at that moment, such as those in connections, would never be freed."""


def freeze_survivors() -> None:
    """Frozen objects are never scanned again, but are still freed when nothing refers to them."""
    gc.collect(1)  # Cyclic garbage is collected first, since once frozen it is never freed.
    gc.freeze()


def freeze_periodically(steps: Iterator[None]) -> Iterator[None]:
    """Freezes repeatedly during a pass over a store, as decoding fields makes new objects."""
    for number, _ in enumerate(steps, 1):
        if number % _STEPS_PER_FREEZE == 0:
            freeze_survivors()
        yield


async def freeze_when_grown() -> NoReturn:
    """Keeps full collections short while watches fill the caches and reconciles decode them."""
    promotions = 0
    while True:
        await asyncio.sleep(1)
        # The oldest generation grows only when the one before it is collected.
        before, promotions = promotions, gc.get_stats()[1]["collections"]
        if promotions > before and len(gc.get_objects(2)) > _MAX_OLD_OBJECTS:
            gc.collect()
            gc.freeze()

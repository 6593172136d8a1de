"""Keeping a large cache out of the garbage collector's way."""

import gc
from collections.abc import Iterator

_STEPS_PER_FREEZE = 1000
WORTH_A_FREEZE = 1000
"""A list with fewer new objects does not freeze. It would gain little, and whatever cycles are
alive at that moment, such as those in connections, would stay for good."""


def freeze_survivors() -> None:
    """Frozen objects are never scanned again, but are still freed when nothing refers to them."""
    gc.collect(1)  # Garbage with cycles that is frozen would stay for good.
    gc.freeze()


def now_and_then(steps: Iterator[None]) -> Iterator[None]:
    """For a pass over a whole store, in which handlers and indexes decode parts of each object."""
    for number, _ in enumerate(steps, 1):
        if number % _STEPS_PER_FREEZE == 0:
            freeze_survivors()
        yield

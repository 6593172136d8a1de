"""Spreading work over time: turns for the event loop, and jitter for waits."""

import asyncio
import random
from time import perf_counter

_SLICE_SECONDS = 0.005

jitter = random.SystemRandom()
"""Not the global generator, which a program may have seeded and expects to have to itself."""


class Pacer:
    """`if pacer.due(): await pacer.pause()` in a loop gives other tasks a turn every 5 ms.

    It reads the real clock, because uvloop's stands still within a turn.
    """

    __slots__ = ("until",)

    def __init__(self) -> None:
        self.until = perf_counter() + _SLICE_SECONDS

    def due(self) -> bool:
        return perf_counter() > self.until

    async def pause(self) -> None:
        await asyncio.sleep(0)
        self.until = perf_counter() + _SLICE_SECONDS

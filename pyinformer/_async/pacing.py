"""Letting long computations share the event loop, in slices of a few milliseconds."""

import asyncio
import math
from collections import deque
from collections.abc import AsyncIterator, Iterable, Iterator
from dataclasses import dataclass
from time import perf_counter
from typing import Generic, Self, TypeVar
from weakref import WeakKeyDictionary

V = TypeVar("V")

_SLICE_SECONDS = 0.005


class _Paused:
    """The paused tasks of one event loop, which resume in order.

    They share one slice in each turn of the loop, so a turn stays short however many there are.
    """

    def __init__(self) -> None:
        self._waiters: deque[object] = deque()
        self._slice_ends = math.inf

    async def wait(self) -> None:
        place = object()
        self._waiters.append(place)
        try:
            await asyncio.sleep(0)
            while self._waiters[0] is not place or perf_counter() > self._slice_ends:
                await asyncio.sleep(0)
        finally:
            self._waiters.remove(place)
        if self._slice_ends == math.inf:
            self._slice_ends = perf_counter() + _SLICE_SECONDS
            asyncio.get_running_loop().call_soon(self._begin_turn)

    def _begin_turn(self) -> None:
        """Clears the deadline, so that the next task to resume starts a new slice."""
        self._slice_ends = math.inf


_paused: WeakKeyDictionary[asyncio.AbstractEventLoop, _Paused] = WeakKeyDictionary()


class Pacer:
    """Lets a long loop share the event loop: `if pacer.due(): await pacer.pause()`.

    It is due 5 ms after it was made or last paused. Caches may change during a pause.
    """

    __slots__ = ("until",)

    def __init__(self) -> None:
        # This is the real clock, because uvloop's stands still within a turn.
        self.until = perf_counter() + _SLICE_SECONDS
        """Internal: when it is due, by `perf_counter`. A hot loop saves a call by reading this."""

    def due(self) -> bool:
        """Whether this slice of work is used up, so that it is time to `pause`."""
        return perf_counter() > self.until

    async def pause(self) -> None:
        """Gives the event loop a turn, and begins the next slice."""
        loop = asyncio.get_running_loop()
        await (_paused.get(loop) or _paused.setdefault(loop, _Paused())).wait()
        self.until = perf_counter() + _SLICE_SECONDS

    def each(self, items: Iterable[V]) -> AsyncIterator[V]:
        """Yields the items to an `async for`, and pauses before an item whenever a pause is due."""
        return _Paced(self, iter(items))


@dataclass(slots=True)
class _Paced(Generic[V]):
    """Unlike an async generator, this needs no closing when a loop leaves it early."""

    pacer: Pacer
    items: Iterator[V]

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> V:
        if self.pacer.due():
            await self.pacer.pause()
        for item in self.items:
            return item
        raise StopAsyncIteration

"""The keys that were added with a delay, which all share one timer."""

import asyncio
import heapq
import itertools
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

K = TypeVar("K", bound=Hashable)
P = TypeVar("P", bound=int)

_MAX_PER_TURN = 2000


class Delays(Generic[K, P]):
    """Calls `release(key, priority)` at the earliest time asked for, with the highest priority."""

    def __init__(self, release: Callable[[K, P], None]) -> None:
        self._release = release
        self._pending: dict[K, tuple[float, P]] = {}
        # A heap entry whose time differs from its key's current one is stale, and is skipped.
        self._heap: list[tuple[float, int, K]] = []
        self._order = itertools.count()
        self._timer: asyncio.TimerHandle | asyncio.Handle | None = None

    def schedule(self, key: K, delay: float, priority: P) -> None:
        due = asyncio.get_running_loop().time() + delay
        if key in self._pending:
            earlier, other = self._pending[key]
            priority = max(priority, other)
            if earlier <= due:
                self._pending[key] = earlier, priority
                return
        self._pending[key] = due, priority
        sooner = not self._heap or due < self._heap[0][0]
        heapq.heappush(self._heap, (due, next(self._order), key))
        if len(self._heap) > 2 * len(self._pending) + 64:
            self._heap = sorted(entry for entry in self._heap if self._is_current(entry))
        if sooner:
            self._arm()

    def cancel(self, key: K) -> None:
        self._pending.pop(key, None)

    def clear(self) -> None:
        self._pending.clear()
        self._heap.clear()
        self._arm()

    def _is_current(self, entry: tuple[float, int, K]) -> bool:
        pending = self._pending.get(entry[2])
        return pending is not None and pending[0] == entry[0]

    def _arm(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None
        if self._heap:
            due = self._heap[0][0]
            self._timer = asyncio.get_running_loop().call_at(due, self._fire, due)

    def _fire(self, due: float) -> None:
        # A timer may fire a rounding error before its time.
        now = max(due, asyncio.get_running_loop().time())
        for _ in range(_MAX_PER_TURN):
            if not self._heap or self._heap[0][0] > now:
                break
            entry = heapq.heappop(self._heap)
            if self._is_current(entry):
                self._release(entry[2], self._pending.pop(entry[2])[1])
        self._arm()

"""The work queue."""

import asyncio
import math
from collections import OrderedDict, deque
from collections.abc import Hashable
from enum import IntEnum
from time import perf_counter
from typing import Generic, Protocol, TypeVar

from pyinformer._async.pacing import Pacer
from pyinformer.workqueue.delays import Delays
from pyinformer.workqueue.rate_limiters import RateLimiter, default_rate_limiter

K = TypeVar("K", bound=Hashable)

# While keys of both priorities wait, every tenth key that `get` returns is a LOW one.
LOW_SHARE = 10


class Priority(IntEnum):
    """Keys of the higher priority overtake the others, but cannot starve them."""

    LOW = 0
    """This priority is for the keys of an initial list or a resync."""
    NORMAL = 1


class ShutDown(Exception):
    """Raised by `get` once the queue is shut down and has no key left to hand out."""


class _ReadyKeys(Protocol[K]):
    """What the queue needs of a deque, so that a subclass can choose another order."""

    def __len__(self) -> int: ...
    def append(self, key: K, /) -> None: ...
    def popleft(self) -> K: ...


class _LowKeys(_ReadyKeys[K], Protocol[K]):
    def discard(self, key: K, /) -> None: ...


class _OrderedSet(OrderedDict[K, None]):
    """Unlike a deque, it can give up a key from its middle in constant time."""

    def append(self, key: K) -> None:
        self[key] = None

    def popleft(self) -> K:
        return self.popitem(last=False)[0]

    def discard(self, key: K) -> None:
        self.pop(key, None)


class RateLimitingQueue(Generic[K]):
    """Keys that need work, for the tasks of one event loop.

    - A key waits in the queue at most once, however often it is added.
    - From `get` until `done`, a key belongs to one worker. If it is added meanwhile, it is
      queued again by `done`.
    - Within a priority, keys leave in the order in which they came. NORMAL keys overtake LOW
      ones but cannot starve them. A key has the highest priority that it was added with.
    - Cancelling `get` never loses a key.
    """

    def __init__(self, rate_limiter: RateLimiter[K] | None = None) -> None:
        self._limiter: RateLimiter[K] = rate_limiter or default_rate_limiter()
        self._normal: _ReadyKeys[K] = deque()
        self._low: _LowKeys[K] = _OrderedSet()
        self._overtaken = 0
        self._dirty: dict[K, Priority] = {}
        """Every key that needs work. It is ready unless it is also being processed."""
        self._processing: set[K] = set()
        self._delays = Delays[K, Priority](self.add)
        self._getters: deque[asyncio.Future[None]] = deque()
        self._shut_down = False
        self._drained = asyncio.Event()
        self._slice_end = Pacer().until

    def __len__(self) -> int:
        """How many keys are ready; delayed ones and those being worked on are not."""
        return len(self._normal) + len(self._low)

    def add(self, key: K, priority: Priority = Priority.NORMAL) -> None:
        """Asks for work on the key, unless it is waiting already."""
        if self._shut_down:
            return
        if key in self._dirty:
            if self._dirty[key] or not priority:
                return
            self._low.discard(key)  # Its priority rises.
        self._dirty[key] = priority
        if key not in self._processing:
            (self._normal if priority else self._low).append(key)
            if self._getters:
                self._wake_one()

    def add_after(self, key: K, delay: float, priority: Priority = Priority.NORMAL) -> None:
        """Add the key in `delay` seconds. Of several pending delays, the earliest holds."""
        if math.isnan(delay):
            raise ValueError("the delay is not a number")
        if delay <= 0:
            self.add(key, priority)
        elif not self._shut_down:
            self._delays.schedule(key, delay, priority)

    def add_rate_limited(self, key: K, priority: Priority = Priority.NORMAL) -> None:
        """Count a failure, and add the key when the rate limiter allows."""
        self.add_after(key, self._limiter.when(key), priority)

    def forget(self, key: K) -> None:
        """Clear the key's failures. Call it on success, or the rate limiter keeps the key."""
        self._limiter.forget(key)

    def num_requeues(self, key: K) -> int:
        """The failures that have been counted since the key was last forgotten."""
        return self._limiter.num_requeues(key)

    async def get(self) -> K:
        """Waits for a key, which the caller must later pass to `done`.

        Even when keys are ready, it yields to the event loop every few milliseconds.
        """
        if perf_counter() > self._slice_end and len(self):
            await (pacer := Pacer()).pause()
            self._slice_end = pacer.until
        while not (self._normal or self._low):
            # A key that was added while it was being processed must still find a worker.
            if self._shut_down and not self._dirty:
                raise ShutDown
            await self._wait()
        if not self._low:
            key = self._normal.popleft()
        elif self._normal and self._overtaken < LOW_SHARE - 1:
            key = self._normal.popleft()
            self._overtaken += 1
        else:
            key = self._low.popleft()
            self._overtaken = 0
        del self._dirty[key]
        self._processing.add(key)
        return key

    async def _wait(self) -> None:
        # The future carries no key. It only signals that one may be ready.
        woken = asyncio.get_running_loop().create_future()
        self._getters.append(woken)
        try:
            await woken
        except asyncio.CancelledError:
            if woken in self._getters:
                self._getters.remove(woken)
            elif len(self):
                self._wake_one()
            raise

    def _wake_one(self) -> None:
        while self._getters:
            getter = self._getters.popleft()
            if not getter.done():
                getter.set_result(None)
                return

    def done(self, key: K) -> None:
        """Give back a key that `get` handed out. Call it in a `finally`."""
        try:
            self._processing.remove(key)
        except KeyError:
            raise ValueError(f"done({key!r}) without a matching get()") from None
        if key in self._dirty:
            (self._normal if self._dirty[key] else self._low).append(key)
            self._wake_one()
        if self._shut_down:
            self._wind_down()

    def shut_down(self) -> None:
        """Ignore further adds and drop delayed ones. Keys that are ready are still handed out."""
        self._shut_down = True
        self._delays.clear()
        self._wind_down()

    async def drain(self) -> None:
        """Shut down, and wait until the workers have finished every key that is left."""
        self.shut_down()
        await self._drained.wait()

    def _wind_down(self) -> None:
        while self._getters:
            self._wake_one()
        if not self._processing and not self._dirty:
            self._drained.set()

"""The work queue."""

import asyncio
import math
from collections import OrderedDict, deque
from collections.abc import Hashable
from enum import IntEnum
from typing import Generic, Protocol, TypeVar

from pyinformer._async.pacing import Pacer
from pyinformer.workqueue.delays import Delays
from pyinformer.workqueue.rate_limiters import RateLimiter, default_rate_limiter

K = TypeVar("K", bound=Hashable)

# While keys of both priorities wait, every tenth key that `get` returns is a LOW one.
_LOW_SHARE = 10


class Priority(IntEnum):
    LOW = 0
    """This priority is for the keys of an initial list or a resync."""
    NORMAL = 1


class ShutDown(Exception):
    """Raised by `get` once the queue is shut down and has no key left to hand out."""


class _ReadyKeys(Protocol[K]):
    """What the queue needs of an OrderedDict, so that a subclass can choose another order."""

    def __len__(self) -> int: ...
    def __contains__(self, key: K, /) -> bool: ...
    def __setitem__(self, key: K, value: None, /) -> None: ...
    def pop(self, key: K, default: None, /) -> None: ...
    def popitem(self, last: bool, /) -> tuple[K, None]: ...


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
        self._normal: _ReadyKeys[K] = OrderedDict()
        self._low: _ReadyKeys[K] = OrderedDict()
        self._overtaken = 0
        # This maps each key that a worker holds to the priority it was added with since, or None.
        self._held: dict[K, Priority | None] = {}
        self._delays = Delays[K, Priority](self.add)
        self._getters: deque[asyncio.Future[None]] = deque()
        self._shut_down = False
        self._drained = asyncio.Event()
        self._pacer = Pacer()

    def __len__(self) -> int:
        """How many keys are ready; delayed ones and those being worked on are not."""
        return len(self._normal) + len(self._low)

    def add(self, key: K, priority: Priority = Priority.NORMAL) -> None:
        if key in self._normal or self._shut_down:
            return
        if key in self._held:
            self._held[key] = self._held[key] or priority
        elif self._low or self._getters or not priority:
            self._enqueue(key, priority)
        else:  # This is all that `_enqueue` would do, and a call costs as much again.
            self._normal[key] = None

    def _enqueue(self, key: K, priority: Priority) -> None:
        if priority:
            self._low.pop(key, None)
            self._normal[key] = None
        else:
            self._low[key] = None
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
        return self._limiter.num_requeues(key)

    async def get(self) -> K:
        """Waits for a key, which the caller must later pass to `done`.

        Even when keys are ready, it yields to the event loop every few milliseconds.
        """
        if self._pacer.due() and (self._normal or self._low):
            await self._pacer.pause()
        while not (self._normal or self._low):
            # A held key that was added again comes back, and must still find a worker.
            if self._shut_down and all(again is None for again in self._held.values()):
                raise ShutDown
            await self._wait()
        if not self._low:
            key, _ = self._normal.popitem(False)
        elif self._normal and self._overtaken < _LOW_SHARE - 1:
            key, _ = self._normal.popitem(False)
            self._overtaken += 1
        else:
            key, _ = self._low.popitem(False)
            self._overtaken = 0
        self._held[key] = None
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
            again = self._held.pop(key)
        except KeyError:
            raise ValueError(f"done({key!r}) without a matching get()") from None
        if again is not None:
            self._enqueue(key, again)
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
        if not self._held and not len(self):
            self._drained.set()

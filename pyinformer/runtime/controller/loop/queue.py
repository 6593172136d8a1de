"""A work queue that keeps metrics, remembers why each key is in it, and is fair to namespaces."""

import asyncio
from collections.abc import Callable, Container

from pyinformer._async.round_robin import RoundRobin
from pyinformer.runtime.cluster.cache_gates import namespace_of
from pyinformer.runtime.observe.metrics import Metrics
from pyinformer.runtime.observe.trace import Cause, Request
from pyinformer.workqueue import Priority, RateLimiter, RateLimitingQueue
from pyinformer.workqueue.queue import LOW_SHARE

_MAX_CAUSES = 8


class MeteredQueue(RateLimitingQueue[str]):
    """Within a priority, namespaces take turns, and the keys of each leave in order."""

    _normal: RoundRobin[str]
    _low: RoundRobin[str]

    def __init__(
        self,
        name: str,
        controller: str,
        metrics: Metrics,
        rate_limiter: RateLimiter[str] | None,
        namespace_of: Callable[[str], str] = namespace_of,
    ) -> None:
        super().__init__(rate_limiter)
        self._normal, self._low = RoundRobin(namespace_of), RoundRobin(namespace_of)
        self.namespace_of = namespace_of
        self._clock = asyncio.get_running_loop().time
        self._waiting: dict[str, Request] = {}
        self._timers: dict[str, tuple[float, Cause]] = {}
        self._delayed_changes: set[str] = set()
        self.in_progress: dict[str, Request] = {}
        self._adds = metrics.adds.labels(name, controller)
        self._retries = metrics.retries.labels(name, controller)
        self._waited = metrics.waited.labels(name, controller)
        self._worked = metrics.worked.labels(name, controller)
        metrics.depth.labels(name, controller).set_function(self.__len__)
        metrics.unfinished.labels(name, controller).set_function(lambda: sum(self._ages()))
        metrics.longest.labels(name, controller).set_function(lambda: max(self._ages(), default=0))

    def _ages(self) -> list[float]:
        # A scrape runs in a thread, so it works on a copy.
        return [self._clock() - request.taken_at for request in self.in_progress.copy().values()]

    def trigger(self, key: str, cause: Cause, priority: Priority = Priority.NORMAL) -> None:
        """Like `add`, with the cause that the trace shows."""
        if self._shut_down:
            return
        if (request := self._waiting.get(key)) is None:
            request = self._waiting[key] = Request(self._clock())
            self._adds.value += 1
        if len(request.causes) == _MAX_CAUSES:
            request.more_causes += 1
        elif cause not in request.causes:
            request.causes.append(cause)
        super().add(key, priority)

    def trigger_after(
        self, key: str, cause: Cause, delay: float, priority: Priority = Priority.NORMAL
    ) -> None:
        self._retries.value += 1
        if delay <= 0:
            self.trigger(key, cause, priority)
        elif not self._shut_down:
            super().add_after(key, delay, priority)
            timer = self._clock() + delay, cause
            self._timers[key] = min(self._timers.get(key, timer), timer, key=lambda t: t[0])
            if cause.kind is not None:
                self._delayed_changes.add(key)

    def cancel_requeue(self, key: str) -> None:
        """Drops the key's timer, unless a `Watch` with a delay depends on it too."""
        if key not in self._delayed_changes:
            self._timers.pop(key, None)
            self._delays.cancel(key)

    def add(self, key: str, priority: Priority = Priority.NORMAL) -> None:
        """The base queue calls this too, when a key's delay is over."""
        _, cause = self._timers.pop(key, (0, Cause("added")))
        self._delayed_changes.discard(key)
        self.trigger(key, cause, priority)

    def add_after(self, key: str, delay: float, priority: Priority = Priority.NORMAL) -> None:
        self.trigger_after(key, Cause("retry"), delay, priority)

    async def get(self) -> str:
        return self._hand_out(await super().get())

    def get_outside(self, namespaces: Container[str]) -> str | None:
        """Like `get`, for a key that is ready now and in none of `namespaces`."""
        is_lows_turn = self._overtaken >= LOW_SHARE - 1
        for keys in (self._low, self._normal) if is_lows_turn else (self._normal, self._low):
            if keys and (namespace := keys.first_group_except(namespaces)) is not None:
                self._overtaken = self._overtaken + 1 if keys is self._normal and self._low else 0
                del self._dirty[key := keys.popleft(namespace)]
                self._processing.add(key)
                return self._hand_out(key)
        return None

    async def wait_for_more(self) -> None:
        """Returns when another key may be ready, or the queue is shut down."""
        await self._wait()

    def _hand_out(self, key: str) -> str:
        request = self.in_progress[key] = self._waiting.pop(key)
        request.taken_at = self._clock()
        self._waited.observe(request.taken_at - request.added_at)
        return key

    def done(self, key: str) -> None:
        super().done(key)
        self._worked.observe(self._clock() - self.in_progress.pop(key).taken_at)

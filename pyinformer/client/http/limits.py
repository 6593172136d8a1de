"""A client's limits: its rate of requests, and how many it may have in flight."""

import asyncio
from collections import Counter

from pyinformer._async.round_robin import RoundRobin
from pyinformer._async.token_bucket import TokenBucket

_MAX_REQUESTS = 400
_MAX_REQUESTS_PER_NAMESPACE = 100

_Waiter = tuple[str, asyncio.Future[None]]


class Throttle(TokenBucket):
    """A client's rate limit."""

    def __init__(self, rate: float, burst: int) -> None:
        super().__init__(rate, burst)
        self._waiters = RoundRobin[_Waiter](lambda waiter: waiter[0])
        self._timer: asyncio.TimerHandle | None = None

    def with_same_limits(self) -> "Throttle":
        """A new throttle, which shares no tokens with this one."""
        return Throttle(self._rate, self._burst)

    async def wait(self, namespace: str = "") -> None:
        """Waits for a token. Namespaces take turns, and the requests of each go in order."""
        loop = asyncio.get_running_loop()
        if self._timer is None:
            if not (delay := self.reserve()):
                return
            self._timer = loop.call_later(delay, self._release)
        waiter = namespace, loop.create_future()
        self._waiters.add(waiter)
        try:
            await waiter[1]
        finally:
            self._waiters.discard(waiter)
            if self._timer is not None and not self._waiters.members:
                self._timer.cancel()
                self._timer = None
                self.refund()

    def _release(self) -> None:
        """Hands out the token that was reserved for this moment, and any others that are ready."""
        self._timer = None
        while self._waiters.members:
            _, future = self._waiters.take()
            if not future.done():
                future.set_result(None)
                if self._waiters.members and (delay := self.reserve()):
                    self._timer = asyncio.get_running_loop().call_later(delay, self._release)
                    return


class ConnectionShare:
    """Limits one client's requests in flight: 100 for a namespace, and 400 in all."""

    def __init__(self) -> None:
        self._total = asyncio.Semaphore(_MAX_REQUESTS)
        self._by_namespace: dict[str, asyncio.Semaphore] = {}
        self._users: Counter[str] = Counter()

    async def acquire(self, namespace: str) -> None:
        if namespace not in self._by_namespace:
            self._by_namespace[namespace] = asyncio.Semaphore(_MAX_REQUESTS_PER_NAMESPACE)
        own = self._by_namespace[namespace]
        self._users[namespace] += 1
        try:
            await own.acquire()
            try:
                await self._total.acquire()
            except BaseException:
                own.release()
                raise
        except BaseException:
            self._leave(namespace)
            raise

    def release(self, namespace: str) -> None:
        self._total.release()
        self._by_namespace[namespace].release()
        self._leave(namespace)

    def _leave(self, namespace: str) -> None:
        self._users[namespace] -= 1
        if not self._users[namespace]:
            self._users.pop(namespace)
            del self._by_namespace[namespace]

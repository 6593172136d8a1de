"""A client's limits: its rate of requests, and how many it may have in flight."""

import asyncio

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
        self._waiters.append(waiter)
        try:
            await waiter[1]
        finally:
            self._waiters.discard(waiter)
            if self._timer is not None and not self._waiters:
                self._timer.cancel()
                self._timer = None
                self.refund()

    def _release(self) -> None:
        """Hands out the token that was reserved for this moment, and any others that are ready."""
        self._timer = None
        while self._waiters:
            _, future = self._waiters.popleft()
            if not future.done():
                future.set_result(None)
                if self._waiters and (delay := self.reserve()):
                    self._timer = asyncio.get_running_loop().call_later(delay, self._release)
                    return


class ConnectionShare:
    """Limits one client's requests in flight: 100 for a namespace, and 400 in all."""

    def __init__(self) -> None:
        self._total = 0
        self._by_namespace: dict[str, int] = {}
        self._waiters = RoundRobin[_Waiter](lambda waiter: waiter[0])

    def try_acquire(self, namespace: str) -> bool:
        own = self._by_namespace.get(namespace, 0)
        if own == _MAX_REQUESTS_PER_NAMESPACE or self._total == _MAX_REQUESTS:
            return False
        self._by_namespace[namespace] = own + 1
        self._total += 1
        return True

    async def wait(self, namespace: str) -> None:
        """Waits for a place after `try_acquire` has failed. Namespaces take turns."""
        place = asyncio.get_running_loop().create_future()
        self._waiters.append((namespace, place))
        try:
            await place
        except asyncio.CancelledError:
            self._waiters.discard((namespace, place))
            if not place.cancelled():
                self.release(namespace)
            raise

    def release(self, namespace: str) -> None:
        self._total -= 1
        if own := self._by_namespace.pop(namespace) - 1:
            self._by_namespace[namespace] = own
        if self._waiters:
            self._hand_on()

    def _hand_on(self) -> None:
        full = {name for name, n in self._by_namespace.items() if n == _MAX_REQUESTS_PER_NAMESPACE}
        while (namespace := self._waiters.first_group_except(full)) is not None:
            _, place = self._waiters.popleft(namespace)
            if not place.done():
                self.try_acquire(namespace)
                place.set_result(None)
                return

"""A token bucket on the event loop's clock."""

import asyncio
import math

from pyinformer._async.round_robin import RoundRobin

_Waiter = tuple[str, asyncio.Future[None]]


class TokenBucket:
    """Allows `burst` events at once and `rate` a second after that."""

    def __init__(self, rate: float, burst: int) -> None:
        if not rate > 0 or burst < 1:
            raise ValueError("the rate must be above 0 and the burst at least 1")
        self._rate = rate
        self._burst = burst
        self._tokens = float(burst)
        self._counted_at = -math.inf

    def reserve(self) -> float:
        """Take a token, borrowing if need be, and return the seconds until it may be used."""
        now = asyncio.get_running_loop().time()
        earned = (now - self._counted_at) * self._rate if now > self._counted_at else 0
        self._tokens = min(self._burst, self._tokens + earned) - 1
        self._counted_at = now
        return max(0.0, -self._tokens / self._rate)

    def take_if_ready(self) -> bool:
        if self.reserve() == 0:
            return True
        self._tokens += 1
        return False


class Throttle(TokenBucket):
    """A client's rate limit."""

    def __init__(self, rate: float, burst: int) -> None:
        super().__init__(rate, burst)
        self._waiters = RoundRobin[_Waiter](lambda waiter: waiter[0])
        self._timer: asyncio.TimerHandle | None = None

    async def wait(self, namespace: str = "") -> None:
        """Those who wait for one namespace go in order, and the namespaces take turns."""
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
                self._tokens += 1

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

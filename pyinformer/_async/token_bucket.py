"""A token bucket on the event loop's clock."""

import asyncio
import math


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

    def refund(self) -> None:
        """Gives back a token that was reserved and not used."""
        self._tokens += 1

    def take_if_ready(self) -> bool:
        if self.reserve() == 0:
            return True
        self.refund()
        return False

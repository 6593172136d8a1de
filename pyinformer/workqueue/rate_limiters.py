"""How long a key that failed waits before its next try."""

from collections import Counter
from collections.abc import Hashable
from typing import Protocol, TypeVar

from pyinformer._async.backoff import backoff
from pyinformer._async.token_bucket import TokenBucket

K_contra = TypeVar("K_contra", bound=Hashable, contravariant=True)


class RateLimiter(Protocol[K_contra]):
    """Decides how long a key waits after a failure. Any object with these methods will do."""

    def when(self, key: K_contra, /) -> float:
        """Count a failure, and return the seconds to wait."""

    def forget(self, key: K_contra, /) -> None:
        """Drop what is known of the key."""

    def num_requeues(self, key: K_contra, /) -> int:
        """The failures counted since the key was last forgotten."""


class _PerKey(RateLimiter[Hashable]):
    def __init__(self) -> None:
        self._failures: Counter[Hashable] = Counter()

    def _count(self, key: Hashable) -> int:
        self._failures[key] += 1
        return self._failures[key]

    def forget(self, key: Hashable, /) -> None:
        self._failures.pop(key, None)

    def num_requeues(self, key: Hashable, /) -> int:
        return self._failures[key]


class ExponentialRateLimiter(_PerKey):
    """Per key: `base` seconds, doubling with each failure up to `maximum`."""

    def __init__(self, base: float = 0.005, maximum: float = 1000) -> None:
        super().__init__()
        self._base = base
        self._maximum = maximum

    def when(self, key: Hashable, /) -> float:
        return backoff(self._count(key), self._base, self._maximum)


class FastSlowRateLimiter(_PerKey):
    """Per key: `fast` seconds for the first `fast_attempts` failures, then `slow`."""

    def __init__(self, fast: float, slow: float, fast_attempts: int) -> None:
        super().__init__()
        self._fast = fast
        self._slow = slow
        self._fast_attempts = fast_attempts

    def when(self, key: Hashable, /) -> float:
        return self._fast if self._count(key) <= self._fast_attempts else self._slow


class BucketRateLimiter(RateLimiter[Hashable]):
    """Over all keys together: `burst` at once, then `qps` a second. It counts no failures."""

    def __init__(self, qps: float = 10, burst: int = 100) -> None:
        self._bucket = TokenBucket(qps, burst)

    def when(self, key: Hashable, /) -> float:
        return self._bucket.reserve()

    def forget(self, key: Hashable, /) -> None:
        pass

    def num_requeues(self, key: Hashable, /) -> int:
        return 0


class MaxOfRateLimiter(RateLimiter[K_contra]):
    """The longest wait that any of the limiters asks for."""

    def __init__(self, first: RateLimiter[K_contra], *others: RateLimiter[K_contra]) -> None:
        self._limiters = (first, *others)

    def when(self, key: K_contra, /) -> float:
        return max(limiter.when(key) for limiter in self._limiters)

    def forget(self, key: K_contra, /) -> None:
        for limiter in self._limiters:
            limiter.forget(key)

    def num_requeues(self, key: K_contra, /) -> int:
        return max(limiter.num_requeues(key) for limiter in self._limiters)


def default_rate_limiter() -> RateLimiter[Hashable]:
    return MaxOfRateLimiter(ExponentialRateLimiter(), BucketRateLimiter())

"""A deduplicating, rate-limited queue of keys."""

from pyinformer.workqueue.queue import Priority, RateLimitingQueue, ShutDown
from pyinformer.workqueue.rate_limiters import (
    BucketRateLimiter,
    ExponentialRateLimiter,
    FastSlowRateLimiter,
    MaxOfRateLimiter,
    RateLimiter,
)

__all__ = [
    "BucketRateLimiter",
    "ExponentialRateLimiter",
    "FastSlowRateLimiter",
    "MaxOfRateLimiter",
    "Priority",
    "RateLimiter",
    "RateLimitingQueue",
    "ShutDown",
]

"""A deduplicating, rate-limited queue of keys."""

from pyinformer._async.backoff import backoff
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
    "backoff",
]

import asyncio

import pytest

from pyinformer.workqueue import (
    BucketRateLimiter,
    ExponentialRateLimiter,
    FastSlowRateLimiter,
    MaxOfRateLimiter,
)


def waits(limiter, count, key="a"):
    return [limiter.when(key) for _ in range(count)]


@pytest.mark.parametrize(
    ("limiter", "expected"),
    [
        (ExponentialRateLimiter(1, 10), [1, 2, 4, 8, 10, 10]),
        (FastSlowRateLimiter(1, 60, 2), [1, 1, 60, 60]),
        (
            MaxOfRateLimiter(ExponentialRateLimiter(1, 99), FastSlowRateLimiter(3, 5, 2)),
            [3, 3, 5, 8],
        ),
    ],
)
def test_each_key_counts_its_own_failures_until_forgotten(limiter, expected):
    assert waits(limiter, len(expected)) == expected
    assert limiter.when("b") == expected[0]
    assert [limiter.num_requeues(key) for key in "abc"] == [len(expected), 1, 0]
    limiter.forget("a")
    limiter.forget("unknown")
    assert [limiter.num_requeues(key) for key in "ab"] == [0, 1]
    assert waits(limiter, len(expected)) == expected


def test_exponential_backoff_never_overflows():
    assert waits(ExponentialRateLimiter(), 5000)[-1] == 1000


@pytest.mark.looptime
async def test_the_bucket_is_shared_by_all_keys_and_refills_up_to_its_burst():
    limiter = BucketRateLimiter(qps=2, burst=2)
    assert [limiter.when(key) for key in "abcd"] == [0, 0, 0.5, 1]
    assert limiter.num_requeues("a") == 0
    await asyncio.sleep(100)
    assert waits(limiter, 3) == [0, 0, 0.5]

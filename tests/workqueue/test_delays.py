import asyncio
import math
import random

import pytest

from pyinformer.workqueue import ExponentialRateLimiter, Priority, RateLimitingQueue

pytestmark = pytest.mark.looptime


async def arrivals(queue, seconds):
    """The keys that come within `seconds`, each with the time it took."""
    clock, found = asyncio.get_running_loop().time, []
    start = clock()
    try:
        async with asyncio.timeout(seconds):
            while True:
                key = await queue.get()
                found.append((key, round(clock() - start, 3)))
                queue.done(key)
    except TimeoutError:
        return found


def timers():
    return [timer for timer in asyncio.get_running_loop()._scheduled if not timer.cancelled()]


async def test_keys_come_at_their_times():
    queue = RateLimitingQueue()
    delays = {"never": math.inf, "c": 30, "a": 10, "b": 10, "now": 0, "past": -1}
    for key, delay in delays.items():
        queue.add_after(key, delay)
    assert len(queue) == 2
    assert await arrivals(queue, 99) == [("now", 0), ("past", 0), ("a", 10), ("b", 10), ("c", 30)]


@pytest.mark.parametrize("delays", [(5, 20), (20, 5), (20, 5, 10, 5)])
async def test_the_earliest_delay_wins(delays):
    queue = RateLimitingQueue()
    for delay in delays:
        queue.add_after("a", delay)
    assert await arrivals(queue, 99) == [("a", 5)]


async def test_an_add_does_not_cancel_a_delay():
    queue = RateLimitingQueue()
    queue.add_after("a", 5)
    queue.add("a")
    assert await arrivals(queue, 99) == [("a", 0), ("a", 5)]


@pytest.mark.parametrize(("low", "normal"), [(1, 5), (5, 1)])
async def test_a_delayed_key_has_the_highest_priority_asked_for(low, normal):
    queue = RateLimitingQueue()
    queue.add_after("other", 1, Priority.LOW)
    queue.add_after("a", low, Priority.LOW)
    queue.add_after("a", normal)
    await asyncio.sleep(2)
    assert [await queue.get(), await queue.get()] == ["a", "other"]


async def test_many_delays_share_one_timer():
    queue, chance = RateLimitingQueue(), random.Random(1)
    delays = {key: chance.randint(1, 3) for key in range(10_000)}
    for key, delay in delays.items():
        queue.add_after(key, delay)
    assert len(timers()) == 1
    assert dict(await arrivals(queue, 9)) == delays
    assert not timers()


async def test_delays_that_keep_getting_shorter_do_not_pile_up():
    queue = RateLimitingQueue()
    queue.add_after("other", 2000)
    for delay in range(1000, 0, -1):
        queue.add_after("a", delay)
    assert len(queue._delays._heap) < 100
    assert await arrivals(queue, 3000) == [("a", 1), ("other", 2000)]


async def test_shut_down_cancels_the_timer():
    queue = RateLimitingQueue()
    queue.add_after("a", 5)
    queue.shut_down()
    assert not timers()


async def test_a_delay_that_is_not_a_number_is_refused():
    with pytest.raises(ValueError, match="not a number"):
        RateLimitingQueue().add_after("a", math.nan)


async def test_rate_limited_adds_back_off_until_the_key_is_forgotten():
    queue = RateLimitingQueue(ExponentialRateLimiter(base=1))
    for expected in 1, 2, 4:
        queue.add_rate_limited("a")
        assert await arrivals(queue, 9) == [("a", expected)]
    assert queue.num_requeues("a") == 3
    queue.forget("a")
    queue.add_rate_limited("a")
    assert await arrivals(queue, 9) == [("a", 1)]


async def test_the_default_limiter_caps_retries_over_all_keys():
    queue = RateLimitingQueue()
    for key in range(102):
        queue.add_rate_limited(key)
    assert [time for _, time in await arrivals(queue, 9)] == [0.005] * 100 + [0.1, 0.2]

import asyncio

import pytest

from pyinformer.workqueue import Priority, RateLimitingQueue, ShutDown

pytestmark = pytest.mark.looptime


@pytest.fixture
def queue():
    return RateLimitingQueue()


async def take(queue, count):
    return [await queue.get() for _ in range(count)]


async def waiting_workers(queue, count):
    tasks = [asyncio.create_task(queue.get()) for _ in range(count)]
    await asyncio.sleep(1)
    return tasks


async def test_keys_leave_once_in_the_order_of_their_first_add(queue):
    for key in "abacba":
        queue.add(key)
    assert len(queue) == 3
    assert await take(queue, 3) == ["a", "b", "c"]
    assert len(queue) == 0


@pytest.mark.parametrize("priority", Priority)
async def test_a_key_added_while_held_comes_back_once_after_done(queue, priority):
    queue.add("a")
    await queue.get()
    queue.add("a", priority)
    queue.add("a", priority)
    (other,) = await waiting_workers(queue, 1)
    assert not other.done()
    queue.done("a")
    assert await other == "a"
    queue.done("a")
    assert len(queue) == 0


async def test_done_needs_a_get(queue):
    queue.add("a")
    with pytest.raises(ValueError, match="without a matching get"):
        queue.done("a")


async def test_normal_keys_overtake_low_ones_without_starving_them(queue):
    for number in range(3):
        queue.add(f"low-{number}", Priority.LOW)
    for number in range(40):
        queue.add(f"normal-{number}")
    keys = await take(queue, 43)
    assert [keys.index(f"low-{number}") for number in range(3)] == [9, 19, 29]


async def test_a_key_is_promoted_but_never_demoted(queue):
    for key in "abc":
        queue.add(key, Priority.LOW)
    queue.add("c")
    queue.add("c", Priority.LOW)
    queue.add("a", Priority.LOW)
    assert len(queue) == 3
    assert await take(queue, 3) == ["c", "a", "b"]


@pytest.mark.parametrize(
    ("adds", "order"),
    [
        ([Priority.LOW], ["other", "held"]),
        ([Priority.LOW, Priority.NORMAL], ["held", "other"]),
        ([Priority.NORMAL, Priority.LOW], ["held", "other"]),
    ],
)
async def test_a_held_key_comes_back_with_its_highest_priority(queue, adds, order):
    queue.add("held")
    await queue.get()
    queue.add("other", Priority.LOW)
    for priority in adds:
        queue.add("held", priority)
    queue.done("held")
    assert await take(queue, 2) == order


@pytest.mark.parametrize("cancel_first", [True, False])
async def test_a_worker_cancelled_as_a_key_comes_passes_it_on(queue, cancel_first):
    first, second = await waiting_workers(queue, 2)
    if cancel_first:
        first.cancel()
    queue.add("a")
    first.cancel()
    assert await asyncio.wait_for(second, 1) == "a"
    assert first.cancelled()


async def test_gets_that_time_out_leave_nothing_behind(queue):
    for _ in range(5):
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(queue.get(), 1)
    assert not queue._getters


async def test_a_worker_that_never_waits_lets_other_tasks_run(queue):
    others_ran = asyncio.Event()
    asyncio.get_running_loop().call_soon(others_ran.set)
    for _ in range(1_000_000):
        queue.add("a")
        queue.done(await queue.get())
        if others_ran.is_set():
            break
    assert others_ran.is_set()


async def test_shut_down_hands_out_ready_keys_and_drops_the_rest(queue):
    queue.add("ready")
    queue.add_after("delayed", 1)
    queue.shut_down()
    queue.add("late")
    queue.add_after("later", 1)
    await asyncio.sleep(5)
    assert await queue.get() == "ready"
    with pytest.raises(ShutDown):
        await queue.get()


async def test_shut_down_wakes_every_waiting_worker(queue):
    workers = await waiting_workers(queue, 3)
    queue.shut_down()
    results = await asyncio.gather(*workers, return_exceptions=True)
    assert [type(result) for result in results] == [ShutDown] * 3


async def test_drain_waits_for_ready_and_held_keys(queue):
    finished = []

    async def work():
        while True:
            key = await queue.get()
            await asyncio.sleep(10)
            finished.append(key)
            queue.done(key)

    for key in "abc":
        queue.add(key)
    worker = asyncio.create_task(work())
    await asyncio.sleep(1)
    queue.add("a")
    await queue.drain()
    assert finished == ["a", "b", "c", "a"]
    with pytest.raises(ShutDown):
        await worker


async def test_a_key_that_comes_back_after_shut_down_still_finds_a_worker(queue):
    queue.add("a")
    await queue.get()
    queue.add("a")
    first, second = await waiting_workers(queue, 2)
    draining = asyncio.create_task(queue.drain())
    await asyncio.sleep(1)
    queue.done("a")
    assert await first == "a"
    with pytest.raises(ShutDown):
        await asyncio.wait_for(second, 1)
    assert not draining.done()
    queue.done("a")
    await asyncio.wait_for(draining, 1)

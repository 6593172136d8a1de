import asyncio

import pytest

from histories import History, stored
from informing import FedInformer, running

pytestmark = pytest.mark.looptime


async def backlog(stream):
    await asyncio.sleep(1)
    changes = [await anext(stream) for _ in range(len(stream))]
    return [
        (c.type, c.object.name, c.old and c.old.resource_version, c.object.resource_version)
        for c in changes
    ]


async def test_within_its_capacity_a_stream_has_every_change(fed):
    fed.feed_list(1, stored("a", 1))
    async with fed.events() as stream:
        await fed.wait_for_sync()
        fed.feed("MODIFIED", stored("a", 2), stored("a", 3))
        fed.feed("DELETED", stored("a", 4))
        assert await backlog(stream) == [
            ("ADDED", "a", None, "1"),
            ("MODIFIED", "a", "1", "2"),
            ("MODIFIED", "a", "2", "3"),
            ("DELETED", "a", None, "4"),
        ]
    fed.feed("ADDED", stored("b", 5))
    assert [change async for change in stream] == []


async def test_a_slow_stream_skips_states_and_holds_up_no_one(fed):
    history = History(fed)
    fed.feed_list(2, stored("busy", 1), stored("doomed", 2))
    async with fed.events(capacity=2) as stream:
        assert len(await backlog(stream)) == 2
        fed.feed("MODIFIED", stored("doomed", 3), *(stored("busy", n) for n in range(4, 500)))
        for number in range(500, 700, 2):
            fed.feed("ADDED", stored(f"brief-{number}", number))
            fed.feed("DELETED", stored(f"brief-{number}", number + 1))
        fed.feed("DELETED", stored("doomed", 700))
        assert await backlog(stream) == [
            ("MODIFIED", "busy", "1", "499"),
            ("DELETED", "doomed", None, "700"),
        ]
    assert len(history.heard) == 700


async def test_a_stream_ends_with_its_informer_after_the_backlog():
    informer = FedInformer()

    async def consume():
        async with informer.events() as stream:
            await asyncio.sleep(10)
            return [change.object.name async for change in stream]

    async with running(informer):
        consumer = asyncio.create_task(consume())
        informer.feed_list(1, stored("a", 1))
        await asyncio.sleep(1)
    assert await consumer == ["a"]


async def test_a_cancelled_read_loses_no_change(fed):
    fed.feed_list(1)
    async with fed.events() as stream:
        reader = asyncio.ensure_future(anext(stream))
        await asyncio.sleep(1)
        fed.feed("ADDED", stored("a", 2))
        reader.cancel()
        assert await backlog(stream) == [("ADDED", "a", None, "2")]


async def test_a_consumer_that_never_waits_lets_other_tasks_run(fed, short_slices):
    fed.feed_list(1, stored("a", 1))
    async with fed.events() as stream:
        await fed.wait_for_sync()
        ran = []
        asyncio.get_running_loop().call_soon(ran.append, True)
        await anext(stream)
        assert ran

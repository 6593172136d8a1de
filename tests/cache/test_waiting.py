import asyncio

import pytest

from histories import History, stored
from informing import FedInformer, running, warnings_in
from pyinformer.api.core.v1 import ConfigMap
from pyinformer.cache import InformerStopped, SyncTimeout

pytestmark = pytest.mark.looptime


async def pending(coroutine):
    task = asyncio.create_task(coroutine)
    await asyncio.sleep(1)
    assert not task.done()
    return task


async def test_wait_for_sync_says_what_it_waits_for(fed, caplog):
    reason = f"{ConfigMap.resource_type}: waiting for the first list"
    with pytest.raises(SyncTimeout, match=f"not synced after 70 s: {reason}"):
        await fed.wait_for_sync(70)
    assert warnings_in(caplog) == [f"still waiting for {reason}"] * 2
    assert (fed.has_synced, fed.problem) == (False, reason)
    fed.feed_list(1)
    await fed.wait_for_sync(1)
    assert (fed.has_synced, fed.problem) == (True, None)


async def test_wait_for_sync_covers_late_handlers_but_not_removed_ones(fed, short_slices):
    fed.feed_list(1, *(stored(f"x{n}", 1) for n in range(50)))
    await fed.wait_for_sync()
    history, removed = History(fed), History(fed)
    fed.remove_handler(removed.handler)
    await fed.wait_for_sync(1)
    assert (len(history.heard), removed.heard) == (50, [])


async def test_wait_for_takes_absence_only_from_a_synced_store(fed):
    gone = await pending(fed.wait_for("ns/a", lambda obj: obj is None))
    fed.feed_list(1, stored("a", 1))
    await asyncio.sleep(1)
    assert not gone.done()
    fed.feed_list(2)
    assert await asyncio.wait_for(gone, 1) is None


async def test_wait_for_sees_a_state_that_passes_at_once(fed):
    fed.feed_list(1, first := stored("a", 1, phase="new"))
    assert await fed.wait_for("ns/a", lambda obj: obj) is first
    ready = await pending(fed.wait_for("ns/a", lambda obj: obj.data["phase"] == "ready"))
    fed.feed("MODIFIED", stored("a", 2, phase="ready"), stored("a", 3, phase="failed"))
    assert (await ready).resource_version == "2"


@pytest.mark.parametrize(
    ("condition", "error"),
    [
        (lambda obj: obj and obj.data["missing"], KeyError),
        (lambda obj: obj and next(iter(obj.data)), RuntimeError),
    ],
)
async def test_a_condition_that_raises_fails_only_its_waiter(fed, condition, error):
    fed.feed_list(1)
    failing = await pending(fed.wait_for("ns/a", condition))
    other = await pending(fed.wait_for("ns/a", lambda obj: obj))
    fed.feed("ADDED", obj := stored("a", 2))
    with pytest.raises(error):
        await failing
    assert (await other, fed.problem) == (obj, None)


@pytest.mark.parametrize("way", ["ADDED", "DELETED", "BOOKMARK", "relist"])
async def test_wait_for_version_compares_numbers(fed, way):
    fed.feed_list(9)
    waiter = await pending(fed.wait_for_version("10"))
    if way == "relist":
        fed.feed_list(11)
    else:
        fed.feed(way, stored("a", 11))
    await asyncio.wait_for(waiter, 1)
    assert fed.store.resource_version == "11"


async def test_waits_that_time_out_leave_nothing_behind(fed):
    fed.feed_list(1)
    for wait in fed.wait_for("ns/a", bool), fed.wait_for_version("5"):
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(wait, 1)
    assert fed._dispatcher.waiters.by_key == fed._dispatcher.waiters.by_version == {}


@pytest.mark.parametrize("listed", [True, False])
async def test_stopping_fails_every_waiter(listed):
    async with running(FedInformer()) as informer:
        if listed:
            informer.feed_list(1, stored("kept", 1))
        waits = [informer.wait_for("ns/a", bool), informer.wait_for_version("5")]
        waiters = [await pending(wait) for wait in waits]
    for waiter in *waiters, informer.wait_for_sync():
        with pytest.raises(InformerStopped):
            await waiter
    with pytest.raises(InformerStopped):
        informer.add_handler()
    with pytest.raises(RuntimeError, match="already been run"):
        await informer.run()
    assert (len(informer.store), informer.problem) == (
        listed,
        f"{ConfigMap.resource_type}: stopped",
    )

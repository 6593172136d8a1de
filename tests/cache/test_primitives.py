"""Reflector, DeltaFIFO and Indexer without an informer."""

import asyncio

import pytest

from histories import stored, versions
from informing import running
from objects import config_map
from pyinformer import DeltaFIFO, Indexer, Reflector
from pyinformer.api.core.v1 import ConfigMap
from pyinformer.cache import Snapshot
from waiting import consistently, eventually


@pytest.mark.looptime
async def test_the_fifo_keeps_arrival_order_and_survives_a_cancelled_pop():
    fifo = DeltaFIFO()
    cancelled = asyncio.create_task(fifo.pop())
    await asyncio.sleep(1)
    events = [("ADDED", stored("a", 1)), ("ADDED", stored("b", 2)), ("MODIFIED", stored("a", 3))]
    fifo.extend(events)
    cancelled.cancel()
    fifo.replace(snapshot := Snapshot({}, "4"))
    await asyncio.sleep(1)
    assert [await fifo.pop() for _ in range(len(fifo))] == [*events, snapshot]


async def test_the_parts_make_a_cache_by_hand(client, namespace):
    fifo, indexer = DeltaFIFO(), Indexer()
    for name in "kept", "gone":
        await client.create(config_map(name, namespace))
    async with running(Reflector(client, ConfigMap, fifo, namespace=namespace)):
        snapshot = await asyncio.wait_for(fifo.pop(), 30)
        indexer.replace(snapshot.objects.values(), snapshot.resource_version)
        await client.delete(ConfigMap, "gone", namespace=namespace)
        await client.create(config_map("new", namespace))
        while f"{namespace}/new" not in indexer:
            event = await asyncio.wait_for(fifo.pop(), 30)
            if event.type == "DELETED":
                indexer.delete(event.object.key)
            elif event.type != "BOOKMARK":
                indexer.put(event.object)
    assert versions(indexer.list()) == versions(await client.list(ConfigMap, namespace=namespace))


async def test_a_full_fifo_stops_the_reflector_and_loses_nothing(client, namespace):
    fifo, names = DeltaFIFO(capacity=2), [f"x{number}" for number in range(6)]
    async with running(Reflector(client, ConfigMap, fifo, namespace=namespace)):
        await eventually(lambda: len(fifo) == 1)
        await client.create(config_map(names[0], namespace))
        await eventually(lambda: len(fifo) == 2)
        for name in names[1:]:
            await client.create(config_map(name, namespace))
        await consistently(lambda: len(fifo) == 2, seconds=0.5)
        async with asyncio.timeout(30):
            assert (await fifo.pop()).objects == {}
            assert [(await fifo.pop()).object.name for _ in names] == names


@pytest.mark.parametrize("options", [{"page_size": 0}, {"watch_timeout": 0}, {"namespace": "a/b"}])
def test_unusable_options_are_refused(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        Reflector(None, ConfigMap, DeltaFIFO(), **options)

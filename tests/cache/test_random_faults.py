"""A seeded mix of writes and faults on the real server."""

import asyncio
import random
from contextlib import AsyncExitStack

import pytest

from histories import History
from informing import agrees, asked, is_list, is_streaming_list, missed, synced, template
from objects import config_map
from pyinformer.api.core.v1 import ConfigMap, PodTemplate
from pyinformer.testing import refuse
from waiting import eventually


@pytest.mark.parametrize(
    ("seed", "kind", "make"), [(1, ConfigMap, config_map), (2, PodTemplate, template)]
)
async def test_the_store_ends_equal_to_the_server(
    client, proxy, proxied, namespace, monkeypatch, seed, kind, make
):
    monkeypatch.setattr("pyinformer.cache.retries._LONGEST_BACKOFF", 0.02)
    chance, existing, plural = random.Random(seed), set(), kind.resource_type.plural

    async def write_some():
        for name in chance.choices("abcdefgh", k=chance.randint(1, 6)):
            if name not in existing:
                await client.create(make(name, namespace))
                existing.add(name)
            elif chance.random() < 0.4:
                await client.delete(kind, name, namespace=namespace)
                existing.remove(name)
            else:
                patch = {"metadata": {"labels": {"n": str(chance.getrandbits(32))}}}
                await client.patch(kind, name, patch, namespace=namespace)

    async def consume(stream, history):
        async for change in stream:
            history.take(change)
            await asyncio.sleep(0.02)

    def lists():
        return len(asked(proxy, lambda request: is_list(request) or is_streaming_list(request)))

    async with AsyncExitStack() as stack:
        informer = await stack.enter_async_context(synced(proxied, kind, namespace, page_size=2))
        group = await stack.enter_async_context(asyncio.TaskGroup())
        histories = [History(), History(informer, resync=0.05)]
        group.create_task(
            consume(await stack.enter_async_context(informer.events(2)), histories[0])
        )
        faults = ["cut", "pause", "expire", "expire page", "refuse", "late handler"] * 6
        chance.shuffle(faults)
        for fault in faults:
            if fault == "expire":
                async with missed(proxy):
                    await write_some()
                    before = lists()
                await eventually(lambda before=before: lists() > before)
            elif fault == "pause":
                proxy.pause_watches(plural)
                await write_some()
                proxy.resume_watches(plural)
            elif fault == "expire page":
                proxy.intercept(lambda request: "continue" in request.query, refuse(410))
            elif fault == "late handler":
                histories.append(History(informer))
            else:
                if fault == "refuse":
                    proxy.intercept(lambda request: True, refuse(503))
                proxy.cut_watches()
            await write_some()
        await agrees(informer, client, *histories)
        assert {obj.name for obj in informer.store.list()} == existing

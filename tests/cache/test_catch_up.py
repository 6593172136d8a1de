import asyncio

import pytest

from informing import is_watch, synced, template, watching
from objects import config_map
from pyinformer.api.core.v1 import ConfigMap
from replies import rewriting
from waiting import consistently, eventually


async def test_a_quiet_informer_is_caught_up_however_busy_the_cluster(client, namespace):
    created = await client.create(config_map("a", namespace))
    async with synced(client, ConfigMap, namespace) as informer:
        await client.create(template("of-another-kind", namespace))
        await asyncio.wait_for(informer.catch_up(), 10)
        assert informer.store.list() == [created]


@pytest.mark.parametrize("narrowed", [False, True])
@pytest.mark.parametrize("write", ["create", "replace", "delete"])
async def test_it_waits_for_a_write_that_the_watch_holds_back(
    client, proxy, proxied, namespace, write, narrowed
):
    await client.create(config_map("other", namespace))
    obj = config_map("a", namespace)
    if write != "create":
        obj = await client.create(obj)
    async with synced(proxied, ConfigMap, namespace, streaming=False) as informer:
        proxy.pause_watches("configmaps")
        if write == "delete":
            await client.delete(ConfigMap, "a", namespace=namespace)
            expected = None
        else:
            expected = await getattr(client, write)(obj.replace(data={"text": "new"}))
        async with asyncio.timeout(10):
            await informer.catch_up(name="other")
            await informer.catch_up(namespace="not-watched")
        options = {"namespace": namespace, "name": "a"} if narrowed else {"name": ""}
        waiter = asyncio.create_task(informer.catch_up(**options))
        await consistently(lambda: not waiter.done(), seconds=0.2)
        proxy.resume_watches("configmaps")
        await asyncio.wait_for(waiter, 30)
        assert informer.store.get(f"{namespace}/a") == expected


async def test_it_waits_out_a_deleted_object_that_arrives_meanwhile(
    client, proxy, proxied, namespace
):
    def without_last_deletion(line):
        return b"" if b'"DELETED"' in line and b'"brief"' in line else line

    await client.create(config_map("old", namespace))
    proxy.intercept(is_watch, rewriting(without_last_deletion))
    async with synced(proxied, ConfigMap, namespace, streaming=False) as informer:
        await watching(proxy)
        proxy.pause_watches("configmaps")
        await client.create(config_map("brief", namespace))
        for name in "old", "brief":
            await client.delete(ConfigMap, name, namespace=namespace)
        waiter = asyncio.create_task(informer.catch_up())
        await eventually(lambda: informer._dispatcher.waiters.by_key)
        proxy.resume_watches("configmaps")
        await eventually(lambda: informer.store.keys() == [f"{namespace}/brief"])
        await consistently(lambda: not waiter.done(), seconds=0.2)
        proxy.cut_watches()
        await asyncio.wait_for(waiter, 30)
        assert len(informer.store) == 0

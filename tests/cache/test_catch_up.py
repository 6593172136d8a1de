import asyncio

import pytest

from informing import is_watch, synced, template, watching
from objects import config_map
from pyinformer.api.core.v1 import ConfigMap
from pyinformer.cache import informer as informer_module
from pyinformer.testing import refuse
from replies import rewriting
from waiting import eventually


async def is_waiting(informer, waiter):
    waiters = informer._dispatcher.waiters
    await eventually(lambda: waiter.done() or waiters.by_key or waiters.by_version)
    assert not waiter.done()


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
        await is_waiting(informer, waiter)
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
        await is_waiting(informer, waiter)
        proxy.cut_watches()
        await asyncio.wait_for(waiter, 30)
        assert len(informer.store) == 0


def whole_lists(proxy):
    return [each for each in proxy.requests if each.query.get("limit") not in (None, "1")]


@pytest.fixture
def any_store_is_large(monkeypatch):
    monkeypatch.setattr(informer_module, "MANY_OBJECTS", 1)


@pytest.mark.parametrize("write", ["create", "delete"])
async def test_a_large_store_waits_for_what_a_second_watch_replays(
    client, proxy, proxied, namespace, write, any_store_is_large, monkeypatch
):
    monkeypatch.setattr(informer_module, "_REPLAY_SECONDS", 60)
    monkeypatch.setattr("pyinformer.cache.source._BOOKMARK_WATCH_SECONDS", 60)
    for name in "ab":
        await client.create(config_map(name, namespace))
    proxy.intercept(is_watch, rewriting(lambda line: b""))
    async with synced(proxied, ConfigMap, namespace, streaming=False) as informer:
        await watching(proxy)
        if write == "create":
            await client.create(config_map("c", namespace))
        else:
            await client.delete(ConfigMap, "a", namespace=namespace)
        proxy.requests.clear()
        waiter = asyncio.create_task(informer.catch_up())
        # An etcd that does not report its progress leaves the watch cache at the last change.
        await eventually(lambda: any(map(is_watch, proxy.requests)))
        await client.patch(ConfigMap, "b", {"data": {"later": ""}}, namespace=namespace)
        await is_waiting(informer, waiter)
        proxy.cut_watches()
        await asyncio.wait_for(waiter, 30)
        assert len(informer.store) == (3 if write == "create" else 1)
        assert whole_lists(proxy) == []


async def test_a_large_store_is_listed_if_the_second_watch_tells_nothing(
    client, proxy, proxied, namespace, any_store_is_large
):
    await client.create(config_map("a", namespace))
    async with synced(proxied, ConfigMap, namespace, streaming=False) as informer:
        await watching(proxy)
        await client.create(template("of-another-kind", namespace))
        proxy.requests.clear()
        proxy.intercept(is_watch, refuse(410))
        await asyncio.wait_for(informer.catch_up(), 30)
        assert len(whole_lists(proxy)) == 1

import asyncio

import pytest

from histories import History
from informing import agrees, asked, is_watch, lists
from objects import config_map
from pyinformer import Client, SharedInformer, SharedInformerFactory
from pyinformer.api import PartialObjectMetadata
from pyinformer.api.core.v1 import ConfigMap, Secret
from pyinformer.cache import InformerStopped
from releases import STREAMS_CACHED_KINDS
from waiting import eventually


async def test_equal_arguments_share_one_watch(proxy, proxied, namespace):
    async with SharedInformerFactory(proxied) as factory:
        shared = factory.informer(ConfigMap, namespace=namespace, selector="a=1,b=2")
        same = factory.informer(ConfigMap, namespace=namespace, selector={"b": "2", "a": "1"})
        assert same is shared
        await shared.wait_for_sync(30)
        await eventually(lambda: STREAMS_CACHED_KINDS or asked(proxy, is_watch))
        watches = 0 if STREAMS_CACHED_KINDS else 1  # A streaming list goes on as the watch.
        assert (len(lists(proxy)), len(asked(proxy, is_watch))) == (1, watches)
        for different in (
            {"kind": Secret},
            {"namespace": None},
            {"selector": "a=1"},
            {"field_selector": "metadata.name=x"},
            {"transform": lambda obj: obj},
            {"managed_fields": True},
        ):
            arguments = {"kind": ConfigMap, "namespace": namespace, "selector": "a=1,b=2"}
            assert factory.informer(**arguments | different) is not shared


async def test_an_informer_stops_with_its_last_user(client, proxy, proxied, namespace):
    async with SharedInformerFactory(proxied, streaming=False) as factory:
        first, _ = (factory.informer(ConfigMap, namespace=namespace) for _ in range(2))
        factory.release(first)
        await client.create(config_map("a", namespace))
        await agrees(first, client)
        await eventually(lambda: proxy._watches)
        factory.release(first)
        await eventually(lambda: not proxy._watches)
        with pytest.raises(InformerStopped):
            await first.wait_for_sync()
        await client.create(config_map("b", namespace))
        second = factory.informer(ConfigMap, namespace=namespace)
        factory.release(first)
        await factory.wait_for_sync(30)
        assert (len(first.store), len(second.store), factory.problems()) == (1, 2, [])
        with pytest.raises(ValueError, match="not this factory's"):
            factory.release(SharedInformer(client, ConfigMap))


async def test_an_informer_can_be_released_at_once_or_by_its_own_handler(client, namespace):
    async with SharedInformerFactory(client) as factory:
        factory.release(factory.informer(Secret, namespace=namespace))
        informer = factory.informer(ConfigMap, namespace=namespace)
        informer.add_handler(on_add=lambda obj: factory.release(informer))
        history = History(informer)
        await factory.wait_for_sync(30)
        await client.create(config_map("a", namespace))
        await eventually(lambda: informer.problem)
        await factory.wait_for_sync(30)
    assert (informer.problem, history.heard) == (f"{informer}: stopped", [])


async def test_it_opens_and_closes_in_different_tasks(client, namespace):
    factory = await asyncio.create_task(SharedInformerFactory(client).__aenter__())
    informer = factory.informer(ConfigMap, namespace=namespace)
    await factory.wait_for_sync(30)
    await asyncio.create_task(factory.__aexit__(None, None, None))
    assert informer.problem == f"{informer}: stopped"
    with pytest.raises(RuntimeError, match="not running"):
        factory.informer(ConfigMap)


async def test_closing_is_not_taken_for_a_sync(client, namespace):
    async with SharedInformerFactory(client) as factory:
        factory.informer(ConfigMap, namespace=namespace)
        waiter = asyncio.create_task(factory.wait_for_sync())
        await asyncio.sleep(0)
    with pytest.raises(InformerStopped):
        await waiter


async def test_an_informer_that_dies_fails_the_wait_and_the_block(plane):
    factory = await SharedInformerFactory(Client.connect(kubeconfig=plane.kubeconfig)).__aenter__()
    factory.informer(ConfigMap)
    with pytest.raises(RuntimeError, match="client is not open"):
        await factory.wait_for_sync(30)
    with pytest.raises(RuntimeError, match="client is not open"):
        await factory.__aexit__(None, None, None)


async def test_an_object_enters_and_leaves_a_selection(client, namespace):
    async with SharedInformerFactory(client) as factory:
        informer = factory.informer(
            ConfigMap, namespace=namespace, selector="app=web", field_selector="metadata.name!=b"
        )
        history = History(informer)
        await factory.wait_for_sync(30)
        await client.create(config_map("b", namespace, {"app": "web"}))
        await client.create(config_map("a", namespace))
        for app in "web", "db":
            await client.patch(
                ConfigMap, "a", {"metadata": {"labels": {"app": app}}}, namespace=namespace
            )
        await eventually(lambda: history.heard == [("add", "a"), ("delete", "a")])


async def test_metadata_only_and_managed_fields(client, namespace):
    await client.create(config_map("listed", namespace, {"a": "1"}, text="x"))
    async with SharedInformerFactory(client) as factory:
        light = factory.informer(PartialObjectMetadata.of(ConfigMap), namespace=namespace)
        full = factory.informer(ConfigMap, namespace=namespace, managed_fields=True)
        await factory.wait_for_sync(30)
        await client.create(config_map("watched", namespace, {"a": "1"}, text="x"))
        await eventually(lambda: len(light.store) == len(full.store) == 2)
    for obj in light.store.list():
        assert set(obj.to_dict()) == {"apiVersion", "kind", "metadata"}
        assert (obj.metadata.labels, obj.metadata.managed_fields) == ({"a": "1"}, ())
    assert all(obj.metadata.managed_fields for obj in full.store.list())

"""First lists and relists, in pages and streamed."""

import asyncio
import gc
import json
import tracemalloc
import weakref

import pytest

from histories import History
from informing import (
    agrees,
    asked,
    error_line,
    is_list,
    is_streaming_list,
    is_watch,
    missed,
    synced,
    template,
    watching,
)
from objects import config_map
from pyinformer import SharedInformerFactory
from pyinformer.api import DecodeError
from pyinformer.api.core.v1 import ConfigMap, PodTemplate
from pyinformer.cache import freezing, reflector
from pyinformer.client import WatchStream
from pyinformer.testing import refuse
from releases import STREAMS_CACHED_KINDS, with_streaming_lists
from replies import rewriting
from waiting import eventually


async def test_the_watch_starts_at_the_version_of_a_consistent_paged_list(
    client, proxy, proxied, namespace
):
    versions = []

    def note_version(body):
        versions.append(json.loads(body)["metadata"]["resourceVersion"])
        return body

    for name in "c", "a", "b":
        newest = await client.create(config_map(name, namespace))
    await client.create(template("moves-the-version-on", namespace))
    await client.create(config_map("brief", namespace))
    await client.delete(ConfigMap, "brief", namespace=namespace)
    proxy.intercept(lambda request: "limit" in request.query, rewriting(note_version), times=None)
    async with synced(proxied, ConfigMap, namespace, page_size=1, streaming=False) as informer:
        await agrees(informer, client)
        (watch,) = await eventually(lambda: asked(proxy, is_watch))
    assert versions == [watch.query["resourceVersion"]] * 3
    assert int(versions[0]) > int(newest.resource_version)
    assert "resourceVersion" not in asked(proxy, is_list)[0].query
    assert not asked(proxy, is_streaming_list)


@with_streaming_lists
async def test_a_streaming_list_goes_on_as_the_watch(client, proxy, proxied, namespace):
    for name in "a", "b":
        await client.create(template(name, namespace))
    async with synced(proxied, PodTemplate, namespace) as informer:
        assert len(informer.store) == 2
        history = History(informer)
        await client.create(template("c", namespace))
        await agrees(informer, client, history)
        (request,) = proxy.requests
        assert is_streaming_list(request)
        assert "resourceVersion" not in request.query
        async with missed(proxy):
            await client.delete(PodTemplate, "a", namespace=namespace)
        await agrees(informer, client, history)
    assert (len(asked(proxy, is_streaming_list)), asked(proxy, is_list)) == (2, [])


@with_streaming_lists
async def test_a_streaming_list_may_take_longer_than_a_watch(
    client, proxy, proxied, namespace, monkeypatch
):
    """The reader is so slow that the server has sent only a part when a watch would be over."""
    kind, make = (ConfigMap, config_map) if STREAMS_CACHED_KINDS else (PodTemplate, template)
    bulk = {"metadata": {"annotations": {"bulk": "x" * 250_000}}}
    for number in range(100):
        await client.create(make(f"x{number}", namespace).merge(bulk))
    clock, read_batch = asyncio.get_running_loop().time, WatchStream.read_batch

    async def read_slowly(stream):
        if clock() < proxy.requests[0].at + 3:
            await asyncio.sleep(0.2)
        return await read_batch(stream)

    monkeypatch.setattr(WatchStream, "read_batch", read_slowly)
    monkeypatch.setattr(reflector.Reflector, "_watch_seconds", lambda self: 1)
    async with synced(proxied, kind, namespace) as informer:
        assert (len(informer.store), len(proxy.requests)) == (100, 1)
        # The watch that it goes on as is renewed in the usual time.
        await eventually(lambda: asked(proxy, is_watch))
        await client.create(make("later", namespace))
        await agrees(informer, client)
    assert (len(asked(proxy, is_streaming_list)), asked(proxy, is_list)) == (1, [])


async def test_a_server_that_cannot_stream_is_asked_only_once(
    client, proxy, proxied, namespace, caplog
):
    if STREAMS_CACHED_KINDS:  # It gets the answer that a server on an old etcd gives.
        proxy.intercept(is_streaming_list, rewriting(lambda _: error_line(500, "InternalError")))
    await client.create(config_map("a", namespace))
    async with synced(proxied, ConfigMap, namespace) as informer:
        await eventually(lambda: asked(proxy, is_watch))
        async with missed(proxy):
            await client.create(config_map("b", namespace))
        await agrees(informer, client)
    assert (len(asked(proxy, is_streaming_list)), len(asked(proxy, is_list))) == (1, 2)
    assert not caplog.records


TOO_LARGE = {"causes": [{"reason": "ResourceVersionTooLarge"}]}


@pytest.mark.parametrize(
    "answer",
    [
        pytest.param(
            rewriting(lambda line: b"" if b"initial-events-end" in line else line),
            id="no closing bookmark",
        ),
        pytest.param(refuse(422, "Invalid"), id="refused"),
        pytest.param(refuse(504, "Timeout", details=TOO_LARGE), id="lagging"),
    ],
)
async def test_a_streaming_list_that_never_completes_gives_way_to_pages(
    client, proxy, proxied, namespace, answer
):
    await client.create(template("a", namespace))
    proxy.intercept(is_streaming_list, answer, times=None)
    async with synced(proxied, PodTemplate, namespace, watch_timeout=6) as informer:
        history = History(informer)
        await client.create(template("b", namespace))
        await agrees(informer, client, history)
    assert (len(asked(proxy, is_streaming_list)), len(asked(proxy, is_list))) == (1, 1)


async def test_a_relist_reuses_unchanged_objects_and_stays_under_twice_the_memory(
    client, proxy, proxied, namespace
):
    for number in range(200):
        await client.create(config_map(f"x{number}", namespace, text="x" * 40_000))
    tracemalloc.start()
    try:
        async with synced(proxied, ConfigMap, namespace, page_size=10) as informer:
            await watching(proxy)
            before = {obj.key: obj for obj in informer.store.list()}
            gc.collect()
            steady = tracemalloc.get_traced_memory()[0]
            tracemalloc.reset_peak()
            async with missed(proxy):
                changed = await client.replace(
                    before[f"{namespace}/x0"].replace(data={"text": "new"})
                )
            await asyncio.wait_for(informer.wait_for_version(changed.resource_version), 60)
            peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert 200 * 40_000 < steady < peak < 2 * steady
    assert [obj.name for obj in informer.store.list() if obj is not before[obj.key]] == ["x0"]


@pytest.mark.parametrize("streaming", [False, True])
async def test_the_collector_is_frozen_only_when_asked(client, namespace, streaming):
    before = gc.get_freeze_count()
    try:
        async with synced(client, PodTemplate, namespace, streaming=streaming):
            assert gc.get_freeze_count() <= before
        async with synced(client, PodTemplate, namespace, streaming=streaming, gc_freeze=True):
            assert gc.get_freeze_count() > before
    finally:
        gc.unfreeze()


async def test_a_heap_that_has_grown_is_frozen(client, monkeypatch):
    monkeypatch.setattr(freezing, "_MAX_OLD_OBJECTS", 20_000)
    try:
        async with SharedInformerFactory(client, gc_freeze=True):
            frozen, grown = gc.get_freeze_count(), [[] for _ in range(30_000)]
            gc.collect(1)
            await eventually(lambda: gc.get_freeze_count() > frozen + len(grown) / 2)
    finally:
        gc.unfreeze()


async def test_a_relist_freezes_only_for_many_new_objects(
    client, proxy, proxied, namespace, monkeypatch
):
    freezes = []
    monkeypatch.setattr(gc, "freeze", lambda: freezes.append(1))
    monkeypatch.setattr(freezing, "_STEPS_PER_FREEZE", 1)
    monkeypatch.setattr(freezing, "MIN_OBJECTS_TO_FREEZE", 2)
    async with synced(proxied, ConfigMap, namespace, gc_freeze=True) as informer:
        for names, expected in ("ab", True), ("c", False):
            async with missed(proxy):
                freezes.clear()
                for name in names:
                    made = await client.create(config_map(name, namespace))
            await eventually(lambda key=made.key: informer.store.get(key))
            assert len(freezes) > 1 if expected else not freezes


@pytest.mark.parametrize("streaming", [False, True])
@pytest.mark.parametrize("kind", [ConfigMap, PodTemplate])
async def test_an_informer_that_stops_is_freed_even_if_it_was_frozen(
    client, namespace, kind, streaming
):
    await client.create((config_map if kind is ConfigMap else template)("a", namespace))
    try:
        async with SharedInformerFactory(client, streaming=streaming, gc_freeze=True) as factory:
            frozen = gc.get_freeze_count()
            informer = factory.informer(kind, namespace=namespace)
            informer.add_handler(on_update=lambda old, new: None, resync=3600)
            await informer.wait_for_sync(30)
            assert gc.get_freeze_count() <= frozen
            gc.freeze()  # As another kind's large list would.
            parts = informer, informer._dispatcher, informer.reflector, *informer.store.list()
            references = list(map(weakref.ref, parts))
            factory.release(informer)
            del informer, parts
            await eventually(lambda: not any(reference() for reference in references))
    finally:
        gc.unfreeze()


async def test_an_item_that_cannot_be_read_is_left_out_alone(client, proxy, proxied, namespace):
    for name in "abc":
        await client.create(config_map(name, namespace))
    spoil = rewriting(lambda body: body.replace(b'"name":"b"', b'"name":["b"]'))
    proxy.intercept(lambda request: "/configmaps" in request.path, spoil, times=None)
    async with synced(proxied, ConfigMap, namespace) as informer:
        assert [obj.name for obj in informer.store.list()] == ["a", "c"]
    with pytest.raises(DecodeError, match=f"cannot read an object of {ConfigMap.resource_type}"):
        await proxied.list(ConfigMap, namespace=namespace)


async def test_a_transform_shapes_listed_and_watched_objects_once(
    client, proxy, proxied, namespace
):
    calls = []

    def drop_data(obj):
        calls.append(obj.name)
        return obj.replace(data=None)

    await client.create(config_map("listed", namespace, text="x"))
    async with synced(proxied, ConfigMap, namespace, transform=drop_data) as informer:
        await client.create(config_map("watched", namespace, text="x"))
        await agrees(informer, client)
        async with missed(proxy):
            await client.create(config_map("relisted", namespace, text="x"))
        await agrees(informer, client)
    assert calls == ["listed", "watched", "relisted"]
    assert [obj.data for obj in informer.store.list()] == [{}] * 3


@pytest.mark.parametrize(
    "transform",
    [lambda obj: 1 / 0, lambda obj: None, lambda obj: obj.merge({"metadata": {"name": "other"}})],
    ids=["raises", "returns nothing", "renames"],
)
async def test_a_failing_transform_stores_only_the_metadata(client, namespace, caplog, transform):
    def secret(name):
        notes = {"metadata": {"annotations": {"copy": "hunter2"}}}
        return config_map(name, namespace, {"a": "b"}, text="hunter2").merge(notes)

    listed = await client.create(secret("listed"))
    async with synced(client, ConfigMap, namespace, transform=transform) as informer:
        deleted = []
        informer.add_handler(on_delete=deleted.append)
        await client.create(secret("watched"))
        changed = await client.replace(listed.merge({"data": {"more": "hunter2"}}))
        async with asyncio.timeout(30):
            await informer.wait_for_version(changed.resource_version)
            await informer.catch_up()
            stored = await informer.wait_for(changed.key, bool)
    assert (len(informer.store.list(selector="a=b")), deleted) == (2, [])
    assert not any(b"hunter2" in each.to_json() for each in informer.store.list())
    assert stored.resource_version == changed.resource_version
    assert not hasattr(stored, "data")  # An empty map would be a wrong answer.
    with pytest.raises(TypeError, match="would erase"):
        await client.replace(stored)
    assert "the transform failed" in caplog.text

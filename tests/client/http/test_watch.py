import asyncio
import json
import socket
from contextlib import AsyncExitStack

import pytest
from aiohttp import web
from hypothesis import given
from hypothesis import strategies as st

from objects import config_map, pod
from pyinformer import Client
from pyinformer.api import DecodeError
from pyinformer.api.core.v1 import ConfigMap, Namespace
from pyinformer.api.wire import decoder_for
from pyinformer.client import Gone, RequestTimeout, TooManyRequests, TransportError
from pyinformer.client.http.watch import LineSplitter
from pyinformer.testing import refuse
from replies import rewriting, status_body

MIB = 1024 * 1024


def split(chunks):
    splitter = LineSplitter()
    return [bytes(line) for chunk in chunks for line in splitter.feed(chunk)]


def test_a_split_at_every_offset():
    texts = ["żółć", "日本語\u2028\n", "🙂\x85"]
    events = [{"type": "ADDED", "object": config_map("a", t=text).to_dict()} for text in texts]
    data = "".join(json.dumps(event, ensure_ascii=False) + "\n" for event in events).encode()
    for offset in range(len(data) + 1):
        decoded = map(decoder_for(ConfigMap).event, split([data[:offset], data[offset:]]))
        assert [obj.data["t"] for _, obj in decoded] == texts


@given(st.lists(st.text("a\n🙂").map(str.encode)))
def test_any_chunks_give_the_same_lines(chunks):
    assert split(chunks) == [line for line in b"".join(chunks).split(b"\n")[:-1] if line]


def test_an_event_may_have_64_mib_and_no_more():
    chunks = [b"x" * MIB] * 64
    assert [len(line) for line in split([*chunks, b"\nnext\n"])] == [64 * MIB, 4]
    for last in b"x", b"x\n":
        with pytest.raises(DecodeError, match="limit of 64 MiB"):
            split([*chunks, last])


async def test_events_arrive_in_order(client, namespace):
    await client.create(config_map("early", namespace, {"app": "web"}))
    version = (await client.list(ConfigMap, namespace=namespace)).resource_version
    options = {"namespace": namespace, "selector": "app=web", "resource_version": version}
    async with client.watch(ConfigMap, **options) as stream:
        await client.create(config_map("other", namespace))
        created = await client.create(config_map("a", namespace, {"app": "web"}))
        replaced = await client.replace(created.replace(data={"n": "1"}))
        await client.delete(ConfigMap, "a", namespace=namespace)
        added, modified, deleted = [await anext(stream) for _ in range(3)]
    assert (added, modified) == (("ADDED", created), ("MODIFIED", replaced))
    assert (deleted.type, deleted.object.uid) == ("DELETED", created.uid)


async def test_without_a_version_it_begins_with_what_exists(client, namespace):
    early = await client.create(config_map("early", namespace))
    await client.create(pod("unrelated", namespace))  # The cache of ConfigMaps now lags etcd.
    async with client.watch(ConfigMap, namespace=namespace) as stream:
        assert await anext(stream) == ("ADDED", early)
        late = await client.create(config_map("late", namespace))
        assert await anext(stream) == ("ADDED", late)


async def test_the_server_ends_a_watch_at_its_timeout(client, namespace):
    await client.create(config_map("a", namespace))
    async with client.watch(ConfigMap, namespace=namespace, timeout_seconds=3) as stream:
        assert [(event.type, event.object.name) async for event in stream] == [("ADDED", "a")]


async def test_an_event_of_several_mib(client, namespace):
    text = "<" * 900_000 + "🙂" * 20_000  # The server writes each "<" as six bytes.
    async with client.watch(ConfigMap, namespace=namespace) as stream:
        await client.create(config_map("a", namespace, text=text))
        event = await anext(stream)
    assert len(event.object.to_json()) > 5 * MIB
    assert event.object.data["text"] == text


async def test_an_endless_event_is_refused(proxy, proxied):
    async def endless(proxy, request):
        response = web.StreamResponse()
        await response.prepare(request._http)
        while True:
            await response.write(b" " * MIB)
            await asyncio.sleep(0)  # A write to a connection that was just cut may never yield.

    proxy.intercept(lambda request: request.is_watch, endless)
    async with proxied.watch(ConfigMap, resource_version="0") as stream:
        with pytest.raises(DecodeError, match="limit of 64 MiB"):
            await anext(stream)


async def test_150_open_watches_leave_room_for_a_patch(client, namespace):
    version = (await client.create(config_map("a", namespace))).resource_version
    async with AsyncExitStack() as stack:
        options = {"namespace": namespace, "resource_version": version}
        watches = [client.watch(ConfigMap, **options) for _ in range(150)]
        streams = await asyncio.gather(*map(stack.enter_async_context, watches))
        patched = await client.patch(ConfigMap, "a", {"data": {"n": "1"}}, namespace=namespace)
        assert [await anext(stream) for stream in streams] == [("MODIFIED", patched)] * 150


async def test_a_watch_has_no_total_timeout(client, namespace, monkeypatch):
    loop = asyncio.get_running_loop()
    clock = loop.time
    async with client.watch(ConfigMap, namespace=namespace, timeout_seconds=3600) as stream:
        event = asyncio.ensure_future(anext(stream))
        await asyncio.sleep(0)
        monkeypatch.setattr(loop, "time", lambda: clock() + 3000)
        await asyncio.sleep(0.01)
        created = await client.create(config_map("a", namespace))
        assert await event == ("ADDED", created)


async def test_a_silent_watch_counts_as_dead_after_75_seconds(namespace, proxied, monkeypatch):
    loop = asyncio.get_running_loop()
    clock = loop.time
    async with proxied.watch(ConfigMap, namespace=namespace) as stream:
        event, started = asyncio.ensure_future(anext(stream)), clock()
        monkeypatch.setattr(loop, "time", lambda: clock() + 61)
        await asyncio.sleep(0.01)
        assert not event.done()
        monkeypatch.setattr(loop, "time", lambda: clock() + 75)
        with pytest.raises(RequestTimeout):
            await event
        assert clock() - started < 30


@pytest.mark.skipif(not hasattr(socket, "TCP_USER_TIMEOUT"), reason="needs Linux's TCP options")
async def test_the_kernel_notices_a_dead_peer_in_45_seconds(plane):
    async with Client.connect(kubeconfig=plane.kubeconfig) as client, client.watch(Namespace):
        await client.get(Namespace, "default")
        pools = client.transport.connections
        [watch] = pools.watches._connections
        [pooled] = pools.requests._connections
        for protocol in watch, pooled:
            option = protocol.transport.get_extra_info("socket").getsockopt
            idle, interval, count, unacknowledged = (
                option(socket.IPPROTO_TCP, getattr(socket, f"TCP_{name}"))
                for name in ("KEEPIDLE", "KEEPINTVL", "KEEPCNT", "USER_TIMEOUT")
            )
            assert option(socket.SOL_SOCKET, socket.SO_KEEPALIVE)
            assert idle + interval * count == unacknowledged / 1000 == 45


ERROR = json.dumps({"type": "ERROR", "object": status_body(410, "Expired")}).encode() + b"\n"


@pytest.mark.parametrize(("tail", "error"), [(ERROR, Gone), (b"{oops\n", DecodeError)])
async def test_a_failure_follows_the_events_before_it(namespace, proxy, proxied, tail, error):
    proxy.intercept(lambda request: request.is_watch, rewriting(lambda line: line + tail + line))
    async with proxied.watch(ConfigMap, namespace=namespace) as stream:
        created = await proxied.create(config_map("a", namespace))
        assert await anext(stream) == ("ADDED", created)
        with pytest.raises(error):
            await anext(stream)


async def test_a_cut_is_not_a_clean_end(namespace, proxy, proxied):
    async with proxied.watch(ConfigMap, namespace=namespace) as stream:
        proxy.cut_watches()
        with pytest.raises(TransportError, match="connection lost"):
            await anext(stream)


async def test_nor_is_an_end_in_the_middle_of_an_event(proxy, proxied):
    async def half(proxy, request):
        return web.Response(body=b'{"type": "ADD')

    proxy.intercept(lambda request: request.is_watch, half)
    async with proxied.watch(ConfigMap, resource_version="0") as stream:
        with pytest.raises(TransportError, match="middle of an event"):
            await anext(stream)


async def test_a_refused_watch_leaves_the_waiting_to_its_caller(proxy, proxied):
    proxy.intercept(lambda request: request.is_watch, refuse(429, retry_after=7))
    with pytest.raises(TooManyRequests) as raised:
        await proxied.watch(ConfigMap, resource_version="0").__aenter__()
    assert raised.value.retry_after == 7

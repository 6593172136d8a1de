"""Watches that end, break or are refused."""

import asyncio
import json

import pytest
from aiohttp import web

from histories import History
from informing import (
    agrees,
    asked,
    error_line,
    event_line,
    is_streaming_list,
    is_watch,
    lists,
    missed,
    running,
    synced,
    warnings_in,
    watching,
)
from objects import config_map, pod
from pyinformer import SharedInformer, SharedInformerFactory
from pyinformer.api.core.v1 import ConfigMap, Pod, PodTemplate
from pyinformer.cache import SyncTimeout
from pyinformer.cache.retries import Retries
from pyinformer.testing import refuse
from releases import STREAMS_CACHED_KINDS, with_streaming_lists
from replies import rewriting
from waiting import eventually


@pytest.fixture(params=[False, True], ids=["pages", "streamed"])
def streaming(request):
    if request.param and not STREAMS_CACHED_KINDS:
        pytest.skip("this etcd is too old for streaming lists")
    return request.param


async def first_watch_ended(proxy):
    """A streaming list goes on as the first watch, so only the next one is a plain watch."""
    await eventually(lambda: asked(proxy, is_watch) or proxy.cut_watches())


@pytest.fixture
def delays(monkeypatch):
    """The waits that reflectors choose after their failures."""
    chosen, failed = [], Retries.failed

    def record(self, error):
        chosen.append(failed(self, error))
        return chosen[-1]

    monkeypatch.setattr(Retries, "failed", record)
    return chosen


async def test_by_default_a_watch_asks_to_end_after_45_to_60_seconds(proxy, proxied, namespace):
    async with SharedInformerFactory(proxied, streaming=False) as factory:
        for number in range(20):
            factory.informer(ConfigMap, namespace=namespace, selector=f"n={number}")
        await eventually(lambda: len(asked(proxy, is_watch)) >= 20)
    timeouts = {int(request.query["timeoutSeconds"]) for request in asked(proxy, is_watch)}
    assert len(timeouts) > 1
    assert timeouts <= set(range(45, 61))


async def test_a_silent_watch_is_noticed_and_resumed(client, proxy, proxied, namespace, streaming):
    options = {"watch_timeout": 2, "streaming": streaming}
    async with synced(proxied, ConfigMap, namespace, **options) as informer:
        history = History(informer)
        before = await client.create(config_map("before", namespace))
        await agrees(informer, client, history)
        await watching(proxy)
        proxy.pause_watches("configmaps")
        await client.create(config_map("meanwhile", namespace))
        count = len(asked(proxy, is_watch))
        await eventually(lambda: len(asked(proxy, is_watch)) > count + 1)
        resumed = asked(proxy, is_watch)[-1].query["resourceVersion"]
        assert resumed == informer.store.resource_version
        assert int(resumed) >= int(before.resource_version)
        assert informer.store.keys() == [before.key]
        proxy.resume_watches("configmaps")
        await agrees(informer, client, history)
    assert len(lists(proxy)) == 1


async def test_a_clean_end_reconnects_with_no_backoff(
    proxy, proxied, namespace, delays, caplog, streaming
):
    async with synced(proxied, ConfigMap, namespace, watch_timeout=1, streaming=streaming):
        await eventually(lambda: len(asked(proxy, is_watch)) >= 3)
    assert (any(delays), warnings_in(caplog), len(lists(proxy))) == (False, [], 1)


async def test_a_server_that_ends_each_watch_at_once_gets_backoff(proxy, proxied, namespace):
    async def end(proxy, request):
        return web.Response(content_type="application/json")

    proxy.intercept(is_watch, end, times=None)
    async with synced(proxied, ConfigMap, namespace) as informer:
        await first_watch_ended(proxy)
        await eventually(lambda: len(asked(proxy, is_watch)) >= 3)
        await eventually(lambda: "ends each watch at once" in (informer.problem or ""))
    second, third = asked(proxy, is_watch)[1:3]
    assert third.at - second.at >= 0.75


async def test_a_body_cut_inside_an_event_loses_nothing(
    client, proxy, proxied, namespace, delays, streaming
):
    halves = []

    def halve(line):
        if b'"name":"a"' not in line:
            return line
        halves.append(line[: len(line) // 2])
        return halves[-1]

    proxy.intercept(lambda request: request.is_watch, rewriting(halve))
    async with synced(proxied, ConfigMap, namespace, streaming=streaming) as informer:
        history = History(informer)
        await client.create(config_map("a", namespace))
        await eventually(lambda: halves)
        proxy.cut_watches()
        await agrees(informer, client, history)
    assert (history.heard, delays, len(lists(proxy))) == ([("add", "a")], [0], 1)


TOO_LARGE = {"causes": [{"reason": "ResourceVersionTooLarge"}], "retryAfterSeconds": 1}


@pytest.mark.parametrize(
    "answer",
    [
        pytest.param(refuse(410, "Expired"), id="HTTP 410"),
        pytest.param(rewriting(lambda line: error_line(410, "Expired")), id="ERROR event"),
        pytest.param(refuse(504, "Timeout", details=TOO_LARGE), id="too large"),
        pytest.param(rewriting(lambda line: b"{nonsense\n"), id="unreadable event"),
    ],
)
async def test_a_watch_that_cannot_resume_costs_a_consistent_list(
    client, proxy, proxied, namespace, answer, streaming
):
    for name in "kept", "changed", "gone", "reborn":
        await client.create(config_map(name, namespace))
    async with synced(proxied, ConfigMap, namespace, streaming=streaming) as informer:
        history = History(informer)
        async with missed(proxy, then=answer):
            history.heard.clear()
            await client.patch(ConfigMap, "changed", {"data": {"a": "b"}}, namespace=namespace)
            for name in "gone", "reborn":
                await client.delete(ConfigMap, name, namespace=namespace)
            await client.create(config_map("reborn", namespace))
        await agrees(informer, client, history)
    assert sorted(history.heard) == [
        ("add", "reborn"),
        ("delete", "gone"),
        ("delete", "reborn"),
        ("update", "changed"),
    ]
    assert [r.query.get("resourceVersion") for r in lists(proxy)] == [None, None]


@pytest.mark.parametrize(("code", "wait"), [(403, None), (429, 2), (503, 2)])
async def test_a_refused_watch_backs_off_and_shows(client, proxy, proxied, namespace, code, wait):
    proxy.intercept(is_watch, refuse(code, retry_after=wait))
    await client.create(config_map("before", namespace))
    async with SharedInformerFactory(proxied, streaming=False) as factory:
        informer = factory.informer(ConfigMap, namespace=namespace)
        problem = f"{ConfigMap.resource_type} in {namespace}: injected {code}"
        async with asyncio.timeout(30):
            while factory.problems() != [problem]:
                await asyncio.sleep(0)
        await client.create(config_map("a", namespace))
        await agrees(informer, client)
        assert factory.problems() == []
    first, second = asked(proxy, is_watch)
    assert second.at - first.at >= (wait or 0.4) - 0.01
    assert len(lists(proxy)) == 1


@with_streaming_lists
@pytest.mark.parametrize(("code", "wait"), [(403, None), (429, 1), (503, 1)])
async def test_a_streaming_list_that_meets_a_passing_refusal_is_tried_again(
    client, proxy, proxied, namespace, code, wait
):
    proxy.intercept(is_streaming_list, refuse(code, retry_after=wait))
    async with synced(proxied, PodTemplate, namespace) as informer:
        assert informer.problem is None
    first, second = proxy.requests
    assert is_streaming_list(second)
    assert second.at - first.at >= (wait or 0.4) - 0.01


@pytest.mark.parametrize("code", [403, 429, 503])
async def test_a_sync_timeout_names_the_refusal(proxy, proxied, namespace, caplog, code):
    allow = proxy.intercept(lambda r: r.path.endswith("/configmaps"), refuse(code), times=None)
    async with SharedInformerFactory(proxied) as factory:
        factory.informer(ConfigMap, namespace=namespace)
        await factory.informer(Pod, namespace=namespace).wait_for_sync(30)
        await eventually(lambda: warnings_in(caplog))
        with pytest.raises(SyncTimeout) as raised:
            await factory.wait_for_sync(0.1)
        assert str(raised.value) == (
            f"not synced after 0.1 s: {ConfigMap.resource_type} in {namespace}: injected {code}"
        )
        allow()
        await factory.wait_for_sync(30)
    assert len(warnings_in(caplog)) == 1


async def test_a_skeleton_bookmark_moves_only_the_version(
    client, proxy, proxied, namespace, streaming
):
    def as_bookmark(line):
        if b"initial-events-end" in line:
            return line
        version = json.loads(line)["object"]["metadata"]["resourceVersion"]
        skeleton = {"metadata": {"resourceVersion": version}, "spec": {"containers": None}}
        return event_line("BOOKMARK", {"kind": "Pod", "apiVersion": "v1", **skeleton})

    proxy.intercept(lambda request: request.is_watch, rewriting(as_bookmark))
    transformed = []
    informer = SharedInformer(
        proxied, Pod, namespace=namespace, transform=transformed.append, streaming=streaming
    )
    async with running(informer):
        history = History(informer)
        await informer.wait_for_sync(30)
        await watching(proxy)
        created = await client.create(pod("a", namespace))
        await asyncio.wait_for(informer.wait_for_version(created.resource_version), 30)
        proxy.cut_watches()
        await eventually(lambda: len(asked(proxy, lambda request: request.is_watch)) == 2)
    assert asked(proxy, is_watch)[-1].query["resourceVersion"] == informer.store.resource_version
    assert (len(informer.store), history.heard, transformed) == (0, [], [])


async def test_an_event_of_several_mebibytes_arrives_whole(client, namespace):
    text = "<é" * 330_000  # The server sends each "<" as six bytes.
    async with synced(client, ConfigMap, namespace) as informer:
        created = await client.create(config_map("big", namespace, text=text + "<" * 50_000))
        seen = await asyncio.wait_for(informer.wait_for(created.key, bool), 30)
    assert len(seen.to_json()) > 2.5 * 2**20
    assert seen.data == created.data

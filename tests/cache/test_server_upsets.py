"""Compaction and restarts, on a control plane that no other module uses."""

import asyncio
import json

import pytest

from etcd import compact, run_etcdctl
from histories import History
from informing import agrees, asked, is_list, missed, synced, template
from objects import config_map
from planes import running_plane
from pyinformer.api.core.v1 import ConfigMap, PodTemplate
from waiting import eventually


@pytest.fixture(scope="module")
def plane():
    arguments = ["--watch-cache-sizes=podtemplates#0"]
    with running_plane(*arguments) as plane:
        yield plane


@pytest.mark.parametrize("streaming", [True, False])
async def test_a_compacted_version_costs_a_relist(
    plane, client, proxy, proxied, namespace, streaming
):
    lines = []

    async def forward(proxy, request):
        return await proxy.forward(request, lambda line: lines.append(json.loads(line)) or line)

    await client.create(template("gone", namespace))
    async with synced(proxied, PodTemplate, namespace, streaming=streaming) as informer:
        history = History(informer)
        async with missed(proxy, then=forward):
            await client.delete(PodTemplate, "gone", namespace=namespace)
            await client.create(template("a", namespace))
            await compact(plane, (await client.create(template("b", namespace))).resource_version)
        await agrees(informer, client, history)
    assert [(line["type"], line["object"]["code"]) for line in lines] == [("ERROR", 410)]
    assert history.heard == [("add", "gone"), ("add", "a"), ("add", "b"), ("delete", "gone")]


async def test_a_continue_token_that_expires_restarts_the_list(
    plane, client, proxy, proxied, namespace
):
    statuses = []

    async def expire(proxy, request):
        await client.delete(PodTemplate, "a", namespace=namespace)
        await compact(plane, (await client.create(template("d", namespace))).resource_version)
        response = await proxy.forward(request)
        statuses.append(response.status)
        return response

    for name in "abc":
        await client.create(template(name, namespace))
    async with synced(proxied, PodTemplate, namespace, streaming=False, page_size=1) as informer:
        history = History(informer)
        async with missed(proxy):
            proxy.intercept(lambda request: "continue" in request.query, expire)
        await eventually(lambda: statuses)
        await agrees(informer, client, history)
    assert (statuses, len(asked(proxy, is_list))) == ([410], 3)
    assert history.heard[3:] == [("add", "d"), ("delete", "a")]


async def test_an_informer_gets_past_a_corrupt_object_that_was_deleted(
    plane, client, namespace, monkeypatch
):
    """The server ends each watch that reaches a change of an object that it cannot decode."""
    monkeypatch.setattr("pyinformer.cache.retries._LONGEST_BACKOFF", 0.1)
    async with synced(client, PodTemplate, namespace) as informer:
        key = f"/registry/podtemplates/{namespace}/corrupt"
        await run_etcdctl(plane, "put", key, "no object")
        await eventually(lambda: informer.problem)
        await run_etcdctl(plane, "del", key)
        await client.create(template("a", namespace))
        await agrees(informer, client)
        await eventually(lambda: informer.problem is None)


async def test_an_informer_rides_out_a_restart_of_the_api_server(
    plane, client, namespace, monkeypatch
):
    monkeypatch.setattr("pyinformer.cache.retries._LONGEST_BACKOFF", 0.5)
    for name in "kept", "gone":
        await client.create(config_map(name, namespace))
    async with synced(client, ConfigMap, namespace) as informer:
        history = History(informer)
        restart = asyncio.create_task(plane.restart_api_server())
        await eventually(lambda: informer.problem)
        assert len(informer.store) == 2
        await restart
        await client.delete(ConfigMap, "gone", namespace=namespace)
        await client.create(config_map("new", namespace))
        await agrees(informer, client, history)
        await eventually(lambda: informer.problem is None)
    assert sorted(history.heard[2:]) == [("add", "new"), ("delete", "gone")]

"""A manager that follows several namespaces, by a list or by their labels."""

import asyncio

import pytest

from objects import config_map
from pyinformer import Manager
from pyinformer.api import with_owner
from pyinformer.api.core.v1 import ConfigMap, Namespace, Secret
from pyinformer.api.meta.v1 import ObjectMeta
from pyinformer.runtime import CacheFilter
from waiting import consistently, eventually


@pytest.fixture
async def spaces(client, namespace):
    names = [f"{namespace}-{letter}" for letter in "abc"]
    for name in names:
        await client.create(Namespace(metadata=ObjectMeta(name=name)))
        await client.create(config_map("c", name))
    return names


def making_secrets(manager, runs):
    """Each ConfigMap gets one Secret with a generated name, so a stale cache makes a duplicate."""

    @manager.controller(ConfigMap, owns=[Secret], reads=[Namespace])
    async def reconcile(config, ctx):
        assert config.namespace in ctx.caches[Namespace]
        if not ctx.caches.owned(Secret, config):
            await ctx.client.create(secret_of(config))
        runs.append(config.namespace)


def secret_of(config):
    return with_owner(Secret(metadata=ObjectMeta(generate_name="s-")), config)


async def counts(client, spaces):
    return [len(await client.list(Secret, namespace=name)) for name in spaces]


async def test_a_list_is_followed_with_no_request_beyond_it(client, proxy, proxied, spaces):
    manager, runs = Manager("test", namespaces=spaces[:2]), []
    making_secrets(manager, runs)
    async with manager.running(proxied):
        await manager.wait_for_sync(30)
        proxy.pause_watches("secrets")
        await client.create(config_map("d", spaces[1]))
        await eventually(lambda: runs.count(spaces[1]) >= 2)
        await client.patch(ConfigMap, "d", {"data": {"a": "b"}}, namespace=spaces[1])
        await consistently(lambda: len(manager.caches[ConfigMap]) == 3)
        proxy.resume_watches("secrets")
        await eventually(lambda: len(manager.caches[Secret]) == 3)
        store = manager.caches[ConfigMap]
        assert sorted(store.keys()) == [f"{spaces[0]}/c", f"{spaces[1]}/c", f"{spaces[1]}/d"]
        assert (len(store.list(namespace=spaces[1])), store.list(namespace=spaces[2])) == (2, [])
        assert (f"{spaces[0]}/c" in store, store.get(f"{spaces[2]}/c")) == (True, None)
        assert (len(manager.caches[Namespace].list()) > 3, manager.problems()) == (True, [])
    assert await counts(client, spaces) == [1, 2, 0]
    paths = {r.path for r in proxy.requests if r.path.endswith(("/secrets", "/configmaps"))}
    assert {path.split("/")[-2] for path in paths} == set(spaces[:2])


async def test_namespaces_join_and_leave_by_their_labels(client, proxy, proxied, spaces, namespace):
    async def label(name, value):
        await client.patch(Namespace, name, {"metadata": {"labels": {"team": value}}})

    def lists_secrets(request):
        return request.method == "GET" and request.path.endswith(f"{spaces[1]}/secrets")

    async def wait_until_allowed(proxy, request):
        await may_list.wait()
        return await proxy.forward(request)

    manager, runs, may_list = (
        Manager("test", namespace_selector=f"team={namespace}"),
        [],
        asyncio.Event(),
    )
    making_secrets(manager, runs)
    await label(spaces[0], namespace)
    await client.create(secret_of(await client.get(ConfigMap, "c", namespace=spaces[1])))
    proxy.intercept(lists_secrets, wait_until_allowed, times=None)
    async with manager.running(proxied):
        await eventually(lambda: spaces[0] in runs)
        await label(spaces[1], namespace)
        await eventually(lambda: f"{spaces[1]}/c" in manager.caches[ConfigMap])
        await consistently(lambda: spaces[1] not in runs and not manager.problems())
        may_list.set()
        await eventually(lambda: spaces[1] in runs)

        await label(spaces[0], None)
        await eventually(lambda: manager.caches[ConfigMap].keys() == [f"{spaces[1]}/c"])
        await eventually(lambda: not [w for w in proxy._watches if spaces[0] in w.path])
        assert "gone" in str(await manager.explain("configmap", "c", namespace=spaces[0]))
    assert await counts(client, spaces) == [1, 1, 0]


async def test_a_custom_kind_and_a_task_and_a_filter(
    client, kind, create_widget, namespace, spaces
):
    own = CacheFilter(ConfigMap, namespace=spaces[2])
    manager, seen = Manager("test", namespaces=[namespace, spaces[0]], caches=[own]), []

    @manager.task(reads=[ConfigMap])
    async def follow(ctx):
        with ctx.informer(kind) as widgets:
            await widgets.wait_for(f"{namespace}/w", bool)
            await widgets.catch_up()
            async with widgets.events() as changes:
                seen.extend([(await anext(changes)).object.key, *ctx.caches[ConfigMap].keys()])

    await create_widget()
    async with manager.running(client):
        assert await eventually(lambda: seen) == [f"{namespace}/w", f"{spaces[2]}/c"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"namespaces": []}, "not empty"),
        ({"namespaces": "shop"}, "is a list"),
        ({"namespaces": ["a,b"]}, "not the name of a namespace"),
        ({"namespace": ["a", "b"]}, "pass namespaces="),
        ({"namespace": "a", "namespace_selector": "team=x"}, "only one of"),
        ({"namespace_selector": "a b c"}, "a b c"),
    ],
)
def test_mistakes_are_named_at_once(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        Manager("test", **options)


async def test_a_managers_caches_refuse_to_answer_before_they_have_synced(
    client, absent_kind, namespace
):
    manager = Manager("test", namespace=namespace, reads=[ConfigMap, absent_kind])
    await client.create(config_map("c", namespace))
    with pytest.raises(RuntimeError, match="only while it runs"):
        _ = manager.caches
    async with manager.running(client):
        store = await eventually(lambda: manager.caches[ConfigMap], ignoring=(RuntimeError,))
        assert store.keys() == [f"{namespace}/c"]
        with pytest.raises(RuntimeError, match="has not synced"):
            manager.caches[absent_kind]
        with pytest.raises(LookupError, match=r"add reads=\[Secret\]"):
            manager.caches[Secret]

"""Sets of children, optional kinds, and objects that an owner names."""

import pytest

from objects import config_map, fresh_group, install_crd
from pyinformer import Manager, Owned, Referenced, RetryAfter
from pyinformer.api import Unstructured, content_hash, with_owner
from pyinformer.api.apiextensions.v1 import CustomResourceDefinition
from pyinformer.api.core.v1 import ConfigMap, Namespace, Secret
from pyinformer.api.meta.v1 import ObjectMeta
from pyinformer.runtime.cluster import membership
from waiting import consistently, eventually


@pytest.fixture
def names_are(client, namespace):
    async def names_are(expected, kind=ConfigMap):
        async def check():
            assert {each.name for each in await client.list(kind, namespace=namespace)} == expected

        await eventually(check)

    return names_are


async def test_apply_all_prunes_only_what_it_applied_even_after_a_restart(
    client, proxy, proxied, kind, create_widget, namespace, names_are
):
    def manager_of(names, runs):
        manager = Manager("test", namespace=namespace)

        @manager.controller(kind, owns=[ConfigMap])
        async def reconcile(widget, ctx):
            if "once" in names:
                await ctx.create_if_absent(config_map("once", namespace), owner=widget)
            listed = [config_map(name, namespace) for name in names if len(name) == 1]
            await ctx.apply_all([*listed, None], owner=widget)
            await ctx.apply(config_map("later", namespace), owner=widget)
            runs.append(widget.name)

        return manager

    widget = await create_widget()
    await client.apply(with_owner(config_map("theirs", namespace), widget), field_manager="other")
    await client.apply(config_map("unowned", namespace), field_manager="test/widget")
    kept = {"once", "later", "theirs", "unowned", "a"}
    async with manager_of(["a", "b", "once"], []).running(client):
        await names_are({*kept, "b"})
    later = await client.get(ConfigMap, "later", namespace=namespace)
    async with (manager := manager_of(["a"], runs := [])).running(proxied):
        await names_are(kept)
        await eventually(lambda: len(runs) >= 2)
        await consistently(lambda: len(runs) < 5, 0.3)
        before, count = len(proxy.requests), len(runs)
        manager.enqueue("widget", widget.key)
        await eventually(lambda: len(runs) > count)
        await consistently(lambda: len(proxy.requests) == before, 0.2)
    assert (await client.get(ConfigMap, "later", namespace=namespace)).uid == later.uid


async def test_a_failure_prunes_nothing_but_a_wait_does(
    client, kind, create_widget, namespace, names_are
):
    manager, errors = Manager("test", namespace=namespace), [ValueError("no")]

    @manager.controller(kind, owns=[ConfigMap])
    async def reconcile(widget, ctx):
        await ctx.apply_all([config_map("new", namespace)], owner=widget)
        raise errors[-1]

    old = with_owner(config_map("old", namespace), widget := await create_widget())
    await client.apply(old, field_manager="test/widget")
    async with manager.running(client):
        await eventually(lambda: manager.explain("widget", "w"))
        await names_are({"old", "new"})
        errors.append(RetryAfter(600))
        manager.enqueue("widget", widget.key)
        await names_are({"new"})


async def test_apply_all_refuses_what_it_cannot_keep_track_of(
    client, kind, create_widget, namespace
):
    manager, errors = Manager("test", namespace=namespace), []
    await client.create(mine := config_map("mine", namespace))
    twice, secret = config_map("twice", namespace), Secret(metadata=ObjectMeta(name="s"))

    @manager.controller(kind, owns=[ConfigMap])
    async def reconcile(widget, ctx):
        for children in [twice, twice], [twice, secret], [mine]:
            with pytest.raises((ValueError, LookupError)) as raised:
                await ctx.apply_all(children, owner=widget)
            errors.append(str(raised.value))

    await create_widget()
    async with manager.running(client):
        await eventually(lambda: len(errors) == 3)
    assert ["twice" in errors[0], "owns=" in errors[1], "not adopt" in errors[2]] == [True] * 3
    assert [each.name for each in await client.list(ConfigMap, namespace=namespace)] == ["mine"]


async def test_an_optional_kind_may_come_and_go(
    client, kind, create_widget, namespace, names_are, monkeypatch, caplog
):
    monkeypatch.setattr(membership, "_DISCOVERY_SECONDS", 0.2)
    group, manager, served = fresh_group(), Manager("test", namespace=namespace), []
    gadget = Unstructured.of(f"{group}/v1", "Gadget")

    @manager.controller(kind, owns=[ConfigMap, Owned(gadget, optional=True)])
    async def reconcile(widget, ctx):
        served.append(ctx.caches.is_served(gadget))
        await ctx.apply_all(
            [gadget(metadata={"name": "g"}), config_map("c", namespace)], owner=widget
        )

    await create_widget()
    async with manager.running(client):
        await manager.wait_for_sync(30)
        await names_are({"c"})
        assert (set(served), manager.problems(), caplog.text) == ({False}, [], "")
        for _ in range(2):
            crd = await install_crd(client, group, "Gadget", "gadgets")
            await names_are({"g"}, gadget)
            await client.delete(gadget, "g", namespace=namespace)
            await names_are({"g"}, gadget)
            await client.delete(CustomResourceDefinition, crd.name)
            await eventually(lambda: not served[-1])
            assert (len(manager.caches[gadget]), manager.problems()) == (0, [])


async def test_a_change_of_what_an_object_names_reconciles_it(
    client, kind, create_widget, namespace
):
    manager, hashes = Manager("test"), {}
    watches = [
        Referenced(ConfigMap, lambda widget: widget.spec.colour),
        Referenced(Namespace, lambda widget: [None, widget.namespace]),
    ]

    @manager.controller(kind, watches=watches)
    async def reconcile(widget, ctx):
        config = ctx.caches[ConfigMap].get(f"{namespace}/{widget.spec.colour}")
        hashes.setdefault(widget.name, []).append(content_hash(config))

    await create_widget("a", colour="red")
    await create_widget("b", colour="blue")
    async with manager.running(client):
        await eventually(lambda: len(hashes) == 2)
        red = await client.create(config_map("red", namespace))
        await eventually(lambda: hashes["a"][-1] == content_hash(red))
        await client.delete(ConfigMap, "red", namespace=namespace)
        await eventually(lambda: len(hashes["a"]) == 3)
        assert hashes["b"] == [hashes["a"][-1]]
        await client.patch(Namespace, namespace, {"metadata": {"labels": {"a": "b"}}})
        await eventually(lambda: len(hashes["b"]) == 2)


def test_a_content_hash_follows_the_contents_alone():
    config = ConfigMap(metadata=ObjectMeta(name="a"), data={"a": "1", "b": "2"})
    alike = ConfigMap(
        metadata=ObjectMeta(labels={"x": "y"}), data={"b": "2", "a": "1"}, binary_data={}
    )
    # Pods would restart if this ever changed.
    assert content_hash(config) == content_hash(alike) == "31943294c6b61266"
    others = [
        (config.replace(data={"a": "12"}),),
        (config, None),
        (None, config),
        (ConfigMap(),),
        (None,),
        (),
    ]
    assert len({content_hash(config), *(content_hash(*each) for each in others)}) == 7

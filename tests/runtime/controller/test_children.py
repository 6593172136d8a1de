"""Sets of children, optional kinds, and objects that an owner names."""

import asyncio
from contextlib import suppress

import pytest

from objects import config_map, fresh_group, install_crd
from pyinformer import Finalizer, Manager, Owned, PermanentError, Referenced, RetryAfter
from pyinformer.api import Unstructured, content_hash, with_owner
from pyinformer.api.apiextensions.v1 import CustomResourceDefinition
from pyinformer.api.core.v1 import ConfigMap, Namespace, Secret
from pyinformer.api.meta.v1 import ObjectMeta
from pyinformer.client import Invalid
from pyinformer.runtime.cluster import membership
from pyinformer.runtime.controller.children.field_managers import FieldManagers
from waiting import consistently, eventually

pytestmark = pytest.mark.usefixtures("mode")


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
        await consistently(lambda: len(runs) < 5)
        proxy.requests.clear()
        for _ in range(2):  # The second reconcile starts once the first has pruned.
            count = len(runs)
            manager.enqueue("widget", widget.key)
            await eventually(lambda count=count: len(runs) > count)
        assert [r.path for r in proxy.requests if f"{namespace}/configmaps/" in r.path] == []
    assert (await client.get(ConfigMap, "later", namespace=namespace)).uid == later.uid


@pytest.fixture
async def step(client, kind, create_widget, namespace):
    """`await step(work)` runs `work(widget, ctx)` as one reconcile, and gives its error if any."""
    manager, works = Manager("test", namespace=namespace), asyncio.Queue()

    async def run(widget, ctx):
        if works.empty():
            return ctx.requeue_after(600)  # As a clean-up, this keeps the finalizer on.
        work, outcome = works.get_nowait()
        try:
            await work(widget, ctx)
        except Exception as error:
            outcome.append(error)
            raise
        return outcome.append(None)

    async def step(work):
        works.put_nowait((work, outcome := []))
        works.put_nowait((lambda widget, ctx: idle(ctx), after := []))
        for wanted in outcome, after:  # The second reconcile starts once the first has pruned.
            manager.enqueue("widget", f"{namespace}/w")
            await eventually(lambda wanted=wanted: wanted)
        return outcome[0]

    async def idle(ctx):
        ctx.requeue_after(600)

    finalizer = Finalizer("example.com/held", run)
    manager.controller(kind, owns=[ConfigMap], finalizer=finalizer)(run)
    await create_widget()
    async with manager.running(client):
        await manager.wait_for_sync(30)
        yield step


def maps(*names):
    return [config_map(name, None) for name in names]


@pytest.mark.parametrize("error", [ValueError("no"), RetryAfter(600), PermanentError("no")])
async def test_nothing_is_pruned_after_a_raise(step, names_are, error):
    async def failing(widget, ctx):
        await ctx.apply_all(maps("new"), owner=widget)
        raise error

    await step(lambda widget, ctx: ctx.apply_all(maps("old"), owner=widget))
    assert await step(failing) is error
    await names_are({"old", "new"})
    await step(lambda widget, ctx: ctx.apply_all(maps("new"), owner=widget))
    await names_are({"new"})


async def test_a_set_prunes_only_its_own(step, names_are):
    async def everything(widget, ctx):
        await ctx.apply_all(maps("config", "spare"), owner=widget)
        await ctx.apply_all(maps("backup"), owner=widget, name="backups")
        await ctx.apply(config_map("claim", None), owner=widget)

    await step(everything)
    await step(lambda widget, ctx: ctx.apply_all(maps("config"), owner=widget))
    await names_are({"config", "backup", "claim"})
    await step(lambda widget, ctx: ctx.apply_all([], owner=widget, name="backups"))
    await names_are({"config", "claim"})


async def test_a_child_that_moves_between_sets_stays_the_same_object(client, namespace, step):
    async def moved(widget, ctx):
        await ctx.apply_all([], owner=widget)
        await ctx.apply_all([config_map("c", None, kept="1")], owner=widget, name="other")

    async def stored():
        return await client.get(ConfigMap, "c", namespace=namespace)

    await step(lambda w, ctx: ctx.apply_all([config_map("c", None, kept="1", old="2")], owner=w))
    first = await stored()
    await step(moved)
    assert (await stored()).data == {"kept": "1"}
    await step(lambda w, ctx: ctx.apply(config_map("c", None), owner=w))
    await step(lambda w, ctx: ctx.apply_all([], owner=w, name="other"))
    assert ((await stored()).uid, (await stored()).data) == (first.uid, {})


async def test_a_child_that_is_asked_for_twice_is_written_once(client, namespace, step):
    async def both(widget, ctx):
        await ctx.apply(config_map("c", None), owner=widget)
        await ctx.apply_all(maps("c"), owner=widget)

    await step(both)
    first = await client.get(ConfigMap, "c", namespace=namespace)
    await step(both)
    assert await client.get(ConfigMap, "c", namespace=namespace) == first


async def test_a_second_call_for_one_set_is_refused(step, names_are):
    async def twice(widget, ctx):
        await ctx.apply_all(maps("a"), owner=widget)
        await ctx.apply_all(maps("b"), owner=widget)

    assert "give each call a name=" in str(await step(twice))
    await names_are({"a"})


async def test_a_clean_up_prunes_nothing(client, kind, namespace, step, names_are):
    async def last_backup(widget, ctx):
        ctx.requeue_after(600)
        if widget.metadata.deletion_timestamp:
            await ctx.apply_all(maps("job"), owner=widget)

    await step(lambda widget, ctx: ctx.apply_all(maps("claim"), owner=widget))
    await client.delete(kind, "w", namespace=namespace)
    while len(await client.list(ConfigMap, namespace=namespace)) < 2:
        assert await step(last_backup) is None
    await names_are({"claim", "job"})


@pytest.mark.parametrize("is_caught", [False, True])
async def test_after_a_refused_child_the_rest_is_applied_and_nothing_pruned(
    step, names_are, is_caught
):
    async def work(widget, ctx):
        with suppress(*[Invalid] * is_caught):
            await ctx.apply_all(maps("NOT VALID", "later", "NOR THIS"), owner=widget)

    await step(lambda widget, ctx: ctx.apply_all(maps("old"), owner=widget))
    error = await step(work)
    assert is_caught or ("NOT VALID" in str(error) and "NOR THIS" in error.__notes__[0])
    await names_are({"old", "later"})


async def test_a_set_is_not_pruned_by_a_spec_that_has_changed_since(
    client, kind, namespace, step, names_are
):
    async def outdated(widget, ctx):
        await ctx.apply_all([], owner=widget)
        await client.patch(kind, "w", {"spec": {"colour": "blue"}}, namespace=namespace)

    await step(lambda widget, ctx: ctx.apply_all(maps("claim"), owner=widget))
    await step(outdated)
    await names_are({"claim"})


def test_field_managers_fit_and_differ():
    longest = FieldManagers("m" * 63, "c" * 63)
    names = {longest.of_set("s" * 62 + last) for last in "ab"}
    assert [len(name) for name in names] == [128, 128]
    assert all(longest.is_controllers(name) and name.startswith("m" * 63 + "/") for name in names)
    # Stored objects hold these.
    assert FieldManagers("shop", "web").of_set("children") == "shop/web/children"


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
        manager.ctx = ctx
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
            cached = manager.ctx.caches[gadget].list(namespace=namespace)
            assert (cached, manager.problems()) == ([], [])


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

"""Which objects `when` and a filtered cache leave alone, and what that means for a finalizer."""

import pytest

from objects import config_map
from pyinformer import Finalizer, Manager, Referenced
from pyinformer.api.core.v1 import ConfigMap, Event, Namespace
from pyinformer.runtime import CacheFilter, generation_changed, labels_match
from waiting import eventually

pytestmark = pytest.mark.usefixtures("mode")

OURS = "example.com/ours"


@pytest.fixture
def edit(client, kind, namespace):
    return lambda name, **metadata: client.patch(
        kind, name, {"metadata": metadata}, namespace=namespace
    )


@pytest.fixture
def finalizers_become(client, kind, namespace):
    async def become(name, *expected):
        async def check():
            found = await client.get(kind, name, namespace=namespace)
            assert found.metadata.finalizers == expected

        await eventually(check)

    return become


async def nothing(widget, ctx): ...


@pytest.mark.parametrize(
    "when",
    [labels_match("mine"), lambda old, new: "mine" in (new or old).metadata.labels],
    ids=["ready-made", "by hand"],
)
async def test_no_trigger_reaches_an_object_that_is_not_selected(
    client, kind, create_widget, namespace, edit, finalizers_become, when
):
    manager, seen = Manager("test", resync=0.1), []
    watches = [Referenced(ConfigMap, lambda widget: "settings")]

    @manager.controller(
        kind, when=when, watches=watches, finalizer=Finalizer(OURS, nothing), workers=1, every=0.05
    )
    async def reconcile(widget, ctx):
        seen.append(widget.name)

    async def several_rounds():
        count = seen.count("mine")
        await eventually(lambda: seen.count("mine") > count + 5)

    for name in "mine", "theirs", "former":
        await create_widget(name)
        await edit(name, labels={"mine": None if name == "theirs" else ""})
    async with manager.running(client):
        await finalizers_become("former", OURS)
        await client.create(config_map("settings", namespace))
        manager.enqueue("widget", f"{namespace}/theirs")
        await edit("former", labels=None)
        await edit("mine", annotations={"barrier": ""})
        await several_rounds()
        await several_rounds()
        seen.clear()
        await several_rounds()
        assert set(seen) == {"mine"}
        await finalizers_become("theirs")
        await client.delete(kind, "former", namespace=namespace)

        async def is_cleaned_up():
            return len(await client.list(kind)) == 2

        await eventually(is_cleaned_up)


async def test_an_object_is_reconciled_as_it_leaves_until_that_succeeds(
    client, kind, create_widget, edit
):
    manager, seen = Manager("test"), []

    @manager.controller(kind, when=labels_match("mine"))
    async def reconcile(widget, ctx):
        seen.append("mine" in widget.metadata.labels)
        if seen.count(False) == 1:
            raise ValueError("once")

    await create_widget()
    await edit("w", labels={"mine": ""})
    async with manager.running(client):
        await eventually(lambda: seen)
        await edit("w", labels=None)
        await eventually(lambda: seen.count(False) == 2)


@pytest.mark.parametrize(
    "when", [lambda old, new: False, lambda old, new: old and new and old.spec != new.spec]
)
async def test_a_predicate_about_changes_alone_hides_no_object(
    client, kind, create_widget, namespace, when
):
    manager, seen = Manager("test"), []

    @manager.controller(kind, when=when, watches=[Referenced(ConfigMap, lambda widget: "settings")])
    async def reconcile(widget, ctx):
        seen.append(widget.name)

    await create_widget()
    async with manager.running(client):
        await manager.wait_for_sync(30)
        await client.create(config_map("settings", namespace))
        await eventually(lambda: seen)


async def test_an_object_that_needs_its_finalizer_has_it_whatever_when_says(
    client, kind, create_widget, edit, finalizers_become
):
    manager = Manager("test")
    finalizer = Finalizer(OURS, nothing, needed=lambda widget: "bucket" in widget.metadata.labels)
    manager.controller(kind, when=generation_changed, finalizer=finalizer)(nothing)
    await create_widget()
    async with manager.running(client):
        await manager.wait_for_sync(30)
        await edit("w", labels={"bucket": ""})
        await finalizers_become("w", OURS)
        await edit("w", finalizers=None)
        await finalizers_become("w", OURS)
        await edit("w", labels=None)
        await finalizers_become("w")


@pytest.mark.parametrize("limit", ["its label", "its namespace's label"])
async def test_leaving_a_filtered_cache_cleans_nothing_up_and_is_reported(
    client, kind, create_widget, namespace, edit, finalizers_become, limit
):
    cleaned = []

    async def clean_up(widget, ctx):
        cleaned.append(widget.name)

    if limit == "its label":
        manager = Manager("test", caches=[CacheFilter(kind, selector="mine")])
    else:
        manager = Manager("test", namespace_selector=namespace)
    manager.controller(kind, finalizer=Finalizer(OURS, clean_up))(nothing)
    await client.patch(Namespace, namespace, {"metadata": {"labels": {namespace: ""}}})
    for name in "deleted", "leaving":
        await create_widget(name)
        await edit(name, labels={"mine": ""})
    async with manager.running(client):
        for name in "deleted", "leaving":
            await finalizers_become(name, OURS)
        await client.delete(kind, "deleted", namespace=namespace)

        async def is_gone():
            return len(await client.list(kind)) == 1

        await eventually(is_gone)
        await edit("leaving", labels=None)
        await client.patch(Namespace, namespace, {"metadata": {"labels": {namespace: None}}})
        await eventually(lambda: client.list(Event, namespace=namespace))
    (event,) = await client.list(Event, namespace=namespace)
    assert (event.type, event.involved_object.name, cleaned) == ("Warning", "leaving", ["deleted"])
    assert OURS in event.message
    await finalizers_become("leaving", OURS)

"""What makes a controller reconcile."""

import asyncio

import pytest

from objects import config_map, install_crd
from pyinformer import Controller, Index, Manager, Watch
from pyinformer.api import with_owner
from pyinformer.api.core.v1 import ConfigMap, Secret
from pyinformer.cache import SyncTimeout
from waiting import consistently, eventually

pytestmark = pytest.mark.usefixtures("mode")


def recording(kind, manager=None, **options):
    manager, seen = manager or Manager("test"), []

    @manager.controller(kind, **options)
    async def reconcile(obj, ctx):
        seen.append(obj.name)

    return manager, seen


async def test_a_class_hears_of_existing_changed_and_deleted_objects(client, kind, create_widget):
    seen = []

    class Widgets(Controller):
        async def reconcile(self, widget, ctx):
            seen.append(widget.spec.colour)

        async def deleted(self, key, ctx):
            seen.append(key)

    widget = await create_widget()
    manager = Manager("test")
    manager.add(Widgets(kind, name="widgets"))
    async with manager.running(client):
        await eventually(lambda: seen == ["red"])
        await client.replace(widget.merge({"spec": {"colour": "blue"}}))
        await eventually(lambda: seen == ["red", "blue"])
        await client.delete(kind, "w", namespace=widget.namespace)
        await eventually(lambda: seen == ["red", "blue", widget.key])


async def test_an_owned_object_triggers_its_old_and_its_new_owner(client, kind, create_widget):
    first, second = await create_widget("first"), await create_widget("second")
    manager, seen = recording(kind, owns=[ConfigMap])
    async with manager.running(client):
        await eventually(lambda: len(seen) == 2)
        await client.create(config_map("unowned", first.namespace))
        child = await client.create(with_owner(config_map("c", None), first))
        await eventually(lambda: seen[2:] == ["first"])
        orphan = child.merge({"metadata": {"ownerReferences": None}})
        await client.replace(with_owner(orphan, second))
        await eventually(lambda: sorted(seen[3:]) == ["first", "second"])


async def test_a_reference_copied_to_another_namespace_is_not_ownership(
    client, kind, create_widget
):
    widget = await create_widget()
    real = with_owner(config_map(widget.uid, None), widget)
    await client.create(real)
    await client.create(real.merge({"metadata": {"namespace": "default"}}))
    manager, owned = Manager("test"), []

    @manager.controller(kind, owns=[ConfigMap])
    async def reconcile(obj, ctx):
        owned.append([child.key for child in ctx.caches.owned(ConfigMap, obj)])

    async with manager.running(client):
        assert (await eventually(lambda: owned))[0] == [real.key]


async def test_a_watch_maps_old_and_new_through_an_index(client, kind, create_widget, namespace):
    await create_widget("r", colour="red")
    await create_widget("b", colour="blue")

    def painted(paint, caches):
        return [widget.key for widget in caches[kind].by_index("colour", paint.data.get("colour"))]

    manager, seen = recording(
        kind,
        watches=[Watch(ConfigMap, painted, when=lambda old, new: old and new)],
        indexes=[Index(kind, "colour", lambda widget: [widget.spec.colour])],
    )
    async with manager.running(client):
        await eventually(lambda: len(seen) == 2)
        await client.create(config_map("paint", namespace, colour="red"))
        await consistently(lambda: len(seen) == 2)
        await client.patch(ConfigMap, "paint", {"data": {"colour": "blue"}}, namespace=namespace)
        await eventually(lambda: sorted(seen[2:]) == ["b", "r"])


async def test_a_predicate_filters_the_controllers_own_kind(client, kind, create_widget):
    manager, seen = recording(kind, when=lambda old, new: new and new.name != "skipped", workers=1)
    async with manager.running(client):
        await manager.wait_for_sync()
        await create_widget("skipped")
        await create_widget("wanted")
        assert await eventually(lambda: seen) == ["wanted"]


async def test_a_key_can_be_enqueued_from_outside(client, kind, create_widget):
    widget = await create_widget()
    manager, seen = recording(kind)
    async with manager.running(client):
        await eventually(lambda: seen == ["w"])
        manager.enqueue("widget", widget.key)
        await eventually(lambda: seen == ["w", "w"])
        with pytest.raises(LookupError, match="no controller 'gadget'"):
            manager.enqueue("gadget", widget.key)


async def test_resync_reconciles_again(client, kind, create_widget):
    await create_widget()
    manager, seen = recording(kind, Manager("test", resync=0.05))
    async with manager.running(client):
        await eventually(lambda: len(seen) >= 3)


async def test_a_live_change_overtakes_the_initial_list(client, kind, create_widget):
    for number in range(20):
        await create_widget(f"old-{number}")
    manager, seen, caches, go_on = Manager("test"), [], [], asyncio.Event()

    @manager.controller(kind, workers=1)
    async def reconcile(widget, ctx):
        seen.append(widget.name)
        caches.append(ctx.caches[kind])
        await go_on.wait()

    async with manager.running(client):
        await eventually(lambda: seen)
        live = await create_widget("live")
        await eventually(lambda: live.key in caches[0])
        go_on.set()
        await eventually(lambda: len(seen) == 21)
    assert seen[1] == "live"


async def test_a_missing_crd_is_waited_for_and_holds_up_no_other(
    client, absent_kind, create_widget
):
    manager, widgets = recording(absent_kind)
    _, maps = recording(ConfigMap, manager, reads=[Secret])
    async with manager.running(client):
        await eventually(lambda: maps and "CRD" in "".join(manager.problems()))
        with pytest.raises(SyncTimeout, match="Widget; is its CRD installed"):
            await manager.wait_for_sync(0.1)
        await install_crd(client, absent_kind.resource_type.group)
        await create_widget()
        await eventually(lambda: widgets == ["w"], 60)
        assert manager.problems() == []

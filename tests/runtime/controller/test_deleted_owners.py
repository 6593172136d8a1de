"""An owner that is being deleted adopts and creates nothing. kcm's garbage collector runs here."""

import asyncio

import pytest

from kcm_controllers.lifecycle.garbagecollector import GarbageCollector
from objects import config_map
from owning import Objects
from pyinformer import Finalizer, Manager
from pyinformer.api.apps.v1 import Deployment
from pyinformer.api.core.v1 import ConfigMap, Event
from pyinformer.testing import install_crds
from waiting import eventually
from web import Web, WebSpec
from web import manager as readmes_operator

WAYS = {
    "apply": lambda ctx, child, **options: ctx.apply(child, **options),
    "apply_all": lambda ctx, child, **options: ctx.apply_all([child], **options),
    "create_if_absent": lambda ctx, child, **options: ctx.create_if_absent(child, **options),
}


@pytest.fixture
async def collected(client, kind, namespace):
    await install_crds(client, Web)
    manager = Manager("collector")
    manager.add(GarbageCollector())
    async with manager.running(client):
        yield Objects(client, namespace)


async def ended(manager, namespace):
    """Waits for a reconcile that the owner's deletion has ended."""

    async def results():
        found = await manager.explain("widget", "w", namespace=namespace)
        return [each["result"] for each in found if "is being deleted" in each["result"]]

    return await eventually(results)


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("adopt", [False, True], ids=["plain", "adopting"])
@pytest.mark.parametrize("propagation", ["Orphan", "Background"])
async def test_a_deletion_that_the_cache_has_not_seen(
    client, proxy, proxied, kind, create_widget, namespace, way, adopt, propagation, caplog
):
    """The test does the collector's work, so that it can check what the operator does after it."""
    manager = Manager("test", namespace=namespace)

    @manager.controller(kind, owns=[ConfigMap])
    async def reconcile(widget, ctx):
        async with asyncio.TaskGroup() as group:
            group.create_task(WAYS[way](ctx, config_map("c", None), owner=widget, adopt=adopt))

    await create_widget()
    async with manager.running(proxied):
        await eventually(lambda: client.list(ConfigMap, namespace=namespace))
        proxy.pause_watches("widgets")
        await client.delete(kind, "w", namespace=namespace, propagation=propagation)
        if propagation == "Orphan":
            patch = {"metadata": {"ownerReferences": None}}
            left = [await client.patch(ConfigMap, "c", patch, namespace=namespace)]
        else:
            left = []
            await client.delete(ConfigMap, "c", namespace=namespace)
        assert (await ended(manager, namespace))[0].startswith("done")
    assert await client.list(ConfigMap, namespace=namespace) == left
    assert (caplog.text, await client.list(Event, namespace=namespace)) == ("", [])


async def test_an_orphaning_that_no_cache_has_seen_is_not_undone(
    client, proxy, proxied, kind, create_widget, namespace
):
    manager, data = Manager("test", namespace=namespace), {"a": "1"}

    @manager.controller(kind, owns=[ConfigMap])
    async def reconcile(widget, ctx):
        await ctx.apply(config_map("c", None, **data), owner=widget)
        manager.is_cached = bool(ctx.caches.owned(ConfigMap, widget))

    await create_widget()
    async with manager.running(proxied):
        await eventually(lambda: getattr(manager, "is_cached", False))
        proxy.pause_watches("widgets")
        proxy.pause_watches("configmaps")
        await client.delete(kind, "w", namespace=namespace, propagation="Orphan")
        patch = {"metadata": {"ownerReferences": None}}
        orphan = await client.patch(ConfigMap, "c", patch, namespace=namespace)
        data["a"] = "2"
        manager.enqueue("widget", f"{namespace}/w")
        await ended(manager, namespace)
    assert await client.get(ConfigMap, "c", namespace=namespace) == orphan


@pytest.mark.parametrize("propagation", ["Orphan", "Foreground"])
async def test_fifty_of_the_readmes_webs(client, proxy, proxied, namespace, collected, propagation):
    async def count(kind):
        return len(await client.list(kind, namespace=namespace))

    async def has(kind, expected):
        return await count(kind) == expected

    names = [f"web-{number}" for number in range(50)]
    for name in names:
        metadata = {"name": name, "namespace": namespace}
        await client.create(Web(metadata=metadata, spec=WebSpec(image="web:1")))
    async with readmes_operator.running(proxied):
        await eventually(lambda: has(Deployment, 50))
        await collected.collector_passes()
        proxy.requests.clear()
        for name in names:
            await client.delete(Web, name, namespace=namespace, propagation=propagation)
        await eventually(lambda: has(Web, 0))
        await collected.collector_passes()
    assert await count(Deployment) == (50 if propagation == "Orphan" else 0)
    await client.delete_collection(Deployment, namespace=namespace)
    assert [r.path for r in proxy.requests if r.method == "PATCH" and namespace in r.path] == []


@pytest.mark.parametrize("propagation", ["Background", "Foreground", "Orphan"])
async def test_a_clean_up_may_create_once(
    client, kind, create_widget, namespace, collected, propagation
):
    manager, made = Manager("test", namespace=namespace), set()

    async def clean_up(widget, ctx):
        job = await ctx.create_if_absent(config_map("last-backup", None), owner=widget)
        made.add(job.uid)
        if not job.data:
            ctx.requeue_after(600)

    @manager.controller(kind, owns=[ConfigMap], finalizer=Finalizer("example.com/last", clean_up))
    async def reconcile(widget, ctx):
        await ctx.apply(config_map("c", None), owner=widget)

    widget = await create_widget()
    async with manager.running(client):
        await eventually(lambda: client.list(ConfigMap, namespace=namespace))
        await collected.collector_passes()
        await collected.delete(widget, propagation)
        await eventually(lambda: made)
        await collected.collector_passes()
        await client.patch(ConfigMap, "last-backup", {"data": {"done": ""}}, namespace=namespace)
        await collected.go(widget)
    assert len(made) == 1

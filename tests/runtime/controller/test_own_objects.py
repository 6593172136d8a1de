"""A lagging watch of a controller's own kind holds up neither its key nor its status."""

import asyncio
import sys

import pytest

from pyinformer import Finalizer, Manager
from waiting import eventually


@pytest.mark.usefixtures("mode")
async def test_a_key_does_not_wait_for_its_own_status(client, proxy, proxied, kind, create_widget):
    manager, seen = Manager("test"), []

    @manager.controller(kind)
    async def reconcile(widget, ctx):
        proxy.pause_watches("widgets")
        seen.append(widget.status.seen)
        if widget.status.seen < 3:
            await ctx.set_status(widget, {"seen": widget.status.seen + 1})
            ctx.requeue_after(0)

    await create_widget()
    async with manager.running(proxied):
        await eventually(lambda: 3 in seen)
    assert seen == [0, 1, 2, 3]


@pytest.mark.skipif(sys.version_info < (3, 12), reason="eager tasks came with Python 3.12")
async def test_a_hold_that_ends_at_once_loses_no_key_on_an_eager_loop(
    client, proxy, proxied, kind, create_widget
):
    asyncio.get_running_loop().set_task_factory(asyncio.eager_task_factory)
    await test_a_key_does_not_wait_for_its_own_status(client, proxy, proxied, kind, create_widget)


async def test_a_conflict_with_its_own_writes_does_not_hide_the_last_of_them(
    proxy, proxied, kind, create_widget
):
    manager, seen = Manager("test"), []

    @manager.controller(kind)
    async def reconcile(widget, ctx):
        seen.append(widget.status.seen)
        if len(seen) == 1:
            await ctx.set_status(widget, {"seen": 1})
            await eventually(lambda: ctx.caches[kind].get(widget.key).status.seen == 1)
            proxy.pause_watches("widgets")
            await ctx.set_status(widget, {"seen": 2})
            await ctx.client.replace(widget)

    await create_widget()
    async with manager.running(proxied):
        await eventually(lambda: len(seen) > 1)
    assert seen[:2] == [0, 2]


async def test_a_status_lands_on_a_busy_object(
    client, proxy, proxied, kind, create_widget, namespace
):
    manager, notes = Manager("test"), []

    @manager.controller(kind)
    async def reconcile(widget, ctx):
        if not notes:
            proxy.pause_watches("widgets")
            await client.patch(kind, "w", {"spec": {"colour": "blue"}}, namespace=namespace)
        notes.append(widget.spec.colour)
        await ctx.set_status(widget, {"seen": len(widget.spec.colour)})

    async def has_status():
        return (await client.get(kind, "w", namespace=namespace)).status.seen == len("blue")

    await create_widget()
    async with manager.running(proxied):
        await eventually(has_status)
    assert notes[:2] == ["red", "blue"]


async def test_a_clean_up_runs_only_on_the_servers_word(
    client, proxy, proxied, kind, create_widget, namespace
):
    manager, cleaned = Manager("test"), []

    async def clean_up(widget, ctx):
        cleaned.append(widget.name)
        ctx.requeue_after(600)

    finalizer = Finalizer("example.com/ours", clean_up, needed=lambda w: w.spec.colour == "blue")

    @manager.controller(kind, finalizer=finalizer)
    async def reconcile(widget, ctx): ...

    async def results():
        found = await manager.explain("widget", "w", namespace=namespace)
        return [each for each in found if "the server does not show" in each["result"]]

    await create_widget(finalizers=["example.com/ours"])
    async with manager.running(proxied):
        await eventually(lambda: cleaned)
        proxy.pause_watches("widgets")
        await client.patch(kind, "w", {"spec": {"colour": "blue"}}, namespace=namespace)
        manager.enqueue("widget", f"{namespace}/w")
        await eventually(results)
    assert cleaned == ["w"]

"""Objects that come and go under ever new names leave a small, fixed amount behind."""

import gc
import weakref

from objects import config_map
from pyinformer import Manager
from pyinformer.api.core.v1 import ConfigMap, Event
from pyinformer.runtime.controller.loop import outcomes
from pyinformer.runtime.observe import trace
from waiting import eventually


async def test_the_trace_and_the_events_forget_what_is_gone(client, namespace, monkeypatch):
    monkeypatch.setattr(trace, "MAX_DELETED_KEYS", 2)
    monkeypatch.setattr(outcomes, "_SWEEP_SECONDS", 0)
    manager, seen = Manager("test", namespace=namespace), []

    @manager.controller(ConfigMap, when=lambda old, new: new is not None)
    async def reconcile(obj, ctx):
        ctx.event(obj, "Seen", "hello")
        seen.append(ctx._services.recorder)

    async def is_traced(name):
        return "done" in str(await manager.explain("ConfigMap", name, namespace=namespace))

    async def has_counted_the_repeat():
        found = await client.list(Event, namespace=namespace)
        return [event.count for event in found if event.involved_object.name == "stays"] == [2]

    names = "stays", "a", "b", "c"
    async with manager.running(client):
        for name in names:
            await client.create(config_map(name, namespace))
            await eventually(lambda name=name: is_traced(name))
        for name in "abc":
            await client.delete(ConfigMap, name, namespace=namespace)
        await client.patch(ConfigMap, "stays", {"data": {"a": "b"}}, namespace=namespace)
        await eventually(has_counted_the_repeat)
        assert [name for name in names if await is_traced(name)] == ["stays", "b", "c"]
    for table in seen[0]._series, seen[0]._similar, seen[0]._allowances:
        assert [key for _, key, *_ in table] == [f"{namespace}/stays"]


async def test_a_context_goes_without_the_collector(client, namespace):
    manager, contexts = Manager("test", namespace=namespace), []

    @manager.controller(ConfigMap, workers=1)
    async def reconcile(obj, ctx):
        contexts.append(weakref.ref(ctx))
        await ctx.client.patch(ConfigMap, obj.name, {"data": {"a": "b"}}, namespace=namespace)

    await client.create(config_map("a", namespace))
    gc.disable()
    try:
        async with manager.running(client):
            await eventually(lambda: contexts and contexts[0]() is None)
    finally:
        gc.enable()

"""A key is not reconciled again until the caches show what it wrote."""

import asyncio
from contextlib import asynccontextmanager

import pytest

from objects import config_map, pod
from pyinformer import Manager, SharedInformer
from pyinformer.api import with_owner
from pyinformer.api.autoscaling.v1 import Scale
from pyinformer.api.core.v1 import ConfigMap, Pod, ReplicationController, Secret
from pyinformer.api.meta.v1 import ObjectMeta
from pyinformer.api.policy.v1 import Eviction
from pyinformer.client import Conflict, NotFound
from pyinformer.runtime import CacheFilter
from pyinformer.runtime.controller.loop.read_your_writes import waits_for
from pyinformer.testing import lose_reply, refuse
from waiting import consistently, eventually


def child_of(widget):
    return with_owner(ConfigMap(metadata=ObjectMeta(generate_name="child-")), widget)


@pytest.fixture
def lagging(proxy, proxied, kind):
    """Runs `act` as a reconcile that always asks for another, while one watch is held back.

    Yields the names of the namespace's cached objects, as each reconcile saw them.
    """

    @asynccontextmanager
    async def run(act, watched=ConfigMap, **options):
        manager, views = Manager("test", **options), []

        @manager.controller(kind, owns=[watched], workers=1)
        async def reconcile(widget, ctx):
            views.append([obj.name for obj in ctx.caches[watched].list(namespace=widget.namespace)])
            ctx.requeue_after(0.01)
            await act(widget, ctx, len(views))

        async with manager.running(proxied):
            await manager.wait_for_sync()
            proxy.pause_watches(watched.resource_type.plural)
            yield views

    return run


async def assert_held_until_resumed(proxy, views, plural="configmaps"):
    await eventually(lambda: views)
    await consistently(lambda: len(views) == 1, 0.7)
    proxy.resume_watches(plural)
    await eventually(lambda: len(views) > 2)


@pytest.mark.parametrize("fault", ["none", "raises afterwards", "reply lost"])
async def test_a_lagging_informer_causes_no_duplicate_child(
    lagging, proxy, client, create_widget, namespace, fault
):
    async def act(widget, ctx, run):
        if not ctx.caches.owned(ConfigMap, widget):
            await ctx.client.create(child_of(widget))
            if fault == "raises afterwards":
                raise RuntimeError

    if fault == "reply lost":
        proxy.intercept(lambda request: request.method == "POST", lose_reply)
    async with lagging(act) as views:
        await create_widget()
        await assert_held_until_resumed(proxy, views)
    assert len(await client.list(ConfigMap, namespace=namespace)) == 1


@pytest.mark.parametrize("slow", ["configmaps", "secrets"])
async def test_writes_of_several_kinds_are_all_waited_for(
    proxy, proxied, kind, create_widget, slow
):
    manager, views = Manager("test"), []

    @manager.controller(kind, owns=[ConfigMap, Secret])
    async def reconcile(widget, ctx):
        views.append([len(ctx.caches.owned(each, widget)) for each in (ConfigMap, Secret)])
        ctx.requeue_after(0.01)
        if len(views) == 1:
            for each in ConfigMap, Secret:
                await ctx.client.create(with_owner(each(metadata={"name": "child"}), widget))

    async with manager.running(proxied):
        await manager.wait_for_sync()
        proxy.pause_watches(slow)
        await create_widget()
        await assert_held_until_resumed(proxy, views, slow)
    assert views[:2] == [[0, 0], [1, 1]]


async def delete(ctx, obj):
    await ctx.client.delete(type(obj), obj.name, namespace=obj.namespace)


async def delete_all(ctx, obj):
    await ctx.client.delete_collection(type(obj), namespace=obj.namespace)


async def evict(ctx, obj):
    eviction = ctx.client.subresource(Pod, obj.name, "eviction", namespace=obj.namespace)
    await eviction.create(Eviction(metadata=ObjectMeta(name=obj.name)))


@pytest.mark.parametrize(
    ("remove", "build"), [(delete, config_map), (delete_all, config_map), (evict, pod)]
)
async def test_a_removal_is_waited_for(
    lagging, proxy, client, create_widget, namespace, remove, build
):
    victim = await client.create(build("victim", namespace))

    async def act(widget, ctx, run):
        if run == 1:
            await remove(ctx, victim)

    async with lagging(act, type(victim)) as views:
        await create_widget()
        await assert_held_until_resumed(proxy, views, victim.resource_type.plural)
    assert views[:2] == [["victim"], []]


@pytest.mark.parametrize("step", ["delete", "remove the finalizer"])
async def test_replies_without_a_usable_version(
    lagging, proxy, client, create_widget, namespace, step
):
    guarded = config_map("c", namespace).merge({"metadata": {"finalizers": ["example.com/f"]}})
    await client.create(guarded)
    if step != "delete":
        await client.delete(ConfigMap, "c", namespace=namespace)

    async def act(widget, ctx, run):
        if run == 1 and step == "delete":
            await delete(ctx, guarded)
        elif run == 1:
            patch = {"metadata": {"finalizers": None}}
            await ctx.client.patch(ConfigMap, "c", patch, namespace=namespace)

    async with lagging(act) as views:
        await create_widget()
        await assert_held_until_resumed(proxy, views)
    assert views[1] == (["c"] if step == "delete" else [])


async def test_a_conflict_waits_for_the_newer_version(
    lagging, proxy, client, create_widget, namespace
):
    stale = await client.create(config_map("c", namespace))

    async def act(widget, ctx, run):
        if run == 1:
            await ctx.client.replace(stale.replace(data={"by": "controller"}))

    async with lagging(act) as views:
        await client.replace(stale.replace(data={"by": "user"}))
        await create_widget()
        await assert_held_until_resumed(proxy, views)


@pytest.mark.parametrize("write", ["uncached kind", "dry run", "refused", "failed with 500"])
async def test_what_changed_no_cache_holds_nothing(lagging, proxy, create_widget, namespace, write):
    async def act(widget, ctx, run):
        if run == 1 and write == "uncached kind":
            await ctx.client.create(Secret(metadata=ObjectMeta(name="s", namespace=namespace)))
        elif run == 1:
            await ctx.client.create(child_of(widget), dry_run=write == "dry run")

    if code := {"refused": 403, "failed with 500": 500}.get(write):
        proxy.intercept(lambda request: request.method == "POST", refuse(code))
    async with lagging(act) as views:
        await create_widget()
        await eventually(lambda: len(views) > 2)


async def test_scaling_what_a_filter_hides_holds_nothing(lagging, client, create_widget, namespace):
    template = {"metadata": {"labels": {"a": ""}}, "spec": pod("p").spec}
    spec = {"selector": {"a": ""}, "template": template}
    kind = ReplicationController
    await client.create(kind(metadata={"name": "r", "namespace": namespace}, spec=spec))

    async def act(widget, ctx, run):
        if run == 1:
            scale = ctx.client.subresource(kind, "r", "scale", namespace=namespace)
            read = await scale.get(Scale)
            await scale.replace(read.merge({"spec": {"replicas": 0}}))

    caches = [CacheFilter(kind, selector="ours")]
    async with lagging(act, kind, caches=caches, hold_timeout=600) as views:
        await create_widget()
        await eventually(lambda: len(views) > 2)
    assert (await client.get(kind, "r", namespace=namespace)).spec.replicas == 0


async def test_a_delete_that_a_webhook_refuses_with_404_holds_nothing(
    lagging, proxy, client, create_widget, namespace
):
    kept = await client.create(config_map("c", namespace))

    async def act(widget, ctx, run):
        if run == 1:
            await ctx.client.delete(ConfigMap, "c", namespace=namespace, uid=kept.uid)

    proxy.intercept(lambda request: request.method == "DELETE", refuse(404))
    async with lagging(act) as views:
        await create_widget()
        await eventually(lambda: len(views) > 2)


async def test_a_hold_occupies_no_worker_and_has_a_time_limit(lagging, create_widget, caplog):
    runs = []

    async def act(widget, ctx, run):
        runs.append(widget.name)
        if run == 1:
            await ctx.client.create(child_of(widget))

    async with lagging(act, hold_timeout=3) as views:
        await create_widget("held")
        await create_widget("other")
        await eventually(lambda: runs.count("held") >= 2)
    assert runs[:3] == ["held", "other", "other"]
    assert views[-1] == []  # A reply is never written into a cache.
    assert "have not shown its writes in 3 s" in caplog.text


async def test_deleting_what_is_absent_and_then_creating_it_holds_nothing(
    client, kind, create_widget, namespace
):
    await create_widget()
    manager, runs = Manager("test"), []

    @manager.controller(kind, owns=[ConfigMap])
    async def reconcile(widget, ctx):
        runs.append(ctx.key)
        if len(runs) == 1:
            child = with_owner(config_map("c", namespace), widget)
            with pytest.raises(NotFound):
                await delete(ctx, child)
            await ctx.client.create(child)
            await eventually(lambda: child.key in ctx.caches[ConfigMap])

    async with manager.running(client):
        await eventually(lambda: len(runs) > 1)


async def test_a_conflict_that_no_newer_version_explains_is_retried(
    lagging, proxy, client, create_widget, namespace
):
    """A quota's bookkeeping or a webhook can answer 409 too."""
    current = await client.create(config_map("c", namespace))

    async def act(widget, ctx, run):
        if run == 1:
            with pytest.raises(Conflict):
                await ctx.client.replace(current.replace(data={"by": "controller"}))

    proxy.intercept(lambda request: request.method == "PUT", refuse(409))
    async with lagging(act) as views:
        await create_widget()
        await eventually(lambda: len(views) > 2)


async def test_a_delete_is_waited_for_after_the_create_before_it(client, namespace):
    writes = []
    observed = client.with_hooks(observer=writes.append)
    informer = SharedInformer(client, ConfigMap)
    informer._dispatcher.listed = True
    created = await observed.create(config_map("c", namespace))
    await observed.delete(ConfigMap, "c", namespace=namespace)

    async def hold():
        for wait in waits_for(writes, [informer]):
            await wait()

    held = asyncio.create_task(hold())
    await asyncio.sleep(0.05)
    informer._indexer.put(created)
    informer._dispatcher.waiters.version_reached(created.resource_version)
    await consistently(lambda: not held.done(), 0.2)
    informer._indexer.delete(created.key)
    informer._dispatcher.waiters.key_changed(created.key, None)
    await held

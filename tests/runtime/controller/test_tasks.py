"""Background tasks and lifespans."""

import asyncio

import anyio
import pytest

from informing import lists
from objects import config_map
from pyinformer import Manager
from pyinformer.api import PartialObjectMetadata
from pyinformer.api.core.v1 import ConfigMap, Namespace
from pyinformer.runtime import Deferred, LeaderElection
from waiting import eventually


async def test_a_task_reads_caches_and_triggers_a_controller(client, kind, create_widget):
    widget, manager, seen = await create_widget(), Manager("test"), []

    @manager.controller(kind, when=lambda old, new: False)
    async def reconcile(widget, ctx):
        seen.append(ctx.key)

    @manager.task(reads=[kind])
    async def poll_the_outside(ctx):
        try:
            for each in ctx.caches[kind].list():
                ctx.enqueue("widget", each.key)
            await asyncio.Event().wait()
        finally:
            seen.append(ctx.log.name)

    async with manager.running(client):
        await eventually(lambda: seen)
    assert seen == [widget.key, "pyinformer.task.poll-the-outside"]


async def test_a_task_may_await_its_clean_up_until_the_shutdown_timeout(client, caplog):
    manager, story = Manager("test", shutdown_timeout=0.5), []

    @manager.lifespan
    async def pool(client):
        yield
        story.append("close pool")

    for name, clean_up in ("tidy", lambda: asyncio.sleep(0.01)), ("stuck", asyncio.Event().wait):

        @manager.task(name=name)
        async def work(ctx, name=name, clean_up=clean_up):
            try:
                story.append("work")
                await asyncio.Event().wait()
            finally:
                await clean_up()
                story.append(f"{name} gave its connection back")

    async with manager.running(client):
        await eventually(lambda: len(story) == 2)
    assert story[2:] == ["tidy gave its connection back", "close pool"]
    assert "cancelling work that took over" in caplog.text


async def test_a_task_that_raises_stops_the_manager(client):
    manager = Manager("test")

    @manager.task()
    async def broken(ctx):
        ctx.caches[ConfigMap]

    with pytest.raises(LookupError, match=r"the task 'broken' has no cache .* reads=\[ConfigMap\]"):
        await manager.run(client)


@pytest.mark.parametrize("elect", [False, True])
async def test_waiting_for_sync_raises_what_stopped_the_manager(client, namespace, elect):
    manager = Manager("test")

    @manager.task()
    async def broken(ctx):
        raise TimeoutError("its own")

    running = manager.running(
        client, leader_election=LeaderElection(namespace=namespace) if elect else None
    )
    await running.__aenter__()
    await eventually(lambda: "stopped" in str(manager.problems()))
    for step in manager.wait_for_sync(), running.__aexit__(None, None, None):
        with pytest.raises(TimeoutError, match="its own"):
            await step


async def test_borrowed_informers_share_watches_and_stop_when_returned(
    client, proxy, proxied, namespace
):
    await client.create(config_map("a", namespace, key="value"))
    manager, found = Manager("test", namespace=namespace), []

    @manager.task(reads=[ConfigMap])
    async def borrow(ctx):
        with (
            ctx.metadata_informer(ConfigMap.resource_type) as shared,
            ctx.metadata_informer(Namespace.resource_type) as own,
        ):
            await own.wait_for_sync()
        found.extend([shared, own])

    async with manager.running(proxied):
        shared, own = await eventually(lambda: found)
        assert (shared.problem, shared.store.list()[0].data) == (None, {"key": "value"})
        assert own.problem.endswith("stopped")
        assert isinstance(own.store.get("default"), PartialObjectMetadata)
        assert manager.problems() == []
    assert len(lists(proxy, "configmaps")) == 1


async def test_lifespans_surround_the_work_even_when_cancelled(client, kind, create_widget):
    await create_widget()
    manager, story = Manager("test"), []

    @manager.lifespan
    async def pool(client):
        async with anyio.create_task_group():
            story.append("open pool")
            yield ["connection"]
            await asyncio.sleep(0.01)
            story.append("close pool")

    @manager.lifespan
    async def session(client):
        yield pool.get()[0]
        story.append("close session")

    @manager.controller(kind)
    async def reconcile(widget, ctx):
        scope.cancel()
        await asyncio.sleep(0.1)
        story.append(f"use {session.get()}")

    with anyio.CancelScope() as scope:
        await manager.run(client)
    assert story == ["open pool", "use connection", "close session", "close pool"]
    with pytest.raises(RuntimeError, match="pool is open only while its manager runs"):
        pool.get()


async def test_a_shutdown_while_one_lifespan_opens_closes_the_earlier_ones(client):
    manager, story = Manager("test"), []

    @manager.lifespan
    async def pool(client):
        async with anyio.create_task_group():
            yield
            await asyncio.sleep(0.01)
            story.append("close pool")

    @manager.lifespan
    async def stuck(client):
        scope.cancel()
        await asyncio.Event().wait()
        yield

    @manager.lifespan
    async def last(client):
        story.append("open last")
        yield

    with anyio.CancelScope() as scope:
        await manager.run(client)
    assert story == ["close pool"]


async def test_a_lifespan_that_cannot_open_fails_the_start(client):
    manager = Manager("test")

    @manager.lifespan
    async def pool(client):
        raise ConnectionError("no database")
        yield

    for _ in range(2):
        with pytest.raises(ConnectionError, match="no database"):
            await manager.running(client).__aenter__()
    assert manager.problems() == ["not running"]


async def test_a_lifespan_that_breaks_later_stops_the_manager(client):
    manager, may_break = Manager("test"), asyncio.Event()

    async def keep_alive():
        await may_break.wait()
        raise ConnectionError("database gone")

    @manager.lifespan
    async def pool(client):
        async with anyio.create_task_group() as group:
            group.start_soon(keep_alive)
            yield

    @manager.task()
    async def work(ctx):
        may_break.set()

    with pytest.raises(ExceptionGroup) as raised:
        await manager.run(client)
    assert [type(error) for error in raised.value.exceptions] == [ConnectionError]


async def test_a_lifespan_that_will_not_close_is_cancelled(client, caplog):
    manager = Manager("test", shutdown_timeout=0.05)

    @manager.lifespan
    async def pool(client):
        yield
        await asyncio.Event().wait()

    async with manager.running(client):
        pass
    assert "cancelling a lifespan" in caplog.text


async def test_a_tasks_workers_retry_trace_and_keep_to_a_namespaces_limit(
    client, kind, create_widget, namespace, caplog
):
    manager, begun, may_end = Manager("test"), [], asyncio.Event()
    script = [LookupError("routine"), Deferred("handed on")]

    @manager.task(reads=[kind])
    async def own_keys(ctx):
        async def process(key, ctx):
            begun.append(key)
            if key.startswith("busy/"):
                await may_end.wait()
            else:
                raise script.pop(0)

        workers = ctx.workers(
            "own", process, kind, workers=3, workers_per_namespace=2, routine_errors=(LookupError,)
        )
        for key in "busy/1", "busy/2", "busy/3", "busy/4", f"{namespace}/w":
            workers.queue.add(key)
        await workers.run()

    async def results():
        return [each["result"] for each in await manager.explain("widget", "w")]

    await create_widget()
    async with manager.running(client):
        await eventually(lambda: not script)
        assert await results() == ["failed, retrying: routine", "deferred: handed on"]
        assert [key for key in begun if key.startswith("busy/")] == ["busy/1", "busy/2"]
        may_end.set()
        await eventually(lambda: len(begun) == 6)
    assert caplog.text == ""

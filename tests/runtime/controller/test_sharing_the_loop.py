"""One namespace's work does not keep another's waiting."""

import asyncio

import pytest

from objects import config_map
from pyinformer import Controller, Manager
from pyinformer._async import pacing
from pyinformer.api.core.v1 import ConfigMap
from pyinformer.client.http import hedging
from pyinformer.runtime import Pacer, Watch
from pyinformer.runtime.controller.loop.queue import MeteredQueue
from pyinformer.runtime.observe.metrics import Metrics
from pyinformer.testing import lose_reply, refuse
from waiting import consistently, eventually

QUEUE = {"name": "widget", "controller": "widget"}


async def test_paused_tasks_share_one_slice_of_each_turn_and_resume_in_order(monkeypatch):
    now, turns, work = [0.0], [0], []
    monkeypatch.setattr(pacing, "perf_counter", lambda: now[0])

    async def heavy(name):
        pacer = Pacer()
        await pacer.pause()
        async for _ in pacer.each(range(3)):
            now[0] += 0.006
            work.append((turns[0], name))

    tasks = [asyncio.create_task(heavy(name)) for name in "abcd"]
    while not all(task.done() for task in tasks):
        turns[0] += 1
        await asyncio.sleep(0)
    assert "".join(name for _, name in work) == "abcd" * 3
    assert len({turn for turn, _ in work}) == len(work)


async def test_a_task_that_is_cancelled_while_paused_gives_up_its_place():
    first, second = (asyncio.create_task(Pacer().pause()) for _ in range(2))
    await asyncio.sleep(0)
    first.cancel()
    await asyncio.wait([first, second])
    assert (first.cancelled(), second.result()) == (True, None)


async def test_namespaces_take_turns_in_a_controllers_queue():
    queue = MeteredQueue("q", "c", Metrics(), None)
    for key in "a/1", "a/2", "a/3", "a/1", "b/1", "node", "b/2":
        queue.add(key)
    assert [await queue.get() for _ in range(len(queue))] == [
        "a/1",
        "b/1",
        "node",
        "a/2",
        "b/2",
        "a/3",
    ]


@pytest.mark.parametrize(("workers", "reserve", "served"), [(2, 1, 1), (2, 0, 0), (1, 1, 0)])
async def test_the_reserve_serves_only_namespaces_that_have_no_worker(
    client, kind, workers, reserve, served
):
    begun, may_end = [], asyncio.Event()

    class Stuck(Controller):
        async def reconcile(self, obj, ctx): ...

        async def deleted(self, key, ctx):
            begun.append(key)
            await may_end.wait()

    manager = Manager("test")
    manager.add(Stuck(kind, name="stuck", workers=workers), reserve_workers=reserve)
    async with manager.running(client):
        await manager.wait_for_sync(30)
        for number in range(4):
            manager.enqueue("stuck", f"busy/{number}")
        await eventually(lambda: len(begun) == workers)
        manager.enqueue("stuck", "b/1")
        manager.enqueue("stuck", "c/1")
        expected = [f"busy/{number}" for number in range(workers)] + ["b/1"] * served
        await eventually(lambda: begun == expected)
        await consistently(lambda: begun == expected, 0.7)
        may_end.set()
        await eventually(lambda: len(begun) == 6)


async def test_a_delay_lets_one_reconcile_serve_a_burst(client, kind, create_widget, namespace):
    manager, seen = Manager("test", namespace=namespace), []
    watch = Watch(ConfigMap, lambda obj, _: [f"{namespace}/w"], delay=3600)

    @manager.controller(kind, watches=[watch])
    async def reconcile(widget, ctx):
        seen.append(len(ctx.caches[ConfigMap]))

    await create_widget()
    async with manager.running(client):
        await eventually(lambda: seen == [0])
        for name in "abc":
            await client.create(config_map(name, namespace))
        queue = manager._running._clusters["home"].controllers["widget"].loop.queue
        await eventually(
            lambda: manager.metrics.get_sample_value("workqueue_retries_total", QUEUE) == 3
        )
        assert seen == [0]
        queue._delays._fire(asyncio.get_running_loop().time() + 3600)
        await eventually(lambda: seen == [0, 3])


async def test_writes_that_are_lost_together_share_their_catch_up_lists(
    client, proxy, proxied, kind, create_widget, namespace, monkeypatch
):
    monkeypatch.setattr(hedging, "_MAX_HEDGE_SECONDS", 60)  # The held list is not sent again.

    def is_list(request):
        return request.method == "GET" and "/configmaps" in request.path and not request.is_watch

    manager, done, count = Manager("test", namespace=namespace), set(), 20
    may_list = asyncio.Event()

    @manager.controller(kind, reads=[ConfigMap], workers=count, report_errors=False)
    async def reconcile(widget, ctx):
        if widget.key in ctx.caches[ConfigMap]:
            done.add(widget.name)
        else:
            await ctx.client.create(config_map(widget.name, namespace))

    async def hold_back(proxy, request):
        await may_list.wait()
        return await refuse(503)(proxy, request)

    async with manager.running(proxied):
        await manager.wait_for_sync(30)
        proxy.intercept(is_list, hold_back, times=1)
        proxy.intercept(lambda request: request.method == "POST", lose_reply, times=count)
        proxy.requests.clear()
        for number in range(count):
            await create_widget(f"w{number}")
        errors = "controller_runtime_reconcile_errors_total", {"controller": "widget"}
        await eventually(lambda: manager.metrics.get_sample_value(*errors) == count)
        may_list.set()
        await eventually(lambda: len(done) == count)
    assert sum(map(is_list, proxy.requests)) == 2
    assert sum(request.method == "POST" for request in proxy.requests) == count

"""Retries, concurrency and shutdown."""

import asyncio

import anyio
import pytest

from informing import lists
from pyinformer import Manager
from pyinformer.api.core.v1 import ConfigMap, Secret
from pyinformer.cache import InformerStopped
from pyinformer.workqueue import FastSlowRateLimiter
from waiting import consistently, eventually


async def test_a_failure_is_logged_with_its_key_and_retried(client, kind, create_widget, caplog):
    widget, manager = await create_widget(), Manager("test")
    outcomes = [RuntimeError("100% broken"), asyncio.CancelledError()]
    done = asyncio.Event()

    @manager.controller(kind, workers=1)
    async def reconcile(widget, ctx):
        if outcomes:
            raise outcomes.pop(0)
        done.set()

    async with manager.running(client):
        await eventually(done.is_set)
    record = next(record for record in caplog.records if record.levelname == "ERROR")
    assert record.getMessage() == f"{widget.key}: reconcile failed, retrying: 100% broken"
    assert (record.controller, record.key, record.exc_info[0]) == (
        "widget",
        widget.key,
        RuntimeError,
    )


async def test_retries_end_at_the_limit_until_the_object_changes(client, kind, create_widget):
    widget, manager, tries = await create_widget(), Manager("test"), []

    @manager.controller(kind, max_retries=2, rate_limiter=FastSlowRateLimiter(0, 0, 0))
    async def reconcile(widget, ctx):
        tries.append(widget.spec.colour)
        raise RuntimeError

    async with manager.running(client):
        await eventually(lambda: len(tries) == 3)
        await consistently(lambda: len(tries) == 3, 0.3)
        await client.replace(widget.merge({"spec": {"colour": "blue"}}))
        await eventually(lambda: tries == ["red"] * 3 + ["blue"] * 3)


async def test_the_soonest_requeue_holds(client, kind, create_widget):
    await create_widget()
    manager, runs = Manager("test"), []

    @manager.controller(kind)
    async def reconcile(widget, ctx):
        runs.append(ctx.key)
        if len(runs) == 1:
            ctx.requeue_after(0.05)
            ctx.requeue_after(3600)
            with pytest.raises(ValueError, match="after nan seconds"):
                ctx.requeue_after(float("nan"))
            runs.append("refused")

    async with manager.running(client):
        await eventually(lambda: runs[1:] == ["refused", runs[0]] if runs else False)


async def test_a_malformed_object_fails_only_its_own_reconcile(client, kind, create_widget, caplog):
    bad = await create_widget("bad", colour=["red"])
    await create_widget("good")
    manager, seen = Manager("test"), set()

    @manager.controller(kind)
    async def reconcile(widget, ctx):
        seen.add((widget.name, widget.spec.colour))

    async with manager.running(client):
        await eventually(lambda: seen == {("good", "red")})
        await eventually(lambda: f"{bad.key}: reconcile failed" in caplog.text)
    assert "WidgetSpec.colour is malformed" in caplog.text
    assert "Traceback" not in caplog.text


async def test_an_undeclared_cache_names_the_fix(client, kind, create_widget, caplog):
    await create_widget()
    manager = Manager("test")

    @manager.controller(kind)
    async def reconcile(widget, ctx):
        ctx.caches[Secret].list()

    async with manager.running(client):
        await eventually(lambda: "add reads=[Secret]" in caplog.text)


async def test_workers_run_side_by_side_up_to_their_number(client, kind, create_widget):
    for number in range(5):
        await create_widget(f"w{number}")
    manager, entered, release = Manager("test"), [], asyncio.Event()

    @manager.controller(kind, workers=3)
    async def reconcile(widget, ctx):
        entered.append(widget.name)
        await release.wait()

    async with manager.running(client):
        await eventually(lambda: len(entered) == 3)
        await consistently(lambda: len(entered) == 3, 0.2)
        release.set()
        await eventually(lambda: len(set(entered)) == 5)


@pytest.mark.parametrize(("takes", "ending"), [(0.2, "finished"), (3600, "cancelled")])
@pytest.mark.parametrize("how", ["task", "scope"])
async def test_shutdown_lets_work_finish_within_its_limit(
    client, kind, create_widget, takes, ending, how
):
    await create_widget("a")
    await create_widget("b")
    manager, story = Manager("test", shutdown_timeout=1), []

    @manager.controller(kind, workers=1)
    async def reconcile(widget, ctx):
        story.append("began")
        try:
            await asyncio.sleep(takes)
        except asyncio.CancelledError:
            story.append("cancelled")
            raise
        story.append("finished")

    scope = anyio.CancelScope()

    async def run():
        with scope:
            await manager.run(client)

    task = asyncio.create_task(run())
    while not story:
        await asyncio.sleep(0)
    (task if how == "task" else scope).cancel()
    await asyncio.wait([task])
    assert story == ["began", ending]


async def test_it_opens_and_closes_in_different_tasks_and_connects_by_itself(
    plane, kind, create_widget, monkeypatch
):
    monkeypatch.setenv("KUBECONFIG", str(plane.kubeconfig))
    await create_widget()
    manager, seen = Manager("test"), []

    @manager.controller(kind)
    async def reconcile(widget, ctx):
        seen.append(widget.name)

    for runs in 1, 2:
        running = manager.running()
        await asyncio.create_task(running.__aenter__())
        await eventually(lambda runs=runs: len(seen) == runs)
        await asyncio.create_task(running.__aexit__(None, None, None))
        assert manager.problems() == ["not running"]


async def test_controllers_share_one_watch(proxy, proxied):
    manager = Manager("test")
    for name in "one", "two":

        @manager.controller(ConfigMap, name=name)
        async def reconcile(obj, ctx):
            pass

    async with manager.running(proxied):
        await manager.wait_for_sync()
    assert len(lists(proxy)) == 1
    assert all(request.is_watch or request in lists(proxy) for request in proxy.requests)


def test_mistakes_in_a_declaration_are_named():
    async def reconcile(obj, ctx):
        pass

    manager = Manager("test")
    manager.controller(ConfigMap)(reconcile)
    with pytest.raises(ValueError, match="'configmap' already; pass name="):
        manager.controller(ConfigMap)(reconcile)
    with pytest.raises(ValueError, match="at least one worker"):
        manager.controller(Secret, workers=0)(reconcile)
    with pytest.raises(TypeError, match="async def"):
        manager.controller(Secret)(lambda obj, ctx: None)
    with pytest.raises(TypeError, match="is not a kind"):
        manager.controller(Secret, owns=["pods"])(reconcile)
    with pytest.raises(ValueError, match="not a manager name"):
        Manager("two words")


async def test_a_predicate_that_raises_loses_no_change(client, kind, create_widget, caplog):
    widget, manager, colours = await create_widget(), Manager("test"), []

    def recoloured(old, new):
        return not old or not new or old.spec.colour != new.spec.colour

    @manager.controller(kind, when=recoloured, max_retries=0)
    async def reconcile(widget, ctx):
        colours.append(widget.spec.colour)

    async with manager.running(client):
        await eventually(lambda: colours == ["red"])
        widget = await client.replace(widget.merge({"spec": {"colour": ["malformed"]}}))
        await client.replace(widget.merge({"spec": {"colour": "blue"}}))
        await eventually(lambda: "blue" in colours)
    assert "a handler failed" in caplog.text


@pytest.mark.parametrize("option", ["resync", "hold_timeout"])
def test_a_period_of_zero_is_refused_at_once(option):
    with pytest.raises(ValueError, match=f"{option} must be a positive"):
        Manager("test", **{option: 0})


async def test_waiting_for_the_sync_ends_with_the_manager(client, absent_kind):
    manager = Manager("test")

    @manager.controller(absent_kind)
    async def reconcile(obj, ctx):
        pass

    async with manager.running(client):
        waiting = asyncio.create_task(manager.wait_for_sync())
        await eventually(lambda: "CRD" in "".join(manager.problems()))
    with pytest.raises(InformerStopped, match="has stopped"):
        await waiting

"""One long-running task for each object."""

import asyncio

import anyio
import pytest

from objects import config_map
from pyinformer import Manager, PermanentError, RetryAfter
from pyinformer.api.core.v1 import ConfigMap, Event
from pyinformer.runtime.controller.background import daemons
from waiting import consistently, eventually

pytestmark = pytest.mark.usefixtures("mode")


async def test_a_daemon_lives_exactly_as_long_as_its_object(client, kind, create_widget, namespace):
    manager, story, may_end = Manager("test"), [], asyncio.Event()

    @manager.daemon(kind, needed=lambda widget: widget.spec.colour != "none")
    async def probe(widget, ctx):
        story.append(f"+{widget.name}")
        try:
            await anyio.sleep_forever()
        finally:
            await may_end.wait()
            story.append(f"-{widget.name}")

    async def expect(*added):
        expected.extend(added)
        await eventually(lambda: story == expected)

    expected = []
    await create_widget("a")
    async with manager.running(client):
        await expect("+a")
        await client.patch(kind, "a", {"spec": {"colour": "blue"}}, namespace=namespace)
        await client.delete(kind, "a", namespace=namespace)
        await create_widget("a")
        await create_widget("b", finalizers=["example.com/held"])
        await expect("+b")  # The second "a" waits for the first one's clean-up.
        may_end.set()
        await expect("-a", "+a")
        assert manager.metrics.get_sample_value("pyinformer_daemons", {"controller": "probe"}) == 2
        await client.delete(kind, "b", namespace=namespace)
        await expect("-b")
        for colour, change in ("none", "-a"), ("red", "+a"):
            await client.patch(kind, "a", {"spec": {"colour": colour}}, namespace=namespace)
            await expect(change)
    assert story == [*expected, "-a"]


async def test_it_is_restarted_after_a_failure_and_else_only_for_a_new_spec(
    client, kind, create_widget, namespace, monkeypatch
):
    monkeypatch.setattr(daemons, "_FIRST_BACKOFF", 0.01)
    manager, starts = Manager("test"), []
    script = [OSError("hunter2"), RetryAfter(0.01, "wait"), None, PermanentError("no"), None]

    @manager.daemon(kind)
    async def probe(widget, ctx):
        starts.append((widget.spec.colour, ctx.retries))
        if error := script.pop(0):
            raise error

    await create_widget()
    async with manager.running(client):
        for count, colour in (3, "blue"), (4, "green"):
            await eventually(lambda count=count: len(starts) == count)
            await client.patch(
                kind, "w", {"metadata": {"labels": {"a": colour}}}, namespace=namespace
            )
            await consistently(lambda count=count: len(starts) == count)
            await client.patch(kind, "w", {"spec": {"colour": colour}}, namespace=namespace)
        await eventually(lambda: not script)
        assert manager.problems() == []
    assert starts == [("red", 0), ("red", 1), ("red", 2), ("blue", 0), ("green", 0)]
    messages = {event.message for event in await client.list(Event, namespace=namespace)}
    assert messages == {"OSError; see the operator's log", "wait", "no"}


async def test_its_status_write_builds_on_what_others_wrote(
    client, proxy, proxied, kind, create_widget, namespace
):
    manager, may_write, written = Manager("test"), asyncio.Event(), []

    @manager.daemon(kind)
    async def probe(widget, ctx):
        await may_write.wait()
        written.append(await ctx.set_status(widget, lambda w: {"seen": w.status.seen + 1}))

    await create_widget()
    async with manager.running(proxied):
        await manager.wait_for_sync(30)
        proxy.pause_watches()
        await client.patch(
            kind, "w", {"status": {"seen": 5}}, namespace=namespace, subresource="status"
        )
        may_write.set()
        (widget,) = await eventually(lambda: written)
    assert widget.status.seen == 6


async def test_a_clean_up_that_hangs_does_not_hold_up_the_shutdown(
    client, kind, create_widget, caplog
):
    manager, story = Manager("test", shutdown_timeout=0.1), []

    @manager.daemon(kind)
    async def probe(widget, ctx):
        story.append("started")
        try:
            await anyio.sleep_forever()
        finally:
            with pytest.raises(asyncio.CancelledError):
                await anyio.sleep_forever()
            story.append("cut short")

    await create_widget()
    async with manager.running(client):
        await eventually(lambda: story)
    assert story == ["started", "cut short"]
    assert "cancelling work that took over 0.1 s" in caplog.text


@pytest.mark.parametrize("patch", [{"data": {"a": "b"}}, {"metadata": {"annotations": {"a": "b"}}}])
async def test_it_starts_again_when_an_object_with_no_generation_is_corrected(
    client, namespace, monkeypatch, patch
):
    monkeypatch.setattr(daemons, "_FIRST_BACKOFF", 0.01)
    manager, starts = Manager("test", namespace=namespace), []

    @manager.daemon(ConfigMap)
    async def probe(config, ctx):
        starts.append(config)
        raise PermanentError("no address")

    await client.create(config_map("c", namespace))
    async with manager.running(client):
        await eventually(lambda: starts)
        corrected = await client.patch(ConfigMap, "c", patch, namespace=namespace)
        await eventually(lambda: starts[1:] == [corrected])


async def test_a_needed_that_raises_is_logged_and_stops_nothing(
    client, kind, create_widget, namespace, caplog
):
    manager, running = Manager("test"), set()

    @manager.daemon(kind, needed=lambda widget: {"red": True}[widget.spec.colour])
    async def probe(widget, ctx):
        running.add(widget.name)
        try:
            await anyio.sleep_forever()
        finally:
            running.remove(widget.name)

    await create_widget("odd", colour="odd")
    await create_widget("sound")
    async with manager.running(client):
        await eventually(lambda: running)
        await client.patch(kind, "sound", {"spec": {"colour": "odd"}}, namespace=namespace)
        await eventually(lambda: "sound: `needed` failed" in caplog.text)
        assert (running, manager.is_healthy) == ({"sound"}, True)
    assert "odd: `needed` failed" in caplog.text

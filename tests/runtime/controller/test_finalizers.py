import pytest

from pyinformer import Finalizer, Manager
from pyinformer.client import NotFound
from waiting import consistently, eventually

pytestmark = pytest.mark.usefixtures("mode")

OURS, OLD, THEIRS = "example.com/ours", "example.com/old", "example.com/theirs"


@pytest.fixture
def finalizers_of(client, kind, namespace):
    async def finalizers_of(name):
        found = {w.name: w.metadata.finalizers for w in await client.list(kind)}
        return found.get(name, "gone")

    return finalizers_of


async def becomes(read, name, expected):
    async def check():
        assert await read(name) == expected
        return True

    await eventually(check)


def managed(kind, finalizer, seen, **options):
    manager = Manager("test")

    @manager.controller(kind, finalizer=finalizer, **options)
    async def reconcile(widget, ctx):
        seen.append(("reconcile", widget.name, widget.metadata.finalizers))

    return manager


async def test_it_is_on_before_the_reconcile_and_off_after_the_clean_up(
    client, kind, create_widget, finalizers_of, namespace, caplog
):
    seen = []

    async def clean_up(widget, ctx):
        seen.append(("clean up", widget.name))
        await ctx.set_status(widget, {"seen": 1})

    # The predicate refuses every update, but cannot refuse the deletion.
    manager = managed(kind, Finalizer(OURS, clean_up), seen, when=lambda old, new: old is None)
    async with manager.running(client):
        await create_widget(finalizers=[THEIRS])
        await eventually(lambda: seen)
        await client.delete(kind, "w", namespace=namespace)
        await becomes(finalizers_of, "w", (THEIRS,))
        manager.enqueue("widget", f"{namespace}/w")
        await consistently(lambda: len(seen) == 2)
    assert seen == [("reconcile", "w", (THEIRS, OURS)), ("clean up", "w")]
    assert "failed" not in caplog.text


async def test_it_stays_until_the_clean_up_has_succeeded(
    client, kind, create_widget, finalizers_of, namespace
):
    held = []

    async def clean_up(widget, ctx):
        held.append(await finalizers_of("w"))
        if len(held) == 1:
            await ctx.client.get(kind, "another", namespace=namespace)
        if len(held) == 2:
            ctx.requeue_after(0.01)

    await create_widget(finalizers=[OURS])
    await client.delete(kind, "w", namespace=namespace)
    async with managed(kind, Finalizer(OURS, clean_up), []).running(client):
        await becomes(finalizers_of, "w", "gone")
    assert held == [(OURS,)] * 3
    with pytest.raises(NotFound):
        await client.get(kind, "w", namespace=namespace)


async def test_former_names_are_adopted(client, kind, create_widget, finalizers_of, namespace):
    cleaned = []

    async def clean_up(widget, ctx):
        cleaned.append(widget.name)

    await create_widget("alive", finalizers=[OLD, THEIRS])
    await create_widget("going", finalizers=[OLD])
    await client.delete(kind, "going", namespace=namespace)
    async with managed(kind, Finalizer(OURS, clean_up, formerly=[OLD]), []).running(client):
        await becomes(finalizers_of, "alive", (THEIRS, OURS))
        await becomes(finalizers_of, "going", "gone")
    assert cleaned == ["going"]


async def test_only_objects_that_need_it_get_it(
    client, kind, create_widget, finalizers_of, namespace
):
    cleaned, seen = [], []

    async def clean_up(widget, ctx):
        cleaned.append(widget.name)

    finalizer = Finalizer(OURS, clean_up, needed=lambda widget: widget.spec.colour == "blue")
    await create_widget("red")
    await create_widget("blue", colour="blue")
    async with managed(kind, finalizer, seen).running(client):
        await becomes(finalizers_of, "blue", (OURS,))
        await client.patch(kind, "blue", {"spec": {"colour": "red"}}, namespace=namespace)
        await becomes(finalizers_of, "blue", ())
    assert cleaned == ["blue"]
    assert ("reconcile", "red", ()) in seen


async def test_a_finalizer_that_another_adds_meanwhile_is_kept(
    client, proxy, proxied, kind, create_widget, finalizers_of, namespace
):
    async def interfere(proxy, request):
        await client.patch(kind, "w", {"metadata": {"finalizers": [THEIRS]}}, namespace=namespace)
        return await proxy.forward(request)

    proxy.intercept(lambda request: request.method == "PATCH", interfere)
    await create_widget()
    async with managed(kind, Finalizer(OURS, None), []).running(proxied):
        await becomes(finalizers_of, "w", (THEIRS, OURS))


def test_mistakes_are_named():
    with pytest.raises(ValueError, match=r"such as example\.com/clean-up"):
        Finalizer("cleanup", None)
    with pytest.raises(TypeError, match="list of names"):
        Finalizer(OURS, None, formerly=OLD)

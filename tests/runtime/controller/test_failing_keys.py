"""A key that is given up on stays quiet, and one that trips the runtime costs only itself."""

import pytest

from objects import config_map
from pyinformer import Manager, PermanentError, Watch
from pyinformer.api.core.v1 import ConfigMap
from pyinformer.runtime import CacheFilter, LeaderElection, Permission, Serving
from pyinformer.runtime.controller.loop import holds
from waiting import consistently, eventually


@pytest.mark.parametrize("error", [PermanentError("no"), ValueError("no")], ids=repr)
async def test_giving_up_cancels_every_requeue(client, kind, create_widget, caplog, error):
    manager, runs = Manager("test"), []

    @manager.controller(kind, max_retries=0 if isinstance(error, ValueError) else None)
    async def reconcile(widget, ctx):
        runs.append(widget.spec.colour)
        ctx.requeue_after(0.3 if widget.spec.colour == "red" else 0.01)
        if widget.spec.colour != "red":
            raise error

    widget = await create_widget()
    async with manager.running(client):
        await eventually(lambda: runs)
        await client.patch(kind, "w", {"spec": {"colour": "bad"}}, namespace=widget.namespace)
        await eventually(lambda: "giving up until it changes" in caplog.text)
        await consistently(lambda: runs.count("bad") == 1, 0.8)
        await client.patch(kind, "w", {"spec": {"colour": "worse"}}, namespace=widget.namespace)
        await eventually(lambda: "worse" in runs)


async def test_giving_up_keeps_a_change_that_was_delayed(client, kind, create_widget, namespace):
    manager, runs = Manager("test", namespace=namespace), []

    @manager.controller(kind, watches=[Watch(ConfigMap, lambda *_: [f"{namespace}/w"], delay=1)])
    async def reconcile(widget, ctx):
        runs.append(widget.name)
        if len(runs) == 1:
            await client.create(config_map("c", namespace))
            await eventually(lambda: len(ctx.caches[ConfigMap]))
        raise PermanentError("no")

    await create_widget()
    async with manager.running(client):
        await eventually(lambda: len(runs) == 2)


class BrokenLimiter:
    def when(self, key):
        raise RuntimeError("broken")

    def forget(self, key): ...

    def num_requeues(self, key):
        return 0


@pytest.mark.parametrize("place", ["limiter", "choosing the waits", "a wait"])
async def test_an_error_in_the_bookkeeping_costs_one_key_a_retry(
    client, kind, create_widget, namespace, caplog, monkeypatch, place
):
    async def broken_wait():
        raise RuntimeError("broken")

    def waits_for(writes, informers):
        if place == "choosing the waits":
            raise RuntimeError("broken")
        return [broken_wait]

    monkeypatch.setattr(holds, "_RETRY_SECONDS", 0.05)
    monkeypatch.setattr(holds, "waits_for", waits_for)
    manager, runs = Manager("test"), []

    @manager.controller(kind, rate_limiter=BrokenLimiter(), workers=1)
    async def reconcile(widget, ctx):
        runs.append(widget.name)
        if runs == ["odd"]:
            if place == "limiter":
                raise ValueError("no")
            await ctx.client.create(config_map("c", namespace))

    await create_widget("odd")
    async with manager.running(client):
        await eventually(lambda: runs == ["odd", "odd"])
        await create_widget("other")
        await eventually(lambda: "other" in runs)
        assert manager.problems() == []
    assert f"{namespace}/odd: the bookkeeping around its reconcile failed" in caplog.text


@pytest.mark.parametrize("several", [["a", "b"], ("a",), "a,b", "*"], ids=str)
@pytest.mark.parametrize(
    "make",
    [
        lambda namespace: Manager("test", namespace=namespace),
        lambda namespace: CacheFilter(ConfigMap, namespace=namespace),
        lambda namespace: Permission(ConfigMap, ["get"], namespace=namespace),
        lambda namespace: LeaderElection(namespace=namespace),
    ],
)
def test_several_namespaces_are_refused_at_once(make, several):
    with pytest.raises((TypeError, ValueError), match=r"namespace=? takes one name"):
        make(several)


def test_several_addresses_are_refused_at_once():
    with pytest.raises(ValueError, match="is not one address"):
        Serving(health=[":1", ":2"])

from datetime import UTC, datetime

from objects import config_map
from pyinformer import Controller, Manager
from pyinformer.api.apps.v1 import Deployment
from pyinformer.api.core.v1 import ConfigMap, Event
from waiting import eventually


def writes(proxy):
    return [request.method for request in proxy.requests if request.method != "GET"]


async def test_apply_owns_repairs_and_is_silent_when_nothing_changed(
    proxy, proxied, client, kind, create_widget, namespace
):
    widget, manager, results = await create_widget(), Manager("shop"), []

    @manager.controller(kind, owns=[ConfigMap])
    async def reconcile(widget, ctx):
        ctx.requeue_after(0.01)
        applied = await ctx.apply(config_map("c", None, colour=widget.spec.colour), owner=widget)
        results.append(applied.data["colour"])

    async def settled_on(colour, requests):
        await eventually(lambda: len(writes(proxy)) == requests)
        results.clear()
        await eventually(lambda: len(results) > 5)
        child = await client.get(ConfigMap, "c", namespace=namespace, managed_fields=True)
        assert (child.data, results[-1]) == ({"colour": colour}, colour)
        assert writes(proxy) == ["PATCH"] * requests
        return child

    async with manager.running(proxied):
        child = await settled_on("red", 1)
        assert child.controller_ref.uid == widget.uid
        assert [entry.manager for entry in child.metadata.managed_fields] == ["shop/widget"]
        await client.replace(child.replace(data={"colour": "drifted"}))
        await settled_on("red", 2)
        await client.replace(widget.merge({"spec": {"colour": "blue"}}))
        await settled_on("blue", 3)


async def test_a_custom_status_is_put_once_with_its_zeros(
    proxy, proxied, client, kind, create_widget
):
    widget, manager, runs = await create_widget(), Manager("test"), []

    @manager.controller(kind)
    async def reconcile(widget, ctx):
        ctx.requeue_after(0.01)
        runs.append(await ctx.set_status(widget, widget.status.replace(seen=0)))

    async with manager.running(proxied):
        await eventually(lambda: len(runs) > 5)
    assert writes(proxy) == ["PUT"]
    assert (await client.get(kind, "w", namespace=widget.namespace)).status.to_dict() == {"seen": 0}


async def test_zeros_that_the_server_drops_are_not_sent_again(proxy, proxied, client, namespace):
    template = {
        "metadata": {"labels": {"a": "b"}},
        "spec": {"containers": [{"name": "c", "image": "i"}]},
    }
    spec = {"selector": {"matchLabels": {"a": "b"}}, "template": template}
    await client.create(Deployment(metadata={"name": "d", "namespace": namespace}, spec=spec))
    manager, runs = Manager("test"), []

    @manager.controller(Deployment, when=lambda old, new: new and new.namespace == namespace)
    async def reconcile(deployment, ctx):
        ctx.requeue_after(0.01)
        status = deployment.status.replace(replicas=1, ready_replicas=0, conditions=[])
        runs.append(await ctx.set_status(deployment, status))

    async with manager.running(proxied):
        await eventually(lambda: len(runs) > 5)
    assert (writes(proxy), runs[-1].status.to_dict()) == (["PUT"], {"replicas": 1})


async def test_a_controller_has_its_own_client_and_the_managers_clock(
    proxy, proxied, client, kind, create_widget, namespace
):
    noon = datetime(2030, 1, 1, 12, tzinfo=UTC)
    widget, manager, times = await create_widget(), Manager("test", clock=lambda: noon), []

    class Painter(Controller):
        async def reconcile(self, widget, ctx):
            ctx.event(widget, "Painted", "it is red")
            times.append(ctx.now())

    manager.add(Painter(kind, name="painter"), client=proxied)
    async with manager.running(client):
        assert await eventually(lambda: times) == [noon]
    (event,) = await client.list(Event, namespace=namespace)  # Shutdown waited for it.
    assert (event.source.component, event.involved_object.uid) == ("painter", widget.uid)
    assert event.last_timestamp == noon
    assert [request.method for request in proxy.requests] == ["POST"]


async def test_apply_is_not_skipped_after_another_write_to_its_object(
    proxy, proxied, client, kind, create_widget, namespace
):
    await create_widget()
    manager, uids = Manager("test"), []

    @manager.controller(kind, reads=[ConfigMap])
    async def reconcile(widget, ctx):
        if uids:
            proxy.pause_watches("configmaps")
            await ctx.client.delete(ConfigMap, "c", namespace=namespace)
        else:
            ctx.requeue_after(0)
        uids.append((await ctx.apply(config_map("c", namespace))).uid)

    async with manager.running(proxied):
        await eventually(lambda: len(uids) == 2)
    assert (await client.get(ConfigMap, "c", namespace=namespace)).uid == uids[1] != uids[0]

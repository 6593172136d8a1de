"""A request that names no namespace never reaches the operator's own."""

import asyncio

import pytest

from objects import config_map, pod
from pyinformer import Client, Manager
from pyinformer.api import Unstructured
from pyinformer.api.authentication.v1 import TokenRequest
from pyinformer.api.core.v1 import ConfigMap, Namespace, Pod, ServiceAccount
from pyinformer.testing.webhooks import running_with_webhooks

REFUSAL = r"names no namespace; give namespace=.* namespace=ctx\.client\.namespace"
UNPLACED = config_map("a", None)
REQUESTS = [
    lambda c: c.get(ConfigMap, "a"),
    lambda c: c.get(Unstructured.of("v1", "ConfigMap"), "a", namespace=""),
    lambda c: c.create(UNPLACED),
    lambda c: c.replace(config_map("a", "")),
    lambda c: c.apply(UNPLACED, field_manager="m"),
    lambda c: c.patch(ConfigMap, "a", {"data": {"a": "b"}}),
    lambda c: c.delete(ConfigMap, "a"),
    lambda c: c.delete(ConfigMap, "a", namespace=""),
    lambda c: c.delete_collection(ConfigMap, selector="a=b"),
    lambda c: c.subresource(ServiceAccount, "a", "token").create(TokenRequest()),
    lambda c: c.subresource(Pod, "a", "status").get(Pod),
    lambda c: anext(c.logs("a")),
    lambda c: c.exec(pod("a", None), ["true"]),
    lambda c: c.port_forward("a", 80).__aenter__(),
]


@pytest.mark.parametrize("role", ["controller", "daemon", "task", "validating"])
async def test_it_is_refused(client, kind, create_widget, namespace, tmp_path, role):
    manager, given = Manager("test"), asyncio.Queue()

    async def work(*arguments):
        given.put_nowait(arguments[-1].client)

    (manager.task() if role == "task" else getattr(manager, role)(kind))(work)
    stored = await client.create(config_map("a", namespace))
    async with running_with_webhooks(manager, client, tmp_path):
        await create_widget()
        theirs = await asyncio.wait_for(given.get(), 30)
        for each in theirs, theirs.derive(), theirs.read_only():
            for request in REQUESTS:
                with pytest.raises(ValueError, match=REFUSAL):
                    await request(each)
        assert theirs.namespace == "default"
        assert stored in await theirs.list(ConfigMap)
        assert await theirs.get(ConfigMap, "a", namespace=namespace) == stored
        assert (await theirs.get(Namespace, namespace)).name == namespace


async def test_apply_refuses_it_and_a_lifespan_does_not(plane, kind, create_widget, namespace):
    manager, outcomes = Manager("test"), asyncio.Queue()

    @manager.lifespan
    async def settings(client):
        yield await client.create(config_map(namespace, None), dry_run=True)

    @manager.controller(kind)
    async def reconcile(widget, ctx):
        attempts = ctx.apply(UNPLACED), ctx.create_if_absent(UNPLACED)
        outcomes.put_nowait(await asyncio.gather(*attempts, return_exceptions=True))

    await create_widget()
    async with Client.connect(kubeconfig=plane.kubeconfig) as client, manager.running(client):
        assert settings.get().namespace == "default"
        for outcome in await asyncio.wait_for(outcomes.get(), 30):
            with pytest.raises(ValueError, match=REFUSAL):
                raise outcome

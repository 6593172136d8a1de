"""What runs around each piece of work."""

import logging
from contextlib import asynccontextmanager, suppress

from objects import config_map
from pyinformer import Manager
from pyinformer.api.core.v1 import ConfigMap, Event
from pyinformer.client import ReadOnlyError
from waiting import eventually


async def test_a_manager_rehearses_with_a_read_only_client(client, namespace, caplog):
    stored, attempts, refused = await client.create(config_map("a", namespace)), [], []

    @asynccontextmanager
    async def around(attempt):
        with suppress(ReadOnlyError):
            yield
        attempts.append(attempt)

    manager = Manager("test", namespace=namespace, around=around)

    @manager.controller(ConfigMap)
    async def reconcile(obj, ctx):
        ctx.event(obj, "Seen", "it was seen")
        await ctx.client.replace(obj.replace(data={"changed": "yes"}))

    @manager.task()
    async def sweep(ctx):
        async with ctx.attempt("all"):
            await ctx.client.delete(ConfigMap, "a", namespace=namespace)

    async with manager.running(client.read_only(refused.append)):
        await eventually(lambda: len(attempts) == 2)
        reconciled, swept = sorted(attempts, key=lambda attempt: attempt.controller)
        assert (reconciled.controller, reconciled.key) == ("configmap", stored.key)
        assert (swept.controller, swept.key, swept.again) == ("sweep", "all", None)
        reconciled.again()
        await eventually(lambda: len(attempts) == 3)
    assert sorted(error.method for error in refused) == ["DELETE", "POST", "POST", "PUT", "PUT"]
    assert await client.get(ConfigMap, "a", namespace=namespace) == stored
    assert not await client.list(Event, namespace=namespace)
    assert [record for record in caplog.records if record.levelno >= logging.WARNING] == []

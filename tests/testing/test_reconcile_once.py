import pytest

from objects import config_map
from pyinformer import Finalizer, Manager, RetryAfter
from pyinformer.api.core.v1 import ConfigMap, Event, Pod, Secret
from pyinformer.api.meta.v1 import ObjectMeta
from pyinformer.testing import reconcile_once


async def written(*arguments, **options):
    return [str(write) for write in await reconcile_once(*arguments, **options)]


async def test_each_call_is_one_step_of_an_objects_life(client, namespace):
    manager, cleaned = Manager("once", namespace=namespace), []

    @manager.lifespan
    async def password(_):
        yield b"from the lifespan"

    async def clean_up(config, ctx):
        cleaned.append(config.name)

    @manager.controller(ConfigMap, owns=[Secret], finalizer=Finalizer("example.com/f", clean_up))
    async def reconcile(config, ctx):
        data = {"password": password.get()}
        secrets = [Secret(metadata=ObjectMeta(name=name), data=data) for name in config.data]
        await ctx.apply_all(secrets, owner=config)
        ctx.event(config, "Seen", "it was seen")

    config = await client.create(config_map("c", namespace).replace(data={"a": ""}))
    await client.create(config_map("other", namespace).replace(data={"never": ""}))
    finalizer, secret = await reconcile_once(client, manager, config)
    assert (finalizer.verb, finalizer.kind, finalizer.name) == ("patch", "ConfigMap", "c")
    assert secret.result.data == {"password": b"from the lifespan"}
    assert [event.reason for event in await client.list(Event, namespace=namespace)] == ["Seen"]
    assert await written(client, manager, config) == []

    await client.patch(ConfigMap, "c", {"data": {"a": None, "b": ""}}, namespace=namespace)
    assert await written(client, manager, config) == [
        f"patch Secret {namespace}/b",
        f"delete Secret {namespace}/a",
    ]
    await client.delete(ConfigMap, "c", namespace=namespace)
    await reconcile_once(client, manager, config)
    assert await written(client, manager, config) == []
    assert cleaned == ["c"]
    assert [each.name for each in await client.list(ConfigMap, namespace=namespace)] == ["other"]


@pytest.mark.parametrize("error", [KeyError("size"), RetryAfter(0)])
async def test_the_error_is_raised_as_it_is_and_not_retried(client, namespace, error):
    manager = Manager("once", namespace=namespace)

    @manager.controller(ConfigMap)
    async def reconcile(config, ctx):
        await ctx.client.create(
            Secret(metadata=ObjectMeta(generate_name="s-", namespace=namespace))
        )
        raise error

    with pytest.raises(type(error)) as raised:
        await reconcile_once(client, manager, await client.create(config_map("c", namespace)))
    (secret,) = await client.list(Secret, namespace=namespace)
    assert raised.value is error
    assert error.__notes__ == [f"The reconcile's writes: create Secret {secret.key}"]


async def test_choosing_the_controller(client, namespace):
    manager, ran = Manager("once", namespace=namespace), []
    for name in "first", "second":

        @manager.controller(ConfigMap, name=name)
        async def reconcile(config, ctx, name=name):
            ran.append(name)

    config = await client.create(config_map("c", namespace))
    await reconcile_once(client, manager, config, controller="second")
    assert ran == ["second"]
    with pytest.raises(
        LookupError, match="first, second all reconcile ConfigMap; pass controller="
    ):
        await reconcile_once(client, manager, config)
    with pytest.raises(LookupError, match="has no controller for Pod"):
        await reconcile_once(client, manager, Pod())
    async with manager.running(client):
        with pytest.raises(RuntimeError, match="is running"):
            await reconcile_once(client, manager, config, controller="first")

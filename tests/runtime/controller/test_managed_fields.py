"""An apply is skipped only if the real server would indeed change nothing."""

import copy
import random

import pytest

from objects import config_map
from pyinformer import Manager
from pyinformer.api.apps.v1 import Deployment
from pyinformer.api.core.v1 import ConfigMap, Secret, Service
from pyinformer.client import Invalid, ServerError
from pyinformer.runtime.controller.children.up_to_date import is_applied
from waiting import eventually

OURS = "operator/web"
CONTAINER = {
    "name": "app",
    "image": "app:1",
    "args": ["-a", "-b"],
    "env": [{"name": "A", "value": "1"}, {"name": "B", "value": ""}],
    "ports": [{"containerPort": 80}, {"containerPort": 53, "protocol": "UDP"}],
    "resources": {"limits": {"cpu": "500m"}},
    "stdin": False,
}
BODIES = {
    Deployment: {
        "metadata": {"labels": {"a": "1", "b": ""}, "finalizers": ["a.example/x", "a.example/y"]},
        "spec": {
            "replicas": 0,
            "paused": False,
            "selector": {"matchLabels": {"app": "web"}},
            "template": {
                "metadata": {"labels": {"app": "web", "tier": "1"}},
                "spec": {
                    "containers": [CONTAINER, {"name": "side", "image": "side:1"}],
                    "volumes": [{"name": "tmp", "emptyDir": {}}],
                    "nodeSelector": {"disk": "ssd", "zone": "a"},
                },
            },
        },
    },
    Service: {
        "spec": {
            "selector": {"app": "web"},
            "ports": [{"name": "a", "port": 80}, {"name": "b", "port": 81, "targetPort": "b"}],
        }
    },
    Secret: {"metadata": {"annotations": {"a": "1"}}, "data": {"a": "MQ==", "b": ""}},
}


def places(value):
    for key in value if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places(value[key])


def varied(body, chance):
    body = copy.deepcopy(body)
    parent, key = chance.choice(list(places(body)))
    match chance.random() < 0.4, parent[key]:
        case True, _:
            del parent[key]
        case _, bool(value):
            parent[key] = not value
        case _, int(value):
            parent[key] = value + 1
        case _, str(value):
            parent[key] = "" if value else "eA=="
        case _, list(value):
            value.reverse()
        case _, dict(value):
            value.clear()
    return body


@pytest.mark.parametrize("kind", BODIES)
async def test_the_server_agrees_with_every_skip(client, namespace, kind):
    chance, reader, skips = random.Random(1), client.with_hooks(own_managers="operator/"), 0

    def named(body):
        return kind.from_dict(body).merge({"metadata": {"name": "a", "namespace": namespace}})

    async def apply(body, manager=OURS):
        try:
            return await client.apply(named(body), field_manager=manager, force=True)
        except (Invalid, ServerError):  # A body that it cannot convert gets a 500.
            return None

    async def cached():
        (found,) = await reader.list(kind, namespace=namespace)
        return found

    async def stored():
        """An apply of empty bytes moves the version and the entry's time, and nothing else."""
        found = (await client.get(kind, "a", namespace=namespace, managed_fields=True)).to_dict()
        del found["metadata"]["resourceVersion"]
        entries = found["metadata"].pop("managedFields", ())
        return found, {entry["manager"]: entry["fieldsV1"] for entry in entries}

    usual = BODIES[kind]
    await apply(usual)
    assert is_applied(named(usual), await cached(), OURS)
    assert not is_applied(named(usual), await cached(), "operator/other")
    body = usual
    for _ in range(70):
        if chance.random() < 0.3:
            await apply(varied(usual, chance), "someone")
        body = chance.choice([body, usual, varied(usual, chance), varied(usual, chance)])
        is_skipped, before = is_applied(named(body), await cached(), OURS), await stored()
        result = await apply(body)
        if is_skipped:
            skips += 1
            assert result is not None, body
            assert await stored() == before, body
    assert skips >= 8


async def test_a_restart_writes_only_what_differs(client, proxy, proxied, namespace):
    names = "same", "shrunk", "drifted", "annotated"

    async def run(data_of):
        manager, seen = Manager("operator", namespace=namespace), set()

        @manager.controller(Secret, owns=[ConfigMap])
        async def reconcile(owner, ctx):
            child = config_map(owner.name, namespace, **data_of(owner.name))
            result = await ctx.apply(child, owner=owner)
            assert result.data == child.data
            assert not result.metadata.managed_fields
            seen.add(owner.name)

        proxy.requests.clear()
        async with manager.running(proxied):
            await eventually(lambda: seen == {*names})
        return sorted(r.path.rpartition("/")[2] for r in proxy.requests if r.method != "GET")

    for name in names:
        await client.create(Secret(metadata={"name": name, "namespace": namespace}))
    assert await run(lambda _: {"a": "1", "b": "2"}) == sorted(names)
    await client.patch(ConfigMap, "drifted", {"data": {"a": "9"}}, namespace=namespace)
    note = {"metadata": {"annotations": {"by": "someone"}}}
    await client.patch(ConfigMap, "annotated", note, namespace=namespace)
    written = await run(lambda name: {"a": "1"} if name == "shrunk" else {"a": "1", "b": "2"})
    assert written == ["drifted", "shrunk"]


async def test_a_watch_keeps_the_entry_too(client, namespace):
    wanted = config_map("a", namespace, key="]")
    async with client.with_hooks(own_managers="operator/").watch(
        ConfigMap, namespace=namespace
    ) as w:
        await client.apply(wanted, field_manager=OURS)
        event = await anext(w)
    assert is_applied(wanted, event.object, OURS)
    assert b"managedFields" not in event.object.to_json()

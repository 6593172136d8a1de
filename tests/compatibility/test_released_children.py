"""Children that the release applied are taken over with no pod restarted.

`release/children.jsonl` has what commit 5955769 applied, through `ctx.apply` and through
`ctx.apply_all`, and what the server then stored.
"""

import json
from pathlib import Path

import pytest

from objects import config_map
from pyinformer import Manager, load_yaml
from pyinformer.api.core.v1 import ConfigMap
from pyinformer.testing import reconcile_once

LINES = (Path(__file__).with_name("release") / "children.jsonl").read_text().splitlines()
ASSIGNED = {"uid": None, "resourceVersion": None, "managedFields": None}


@pytest.fixture(params=["apply", "apply-all"])
def call(request):
    return request.param


@pytest.fixture
async def owner(client, namespace):
    return await client.create(config_map("shop", namespace))


@pytest.fixture
async def bodies(client, namespace, owner, call):
    """Stores the children as the release left them, and gives what it had applied, by kind."""
    bodies = {}
    for line in LINES:
        (reference,) = json.loads(line)["stored"]["metadata"]["ownerReferences"]
        record = json.loads(line.replace(reference["uid"], owner.uid))
        (stored,) = load_yaml(json.dumps(record["stored"]))
        if stored.name == call:
            fresh = stored.merge({"metadata": ASSIGNED | {"namespace": namespace}})
            if stored.resource_type.kind == "Service":
                fresh = fresh.merge({"spec": {"clusterIP": None, "clusterIPs": None}})
            await client.create(fresh)
            patch = {"metadata": {"managedFields": stored.metadata.managed_fields}}
            await client.patch(type(stored), call, patch, namespace=namespace)
            (bodies[stored.resource_type.kind],) = load_yaml(json.dumps(record["applied"]))
    kinds = [type(body) for body in bodies.values()]
    yield bodies
    for kind in kinds:  # Other tests run controllers for these kinds.
        for obj in await client.list(kind, namespace=namespace):
            await client.delete(kind, obj.name, namespace=namespace)


@pytest.fixture
def reconcile(client, namespace, owner, call, bodies):
    kinds = [type(body) for body in bodies.values()]
    manager = Manager("operator", namespace=namespace)

    @manager.controller(ConfigMap, owns=kinds)
    async def _(owner, ctx):
        if call == "apply-all":
            await ctx.apply_all(bodies.values(), owner=owner)
        for body in bodies.values() if call == "apply" else ():
            await ctx.apply(body, owner=owner)

    return lambda: reconcile_once(client, manager, owner)


@pytest.fixture
def stored(client, namespace, bodies):
    kinds = {name: type(body) for name, body in bodies.items()}

    async def stored():
        lists = {name: await client.list(kind, namespace=namespace) for name, kind in kinds.items()}
        unversioned = {"metadata": {"resourceVersion": None}}
        return {name: obj.merge(unversioned) for name, found in lists.items() for obj in found}

    return stored


async def test_nothing_changes_and_then_nothing_is_written(reconcile, stored):
    before = await stored()
    await reconcile()
    assert (await stored(), len(before)) == (before, 5)
    assert await reconcile() == []


@pytest.mark.parametrize("when", ["with the upgrade", "later"])
async def test_what_is_dropped_goes(reconcile, stored, bodies, call, when):
    if when == "later":
        await reconcile()
    body = bodies["Deployment"].to_dict()
    del body["spec"]["template"]["spec"]["serviceAccountName"]
    del body["spec"]["template"]["spec"]["containers"][0]["env"][1]
    bodies["Deployment"] = type(bodies["Deployment"]).from_dict(body)
    bodies["Secret"] = bodies["Secret"].merge({"stringData": {"b": None}})
    del bodies["CronJob"]
    await reconcile()
    after = await stored()
    pod = after["Deployment"].spec.template.spec
    assert (pod.service_account_name, [each.name for each in pod.containers[0].env]) == ("", ["A"])
    assert (after["Deployment"].metadata.generation, after["Secret"].data) == (2, {"a": b"1"})
    # A set prunes only what it has applied itself.
    assert ("CronJob" in after) == ((call, when) != ("apply-all", "later"))

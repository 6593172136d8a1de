"""The fixtures and `pyinformer dev` install what a manager needs, and replace no one else's CRD."""

import pytest

from commands import kubectl
from objects import fresh_group
from pyinformer import CustomResource, Manager, Model
from pyinformer.api.apiextensions.v1 import CustomResourceDefinition
from pyinformer.api.core.v1 import ConfigMap
from pyinformer.api.meta.v1 import ObjectMeta
from pyinformer.runtime.crds import DefinitionError, definition
from pyinformer.runtime.manager.sharding.replica import partial_kinds
from pyinformer.testing import install_crds
from pyinformer.testing.webhooks import running_with_webhooks


class Part(Model):
    size: int = 0


class Whole(Part):
    secret: str = ""


@pytest.fixture
def group():
    return fresh_group()


@pytest.fixture
def whole(group):
    class Thing(CustomResource[Whole, None], group=group, version="v1"): ...

    return Thing


@pytest.fixture
def part(group):
    class Thing(CustomResource[Part, None], group=group, version="v1"): ...

    return Thing


def controlling(kind, **options):
    manager = Manager("test", **options)

    @manager.controller(kind, owns=[ConfigMap])
    async def reconcile(obj, ctx): ...

    return manager


@pytest.fixture
def run(client, tmp_path):
    async def run(manager):
        async with running_with_webhooks(manager, client, tmp_path):
            await manager.wait_for_sync(30)

    return run


@pytest.fixture
def fields(client, group):
    async def fields():
        (version,) = (await client.get(CustomResourceDefinition, f"things.{group}")).spec.versions
        return set(version.schema.open_api_v3_schema.properties["spec"].properties)

    return fields


async def test_an_undecided_kind_gets_a_crd_that_follows_its_class(run, fields, part, whole):
    await run(controlling(part))
    assert await fields() == {"size"}
    await run(controlling(whole))
    assert await fields() == {"size", "secret"}


@pytest.mark.parametrize("way", ["kubectl", "kubectl later", "object", "class", "manager"])
async def test_an_undecided_kind_replaces_no_crd(plane, client, run, fields, part, whole, way):
    if way == "kubectl later":
        await run(controlling(part))
    if way.startswith("kubectl"):
        manifest = definition(whole).to_json().decode()
        await kubectl(plane, "apply", "--server-side", "--force-conflicts", "-f-", stdin=manifest)
    elif way == "manager":
        await run(controlling(whole, crds=[whole]))
    else:
        await install_crds(client, definition(whole) if way == "object" else whole)
    await run(controlling(part))
    assert await fields() == {"size", "secret"}


async def test_an_external_class_stands_in_only_for_a_missing_crd(client, fields, group, whole):
    class Thing(CustomResource[Part, None], group=group, version="v1", external=True): ...

    await install_crds(client, Thing)
    assert await fields() == {"size"}
    await install_crds(client, definition(whole))
    await install_crds(client, Thing)
    assert await fields() == {"size", "secret"}


async def test_a_class_of_a_protected_group_is_installed(client, group):
    class Gate(
        CustomResource[Part, None], group=f"{group}.k8s.io", version="v1", external=True
    ): ...

    await install_crds(client, Gate)
    assert await client.list(Gate) == []


async def test_a_changed_schema_is_in_force_at_once(client, namespace, part, whole):
    metadata = ObjectMeta(name="t", namespace=namespace)
    await install_crds(client, part)
    for kind, secret in (whole, "kept"), (part, ""), (whole, "kept"):
        await install_crds(client, kind)
        thing = whole(metadata=metadata, spec=Whole(secret="kept"))
        assert (await client.create(thing, dry_run=True)).spec.secret == secret


def test_an_undecided_kind_has_no_definition_but_is_sharded(part):
    manager = controlling(part)
    with pytest.raises(DefinitionError, match=r"crds=\[Thing\].*external=True"):
        manager.definitions()
    assert partial_kinds(manager.spec) == {part, ConfigMap}

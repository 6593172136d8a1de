"""A delete takes what kubectl's would, and no more than the call says."""

import pytest

from objects import config_map, pod
from pyinformer.api import FieldSelector, PartialObjectMetadata, Selector, Unstructured
from pyinformer.api.batch.v1 import Job
from pyinformer.api.core.v1 import ConfigMap, ReplicationController
from pyinformer.api.meta.v1 import LabelSelector
from pyinformer.api.scheduling.v1 import PriorityClass


@pytest.mark.parametrize(
    "given",
    [
        *({"selector": each} for each in ({}, "", " ", None, LabelSelector(), Selector())),
        *({"field_selector": each} for each in ({}, "", None, FieldSelector())),
        {"selector": {}, "field_selector": "metadata.name=a"},
    ],
    ids=repr,
)
async def test_an_empty_selector_deletes_nothing(client, namespace, given):
    created = await client.create(config_map("a", namespace))
    with pytest.raises(ValueError, match="selector is empty and would match everything"):
        await client.delete_collection(ConfigMap, namespace=namespace, **given)
    assert await client.list(ConfigMap, namespace=namespace) == [created]
    await client.delete_collection(ConfigMap, namespace=namespace)
    assert await client.list(ConfigMap, namespace=namespace) == []


async def test_a_namespace_cannot_narrow_a_kind_that_has_none(client, namespace):
    with pytest.raises(ValueError, match="a PriorityClass is in no namespace"):
        await client.delete_collection(PriorityClass, namespace=namespace, dry_run=True)


@pytest.mark.parametrize("precondition", ["uid", "resource_version"])
async def test_an_empty_precondition_is_refused(client, namespace, precondition):
    created = await client.create(config_map("a", namespace))
    with pytest.raises(ValueError, match="a precondition is empty"):
        await client.delete(ConfigMap, "a", namespace=namespace, **{precondition: ""})
    assert await client.list(ConfigMap, namespace=namespace) == [created]


@pytest.mark.parametrize("kind", [Job, ReplicationController])
async def test_pods_are_orphaned_only_on_request(client, namespace, kind):
    """No garbage collector runs here, so an owner that orphans its pods stays, with a finalizer."""
    spec = pod("p", restart_policy="Never" if kind is Job else "Always").spec
    template = {"metadata": {"labels": {"a": "b"}}, "spec": spec}
    owner = kind(metadata={"name": "a", "namespace": namespace}, spec={"template": template})
    schemaless = Unstructured.of(kind.resource_type.api_version, kind.resource_type.kind)
    for cls in kind, schemaless, PartialObjectMetadata.of(kind):
        await client.create(owner)
        await client.delete(cls, "a", namespace=namespace)
        await client.create(owner)
        await client.delete_collection(cls, namespace=namespace)
        assert await client.list(kind, namespace=namespace) == []
    await client.create(owner)
    await client.delete(kind, "a", namespace=namespace, propagation="Orphan")
    assert (await client.get(kind, "a", namespace=namespace)).metadata.finalizers == ("orphan",)


async def test_a_second_delete_leaves_the_policy_of_the_first(client, namespace):
    await client.create(config_map("a", namespace))
    await client.delete(ConfigMap, "a", namespace=namespace, propagation="Orphan")
    await client.delete(ConfigMap, "a", namespace=namespace)
    await client.delete_collection(ConfigMap, namespace=namespace)
    [left] = await client.list(ConfigMap, namespace=namespace)
    assert left.metadata.finalizers == ("orphan",)

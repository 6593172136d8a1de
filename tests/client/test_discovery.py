import pytest

from objects import fresh_group, install_crd
from pyinformer.api import Unstructured
from pyinformer.api.apiextensions.v1 import CustomResourceDefinition
from pyinformer.api.apiregistration.v1 import APIService
from pyinformer.api.core.v1 import Pod
from pyinformer.client import KindNotServed, NotFound, ServerError
from waiting import eventually


async def remove_crd(client, crd):
    async def gone():
        crds, kinds = await client.list(CustomResourceDefinition), (await client.discover()).kinds
        listed = any(kind.resource_type.group == crd.spec.group for kind in kinds)
        return not listed and all(other.name != crd.name for other in crds)

    await client.delete(CustomResourceDefinition, crd.name)
    await eventually(gone)


async def test_discovery_describes_kinds(client):
    kinds = (await client.discover()).kinds
    [pods] = [kind for kind in kinds if kind.resource_type == Pod.resource_type]
    assert {"list", "watch", "deletecollection"} <= pods.verbs
    assert {"status", "eviction"} <= pods.subresources
    autoscalers = [kind for kind in kinds if kind.resource_type.group == "autoscaling"]
    preferred = {kind.resource_type.version: kind.preferred for kind in autoscalers}
    assert preferred == {"v2": True, "v1": False}


async def test_a_broken_group_is_reported_and_the_rest_is_served(client, namespace):
    async def reported():
        discovery = await client.discover()
        return f"{group}/v1" in discovery.failed and discovery

    group = fresh_group()
    spec = {"group": group, "version": "v1", "groupPriorityMinimum": 100, "versionPriority": 1}
    spec |= {"service": {"namespace": namespace, "name": "absent"}, "insecureSkipTLSVerify": True}
    await client.create(APIService.from_dict({"metadata": {"name": f"v1.{group}"}, "spec": spec}))
    try:
        discovery = await eventually(reported)
        assert Pod.resource_type in [kind.resource_type for kind in discovery.kinds]
        with pytest.raises(ServerError):
            await client.list(Unstructured.of(f"{group}/v1", "Widget"))
    finally:
        await client.delete(APIService, f"v1.{group}")

    async def forgotten():
        return not await reported()

    await eventually(forgotten)


@pytest.mark.parametrize("api_version", ["v1", "absent.example.com/v1"])
async def test_an_unknown_kind_is_not_a_missing_object(client, api_version):
    with pytest.raises(KindNotServed, match="is its CRD installed") as raised:
        await client.get(Unstructured.of(api_version, "Widget"), "a")
    assert not isinstance(raised.value, NotFound)


async def test_unstructured_objects_take_every_verb(client, namespace, proxy, proxied):
    group = fresh_group()
    crd = await install_crd(client, group, "Mouse", "mice")
    kind, where = Unstructured.of(f"{group}/v1", "Mouse"), {"namespace": namespace}
    head = {"apiVersion": f"{group}/v1", "kind": "Mouse", "metadata": {"name": "a", **where}}

    created = await proxied.create(Unstructured.from_dict({**head, "spec": {"n": 1}, "top": [0]}))
    replaced = await proxied.replace(created.merge({"spec": {"n": 2}}))
    assert (replaced["spec"]["n"], replaced["top"]) == (2, (0,))
    await proxied.patch(kind, "a", {"status": {"ok": True}}, subresource="status", **where)
    applied = await proxied.apply(kind.from_dict({**head, "spec": {"m": 3}}), field_manager="m")
    assert (applied["spec"], applied["status"]) == ({"n": 2, "m": 3}, {"ok": True})
    assert await proxied.list(kind, **where) == [applied]
    async with proxied.watch(kind, resource_version=applied.resource_version, **where) as stream:
        await proxied.delete(kind, "a", **where)
        assert (await anext(stream)).type == "DELETED"
    with pytest.raises(NotFound):
        await proxied.get(kind, "a", **where)
    assert await proxied.list(kind, **where) == []
    assert [request.path for request in proxy.requests].count(f"/apis/{group}/v1") == 1
    await remove_crd(client, crd)


async def test_a_kind_that_comes_back_with_another_plural_is_found_again(client):
    group = fresh_group()
    kind, crd = Unstructured.of(f"{group}/v1", "Mouse"), await install_crd(client, group, "Mouse")
    assert await client.list(kind) == []
    await remove_crd(client, crd)
    crd = await install_crd(client, group, "Mouse", "mice", "Cluster")
    with pytest.raises(NotFound):
        await client.list(kind)
    assert await client.list(kind) == []
    await remove_crd(client, crd)

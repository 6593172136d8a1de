"""The test plays the garbage collector, while the watch of the slices' owner is behind."""

import pytest

from kcm_controllers.network.endpointslice import EndpointSliceController
from kcm_controllers.network.endpointslicemirroring import EndpointSliceMirroringController
from network_objects import manual_endpoints, service, subset
from owning import asks
from pyinformer import Manager
from pyinformer.api.discovery.v1 import EndpointSlice
from waiting import eventually
from workloads import with_metadata

MIRRORED = [service(selector=None), manual_endpoints("web", subset(["10.0.0.1"], http=80))]


@pytest.mark.parametrize("policy", ["Orphan", "Foreground"])
@pytest.mark.parametrize(
    ("controller", "objects"),
    [(EndpointSliceController, [service()]), (EndpointSliceMirroringController, MIRRORED)],
)
async def test_a_slice_is_neither_deleted_nor_made_again(
    client, proxy, proxied, namespace, controller, objects, policy
):
    def slices():
        return client.list(EndpointSlice, namespace=namespace)

    def reconciles():
        return manager.explain(plural, "web", namespace=namespace)

    manager = Manager("kcm", namespace=namespace)
    manager.add(controller())
    *_, owner = [await client.create(with_metadata(obj, namespace=namespace)) for obj in objects]
    plural = owner.resource_type.plural
    async with manager.running(proxied):
        (made,) = await eventually(slices)

        async def has_seen_its_slice():
            return len(await reconciles()) > 1

        await eventually(has_seen_its_slice)
        proxy.pause_watches(plural)
        await client.delete(type(owner), "web", namespace=namespace, propagation=policy)
        if policy == "Orphan":
            orphaned = {"metadata": {"ownerReferences": None}}
            await client.patch(EndpointSlice, made.name, orphaned, namespace=namespace)
        else:
            await client.delete(EndpointSlice, made.name, namespace=namespace)
        await eventually(lambda: any(map(asks("GET", f"/{plural}/web"), proxy.requests)))
    # The manager has let that reconcile finish.
    assert [each.uid for each in await slices()] == [made.uid] * (policy == "Orphan")

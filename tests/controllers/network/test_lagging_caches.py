"""The network controllers on the real server, while one of their caches is behind."""

from contextlib import asynccontextmanager
from datetime import UTC, datetime, timedelta

import pytest

from kcm_controllers.network.endpoint import EndpointController
from kcm_controllers.network.endpointslice import EndpointSliceController
from kcm_controllers.network.endpointslicemirroring import EndpointSliceMirroringController
from kcm_controllers.network.servicecidr import ServiceCidrController
from network_driver import Network
from network_objects import manual_endpoints, port, service, subset
from pyinformer import Manager
from pyinformer.api.networking.v1 import IPAddress, ServiceCIDR
from sandbox import Sandbox, becomes, stays
from waiting import eventually


@pytest.fixture
def net(client, namespace, plane):
    return Network(Sandbox(client, namespace, plane, None))


@asynccontextmanager
async def running(controller, client, ahead=0):
    manager = Manager("kcm", clock=lambda: datetime.now(UTC) + timedelta(seconds=ahead))
    manager.add(controller)
    async with manager.running(client):
        await manager.wait_for_sync(60)
        yield manager


async def test_no_slice_is_made_twice(net, proxy, proxied):
    async def count():
        return len(await net.slices("web"))

    async with running(EndpointSliceController(), proxied):
        proxy.pause_watches("endpointslices")
        [web] = await net.add(service())
        await becomes(count, 1)
        await net.ns.patch(web, metadata={"labels": {"a": "b"}}, spec={"ports": [port(target=1)]})
        await stays(count, 1)
        proxy.resume_watches("endpointslices")
        await net.slices_show("web", lambda s: [e.metadata.labels.get("a") for e in s], ["b"])


async def test_endpoints_stay_if_only_the_cache_lacks_their_service(net, proxy, proxied):
    key, path = f"{net.ns.name}/db", f"{net.ns.name}/services/db"
    [endpoints] = await net.add(manual_endpoints("db"))
    async with running(EndpointController(), proxied) as manager:
        proxy.pause_watches("services")
        await net.add(service("db", selector=None))
        manager.enqueue("endpoint-controller", key)
        await eventually(lambda: any(r.path.endswith(path) for r in proxy.requests))
        await stays(lambda: net.endpoints("db"), endpoints)


async def test_a_range_stays_if_only_the_cache_lacks_its_address(client, proxy, proxied):
    async def finalizers():
        found = await client.list(ServiceCIDR, field_selector={"metadata.name": "lagging"})
        return [len(each.metadata.finalizers) for each in found]

    labels = {"ipaddress.kubernetes.io/managed-by": "ipallocator.k8s.io"}
    parent = {"resource": "services", "namespace": "default", "name": "absent"}
    address = {"metadata": {"name": "10.210.0.9", "labels": labels}, "spec": {"parentRef": parent}}
    cidr = {"metadata": {"name": "lagging"}, "spec": {"cidrs": ["10.210.0.0/24"]}}
    async with running(ServiceCidrController(), proxied, ahead=60):
        await client.create(ServiceCIDR.from_dict(cidr))
        await becomes(finalizers, [1])
        proxy.pause_watches("ipaddresses")
        await client.create(IPAddress.from_dict(address))
        await client.delete(ServiceCIDR, "lagging")
        await eventually(lambda: any("labelSelector" in r.query for r in proxy.requests))
        await stays(finalizers, [1])
        proxy.resume_watches("ipaddresses")
        await client.delete(IPAddress, "10.210.0.9")
        await becomes(finalizers, [])


async def test_of_two_deleted_ranges_that_cover_an_address_one_stays(client, proxy, proxied):
    async def left():
        return sum(each.name.startswith("twin-") for each in await client.list(ServiceCIDR))

    labels = {"ipaddress.kubernetes.io/managed-by": "ipallocator.k8s.io"}
    parent = {"resource": "services", "namespace": "default", "name": "absent"}
    address = {"metadata": {"name": "10.211.0.9", "labels": labels}, "spec": {"parentRef": parent}}
    await client.create(IPAddress.from_dict(address))
    for name in "twin-a", "twin-b":
        metadata = {"name": name, "finalizers": ["networking.k8s.io/service-cidr-finalizer"]}
        spec = {"cidrs": ["10.211.0.0/24"]}
        await client.create(ServiceCIDR.from_dict({"metadata": metadata, "spec": spec}))
        await client.delete(ServiceCIDR, name)
    async with running(ServiceCidrController(), proxied, ahead=60):
        await becomes(left, 1)
        await stays(left, 1)
        await client.delete(IPAddress, "10.211.0.9")
        await becomes(left, 0)


async def test_every_subset_of_a_large_endpoints_object_is_mirrored(net, client):
    async def count():
        return len(await net.slices("db"))

    many = [subset([f"10.0.0.{n}"], **{f"p{n}": n}) for n in range(1, 61)]
    await net.add(service("db", selector=None), manual_endpoints("db", *many))
    async with running(EndpointSliceMirroringController(), client):
        await becomes(count, 60)
        await stays(count, 60)

"""The `--*-updates-batch-period` flags, set so high that what they delay never comes by itself."""

import pytest

from network_driver import two_zones
from network_objects import backend, manual_endpoints, service, slices_in_brief, subset
from sandbox import stays

CONTROLLERS = ["serviceaccount", "endpoint", "endpointslice", "endpointslicemirroring"]
FLAGS = [
    f"--{name}-updates-batch-period=1h"
    for name in ("endpoint", "endpointslice", "mirroring-endpointslice")
]


@pytest.fixture
async def net(ns):
    async with two_zones(ns) as network:
        yield network


async def test_a_pods_change_waits_and_a_services_does_not(net):
    async def listed():
        return (await net.endpoints("web")).subsets, slices_in_brief(await net.slices("web"))

    [web] = await net.add(service())
    await net.has_subsets("web", {})
    await net.has_slices("web", ("IPv4", "", ""))
    await net.add(backend("web-1", "10.0.0.1"), backend("web-2", "10.0.0.2"))
    await stays(listed, ((), [("IPv4", "", "")]), 1.5)
    await net.ns.patch(web, metadata={"labels": {"touched": "yes"}})
    await net.has_subsets("web", {"http:8080": "10.0.0.1 10.0.0.2"})
    await net.has_slices("web", ("IPv4", "http:8080", "10.0.0.1 10.0.0.2"))


async def test_a_mirrored_slices_change_waits_and_that_of_its_endpoints_does_not(net):
    async def managed():
        return slices_in_brief(await net.slices("db"))

    await net.add(service("db", selector=None))
    [endpoints] = await net.add(manual_endpoints("db", subset(["10.0.0.1"], sql=5432)))
    [mirrored] = await net.has_slices("db", ("IPv4", "sql:5432", "10.0.0.1"))
    await stays(managed, [("IPv4", "sql:5432", "10.0.0.1")])
    await net.ns.patch(mirrored, endpoints=[])
    await stays(managed, [("IPv4", "sql:5432", "")], 1.5)
    await net.ns.patch(endpoints, metadata={"labels": {"touched": "yes"}})
    await net.has_slices("db", ("IPv4", "sql:5432", "10.0.0.1"))

"""Pods whose status a scenario writes itself, on nodes in zones, and the endpoints they get."""

import asyncio
from contextlib import asynccontextmanager

from network_objects import (
    SERVICE_NAME,
    hints_in_brief,
    slices_in_brief,
    subsets_in_brief,
    zoned_node,
)
from pyinformer.api.core.v1 import Endpoints, Node, Pod, Service
from pyinformer.api.discovery.v1 import EndpointSlice
from pyinformer.client import NotFound
from sandbox import becomes

_TEMPORARY = {"example.com/temporary": "network"}


class Network:
    def __init__(self, ns):
        self.ns = ns

    async def add(self, *objects):
        """Create them in order, each with its status."""
        return [await self._add(obj) for obj in objects]

    async def _add(self, obj):
        created = await self.ns.create(obj)
        return await self.ns.patch(obj, status=obj.status) if isinstance(obj, Pod) else created

    async def add_node(self, name, zone):
        await self.ns.client.create(zoned_node(name, zone, labels=_TEMPORARY))

    async def endpoints(self, name):
        try:
            return await self.ns.client.get(Endpoints, name, namespace=self.ns.name)
        except NotFound:
            return None

    async def slices(self, name):
        selector = {SERVICE_NAME: name}
        return await self.ns.client.list(EndpointSlice, namespace=self.ns.name, selector=selector)

    async def has_subsets(self, name, expected):
        async def read():
            endpoints = await self.endpoints(name)
            return endpoints and subsets_in_brief(endpoints)

        await becomes(read, expected)
        return await self.endpoints(name)

    async def slices_show(self, name, summarise, expected):
        async def read():
            return summarise(await self.slices(name))

        await becomes(read, expected)
        return await self.slices(name)

    async def has_slices(self, name, *expected):
        return await self.slices_show(name, slices_in_brief, sorted(expected))

    async def has_hints(self, name, expected):
        await self.slices_show(name, hints_in_brief, sorted(expected.split()))


@asynccontextmanager
async def two_zones(ns, *more):
    """Adds the nodes net-a and net-b, and has the others count for no zone. Leaves nothing."""
    client, network = ns.client, Network(ns)
    others = await client.list(Node)

    async def mark_others(value):
        patch = {"metadata": {"labels": {"node-role.kubernetes.io/control-plane": value}}}
        await asyncio.gather(*(client.patch(Node, node.name, patch) for node in others))

    try:
        await mark_others("")
        for zone in "ab":
            await network.add_node(f"net-{zone}", zone)
        yield network
    finally:
        for each in ns, *more:
            await client.delete_collection(Service, namespace=each.name)
            await client.delete_collection(Pod, namespace=each.name, grace_period_seconds=0)
        await client.delete_collection(Node, selector=_TEMPORARY)
        await mark_others(None)

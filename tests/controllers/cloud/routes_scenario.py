"""Run by test_static_provider.py, in an empty network namespace."""

import asyncio
import sys
from ipaddress import ip_network
from pathlib import Path

import pytest
from pyroute2 import AsyncIPRoute

from kcm_controllers.cloud import CloudError, Route, static

CONFIG = """
machines:
  - {name: here, internalIPs: [10.0.0.1]}
  - {name: near, internalIPs: [10.0.0.2, "fd00::2"]}
  - {name: far, internalIPs: [172.16.0.1]}
routes: {}
"""


def route(cidr, node):
    return Route(ip_network(cidr), node)


async def attach(kernel):
    assert await kernel.link_lookup(ifname="lo") == [1]
    assert [entry async for entry in await kernel.route("dump")] == [], "not an empty namespace"
    await kernel.link("add", ifname="lan", kind="veth", peer="other")
    for name in "other", "lan":
        (index,) = await kernel.link_lookup(ifname=name)
        await kernel.link("set", index=index, state="up")
    await kernel.addr("add", index=index, address="10.0.0.1", prefixlen=24)
    await kernel.addr("add", index=index, address="fd00::1", prefixlen=64)


async def gateways(kernel):
    found = [entry async for entry in await kernel.route("dump") if entry.get("gateway")]
    return sorted((entry.get("dst"), entry.get("gateway")) for entry in found)


async def main(file):
    file.write_text(CONFIG)
    table = static.provider(file, "kubernetes").routes
    async with AsyncIPRoute() as kernel:
        await attach(kernel)
        await kernel.route("add", dst="10.244.7.0/24", gateway="10.0.0.7")
        await kernel.route("add", dst="10.244.8.0/24", gateway="10.0.0.8", proto=77, table=1000)
        theirs = await gateways(kernel)
        await kernel.route("add", dst="10.244.9.0/24", gateway="10.0.0.9", proto=77)

        made = {route("10.244.2.0/24", "near"), route("fd10:2::/64", "near")}
        for each in *made, route("10.244.1.0/24", "here"):
            await table.create(each)
        assert set(await table.list()) == {*made, route("10.244.9.0/24", None)}
        assert ("10.244.2.0", "10.0.0.2") in await gateways(kernel)

        for refused, reason in [
            (route("10.244.7.0/24", "near"), "another route to that range"),
            (route("10.244.3.0/24", "far"), "not on a network"),
            (route("fd10:1::/64", "here"), "no internal IPv6 address of here"),
        ]:
            with pytest.raises(CloudError, match=reason):
                await table.create(refused)

        for each in *await table.list(), route("10.244.7.0/24", None), route("10.244.8.0/24", None):
            await table.delete(each)
        assert await gateways(kernel) == theirs
    print("done")


asyncio.run(main(Path(sys.argv[1]) / "cloud.yaml"))

"""Keeps pod routes in this host's routing table. A protocol number marks the routes as kcm's."""

import errno
import os
import socket
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import asynccontextmanager
from ipaddress import ip_address, ip_network
from typing import Any

from pyroute2 import AsyncIPRoute, NetlinkError

from kcm_controllers.cloud.provider import CloudError, Route
from kcm_controllers.cloud.static.config import MachineEntry, RouteSettings

_HINTS = {
    errno.EPERM: "kcm needs CAP_NET_ADMIN",
    errno.EEXIST: "the table has another route to that range",
    errno.ENETUNREACH: "the machine is not on a network that this host is attached to",
}


@asynccontextmanager
async def _netlink() -> AsyncIterator[Any]:
    try:
        async with AsyncIPRoute(groups=0) as kernel:
            yield kernel
    except NetlinkError as error:
        raise CloudError(_HINTS.get(error.code) or os.strerror(error.code)) from None


class RoutingTable:
    """Takes gateways from the config file, never from the addresses that a node reports."""

    def __init__(self, machines: Iterable[MachineEntry], settings: RouteSettings) -> None:
        self._route_attributes = {"table": settings.table, "proto": settings.protocol}
        self._gateways = {
            (machine.name, host.address.version): host.address
            for machine in machines
            for host in reversed(machine.internal_ips)  # Each family's first address wins.
        }
        self._machines = {address: name for (name, _), address in self._gateways.items()}

    async def list(self) -> Sequence[Route]:
        found = []
        async with _netlink() as kernel:
            async for entry in await kernel.route("dump"):
                is_ip = entry["family"] in (socket.AF_INET, socket.AF_INET6)
                ours = {
                    "table": entry.get("table"),
                    "proto": entry["proto"],
                } == self._route_attributes
                if is_ip and ours and entry.get("dst"):
                    gateway = entry.get("gateway")
                    node = self._machines.get(ip_address(gateway)) if gateway else None
                    found.append(Route(ip_network((entry.get("dst"), entry["dst_len"])), node))
        return found

    async def create(self, route: Route) -> None:
        version = route.destination.version
        if (gateway := self._gateways.get((route.node or "", version))) is None:
            raise CloudError(f"the inventory has no internal IPv{version} address of {route.node}")
        async with _netlink() as kernel:
            local = [entry.get("address") async for entry in await kernel.addr("dump")]
            # The network plug-in routes to this host's own pods.
            if str(gateway) not in local:
                destination = str(route.destination)
                await kernel.route(
                    "add", dst=destination, gateway=str(gateway), **self._route_attributes
                )

    async def delete(self, route: Route) -> None:
        async with _netlink() as kernel:
            try:
                await kernel.route("del", dst=str(route.destination), **self._route_attributes)
            except NetlinkError as error:
                if error.code != errno.ESRCH:
                    raise

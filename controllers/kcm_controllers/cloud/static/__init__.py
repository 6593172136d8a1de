"""The provider for bare metal: a list of machines, a pool of addresses and this host's routes."""

from collections.abc import Iterable
from importlib.util import find_spec
from pathlib import Path

from kcm_controllers.cloud.provider import CloudError, Machine, Provider
from kcm_controllers.cloud.static import config
from kcm_controllers.cloud.static.pool import AddressPool
from pyinformer.api.core.v1 import Node, NodeAddress

_SCHEME = "static://"


def _machine(entry: config.MachineEntry) -> Machine:
    by_type = {"InternalIP": entry.internal_ips, "ExternalIP": entry.external_ips}
    return Machine(
        provider_id=_SCHEME + entry.name,
        addresses=[
            NodeAddress(type=kind, address=str(host.address))
            for kind, hosts in by_type.items()
            for host in hosts
        ],
        instance_type=entry.instance_type,
        zone=entry.zone,
        region=entry.region,
        labels=entry.labels,
        shut_down=entry.shut_down,
    )


class Inventory:
    """Finds machines in the config file's list."""

    def __init__(self, entries: Iterable[config.MachineEntry]) -> None:
        self._machines = {entry.name: _machine(entry) for entry in entries}

    async def find(self, node: Node) -> Machine | None:
        given = node.spec.provider_id
        if given and not given.startswith(_SCHEME):
            raise CloudError(f"{given!r} is another provider's machine")
        return self._machines.get(given.removeprefix(_SCHEME) or node.name)


def provider(file: Path | None, cluster_name: str) -> Provider:
    if file is None:
        raise CloudError("the static cloud provider needs --cloud-config")
    settings, routes = config.read(file), None
    if settings.routes is not None:
        if find_spec("pyroute2") is None:
            raise CloudError("routes need Linux and an extra: pip install 'pyinformer[routes]'")
        from kcm_controllers.cloud.static.routing_table import RoutingTable

        routes = RoutingTable(settings.machines, settings.routes)
    return Provider(
        machines=Inventory(settings.machines) if settings.machines else None,
        load_balancers=AddressPool(settings.load_balancers.pool)
        if settings.load_balancers
        else None,
        routes=routes,
    )

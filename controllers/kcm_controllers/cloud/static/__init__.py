"""The provider for bare metal: an inventory, a pool of addresses, and this host's routes."""

from pathlib import Path

from kcm_controllers.cloud.provider import CloudError, Provider
from kcm_controllers.cloud.static import config
from kcm_controllers.cloud.static.inventory import Inventory
from kcm_controllers.cloud.static.pool import AddressPool


def provider(file: Path | None, cluster_name: str) -> Provider:
    if file is None:
        raise CloudError("the static cloud provider needs --cloud-config")
    settings, routes = config.read(file), None
    if settings.routes is not None:
        # Its netlink library is slow to import, and for Linux alone.
        from kcm_controllers.cloud.static.routing_table import RoutingTable

        routes = RoutingTable(settings.machines, settings.routes)
    return Provider(
        machines=Inventory(settings.machines) if settings.machines else None,
        load_balancers=AddressPool(settings.load_balancers.pool)
        if settings.load_balancers
        else None,
        routes=routes,
    )

"""Machines from a list."""

from collections.abc import Iterable

from kcm_controllers.cloud.provider import CloudError, Machine
from kcm_controllers.cloud.static.config import MachineEntry
from pyinformer.api.core.v1 import Node, NodeAddress

_SCHEME = "static://"


def _machine(entry: MachineEntry) -> Machine:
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
    def __init__(self, entries: Iterable[MachineEntry]) -> None:
        self._machines = {entry.name: _machine(entry) for entry in entries}

    async def find(self, node: Node) -> Machine | None:
        given = node.spec.provider_id
        if given and not given.startswith(_SCHEME):
            raise CloudError(f"{given!r} is another provider's machine")
        return self._machines.get(given.removeprefix(_SCHEME) or node.name)

"""Reads, regroups, truncates and builds the subsets of an Endpoints object."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import groupby
from operator import itemgetter

import msgspec

from kcm_controllers.network.addresses import Address, Json, Port, Ports, TargetRef
from pyinformer.api.core.v1 import EndpointPort, Endpoints, EndpointSubset

LEADER_RECORD = "control-plane.alpha.kubernetes.io/leader"
"""This annotation marks an Endpoints object that is a leader-election lock."""

_BYTES_PER_ADDRESS = 50
_MAX_ADDED_ADDRESSES = 10_000

Subsets = dict[Ports, list[Address]]


def size_of(endpoints: Endpoints) -> int:
    """Estimates the number of addresses and ports. The result is at least a third of the truth."""
    return len(endpoints.to_json()) // _BYTES_PER_ADDRESS


def listed(endpoints: Endpoints) -> Iterator[tuple[Ports, Address]]:
    """Yields each stored address with the ports of its subset."""
    for subset in endpoints.to_dict().get("subsets") or ():
        ports = tuple(sorted(map(Port.of, subset.get("ports") or ())))
        for ready, field in (True, "addresses"), (False, "notReadyAddresses"):
            for each in subset.get(field) or ():
                target, hostname = TargetRef.of(each.get("targetRef")), each.get("hostname") or None
                yield ports, Address(each["ip"], ready, target, hostname, each.get("nodeName"))


def is_listed(subsets: Subsets, endpoints: Endpoints) -> bool:
    """Returns whether `endpoints` has exactly these subsets, in any order."""
    found: dict[Ports, Counter[Address]] = defaultdict(Counter)
    for ports, run in groupby(listed(endpoints), key=itemgetter(0)):
        found[ports].update(address for _, address in run)
    return found.keys() == subsets.keys() and all(
        found[ports].items() == Counter(addresses).items() for ports, addresses in subsets.items()
    )


def _identity(address: Address) -> tuple[str, str]:
    return address.ip, address.target.uid if address.target else ""


def _distinct(addresses: Iterable[Address]) -> frozenset[Address]:
    by_identity: dict[tuple[str, str], Address] = {}
    for address in addresses:
        if not address.ready or _identity(address) not in by_identity:
            by_identity[_identity(address)] = address
    return frozenset(by_identity.values())


def _in_order(addresses: Iterable[Address]) -> list[Address]:
    return sorted(addresses, key=lambda address: (not address.ready, _identity(address)))


def grouped(listings: Iterable[tuple[Ports, Address]]) -> Subsets:
    """Regroups addresses so that ports with the same addresses share a subset.

    Ready addresses come first, sorted as text. An address listed as both ready and not ready is not
    ready. If regrouping would repeat the same addresses many times, each given set of ports stays a
    subset.
    """
    # Ports that always appear together are handled as one, because there may be thousands.
    batches: dict[Ports, list[Address]] = defaultdict(list)
    for ports, run in groupby(listings, key=itemgetter(0)):
        batches[ports] += (address for _, address in run)
    batches_of_port: dict[Port | None, list[int]] = defaultdict(list)
    for position, ports in enumerate(batches):
        for port in ports or (None,):
            batches_of_port[port].append(position)
    together: dict[tuple[int, ...], list[Port]] = defaultdict(list)
    for port, positions in batches_of_port.items():
        together[tuple(positions)].extend([port] if port else [])
    addresses = list(batches.values())
    regrouped = sum(len(addresses[source]) for sources in together for source in sources)
    if regrouped > 2 * sum(map(len, addresses)) + _MAX_ADDED_ADDRESSES:
        return {ports: _in_order(_distinct(batches[ports])) for ports in sorted(batches)}
    sharing: dict[frozenset[Address], list[Port]] = defaultdict(list)
    for sources, its_ports in together.items():
        sharing[_distinct(each for source in sources for each in addresses[source])] += its_ports
    subsets = {tuple(sorted(ports)): _in_order(shared) for shared, ports in sharing.items()}
    return {ports: subsets[ports] for ports in sorted(subsets)}


def limited(subsets: Subsets, limit: int) -> Subsets:
    """Keeps at most `limit` addresses, ready ones first, cutting each subset in proportion."""
    kept: Subsets = {ports: [] for ports in subsets}
    for ready in True, False:
        alike = {ports: [m for m in every if m.ready == ready] for ports, every in subsets.items()}
        total, room = sum(map(len, alike.values())), limit
        for ports, addresses in alike.items():
            share = addresses[: min(limit, math.ceil(len(addresses) * room / (total or 1)))]
            kept[ports] += share
            limit -= len(share)
    return {ports: addresses for ports, addresses in kept.items() if addresses}


def _address(address: Address) -> Json:
    """A thousand dictionaries are built many times faster than a thousand models."""
    wire: dict[str, object] = {"ip": address.ip}
    if address.hostname is not None:
        wire["hostname"] = address.hostname
    if address.node is not None:
        wire["nodeName"] = address.node
    if address.target is not None:
        wire["targetRef"] = address.target.to_dict()
    return wire


def _subset(ports: Ports, addresses: list[Address]) -> EndpointSubset:
    lists = {
        "addresses": [_address(each) for each in addresses if each.ready],
        "notReadyAddresses": [_address(each) for each in addresses if not each.ready],
    }
    wire = msgspec.json.encode({name: members for name, members in lists.items() if members})
    return EndpointSubset.from_json(wire).replace(ports=[_port(port) for port in ports] or None)


def _port(port: Port) -> EndpointPort:
    return EndpointPort(
        name=port.name or None,
        port=port.number,
        protocol=port.protocol,
        app_protocol=port.app_protocol or None,
    )


def written(subsets: Subsets) -> list[EndpointSubset]:
    """Converts the subsets to their API models."""
    return [_subset(ports, addresses) for ports, addresses in subsets.items()]

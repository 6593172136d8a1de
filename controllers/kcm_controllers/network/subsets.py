"""The subsets of an Endpoints object: reading, regrouping, limiting and writing them."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import groupby
from operator import itemgetter

from kcm_controllers.network.members import Member, Port, Ports, Target
from pyinformer.api.core.v1 import EndpointAddress, EndpointPort, Endpoints, EndpointSubset

LEADER_RECORD = "control-plane.alpha.kubernetes.io/leader"
"""The annotation of an Endpoints object that serves as a lock."""

_BYTES_PER_MEMBER = 50
_MAX_ADDED_MEMBERS = 10_000

Subsets = dict[Ports, list[Member]]


def size_of(endpoints: Endpoints) -> int:
    """At least a third of the number of its addresses and ports."""
    return len(endpoints.to_json()) // _BYTES_PER_MEMBER


def listed(endpoints: Endpoints) -> Iterator[tuple[Ports, Member]]:
    for subset in endpoints.to_dict().get("subsets") or ():
        ports = tuple(sorted(map(Port.of, subset.get("ports") or ())))
        for ready, member in (True, "addresses"), (False, "notReadyAddresses"):
            for each in subset.get(member) or ():
                target, hostname = Target.of(each.get("targetRef")), each.get("hostname") or None
                yield ports, Member(each["ip"], ready, target, hostname, each.get("nodeName"))


def is_listed(subsets: Subsets, endpoints: Endpoints) -> bool:
    """Whether `endpoints` lists just these, in whatever order."""
    found: dict[Ports, Counter[Member]] = defaultdict(Counter)
    for ports, run in groupby(listed(endpoints), key=itemgetter(0)):
        found[ports].update(member for _, member in run)
    return found.keys() == subsets.keys() and all(
        found[ports].items() == Counter(members).items() for ports, members in subsets.items()
    )


def _place(member: Member) -> tuple[str, str]:
    return member.ip, member.target.uid if member.target else ""


def _distinct(members: Iterable[Member]) -> frozenset[Member]:
    by_place: dict[tuple[str, str], Member] = {}
    for member in members:
        if not member.ready or _place(member) not in by_place:
            by_place[_place(member)] = member
    return frozenset(by_place.values())


def _in_order(members: Iterable[Member]) -> list[Member]:
    return sorted(members, key=lambda member: (not member.ready, *_place(member)))


def grouped(offers: Iterable[tuple[Ports, Member]]) -> Subsets:
    """Ports with the same members share a subset. Ready members come first, by address as text.

    What is listed as both ready and not ready is not ready. Where ports overlap so that
    regrouping would list the same members many times over, each set of ports stays a subset.
    """
    # Ports that are always offered together are handled as one, as there may be thousands.
    batches: dict[Ports, list[Member]] = defaultdict(list)
    for ports, run in groupby(offers, key=itemgetter(0)):
        batches[ports] += (member for _, member in run)
    offered_in: dict[Port | None, list[int]] = defaultdict(list)
    for position, ports in enumerate(batches):
        for port in ports or (None,):
            offered_in[port].append(position)
    together: dict[tuple[int, ...], list[Port]] = defaultdict(list)
    for port, positions in offered_in.items():
        together[tuple(positions)].extend([port] if port else [])
    members = list(batches.values())
    regrouped = sum(len(members[source]) for sources in together for source in sources)
    if regrouped > 2 * sum(map(len, members)) + _MAX_ADDED_MEMBERS:
        return {ports: _in_order(_distinct(batches[ports])) for ports in sorted(batches)}
    sharing: dict[frozenset[Member], list[Port]] = defaultdict(list)
    for sources, its_ports in together.items():
        sharing[_distinct(each for source in sources for each in members[source])] += its_ports
    subsets = {tuple(sorted(ports)): _in_order(shared) for shared, ports in sharing.items()}
    return {ports: subsets[ports] for ports in sorted(subsets)}


def limited(subsets: Subsets, most: int) -> Subsets:
    """At most `most` members, ready ones first. Each subset gives up its share of the rest."""
    kept: Subsets = {ports: [] for ports in subsets}
    for ready in True, False:
        alike = {ports: [m for m in every if m.ready == ready] for ports, every in subsets.items()}
        total, room = sum(map(len, alike.values())), most
        for ports, members in alike.items():
            share = members[: min(most, math.ceil(len(members) * room / (total or 1)))]
            kept[ports] += share
            most -= len(share)
    return {ports: members for ports, members in kept.items() if members}


def _address(member: Member) -> EndpointAddress:
    return EndpointAddress(
        ip=member.ip,
        hostname=member.hostname,
        node_name=member.node,
        target_ref=member.target.reference() if member.target else None,
    )


def _port(port: Port) -> EndpointPort:
    return EndpointPort(
        name=port.name or None,
        port=port.number,
        protocol=port.protocol,
        app_protocol=port.app_protocol or None,
    )


def written(subsets: Subsets) -> list[EndpointSubset]:
    return [
        EndpointSubset(
            addresses=[_address(member) for member in members if member.ready] or None,
            not_ready_addresses=[_address(m) for m in members if not m.ready] or None,
            ports=[_port(port) for port in ports] or None,
        )
        for ports, members in subsets.items()
    ]

"""Sharing a Service's endpoints among zones by their processors: `topology-mode: Auto`."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence

from kcm_controllers.common.nodes import is_ready
from kcm_controllers.network.members import Member
from kcm_controllers.network.packing import Draft
from pyinformer.api.core.v1 import Node

ZONE = "topology.kubernetes.io/zone"
_CONTROL_PLANE = ("node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master")
_OVERLOAD = 1.2
"""How much more than an even share of the traffic an endpoint may get."""

Shares = Mapping[str, float]
"""Each zone's part of the cluster's processors. Empty if that is unknown, or there is one zone."""


def capacity_of(node: Node | None) -> tuple[str, int] | None:
    """Its zone and millicores, or None for a node from which no traffic is expected."""
    if node is None or any(label in node.metadata.labels for label in _CONTROL_PLANE):
        return None
    if not is_ready(node):
        return None
    cpu = node.status.allocatable.get("cpu")
    return node.metadata.labels.get(ZONE, ""), cpu.milli_value if cpu else 0


def shares_of(nodes: Iterable[Node]) -> Shares:
    cpus: Counter[str] = Counter()
    for zone, cpu in filter(None, map(capacity_of, nodes)):
        if not zone or not cpu:
            return {}
        cpus[zone] += cpu
    return {zone: cpus[zone] / cpus.total() for zone in sorted(cpus)} if len(cpus) > 1 else {}


def _minimums(shares: Shares, count: int) -> dict[str, int]:
    # Rounded as the Go binary rounds, or the two would disagree where the product is whole.
    return {zone: math.ceil(share * count * (1 / _OVERLOAD)) for zone, share in shares.items()}


def _ready(drafts: Iterable[Draft]) -> list[Member]:
    return [member for draft in drafts for member in draft.members if member.ready]


def obstacle(drafts: Iterable[Draft], shares: Shares) -> str | None:
    """Why these slices can have no hints, in the words of the Event."""
    ready = _ready(drafts)
    numbers = f"({len(ready)} endpoints, {len(shares)} zones)"
    if not shares:
        return (
            "Insufficient Node information: "
            "allocatable CPU or zone not specified on one or more nodes"
        )
    if len(ready) < len(shares):
        return f"Insufficient number of endpoints {numbers}"
    if len(ready) < sum(_minimums(shares, len(ready)).values()):
        return (
            "Unable to allocate minimum required endpoints to each zone "
            f"without exceeding overload threshold {numbers}"
        )
    if not all(member.zone for member in ready):
        return "One or more endpoints do not have a zone specified"
    return None


def _loans(surplus: dict[str, float]) -> Iterator[tuple[str, str]]:
    """(from, to) for each endpoint that is to serve another zone, while that evens things out."""
    while True:
        richest, poorest = (
            max(surplus, key=surplus.__getitem__),
            min(surplus, key=surplus.__getitem__),
        )
        gaps = surplus[richest], -surplus[poorest]
        if min(gaps) < 0.5 or max(gaps) < 1:
            return
        surplus[richest] -= 1
        surplus[poorest] += 1
        yield richest, poorest


def _has_usable_hint(member: Member, shares: Shares) -> bool:
    if len(member.for_zones) != 1 or member.for_nodes:
        return False
    return member.for_zones[0] in shares or member.for_zones[0] == member.zone


def allocate(drafts: Sequence[Draft], shares: Shares) -> None:
    """Give each ready member a zone, given that there is no `obstacle`.

    Many allocations are right, so one that overloads no zone stays until a slice changes anyway.
    """
    for draft in drafts:
        if draft.changed or not all(_has_usable_hint(m, shares) for m in _ready([draft])):
            draft.members = [
                m._replace(for_zones=(m.zone,) if m.ready and m.zone else (), for_nodes=())
                for m in draft.members
            ]
    served = Counter(member.for_zones[0] for member in _ready(drafts))
    count = served.total()
    least = _minimums(shares, count)
    if not any(draft.changed for draft in drafts) and all(served[z] >= least[z] for z in least):
        return
    surplus = {zone: served[zone] - max(shares[zone] * count, least[zone]) for zone in shares}
    for (lender, borrower), number in Counter(_loans(surplus)).items():
        # Best is one that would return to its own zone, then one whose slice is written anyway.
        ranked = sorted(
            (member.zone != borrower, unchanged, at, position)
            for at, unchanged in enumerate([not draft.changed for draft in drafts])
            for position, member in enumerate(drafts[at].members)
            if member.ready and member.for_zones == (lender,)
        )
        for *_, at, position in ranked[:number]:
            members = drafts[at].members
            members[position] = members[position]._replace(for_zones=(borrower,))

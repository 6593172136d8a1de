"""Computes topology hints, which tell kube-proxy to prefer nearby endpoints.

Hints follow `spec.trafficDistribution`. With `topology-mode: Auto`, they instead share the
endpoints among zones in proportion to each zone's CPU.
"""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence

from kcm_controllers.common.nodes import is_ready
from kcm_controllers.common.notices import Notice
from kcm_controllers.network.addresses import Address
from kcm_controllers.network.packing import Draft
from pyinformer.api.core.v1 import Node, Service

ZONE = "topology.kubernetes.io/zone"
_CONTROL_PLANE = ("node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master")
_MAX_OVERLOAD = 1.2
"""An endpoint may get at most this multiple of an even share of the traffic."""

Shares = Mapping[str, float]
"""Each zone's fraction of the allocatable CPU. It is empty if unknown, or with only one zone."""

# If a Service has both annotations, the first one here wins.
_MODE_ANNOTATIONS = (
    "service.kubernetes.io/topology-aware-hints",
    "service.kubernetes.io/topology-mode",
)
DISTRIBUTIONS = ("PreferClose", "PreferSameZone", "PreferSameNode")


def capacity_of(node: Node | None) -> tuple[str, int] | None:
    """Returns the node's zone and millicores, or None if it is unready or in the control plane."""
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
    # The arithmetic is in the Go binary's order, or the two would round whole numbers differently.
    return {zone: math.ceil(share * count * (1 / _MAX_OVERLOAD)) for zone, share in shares.items()}


def _ready(drafts: Iterable[Draft]) -> list[Address]:
    return [address for draft in drafts for address in draft.addresses if address.ready]


def why_no_hints(drafts: Iterable[Draft], shares: Shares) -> str | None:
    """Returns the Event message that says why automatic hints are impossible, or None."""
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
    if not all(address.zone for address in ready):
        return "One or more endpoints do not have a zone specified"
    return None


def _reassignments(surplus: dict[str, float]) -> Iterator[tuple[str, str]]:
    """Yields (from zone, to zone) for each endpoint to reassign, until the zones are balanced."""
    while True:
        fullest, emptiest = (
            max(surplus, key=surplus.__getitem__),
            min(surplus, key=surplus.__getitem__),
        )
        gaps = surplus[fullest], -surplus[emptiest]
        if min(gaps) < 0.5 or max(gaps) < 1:
            return
        surplus[fullest] -= 1
        surplus[emptiest] += 1
        yield fullest, emptiest


def _has_usable_hint(address: Address, shares: Shares) -> bool:
    if len(address.for_zones) != 1 or address.for_nodes:
        return False
    return address.for_zones[0] in shares or address.for_zones[0] == address.zone


def allocate(drafts: Sequence[Draft], shares: Shares) -> None:
    """Gives each ready endpoint a zone hint.

    The caller has checked `why_no_hints`. Many allocations are valid, so one that overloads no zone
    is kept until a slice changes anyway.
    """
    for draft in drafts:
        if draft.changed or not all(_has_usable_hint(m, shares) for m in _ready([draft])):
            draft.addresses = [
                m._replace(for_zones=(m.zone,) if m.ready and m.zone else (), for_nodes=())
                for m in draft.addresses
            ]
    served = Counter(address.for_zones[0] for address in _ready(drafts))
    count = served.total()
    minimums = _minimums(shares, count)
    if not any(draft.changed for draft in drafts) and all(
        served[z] >= minimums[z] for z in minimums
    ):
        return
    surplus = {zone: served[zone] - max(shares[zone] * count, minimums[zone]) for zone in shares}
    for (giver, receiver), number in Counter(_reassignments(surplus)).items():
        # The first choice is an endpoint that would return to its own zone, and the second is one
        # whose slice is being written anyway.
        ranked = sorted(
            (address.zone != receiver, unchanged, at, position)
            for at, unchanged in enumerate([not draft.changed for draft in drafts])
            for position, address in enumerate(drafts[at].addresses)
            if address.ready and address.for_zones == (giver,)
        )
        for *_, at, position in ranked[:number]:
            addresses = drafts[at].addresses
            addresses[position] = addresses[position]._replace(for_zones=(receiver,))


def is_automatic(service: Service) -> bool:
    annotations = service.metadata.annotations
    return next((annotations[key] for key in _MODE_ANNOTATIONS if key in annotations), "") in (
        "Auto",
        "auto",
    )


def _with_distribution_hints(address: Address, distribution: str | None) -> Address:
    if not address.ready or distribution not in DISTRIBUTIONS:
        return address.without_hints()
    return address._replace(
        for_zones=(address.zone,) if address.zone else (),
        for_nodes=(address.node,) if address.node and distribution == "PreferSameNode" else (),
    )


def _enabled(family: str) -> Notice:
    message = f"Topology Aware Hints has been enabled, addressType: {family}"
    return Notice("TopologyAwareHintsEnabled", message, warning=False)


def _disabled(family: str, why: str) -> Notice:
    return Notice("TopologyAwareHintsDisabled", f"{why}, addressType: {family}")


def add_hints(
    service: Service,
    family: str,
    drafts: Sequence[Draft],
    shares: Shares,
    standing: Sequence[Notice],
    knows_prefer_same: bool = True,
) -> Notice | None:
    """Sets the hints in one IP family's drafts, and returns the Event to record, if any.

    The last argument holds the Events from the Service's previous sync.
    """
    distribution, notice = service.spec.traffic_distribution, None
    if not knows_prefer_same and distribution != "PreferClose":
        distribution = None
    if is_automatic(service):
        if (problem := why_no_hints(drafts, shares)) is None:
            allocate(drafts, shares)
            return _enabled(family)
        distribution, notice = None, _disabled(family, problem)
    elif _enabled(family) in standing:
        notice = _disabled(family, "Topology Aware Hints has been disabled")
    for draft in drafts:
        if distribution or any(each.for_zones or each.for_nodes for each in draft.addresses):
            draft.addresses = [_with_distribution_hints(m, distribution) for m in draft.addresses]
    return notice

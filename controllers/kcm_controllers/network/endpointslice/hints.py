"""Hints, which tell proxies to prefer endpoints that are near."""

from collections.abc import Sequence

from kcm_controllers.common.notices import Notice
from kcm_controllers.network.endpointslice import zones
from kcm_controllers.network.members import Member
from kcm_controllers.network.packing import Draft
from pyinformer.api.core.v1 import Service

# The first that is present decides.
_MODES = ("service.kubernetes.io/topology-aware-hints", "service.kubernetes.io/topology-mode")
_DISTRIBUTIONS = ("PreferClose", "PreferSameZone", "PreferSameNode")


def is_automatic(service: Service) -> bool:
    annotations = service.metadata.annotations
    return next((annotations[key] for key in _MODES if key in annotations), "") in ("Auto", "auto")


def _distributed(member: Member, distribution: str | None) -> Member:
    if not member.ready or distribution not in _DISTRIBUTIONS:
        return member.without_hints()
    return member._replace(
        for_zones=(member.zone,) if member.zone else (),
        for_nodes=(member.node,) if member.node and distribution == "PreferSameNode" else (),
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
    shares: zones.Shares,
    standing: Sequence[Notice],
) -> Notice | None:
    """Set the hints in one family's drafts. `standing` is what was last said of the Service."""
    distribution, notice = service.spec.traffic_distribution, None
    if is_automatic(service):
        if (obstacle := zones.obstacle(drafts, shares)) is None:
            zones.allocate(drafts, shares)
            return _enabled(family)
        distribution, notice = None, _disabled(family, obstacle)
    elif _enabled(family) in standing:
        notice = _disabled(family, "Topology Aware Hints has been disabled")
    for draft in drafts:
        draft.members = [_distributed(member, distribution) for member in draft.members]
    return notice

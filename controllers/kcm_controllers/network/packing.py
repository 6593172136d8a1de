"""Spreading members over EndpointSlices so that as few as possible are rewritten.

Every node watches every slice, so a write costs more than a half-empty slice does.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from kcm_controllers.network.members import Member, Port, Ports, Target
from pyinformer.api.discovery.v1 import Endpoint, EndpointSlice

Group = tuple[str, Ports]
"""What the members of one slice share: an address family and ports."""


def _member(endpoint: Endpoint) -> Member:
    conditions, hints = endpoint.conditions, endpoint.hints
    return Member(
        ",".join(endpoint.addresses),
        conditions.ready,
        Target.of(endpoint.target_ref),
        endpoint.hostname,
        endpoint.node_name,
        endpoint.zone,
        conditions.serving,
        conditions.terminating,
        tuple(zone.name for zone in hints.for_zones) if hints else (),
        tuple(node.name for node in hints.for_nodes) if hints else (),
    )


def _group(stored: EndpointSlice) -> Group:
    ports = (
        Port(port.name or "", port.port or 0, port.protocol or "", port.app_protocol or "")
        for port in stored.ports
    )
    return stored.address_type, tuple(sorted(ports))


@dataclass(eq=False)
class Draft:
    """A slice as it should be, and the stored one, if any, that is to become it."""

    group: Group
    members: list[Member] = field(default_factory=list)
    stored: EndpointSlice | None = None
    stored_members: list[Member] = field(default_factory=list)

    @property
    def changed(self) -> bool:
        if self.stored is None or self.group != _group(self.stored):
            return True
        return self.members != self.stored_members


def _fill(drafts: list[Draft], group: Group, rest: list[Member], capacity: int) -> None:
    """Into slices that change anyway, then new full ones, then the tightest that takes the rest."""
    fullest_first = sorted(drafts, key=lambda draft: -len(draft.members))
    for draft in fullest_first:
        if draft.changed and (room := capacity - len(draft.members)) > 0:
            draft.members += rest[:room]
            rest = rest[room:]
    for start in range(0, len(rest), capacity):
        batch = rest[start : start + capacity]
        roomy = (draft for draft in fullest_first if len(draft.members) + len(batch) <= capacity)
        if home := next(roomy, None):
            home.members += batch
        else:
            drafts.append(Draft(group, batch))


def pack(
    wanted: Mapping[Group, Iterable[Member]], existing: Iterable[EndpointSlice], capacity: int
) -> tuple[list[Draft], list[EndpointSlice]]:
    """The slices to have, and those to delete. A group without members gets one empty slice.

    A member stays in its slice. One that has not changed keeps its hints.
    """
    unplaced = {group: {m.identity: m for m in members} for group, members in wanted.items()}
    kept: dict[Group, list[Draft]] = defaultdict(list)
    spare: list[Draft] = []
    for stored in sorted(existing, key=lambda stored: stored.name):
        draft = Draft(_group(stored), [], stored, [_member(each) for each in stored.endpoints])
        for old in draft.stored_members:
            if new := unplaced.get(draft.group, {}).pop(old.identity, None):
                draft.members.append(old if old.without_hints() == new else new)
        (kept[draft.group] if draft.members else spare).append(draft)
    drafts: list[Draft] = []
    for group, rest in unplaced.items():
        _fill(kept[group], group, [rest[identity] for identity in sorted(rest)], capacity)
        drafts += kept[group] or [Draft(group)]
    # One update in place of a delete and a create. A slice's family cannot change.
    for draft in drafts:
        if draft.stored is None and (alike := [s for s in spare if s.group[0] == draft.group[0]]):
            reused = min(alike, key=lambda s: (s.group != draft.group, len(s.stored_members)))
            draft.stored, draft.stored_members = reused.stored, reused.stored_members
            spare.remove(reused)
    return drafts, [draft.stored for draft in spare if draft.stored]

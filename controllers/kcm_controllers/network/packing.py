"""Spreading members over EndpointSlices so that as few as possible are rewritten.

Every node watches every slice, so a write costs more than a half-empty slice does.
"""

from collections import defaultdict, deque
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from kcm_controllers.network.members import Member, Port, Ports, Target, Wire
from pyinformer.api.discovery.v1 import EndpointSlice

Group = tuple[str, Ports]
"""What the members of one slice share: an address family and ports."""


def _member(endpoint: Wire) -> Member:
    conditions, hints = endpoint.get("conditions") or {}, endpoint.get("hints")
    return Member(
        ",".join(endpoint["addresses"]),
        conditions.get("ready"),
        Target.of(endpoint.get("targetRef")),
        endpoint.get("hostname"),
        endpoint.get("nodeName"),
        endpoint.get("zone"),
        conditions.get("serving"),
        conditions.get("terminating"),
        tuple(zone["name"] for zone in hints.get("forZones") or ()) if hints else (),
        tuple(node["name"] for node in hints.get("forNodes") or ()) if hints else (),
    )


@dataclass(eq=False)
class Draft:
    """A slice as it should be, and the stored one, if any, that is to become it."""

    group: Group
    members: list[Member] = field(default_factory=list)
    stored: EndpointSlice | None = None
    stored_members: list[Member] = field(default_factory=list)
    has_new_ports: bool = False

    @property
    def changed(self) -> bool:
        return self.stored is None or self.has_new_ports or self.members != self.stored_members


def _emptied(stored: EndpointSlice) -> Draft:
    wire = stored.to_dict()
    group = stored.address_type, tuple(sorted(map(Port.of, wire.get("ports") or ())))
    return Draft(group, [], stored, [_member(each) for each in wire.get("endpoints") or ()])


def _reuse(spare: list[Draft], drafts: list[Draft]) -> None:
    """One update in place of a delete and a create. A slice's family cannot change.

    A slice with the same ports is best, and then the one with the fewest members.
    """
    pools: dict[Group | str, deque[Draft]] = defaultdict(deque)
    for old in sorted(spare, key=lambda old: len(old.stored_members)):
        pools[old.group].append(old)
        pools[old.group[0]].append(old)
    for draft in drafts:
        for pool in pools[draft.group], pools[draft.group[0]]:
            while pool and draft.stored is None:
                old = pool.popleft()
                draft.stored, old.stored = old.stored, None
                if draft.stored is not None:
                    draft.stored_members = old.stored_members
                    draft.has_new_ports = old.group != draft.group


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
        if len(batch) < capacity and (home := next(roomy, None)):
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
        draft = _emptied(stored)
        of_its_group = unplaced.get(draft.group, {})
        for old in draft.stored_members:
            if new := of_its_group.pop(old.identity, None):
                draft.members.append(old if old.without_hints() == new else new)
        (kept[draft.group] if draft.members else spare).append(draft)
    drafts: list[Draft] = []
    for group, rest in unplaced.items():
        _fill(kept[group], group, [rest[identity] for identity in sorted(rest)], capacity)
        drafts += kept[group] or [Draft(group)]
    if spare:
        _reuse(spare, drafts)
    return drafts, [draft.stored for draft in spare if draft.stored]

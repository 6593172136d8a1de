"""Distributes addresses over EndpointSlices so that as few slices as possible are rewritten.

Every node watches every slice, so a write costs more than a half-empty slice does.
"""

from collections import defaultdict, deque
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache

import msgspec

from kcm_controllers.network.addresses import Address, Json, Port, Ports, TargetRef
from pyinformer.api.discovery.v1 import EndpointSlice

Group = tuple[str, Ports]
"""The IP family and the ports, which all addresses in one slice share."""

# A busy Service changes one of its slices at a time, so the others need not be read again.
_RECENT_SLICES, _MAX_RECENT_BYTES = 128, 64 * 1024


def _address(endpoint: Json) -> Address:
    conditions, hints = endpoint.get("conditions") or {}, endpoint.get("hints")
    return Address(
        ",".join(endpoint["addresses"]),
        conditions.get("ready"),
        TargetRef.of(endpoint.get("targetRef")),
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
    """The desired contents of a slice, and the stored slice to update, if there is one."""

    group: Group
    addresses: list[Address] = field(default_factory=list)
    stored: EndpointSlice | None = None
    stored_addresses: list[Address] = field(default_factory=list)
    has_new_ports: bool = False
    kept: int = 0
    """How many of the stored addresses stay."""
    updated: int = 0
    """How many of those change."""

    @property
    def changed(self) -> bool:
        return self.stored is None or self.has_new_ports or self.addresses != self.stored_addresses


def _contents(stored: bytes) -> tuple[Group, Sequence[Address]]:
    wire = msgspec.json.decode(stored)
    group = wire.get("addressType", ""), tuple(sorted(map(Port.of, wire.get("ports") or ())))
    return group, [_address(each) for each in wire.get("endpoints") or ()]


_recent_contents = lru_cache(_RECENT_SLICES)(_contents)


def _empty_draft(stored: EndpointSlice) -> Draft:
    wire = stored.to_json()
    group, addresses = (_recent_contents if len(wire) <= _MAX_RECENT_BYTES else _contents)(wire)
    return Draft(group, [], stored, [*addresses])


def _reuse(spare: list[Draft], drafts: list[Draft]) -> None:
    """Gives spare slices to new drafts, so that one update replaces a delete and a create.

    A slice's IP family cannot change. A spare with the same ports is preferred, and then the one
    with the fewest addresses.
    """
    pools: dict[Group | str, deque[Draft]] = defaultdict(deque)
    for old in sorted(spare, key=lambda old: len(old.stored_addresses)):
        pools[old.group].append(old)
        pools[old.group[0]].append(old)
    for draft in drafts:
        for pool in pools[draft.group], pools[draft.group[0]]:
            while pool and draft.stored is None:
                old = pool.popleft()
                draft.stored, old.stored = old.stored, None
                if draft.stored is not None:
                    draft.stored_addresses = old.stored_addresses
                    draft.has_new_ports = old.group != draft.group


def _fill(drafts: list[Draft], group: Group, rest: list[Address], capacity: int) -> None:
    """Places the new addresses in `rest`.

    They go first into slices that change anyway, then into new full slices. The remainder goes into
    the fullest slice that has room for all of it, or else into a new one.
    """
    fullest_first = sorted(drafts, key=lambda draft: -len(draft.addresses))
    for draft in fullest_first:
        if draft.changed and (room := capacity - len(draft.addresses)) > 0:
            draft.addresses += rest[:room]
            rest = rest[room:]
    for start in range(0, len(rest), capacity):
        batch = rest[start : start + capacity]
        with_room = (
            draft for draft in fullest_first if len(draft.addresses) + len(batch) <= capacity
        )
        if len(batch) < capacity and (chosen := next(with_room, None)):
            chosen.addresses += batch
        else:
            drafts.append(Draft(group, batch))


def pack(
    wanted: Mapping[Group, Iterable[Address]], existing: Iterable[EndpointSlice], capacity: int
) -> tuple[list[Draft], list[EndpointSlice]]:
    """Returns the desired slices and the slices to delete.

    An address stays in its slice, and keeps its hints if it has not changed. A group without
    addresses gets one empty slice.
    """
    unplaced = {group: {m.identity: m for m in addresses} for group, addresses in wanted.items()}
    kept: dict[Group, list[Draft]] = defaultdict(list)
    spare: list[Draft] = []
    for stored in sorted(existing, key=lambda stored: stored.name):
        draft = _empty_draft(stored)
        of_its_group = unplaced.get(draft.group, {})
        for old in draft.stored_addresses:
            if new := of_its_group.pop(old.identity, None):
                if old == new or old.without_hints() == new:
                    draft.addresses.append(old)
                else:
                    draft.addresses.append(new)
                    draft.updated += 1
        draft.kept = len(draft.addresses)
        (kept[draft.group] if draft.addresses else spare).append(draft)
    drafts: list[Draft] = []
    for group, rest in unplaced.items():
        _fill(kept[group], group, [rest[identity] for identity in sorted(rest)], capacity)
        drafts += kept[group] or [Draft(group)]
    if spare:
        _reuse(spare, drafts)
    return drafts, [draft.stored for draft in spare if draft.stored]

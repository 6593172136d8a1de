"""The EndpointSlices that one controller manages: finding them, and writing drafts to them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from kcm_controllers.deletion import delete_as_read
from kcm_controllers.network.members import Member, Port
from kcm_controllers.network.packing import Draft, Group, pack
from kcm_controllers.refusals import namespace_is_terminating
from pyinformer import Context, Index, Watch
from pyinformer.api import Resource, with_owner
from pyinformer.api.discovery.v1 import (
    Endpoint,
    EndpointConditions,
    EndpointHints,
    EndpointPort,
    EndpointSlice,
    ForNode,
    ForZone,
)
from pyinformer.api.meta.v1 import ObjectMeta
from pyinformer.client import ApiError
from pyinformer.runtime import Caches

_SERVICE_NAME = "kubernetes.io/service-name"
_MANAGED_BY = "endpointslice.kubernetes.io/managed-by"


def _manager_and_service(stored: EndpointSlice) -> list[tuple[str, str]]:
    labels = stored.metadata.labels
    if _MANAGED_BY not in labels or not labels.get(_SERVICE_NAME):
        return []
    return [(labels[_MANAGED_BY], f"{stored.namespace}/{labels[_SERVICE_NAME]}")]


SLICE_INDEX = Index(EndpointSlice, "by-manager-and-service", _manager_and_service)


@dataclass(frozen=True)
class Managed:
    """The slices with one value of the managed-by label. It needs `SLICE_INDEX`."""

    by: str

    def watch(self) -> Watch[EndpointSlice]:
        def keys(stored: EndpointSlice, _: Caches) -> list[str]:
            return [key for by, key in _manager_and_service(stored) if by == self.by]

        return Watch(EndpointSlice, keys)

    def of(self, key: str, caches: Caches) -> list[EndpointSlice]:
        found = caches[EndpointSlice].by_index(SLICE_INDEX.name, (self.by, key))
        return [stored for stored in found if not stored.metadata.deletion_timestamp]

    def labels(self, owner: Resource) -> dict[str, str]:
        return {_SERVICE_NAME: owner.name, _MANAGED_BY: self.by}


def drafts_for(
    owner: Resource,
    wanted: Mapping[Group, Iterable[Member]],
    existing: Iterable[EndpointSlice],
    capacity: int,
) -> tuple[list[Draft], list[EndpointSlice]]:
    """As `pack`. An earlier owner's slice is never reused: it is being collected."""
    own: list[EndpointSlice] = []
    foreign: list[EndpointSlice] = []
    for stored in existing:
        owners = [reference.uid for reference in stored.metadata.owner_references]
        (own if owner.uid in owners else foreign).append(stored)
    drafts, spare = pack(wanted, own, capacity)
    return drafts, spare + foreign


def _endpoint(member: Member) -> Endpoint:
    hints = None
    if member.for_zones or member.for_nodes:
        hints = EndpointHints(
            for_zones=[ForZone(name=zone) for zone in member.for_zones] or None,
            for_nodes=[ForNode(name=node) for node in member.for_nodes] or None,
        )
    return Endpoint(
        addresses=[member.ip],
        conditions=EndpointConditions(
            ready=member.ready, serving=member.serving, terminating=member.terminating
        ),
        hints=hints,
        hostname=member.hostname,
        node_name=member.node,
        target_ref=member.target.reference() if member.target else None,
        zone=member.zone,
    )


def _port(port: Port) -> EndpointPort:
    return EndpointPort(
        name=port.name,
        port=port.number,
        protocol=port.protocol,
        app_protocol=port.app_protocol or None,
    )


class Changes(NamedTuple):
    write: Sequence[EndpointSlice] = ()
    """Those without a name are new."""
    delete: Sequence[EndpointSlice] = ()

    def __bool__(self) -> bool:
        return bool(self.write or self.delete)


def rewritten(
    owner: Resource,
    drafts: Iterable[Draft],
    labels: Mapping[str, str],
    annotate: Callable[[Mapping[str, str]], Mapping[str, str]],
    *,
    annotations_count: bool = False,
) -> list[EndpointSlice]:
    """The drafts that differ from what is stored, as objects. `annotate` maps old to new."""
    writes = []
    for draft in drafts:
        family, ports = draft.group
        if (base := draft.stored) is None:
            if owner.metadata.deletion_timestamp:  # The garbage collector would delete it again.
                continue
            fresh = ObjectMeta(generate_name=f"{owner.name}-"[:253])
            base = with_owner(EndpointSlice(metadata=fresh, address_type=family), owner)
        annotations = annotate(base.metadata.annotations)
        reannotated = annotations_count and annotations != base.metadata.annotations
        if draft.changed or base.metadata.labels != labels or reannotated:
            as_stored = dict(zip(draft.stored_members, base.endpoints, strict=True))
            writes.append(
                base.replace(
                    metadata=base.metadata.replace(labels=labels, annotations=annotations),
                    endpoints=[as_stored.get(each) or _endpoint(each) for each in draft.members],
                    ports=[_port(port) for port in ports],
                )
            )
    return writes


async def carry_out(changes: Changes, ctx: Context) -> None:
    """Creates come first and deletes last, so that a member that moves is missed the least."""
    for wanted in sorted(changes.write, key=lambda wanted: bool(wanted.name)):
        try:
            await (ctx.client.replace(wanted) if wanted.name else ctx.client.create(wanted))
        except ApiError as error:
            if not namespace_is_terminating(error):
                raise
    for stored in changes.delete:
        await delete_as_read(ctx.client, stored)

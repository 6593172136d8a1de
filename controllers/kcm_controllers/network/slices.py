"""The EndpointSlices that one controller manages: finding them, and writing drafts to them."""

import asyncio
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from kcm_controllers.common.per_version import per_version
from kcm_controllers.common.writes import delete_as_read, namespace_is_terminating
from kcm_controllers.network.members import Member, Port
from kcm_controllers.network.packing import Draft, Group, pack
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
from pyinformer.client import KubernetesError
from pyinformer.runtime import Caches

_SERVICE_NAME = "kubernetes.io/service-name"
_MANAGED_BY = "endpointslice.kubernetes.io/managed-by"
# One Endpoints object can ask for thousands of slices, each with a copy of its annotations. They
# are built and written in rounds, between which the worker serves other keys.
_MAX_WRITES = 50
_MAX_BYTES = 2**21
_MAX_SECONDS = 2
_BYTES_PER_MEMBER = 200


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

    def watch(self, batch_period: float) -> Watch[EndpointSlice]:
        def keys(stored: EndpointSlice, _: Caches) -> list[str]:
            return [key for by, key in _manager_and_service(stored) if by == self.by]

        return Watch(EndpointSlice, keys, delay=batch_period)

    def of(self, key: str, caches: Caches) -> list[EndpointSlice]:
        found = caches[EndpointSlice].by_index(SLICE_INDEX.name, (self.by, key))
        return [stored for stored in found if not stored.metadata.deletion_timestamp]

    def labels(self, owner: Resource) -> dict[str, str]:
        return {_SERVICE_NAME: owner.name, _MANAGED_BY: self.by}


def size_of(existing: Iterable[EndpointSlice]) -> int:
    """Roughly how many members and ports they have."""
    return sum(map(_size, existing))


@per_version
def _size(stored: EndpointSlice) -> int:
    return len(stored.to_json()) // _BYTES_PER_MEMBER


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
    is_partial: bool = False
    """More writes are due after these, and the deletes wait for them."""

    def __bool__(self) -> bool:
        return bool(self.write or self.delete)


def changes_for(
    owner: Resource,
    drafts: Iterable[Draft],
    unwanted: Sequence[EndpointSlice],
    labels: Mapping[str, str],
    annotate: Callable[[Mapping[str, str]], Mapping[str, str]],
    *,
    annotations_count: bool = False,
) -> Changes:
    """Makes objects of the drafts that differ from what is stored. `annotate` maps old to new.

    Creates come first and deletes last, so that a member that moves is missed the least.
    """
    writes: list[EndpointSlice] = []
    size = 0
    for draft in sorted(drafts, key=lambda draft: draft.stored is not None):
        family, ports = draft.group
        if (base := draft.stored) is None:
            if owner.metadata.deletion_timestamp:  # The garbage collector would delete it again.
                continue
            fresh = ObjectMeta(generate_name=f"{owner.name}-"[:253])
            base = with_owner(EndpointSlice(metadata=fresh, address_type=family), owner)
        annotations = annotate(base.metadata.annotations)
        reannotated = annotations_count and annotations != base.metadata.annotations
        if draft.changed or base.metadata.labels != labels or reannotated:
            if len(writes) == _MAX_WRITES or size > _MAX_BYTES:
                return Changes(writes, is_partial=True)
            as_stored = dict(zip(draft.stored_members, base.endpoints, strict=True))
            writes.append(
                base.replace(
                    metadata=base.metadata.replace(labels=labels, annotations=annotations),
                    endpoints=[as_stored.get(each) or _endpoint(each) for each in draft.members],
                    ports=[_port(port) for port in ports],
                )
            )
            size += len(writes[-1].to_json())
    return Changes(writes, unwanted)


async def carry_out(changes: Changes, ctx: Context) -> None:
    """Requeues the key if there is more to do than one round allows."""
    clock = asyncio.get_running_loop().time
    deadline, is_terminating = clock() + _MAX_SECONDS, False
    for wanted in changes.write:
        if clock() > deadline:
            ctx.requeue_after(0)
            return
        try:
            if wanted.name:
                await ctx.client.replace(wanted)
            elif not is_terminating:
                await ctx.client.create(wanted)
        except KubernetesError as error:
            if not (is_terminating := namespace_is_terminating(error)):
                raise
    if changes.is_partial and not is_terminating:
        ctx.requeue_after(0)
    failure: KubernetesError | None = None
    for stored in changes.delete:
        if clock() > deadline:
            ctx.requeue_after(0)
            break
        try:
            await delete_as_read(ctx.client, stored)
        except KubernetesError as error:  # The others still send traffic to old addresses.
            failure = failure or error
    if failure:
        raise failure

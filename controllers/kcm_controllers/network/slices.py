"""Finds and writes EndpointSlices, for both the EndpointSlice and the mirroring controller."""

import asyncio
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, TypeVar

from kcm_controllers.common.live import delete_if, get_live
from kcm_controllers.common.per_version import per_version
from kcm_controllers.common.writes import namespace_is_terminating
from kcm_controllers.network.addresses import Address, Port
from kcm_controllers.network.packing import Draft, Group, pack
from kcm_controllers.network.slice_metrics import Size, SliceMetrics, Turnover
from pyinformer import Context, Index, Watch
from pyinformer.api import Resource, with_owner
from pyinformer.api.core.v1 import ObjectReference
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
from pyinformer.client import Conflict, KubernetesError
from pyinformer.runtime import Caches

T = TypeVar("T", bound=Resource)

_SERVICE_NAME = "kubernetes.io/service-name"
_MANAGED_BY = "endpointslice.kubernetes.io/managed-by"
# One Endpoints object can need thousands of slices, each with a copy of its annotations. A sync
# stops at these limits and requeues its key, so that the worker can serve other keys.
_MAX_WRITES = 50
_MAX_BYTES = 2**21
_MAX_SECONDS = 2
_BYTES_PER_ADDRESS = 200


Annotate = Callable[[Mapping[str, str]], Mapping[str, str]]
"""Maps a slice's old annotations to its new ones."""


def _manager_and_service(stored: EndpointSlice) -> list[tuple[str, str]]:
    labels = stored.metadata.labels
    if _MANAGED_BY not in labels or not labels.get(_SERVICE_NAME):
        return []
    return [(labels[_MANAGED_BY], f"{stored.namespace}/{labels[_SERVICE_NAME]}")]


SLICE_INDEX = Index(EndpointSlice, "by-manager-and-service", _manager_and_service)


@dataclass(frozen=True)
class ManagedSlices:
    """The slices with one value of the managed-by label. Its user must register `SLICE_INDEX`."""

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


class OwnerCheck:
    """Slices that vanish or lose their owner may be going with it, and its watch may lag."""

    def __init__(self) -> None:
        self._with_slices: set[str] = set()

    async def current(
        self, owner: T, existing: list[EndpointSlice], ctx: Context
    ) -> tuple[T | None, list[EndpointSlice]]:
        """The owner, unless it is gone, and those of the slices that have not been orphaned."""
        have_vanished = not existing and owner.key in self._with_slices
        if have_vanished or not all(each.owner_refs for each in existing):
            live = await get_live(ctx.client, owner)
            if live is None or live.metadata.deletion_timestamp:
                return live, [each for each in existing if each.owner_refs]
        (self._with_slices.add if existing else self._with_slices.discard)(owner.key)
        return owner, existing

    def forget(self, key: str) -> None:
        self._with_slices.discard(key)


def size_of(existing: Iterable[EndpointSlice]) -> int:
    """Estimates how many addresses and ports the slices hold."""
    return sum(map(_size, existing))


@per_version
def _size(stored: EndpointSlice) -> int:
    return len(stored.to_json()) // _BYTES_PER_ADDRESS


def drafts_for(
    owner: Resource,
    wanted: Mapping[Group, Iterable[Address]],
    existing: Iterable[EndpointSlice],
    capacity: int,
) -> tuple[list[Draft], list[EndpointSlice]]:
    """Calls `pack` on the owner's slices.

    A slice of an earlier owner with the same name is deleted and never reused, because the garbage
    collector may be deleting it.
    """
    own: list[EndpointSlice] = []
    foreign: list[EndpointSlice] = []
    for stored in existing:
        owners = [reference.uid for reference in stored.metadata.owner_references]
        (own if owner.uid in owners else foreign).append(stored)
    drafts, spare = pack(wanted, own, capacity)
    return drafts, spare + foreign


def _endpoint(address: Address) -> Endpoint:
    hints = None
    if address.for_zones or address.for_nodes:
        hints = EndpointHints(
            for_zones=[ForZone(name=zone) for zone in address.for_zones] or None,
            for_nodes=[ForNode(name=node) for node in address.for_nodes] or None,
        )
    return Endpoint(
        addresses=[address.ip],
        conditions=EndpointConditions(
            ready=address.ready, serving=address.serving, terminating=address.terminating
        ),
        hints=hints,
        hostname=address.hostname,
        node_name=address.node,
        target_ref=ObjectReference.from_dict(address.target.to_dict()) if address.target else None,
        zone=address.zone,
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
    """The slices to create or update. One without a name is created."""
    delete: Sequence[EndpointSlice] = ()
    is_partial: bool = False
    """Whether more writes remain for a later sync. Deletes wait until those are done."""
    annotate: Annotate = dict
    turnover: Turnover = Turnover()
    size: Size = Size()
    """What the owner's slices hold once nothing remains to be written."""

    def __bool__(self) -> bool:
        return bool(self.write or self.delete)


def changes_for(
    owner: Resource,
    drafts: Iterable[Draft],
    unwanted: Sequence[EndpointSlice],
    labels: Mapping[str, str],
    annotate: Annotate,
    *,
    compare_annotations: bool = False,
) -> Changes:
    """Builds an EndpointSlice for each draft that differs from its stored slice.

    Creates come first and deletes last, so that an address that moves between slices is missing as
    briefly as possible.
    """
    writes: list[EndpointSlice] = []
    written: list[Draft] = []
    size = 0
    for draft in sorted(drafts, key=lambda draft: draft.stored is not None):
        family, ports = draft.group
        if (base := draft.stored) is None:
            # The garbage collector would delete a new slice at once.
            if owner.metadata.deletion_timestamp:
                continue
            fresh = ObjectMeta(generate_name=f"{owner.name}-"[:253])
            base = with_owner(EndpointSlice(metadata=fresh, address_type=family), owner)
        annotations = annotate(base.metadata.annotations)
        reannotated = compare_annotations and annotations != base.metadata.annotations
        if draft.changed or base.metadata.labels != labels or reannotated:
            if len(writes) == _MAX_WRITES or size > _MAX_BYTES:
                return Changes(writes, (), True, annotate, Turnover.of(written))
            written.append(draft)
            as_stored = dict(zip(draft.stored_addresses, base.endpoints, strict=True))
            writes.append(
                base.replace(
                    metadata=base.metadata.replace(labels=labels, annotations=annotations),
                    endpoints=[as_stored.get(each) or _endpoint(each) for each in draft.addresses],
                    ports=[_port(port) for port in ports],
                )
            )
            size += len(writes[-1].to_json())
    return Changes(writes, unwanted, False, annotate, Turnover.of(written, unwanted))


def _has_same_content(planned: EndpointSlice, live: EndpointSlice) -> bool:
    """A slice's generation counts the changes of its endpoints, its ports and its labels."""
    same_owners = live.owner_refs == planned.owner_refs
    return same_owners and live.metadata.generation == planned.metadata.generation


async def _update(wanted: EndpointSlice, annotate: Annotate, ctx: Context) -> EndpointSlice:
    """Updates the slice, even if someone has annotated it since the version that was cached."""
    try:
        return await ctx.client.replace(wanted)
    except Conflict:
        live = await get_live(ctx.client, wanted)
        if live is None or not _has_same_content(wanted, live):
            raise
    annotations = annotate(live.metadata.annotations)
    metadata = live.metadata.replace(labels=wanted.metadata.labels, annotations=annotations)
    return await ctx.client.replace(wanted.replace(metadata=metadata))


async def apply_changes(
    changes: Changes, ctx: Context, metrics: SliceMetrics
) -> list[EndpointSlice] | None:
    """Makes the writes and deletes, and returns the slices as written.

    If work remains, it requeues the key. It returns None unless every write was made.
    """
    written: list[EndpointSlice] = []
    clock = asyncio.get_running_loop().time
    deadline, is_terminating = clock() + _MAX_SECONDS, False
    for wanted in changes.write:
        if clock() > deadline:
            ctx.requeue_after(0)
            return None
        try:
            if wanted.name:
                written.append(await _update(wanted, changes.annotate, ctx))
                metrics.count_write("update")
            elif not is_terminating:
                written.append(await ctx.client.create(wanted))
                metrics.count_write("create")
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
            if await delete_if(ctx.client, stored, partial(_has_same_content, stored)):
                metrics.count_write("delete")
        # The remaining deletes go on, since those slices still send traffic to old addresses.
        except KubernetesError as error:
            failure = failure or error
    if failure:
        raise failure
    return None if changes.is_partial or len(written) < len(changes.write) else written

"""Finding, creating, numbering and deleting an owner's ControllerRevisions."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, TypeAlias

from kcm_controllers.common.large_inputs import decide, size_of
from kcm_controllers.common.writes import delete, namespace_is_terminating
from kcm_controllers.workloads.history import data
from kcm_controllers.workloads.history.data import equal_after_defaults
from pyinformer import Context, Owned
from pyinformer.api import with_owner
from pyinformer.api.apps.v1 import ControllerRevision, DaemonSet, StatefulSet
from pyinformer.api.meta.v1 import ObjectMeta
from pyinformer.client import AlreadyExists, Forbidden, Invalid
from pyinformer.runtime import Pacer

Owner: TypeAlias = DaemonSet | StatefulSet

REVISION_LABEL = "controller-revision-hash"
"""Holds the hash on a DaemonSet's pods and revisions, and the revision's name on a StatefulSet's
pods.
"""

_STATEFUL_HASH_LABEL = "controller.kubernetes.io/hash"
_MAX_PREFIX_LENGTH = 223


class History(NamedTuple):
    latest: ControllerRevision
    """The revision that holds the owner's current template."""
    others: list[ControllerRevision]
    """The remaining revisions, oldest first."""
    collisions: int
    """The value for the owner's `status.collisionCount`."""


def _needs_sync(old: ControllerRevision | None, new: ControllerRevision | None) -> bool:
    """Ignores a revision that is created with its owner, and a label that is added to one.

    The Go binary does not sync for the first either. A client can therefore label a revision, copy
    it and delete the original, and the two are not merged in between.
    """
    if old is None or new is None:
        return new is None
    keeps_labels = old.metadata.labels.items() <= new.metadata.labels.items()
    return not keeps_labels or (old.revision, old.owner_refs) != (new.revision, new.owner_refs)


OWNED_REVISIONS = Owned(ControllerRevision, when=_needs_sync)


def patch_of(owner: Owner) -> dict[str, Any]:
    return data.patch_for(owner.spec.template, as_floats=isinstance(owner, StatefulSet))


def in_order(revisions: Iterable[ControllerRevision]) -> list[ControllerRevision]:
    return sorted(revisions, key=lambda r: (r.revision, r.metadata.creation_timestamp, r.name))


def find(
    owner: Owner, ordered: Sequence[ControllerRevision], loosely: bool = True
) -> ControllerRevision | None:
    """Returns the newest revision that holds the owner's template exactly.

    Failing that, `loosely` it returns the newest of all if that differs only by nulls and defaults.
    """
    patch = patch_of(owner)
    exact = next((each for each in reversed(ordered) if data.patch_in(each) == patch), None)
    if exact is not None or not (loosely and ordered):
        return exact
    return ordered[-1] if equal_after_defaults(data.patch_in(ordered[-1]), patch) else None


def new_revision(owner: Owner, number: int, collisions: int) -> ControllerRevision:
    content = data.serialised(patch_of(owner))
    suffix = data.hash_of(content, collisions)
    label = _STATEFUL_HASH_LABEL if isinstance(owner, StatefulSet) else REVISION_LABEL
    metadata = ObjectMeta(
        name=f"{owner.name[:_MAX_PREFIX_LENGTH].rstrip('.')}-{suffix}",
        labels={**owner.spec.template.metadata.labels, label: suffix},
        annotations=owner.metadata.annotations,
    )
    # A field parsed from JSON is sent byte for byte, and the server stores those bytes.
    revision = ControllerRevision.from_json(b'{"data":%b}' % content)
    return with_owner(revision.replace(metadata=metadata, revision=number), owner)


async def record(
    ctx: Context, owner: Owner, revisions: Sequence[ControllerRevision], loosely: bool = True
) -> History | None:
    """Ensures that the owner's template has a revision, and that it has the highest number.

    Returns None if the revision cannot be created because the namespace is terminating.
    """
    size, collisions = size_of([owner], revisions), owner.status.collision_count or 0
    ordered = await decide(size, in_order, revisions)
    number = ordered[-1].revision + 1 if ordered else 1
    latest = await decide(size, find, owner, ordered, loosely)
    if latest and latest is not ordered[-1]:
        try:
            latest = await ctx.client.replace(latest.replace(revision=number))
        except Invalid as error:
            # `data` is immutable, and was stored as other bytes than the server returns in JSON.
            ctx.log.warning("revision %s keeps its old number: %s", latest.name, error)
    pacer = Pacer()
    while latest is None:
        # A collision found in the cache makes no request, so this loop might never yield.
        if pacer.due():
            await pacer.pause()
        try:
            latest = await _create(ctx, await decide(size, new_revision, owner, number, collisions))
        except Forbidden as error:
            if namespace_is_terminating(error):
                return None
            raise
        collisions += latest is None
    return History(latest, [each for each in ordered if each.name != latest.name], collisions)


async def _create(ctx: Context, wanted: ControllerRevision) -> ControllerRevision | None:
    """Creates or finds the revision. Returns None if one with different data has its name."""
    existing = ctx.caches[ControllerRevision].get(wanted.key)
    if existing is None:
        with suppress(AlreadyExists):
            return await ctx.client.create(wanted)
        existing = await ctx.client.get(ControllerRevision, wanted.name, namespace=wanted.namespace)
    return existing if data.patch_in(existing) == data.patch_in(wanted) else None


async def delete_revisions(ctx: Context, revisions: Iterable[ControllerRevision]) -> None:
    for each in revisions:
        await delete(ctx.client, each)

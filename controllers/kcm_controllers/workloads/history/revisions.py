"""Finding, making, numbering and deleting an owner's revisions."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, TypeAlias

from kcm_controllers.common.large_inputs import decide, size_of
from kcm_controllers.common.writes import namespace_is_terminating
from kcm_controllers.workloads.history import data
from kcm_controllers.workloads.history.meaning import same_meaning
from pyinformer import Context
from pyinformer.api import with_owner
from pyinformer.api.apps.v1 import ControllerRevision, DaemonSet, StatefulSet
from pyinformer.api.meta.v1 import ObjectMeta
from pyinformer.client import AlreadyExists, Conflict, Forbidden, Invalid, NotFound
from pyinformer.runtime import Pacer

Owner: TypeAlias = DaemonSet | StatefulSet

REVISION_LABEL = "controller-revision-hash"
"""On a DaemonSet's pods and revisions, the hash; on a StatefulSet's pods, the revision's name."""

_STATEFUL_HASH_LABEL = "controller.kubernetes.io/hash"
_LONGEST_STEM = 223


class History(NamedTuple):
    latest: ControllerRevision
    """The revision of the owner's template."""
    others: list[ControllerRevision]
    """Oldest first."""
    collisions: int
    """For the owner's status."""


def patch_of(owner: Owner) -> dict[str, Any]:
    return data.patch_for(owner.spec.template, as_floats=isinstance(owner, StatefulSet))


def in_order(revisions: Iterable[ControllerRevision]) -> list[ControllerRevision]:
    return sorted(revisions, key=lambda r: (r.revision, r.metadata.creation_timestamp, r.name))


def find(owner: Owner, ordered: Sequence[ControllerRevision]) -> ControllerRevision | None:
    """The newest that holds the template exactly, else the newest of all if it means the same."""
    patch = patch_of(owner)
    exact = next((each for each in reversed(ordered) if data.patch_in(each) == patch), None)
    if exact is None and ordered and same_meaning(data.patch_in(ordered[-1]), patch):
        return ordered[-1]
    return exact


def new_revision(owner: Owner, number: int, collisions: int) -> ControllerRevision:
    content = data.serialised(patch_of(owner))
    suffix = data.hash_of(content, collisions)
    label = _STATEFUL_HASH_LABEL if isinstance(owner, StatefulSet) else REVISION_LABEL
    metadata = ObjectMeta(
        name=f"{owner.name[:_LONGEST_STEM].rstrip('.')}-{suffix}",
        labels={**owner.spec.template.metadata.labels, label: suffix},
        annotations=owner.metadata.annotations,
    )
    # A member that came as JSON is sent as it came, and the server stores it as it was sent.
    revision = ControllerRevision.from_json(b'{"data":%b}' % content)
    return with_owner(revision.replace(metadata=metadata, revision=number), owner)


async def record(
    ctx: Context, owner: Owner, revisions: Sequence[ControllerRevision]
) -> History | None:
    """See to it that the owner's template has a revision, and that this has the highest number.

    None means that it can have none, because the namespace is being deleted.
    """
    size, collisions = size_of([owner], revisions), owner.status.collision_count or 0
    ordered = await decide(size, in_order, revisions)
    number = ordered[-1].revision + 1 if ordered else 1
    latest = await decide(size, find, owner, ordered)
    if latest and latest is not ordered[-1]:
        try:
            latest = await ctx.client.replace(latest.replace(revision=number))
        except Invalid as error:
            # Its data was stored in a spelling that the server does not give back in JSON.
            ctx.log.warning("revision %s keeps its old number: %s", latest.name, error)
    pacer = Pacer()
    while latest is None:
        if pacer.due():  # A name that the cache shows to be taken costs no request.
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
    """None if a revision with other data has the name."""
    holder = ctx.caches[ControllerRevision].get(wanted.key)
    if holder is None:
        with suppress(AlreadyExists):
            return await ctx.client.create(wanted)
        holder = await ctx.client.get(ControllerRevision, wanted.name, namespace=wanted.namespace)
    return holder if data.patch_in(holder) == data.patch_in(wanted) else None


async def delete_revisions(ctx: Context, revisions: Iterable[ControllerRevision]) -> None:
    for each in revisions:
        with suppress(NotFound, Conflict):
            await ctx.client.delete(
                ControllerRevision, each.name, namespace=each.namespace, uid=each.uid
            )

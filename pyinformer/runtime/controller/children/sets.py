"""The named sets of `ctx.apply_all`, and deleting the children that a set no longer lists.

Each set has a field manager of its own. Nothing else marks a child as the set's, so no state goes
into labels, and a restart forgets nothing.
"""

from collections.abc import Container, Iterable
from contextlib import suppress
from functools import partial

from pyinformer._async.pacing import Pacer
from pyinformer.api import Resource, with_owner
from pyinformer.api.internal import is_terminating
from pyinformer.api.kinds import same_kind
from pyinformer.client import NotFound, retry_on_conflict
from pyinformer.runtime.controller.children.apply import Child
from pyinformer.runtime.controller.children.managed_fields import read_with_managers
from pyinformer.runtime.controller.children.ownership import (
    is_controlled_by,
    kind_and_key,
    read_owner,
)
from pyinformer.runtime.controller.children.work import Progress, Work
from pyinformer.runtime.controller.errors import OwnerDeleted
from pyinformer.runtime.controller.write_log import Identity

_STALE_OWNER_SECONDS = 1


def _identity_of(obj: Resource) -> Identity:
    return obj.resource_type.kind, obj.resource_type.group, obj.key


async def apply_set(
    reconcile: Progress,
    work: Work,
    children: Iterable[Resource | None],
    owner: Resource,
    name: str,
    adopt: bool,
) -> list[Resource]:
    field_manager = work.applier.field_managers.of_set(name)
    if (owner.uid, field_manager) in work.sets:
        raise ValueError(
            f"apply_all was called twice for the set {name!r} of {kind_and_key(owner)}; "
            "pass one list, or give each call a name= of its own"
        )
    listed = _listed(work, children, owner)
    work.sets[owner.uid, field_manager] = None
    work.wanted = dict.fromkeys(listed) | work.wanted
    results, errors = [], []
    async for child in Pacer().each(listed.values()):
        try:
            results.append(await Child(reconcile, work, child, owner, adopt).apply(field_manager))
        except OwnerDeleted:
            raise
        except Exception as error:
            errors.append((child, error))
    if errors:
        (_, first), *others = errors
        if others:
            first.add_note(f"These failed too: {', '.join(kind_and_key(c) for c, _ in others)}")
        raise first
    if not reconcile.is_clean_up:
        work.sets[owner.uid, field_manager] = owner
    return results


def _listed(
    work: Work, children: Iterable[Resource | None], owner: Resource
) -> dict[Identity, Resource]:
    listed: dict[Identity, Resource] = {}
    for child in (with_owner(each, owner) for each in children if each is not None):
        kind = child.resource_type
        owned = (k for k in work.applier.owned_kinds if same_kind(k.resource_type, kind))
        if (declared := next(owned, None)) is None:
            raise LookupError(f"apply_all could never prune {child!r}; add its kind to owns=")
        if (identity := _identity_of(child)) in listed:
            raise ValueError(f"apply_all was given {kind_and_key(child)} twice")
        if work.services.caches.is_served(declared):
            listed[identity] = child
    return listed


async def prune(reconcile: Progress, work: Work) -> None:
    """Deletes what the sets that were applied whole no longer list."""
    applier, caches = work.applier, work.services.stores
    for uid, owner in {uid: owner for (uid, _), owner in work.sets.items() if owner}.items():
        names = {name for (each, name), done in work.sets.items() if done and each == uid}
        children = (child for kind in applier.owned_kinds for child in caches.owned(kind, owner))
        doomed = [
            child
            async for child in Pacer().each(children)
            if _identity_of(child) not in work.wanted and _is_in(names, work, child)
        ]
        for child in doomed if doomed and await _is_up_to_date(reconcile, work, owner) else ():
            if await retry_on_conflict(partial(_delete_if_in, names, work, child, uid)):
                text = "deleted %s, which is no longer among its children"
                work.services.log_for(reconcile.key).info(text, kind_and_key(child))


def _is_in(sets: Container[str | None], work: Work, child: Resource) -> bool:
    return not is_terminating(child) and work.applier.field_managers.only_applier(child) in sets


async def _is_up_to_date(reconcile: Progress, work: Work, owner: Resource) -> bool:
    """Whether the owner still has the spec from which its sets were made."""
    live = await read_owner(work.client, type(owner), owner, owner.namespace or None)
    if live is None or is_terminating(live):
        return False  # Its children are the garbage collector's now, which may orphan them.
    if live.metadata.generation == work.writes.latest(owner).metadata.generation:
        return True
    reconcile.requeue_after(_STALE_OWNER_SECONDS)
    return False


async def _delete_if_in(
    sets: Container[str | None], work: Work, cached: Resource, uid: str
) -> bool:
    """Deletes the child if a live read shows that it is still in one of that owner's `sets`."""
    child = await read_with_managers(work.client, cached)
    if child is None or not is_controlled_by(child, uid) or not _is_in(sets, work, child):
        return False
    with suppress(NotFound):
        await work.client.delete(
            type(child),
            child.name,
            namespace=child.namespace,
            uid=child.uid,
            resource_version=child.resource_version,
            propagation="Background",
        )
    return True

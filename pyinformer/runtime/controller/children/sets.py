"""The named sets of `ctx.apply_all`, and deleting the children that a set no longer lists.

Each set has a field manager of its own. Nothing else marks a child as the set's, so no state goes
into labels, and a restart forgets nothing.
"""

from collections.abc import Container, Iterable
from functools import partial

from pyinformer._async.pacing import Pacer
from pyinformer.api import Resource
from pyinformer.api.internal import is_terminating
from pyinformer.api.kinds import same_kind
from pyinformer.client import retry_on_conflict
from pyinformer.runtime.controller.children.apply import Child
from pyinformer.runtime.controller.children.managed_fields import read_with_managers
from pyinformer.runtime.controller.children.marks import own_mark
from pyinformer.runtime.controller.children.ownership import (
    delete_child,
    has_another_spec,
    is_controlled_by,
    kind_and_key,
    read_owner,
)
from pyinformer.runtime.controller.children.work import Progress, Work
from pyinformer.runtime.controller.errors import Deferred, OwnerDeleted
from pyinformer.runtime.controller.write_log import Identity, identity_of

_STALE_OWNER_SECONDS = 1


async def apply_set(
    reconcile: Progress,
    work: Work,
    children: Iterable[Resource | None],
    owner: Resource,
    name: str,
    adopt: bool,
    recreate: bool,
) -> list[Resource]:
    if work.writes.cluster:
        raise LookupError(
            "apply_all could never prune in one of ctx.clusters; use apply there, "
            "or a controller with each_cluster=True"
        )
    field_manager = work.applier.field_managers.of_set(name)
    listed = await _listed(reconcile, work, children, owner, adopt)
    if (owner.uid, field_manager) in work.sets:
        raise ValueError(
            f"apply_all was called twice for the set {name!r} of {kind_and_key(owner)}; "
            "pass one list, or give each call a name= of its own"
        )
    work.sets[owner.uid, field_manager] = None
    work.wanted = dict.fromkeys(listed) | work.wanted
    results, errors = [], []
    async for identity, child in Pacer().each(listed.items()):
        try:
            results.append(await child.apply(field_manager, recreate))
        except OwnerDeleted:
            raise
        except Exception as error:
            errors.append((identity, error))
    if errors:
        # A child that only has to wait must not hide one that has failed.
        (_, first), *others = sorted(errors, key=lambda each: isinstance(each[1], Deferred))
        if others:
            first.add_note(f"These failed too: {', '.join(_title(each) for each, _ in others)}")
        raise first
    if not reconcile.is_clean_up:
        work.sets[owner.uid, field_manager] = owner
    return results


async def _listed(
    reconcile: Progress,
    work: Work,
    children: Iterable[Resource | None],
    owner: Resource,
    adopt: bool,
) -> dict[Identity, Child[Resource]]:
    listed: dict[Identity, Child[Resource]] = {}
    async for obj in Pacer().each([each for each in children if each is not None]):
        kind = obj.resource_type
        owned = (k for k in work.applier.owned_kinds if same_kind(k.resource_type, kind))
        if (declared := next(owned, None)) is None:
            raise LookupError(f"apply_all could never prune {obj!r}; add its kind to owns=")
        if work.services.caches.is_served(declared):
            child = Child(reconcile, work, obj, owner, adopt)
            if listed.setdefault(identity := await child.place(), child) is not child:
                raise ValueError(f"apply_all was given {_title(identity)} twice")
    return listed


def _title(identity: Identity) -> str:
    return f"{identity[0]} {identity[2]}"


async def prune(reconcile: Progress, work: Work) -> None:
    """Deletes what the sets that were applied whole no longer list."""
    applier, caches = work.applier, work.services.stores
    for uid, owner in {uid: owner for (uid, _), owner in work.sets.items() if owner}.items():
        names = {name for (each, name), done in work.sets.items() if done and each == uid}
        children = (child for kind in applier.owned_kinds for child in caches.owned(kind, owner))
        doomed = [
            child
            async for child in Pacer().each(children)
            if identity_of(child) not in work.wanted and _is_in(names, work, child)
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
    if not await has_another_spec(work, owner, live):
        return True
    reconcile.requeue_after(_STALE_OWNER_SECONDS)
    return False


async def _delete_if_in(
    sets: Container[str | None], work: Work, cached: Resource, uid: str
) -> bool:
    """Deletes the child if a live read shows that it is still in one of that owner's `sets`."""
    child = await read_with_managers(work.client, cached)
    if child is None or not _is_in(sets, work, child):
        return False
    mark = own_mark(child, work.services.cluster.settings.name)
    if not is_controlled_by(child, uid) and (mark is None or mark.uid != uid):
        return False
    await delete_child(work.client, child)
    return True

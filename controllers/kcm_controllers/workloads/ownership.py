"""Adopting the orphans that an owner's selector matches, and releasing what it no longer does."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

from pyinformer import Context, Index, Watch
from pyinformer.api import Resource, Selector, owner_reference
from pyinformer.client import Invalid, NotFound
from pyinformer.runtime import Caches

Child = TypeVar("Child", bound=Resource)
Owner = TypeVar("Owner", bound=Resource)

_ORPHANS = "orphans-by-namespace"


def _namespace_if_orphan(obj: Resource) -> list[str]:
    return [] if obj.controller_ref else [obj.namespace]


def orphan_index(kind: type[Child]) -> Index[Child]:
    """`claim` needs this index."""
    return Index(kind, _ORPHANS, _namespace_if_orphan)


def newly_adoptable(old: Resource | None, new: Resource | None) -> bool:
    """Whether it is an orphan that is new, newly one, or relabelled."""
    if new is None or new.controller_ref:
        return False
    return not old or bool(old.controller_ref) or old.metadata.labels != new.metadata.labels


def orphan_watch(
    kind: type[Child], owners: type[Owner], selector_of: Callable[[Owner], Selector]
) -> Watch[Child]:
    """Triggers the owners that could adopt an orphan, by trying all in its namespace."""

    def candidates(orphan: Child, caches: Caches) -> list[str]:
        nearby = caches[owners].list(namespace=orphan.namespace)
        return [owner.key for owner in nearby if selector_of(owner).matches(orphan.metadata.labels)]

    return Watch(kind, candidates, when=newly_adoptable)


async def claim(
    ctx: Context,
    owner: Resource,
    kind: type[Child],
    selector: Selector,
    eligible: Callable[[Child], bool] = lambda _: True,
    *,
    belongs: Callable[[Child], bool] = lambda _: True,
    finalizer: str | None = None,
) -> list[Child] | None:
    """The eligible objects that `owner` controls, after any adoptions and releases.

    What is not `eligible` is left alone; `belongs` is a condition like the selector.
    None means that the cached owner is out of date, so nothing should be done in its name; the
    event that updates it is on its way. An adopted object gets `finalizer` in the same write.
    """

    def matches(child: Child) -> bool:
        return selector.matches(child.metadata.labels) and belongs(child)

    kept: list[Child] = []
    strays: list[Child] = []
    for child in filter(eligible, ctx.caches.owned(kind, owner)):
        (kept if matches(child) else strays).append(child)
    if owner.metadata.deletion_timestamp:
        return kept
    for stray in strays:
        with suppress(NotFound, Invalid):  # It is gone, or its name has another UID now.
            await _patch_owners(ctx, stray, {"$patch": "delete", "uid": owner.uid})
    orphans = [
        orphan
        for orphan in filter(eligible, ctx.caches[kind].by_index(_ORPHANS, owner.namespace))
        if matches(orphan) and not orphan.metadata.deletion_timestamp
    ]
    if orphans and not await _is_alive(ctx, owner):
        return None
    for orphan in orphans:
        with suppress(NotFound):
            kept.append(await _patch_owners(ctx, orphan, owner_reference(owner), finalizer))
    return kept


async def _is_alive(ctx: Context, owner: Resource) -> bool:
    """What a deleted owner adopted would be collected as garbage, so the cache is not enough."""
    try:
        live = await ctx.client.get(type(owner), owner.name, namespace=owner.namespace)
    except NotFound:
        return False
    return live.uid == owner.uid and not live.metadata.deletion_timestamp


async def _patch_owners(
    ctx: Context, child: Child, entry: Any, finalizer: str | None = None
) -> Child:
    added = {"finalizers": [finalizer]} if finalizer else {}
    patch = {"metadata": {"uid": child.uid, "ownerReferences": [entry], **added}}
    return await ctx.client.patch(
        type(child), child.name, patch, namespace=child.namespace, type="strategic"
    )

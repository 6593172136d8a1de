"""Adopting and releasing objects by selector, as Go's ControllerRefManager does."""

from collections.abc import Callable, Hashable, Mapping
from itertools import islice
from typing import Any, TypeVar

from kcm_controllers.common.large_inputs import decide
from kcm_controllers.common.live import get_live
from kcm_controllers.common.selectors import PodSelector, SelectorIndex
from kcm_controllers.common.writes import unless_gone
from pyinformer import Context, Index, Watch
from pyinformer.api import Resource, Selector, owner_reference
from pyinformer.cache import Lister
from pyinformer.client import Invalid, KubernetesError
from pyinformer.runtime import Pacer

Child = TypeVar("Child", bound=Resource)

_ORPHANS = "orphans"
_REMOVE_FINALIZERS = "$deleteFromPrimitiveList/finalizers"
_BYTES_PER_TERM = 10
_RELEASE_RETRY_SECONDS = 10
_MAX_LABELS = 32
"""An orphan with more labels is not indexed by label, so every owner in its namespace checks it."""


def _orphan_entries(obj: Resource) -> list[Hashable]:
    if obj.controller_ref:
        return []
    namespace, labels = obj.namespace, obj.metadata.labels
    if len(labels) > _MAX_LABELS:
        return [namespace, (namespace,)]
    # A hash takes less memory than a tuple. Collisions are harmless, as callers check the selector.
    return [namespace, *(hash((namespace, *label)) for label in labels.items())]


def orphan_index(kind: type[Child]) -> Index[Child]:
    """Indexes the objects without a controller by label. A user of `claim` must declare it."""
    return Index(kind, _ORPHANS, _orphan_entries)


def candidate_orphans(store: Lister[Child], namespace: str, selector: PodSelector) -> list[Child]:
    """Returns the orphans that may match: those with the rarest label that `selector` requires."""
    if not store.count_by_index(_ORPHANS, namespace):
        return []
    required = selector if isinstance(selector, Mapping) else selector.match_labels
    if not required:
        return store.by_index(_ORPHANS, namespace)
    hashes = (hash((namespace, *label)) for label in islice(required.items(), _MAX_LABELS))
    rarest = min(hashes, key=lambda each: store.count_by_index(_ORPHANS, each))
    found = store.by_index(_ORPHANS, rarest) + store.by_index(_ORPHANS, (namespace,))
    return [orphan for orphan in found if orphan.namespace == namespace]


def newly_adoptable(old: Resource | None, new: Resource | None) -> bool:
    """Whether `new` is an orphan that was just created, released or relabelled."""
    if new is None or new.controller_ref:
        return False
    return not old or bool(old.controller_ref) or old.metadata.labels != new.metadata.labels


def orphan_watch(kind: type[Child], owners: SelectorIndex[Any]) -> Watch[Child]:
    """Triggers the owners that could adopt an orphan. Declare `owners.by_path` with it."""
    return Watch(kind, owners.keys, when=newly_adoptable)


async def claim(
    ctx: Context,
    owner: Resource,
    kind: type[Child],
    selector: PodSelector | None,
    eligible: Callable[[Child], bool] = lambda _: True,
    *,
    belongs: Callable[[Child], bool] = lambda _: True,
    finalizer: str | None = None,
) -> list[Child] | None:
    """Adopts and releases objects, and returns the eligible ones that `owner` then controls.

    An object that is not `eligible` is left alone. An object must satisfy `belongs` as well as the
    selector. The same write adds `finalizer` to an adopted object, and removes it from a released
    one. A failed write does not stop the others; the first error is raised at the end.

    Returns None if the cached owner has been deleted or replaced. The caller should then do
    nothing, because the watch event for that change will requeue the owner.
    """
    # Both lists are read before any await, so a child whose owner changes is in only one of them.
    owned = ctx.caches.owned(kind, owner)
    candidates = candidate_orphans(ctx.caches[kind], owner.namespace, selector or {})
    if not owned and not candidates:
        return []
    wanted, pacer = await _parsed(selector or {}), Pacer()

    def matches(child: Child) -> bool:
        return wanted.matches(child.metadata.labels) and belongs(child)

    kept: list[Child] = []
    to_release: list[Child] = []
    for child in owned:
        if pacer.due():
            await pacer.pause()
        if eligible(child):
            (kept if matches(child) else to_release).append(child)
    if owner.metadata.deletion_timestamp:
        return kept
    errors: list[KubernetesError] = []
    finalizers = [finalizer] if finalizer else []
    for child in to_release:
        try:
            with unless_gone(child):
                release = {"$patch": "delete", "uid": owner.uid}
                await _patch_owners(ctx, child, release, _REMOVE_FINALIZERS, finalizers)
        except Invalid:
            # The child has been replaced, or a policy refuses. Neither holds up the other children.
            ctx.requeue_after(_RELEASE_RETRY_SECONDS)
        except KubernetesError as error:
            errors.append(error)
    orphans = [
        orphan
        async for orphan in pacer.each(candidates)
        if matches(orphan) and eligible(orphan) and not orphan.metadata.deletion_timestamp
    ]
    if orphans and not await _is_alive(ctx, owner):
        return None
    for orphan in orphans:
        try:
            with unless_gone(orphan):
                adoption = owner_reference(owner)
                kept.append(await _patch_owners(ctx, orphan, adoption, "finalizers", finalizers))
        except KubernetesError as error:
            errors.append(error)
    if errors:
        raise errors[0]
    return kept


async def _parsed(selector: PodSelector) -> Selector:
    if isinstance(selector, Mapping):
        return await decide(len(selector), Selector, selector)
    return await decide(len(selector.to_json()) // _BYTES_PER_TERM, Selector, selector)


async def _is_alive(ctx: Context, owner: Resource) -> bool:
    """Asks the server, because the garbage collector would delete what a deleted owner adopted."""
    live = await get_live(ctx.client, owner)
    return live is not None and not live.metadata.deletion_timestamp


async def _patch_owners(
    ctx: Context, child: Child, entry: Any, directive: str, finalizers: list[str]
) -> Child:
    changed = {directive: finalizers} if finalizers else {}
    patch = {"metadata": {"uid": child.uid, "ownerReferences": [entry], **changed}}
    return await ctx.client.patch(
        type(child), child.name, patch, namespace=child.namespace, type="strategic"
    )

"""Putting a finalizer on, and taking it off after its clean-up."""

from contextlib import suppress
from typing import TypeVar

from pyinformer.api import PartialObjectMetadata, Resource
from pyinformer.client import Client, NotFound
from pyinformer.runtime.controller.declaring.finalizers import Finalizer, needs_clean_up, own_names
from pyinformer.runtime.controller.loop.reconcile import Reconcile

T = TypeVar("T", bound=Resource)


async def put_on(finalizer: Finalizer[T], obj: T, reconcile: Reconcile) -> T | None:
    """Returns the object with the finalizer, or None if it is gone."""
    return await _replace_names(finalizer, obj, [finalizer.name], reconcile.work.client)


async def begin_clean_up(finalizer: Finalizer[T], cached: T, reconcile: Reconcile) -> bool:
    """No precondition guards what a clean-up destroys, so the cache's word is not enough."""
    with suppress(NotFound):
        client = reconcile.work.client
        live = await client.get(type(cached), cached.name, namespace=cached.namespace)
        reconcile.is_clean_up = live.uid == cached.uid and needs_clean_up(finalizer, live)
    if not reconcile.is_clean_up:
        reconcile.ended_because = "the server does not show it as waiting for a clean-up"
    return reconcile.is_clean_up


async def end_clean_up(finalizer: Finalizer[T], obj: T, reconcile: Reconcile) -> T | None:
    """Takes the finalizer off if the clean-up is complete, and returns what is left of `obj`."""
    await reconcile.threads.wait()
    if reconcile.others is not None:
        reconcile.others.check_none_was_missed()
    if reconcile.requeue_in is not None:
        return None
    work = reconcile.work
    left = await _replace_names(finalizer, work.writes.latest(obj), [], work.client)
    reconcile.is_clean_up = False
    return left


async def warn_if_left_behind(finalizer: Finalizer[T], last_seen: T, reconcile: Reconcile) -> None:
    """An object that has left the cache may still exist, and its deletion would never end."""
    kind = PartialObjectMetadata.of(type(last_seen))
    with suppress(NotFound):
        live = await reconcile.work.client.get(kind, last_seen.name, namespace=last_seen.namespace)
        if live.uid == last_seen.uid and (names := own_names(finalizer, live)):
            message = (
                f"the operator no longer follows this object, so it has cleaned nothing up; the "
                f"finalizer {names[0]} holds up a deletion until the object is selected again or "
                "the finalizer is removed"
            )
            reconcile.work.warn(reconcile.key, live, "FinalizerLeftBehind", message)


async def _replace_names(
    finalizer: Finalizer[T], obj: T, names: list[str], client: Client
) -> T | None:
    own = own_names(finalizer, obj)
    kept = [name for name in obj.metadata.finalizers if name not in own]
    # The list is replaced whole, so the version guards what others have put in it.
    patch = {"metadata": {"resourceVersion": obj.resource_version, "finalizers": kept + names}}
    try:
        return await client.patch(type(obj), obj.name, patch, namespace=obj.namespace)
    except NotFound:
        return None  # Unlike a NotFound from the clean-up, this is not a failure.

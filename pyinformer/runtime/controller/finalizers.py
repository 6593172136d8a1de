"""Holding up an object's deletion until a clean-up function has run."""

import re
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass
from typing import Generic, TypeVar

from pyinformer.api import PartialObjectMetadata, Resource
from pyinformer.client import NotFound
from pyinformer.runtime.controller.context import (
    Context,
    check_reached_every_cluster,
    state_of,
    writes_of,
)

T = TypeVar("T", bound=Resource)

_QUALIFIED = re.compile(
    r"[a-z0-9]([-.a-z0-9]{0,251}[a-z0-9])?/[A-Za-z0-9]([-\w.]{0,61}[A-Za-z0-9])?", re.ASCII
)


@dataclass(frozen=True)
class Finalizer(Generic[T]):
    """The finalizer `name` is on each object before its first reconcile. Once the object is being
    deleted, `clean_up` runs in place of the reconcile, and then the finalizer comes off.

    It stays on if `clean_up` raises, calls `ctx.requeue_after` or misses one of `ctx.clusters`, and
    until its calls in threads have ended. `clean_up` may run more than once.

    Names in `formerly` count as this finalizer and are exchanged for `name`. With `needed`, only
    the objects that it accepts get the finalizer, and one that it ceases to accept is cleaned up.
    """

    name: str
    clean_up: Callable[[T, Context], Awaitable[None]]
    _: KW_ONLY
    formerly: Sequence[str] = ()
    needed: Callable[[T], object] | None = None

    def __post_init__(self) -> None:
        if not _QUALIFIED.fullmatch(self.name):
            raise ValueError(f"{self.name!r} is not a finalizer name such as example.com/clean-up")
        if isinstance(self.formerly, str):
            raise TypeError("formerly is a list of names")


def own_names(finalizer: Finalizer[T], obj: Resource) -> list[str]:
    names = finalizer.name, *finalizer.formerly
    return [name for name in obj.metadata.finalizers if name in names]


def _is_wanted(finalizer: Finalizer[T], obj: T) -> bool:
    if obj.metadata.deletion_timestamp:
        return False
    return finalizer.needed is None or bool(finalizer.needed(obj))


def needs_clean_up(finalizer: Finalizer[T], obj: T) -> bool:
    """Whether `obj` is waiting for its clean-up, and so is reconciled whatever `when` says."""
    return bool(own_names(finalizer, obj)) and not _is_wanted(finalizer, obj)


def is_lacking(finalizer: Finalizer[T], obj: T) -> bool:
    return own_names(finalizer, obj) != [finalizer.name] and _is_wanted(finalizer, obj)


async def add_or_clean_up(finalizer: Finalizer[T], obj: T, ctx: Context) -> T | None:
    """Put the finalizer on, or clean up and take it off. Returns what to reconcile, if anything."""
    with suppress(_ObjectGone):
        if is_lacking(finalizer, obj):
            obj = await _replace_names(finalizer, obj, [finalizer.name], ctx)
        elif needs_clean_up(finalizer, obj):
            state = state_of(ctx)
            if not await _still_needs_clean_up(finalizer, obj, ctx):
                state.ended_because = "the server does not show it as waiting for a clean-up"
                return None
            state.is_clean_up = True
            await finalizer.clean_up(obj, ctx)
            await state.threads.wait()
            check_reached_every_cluster(ctx)
            if state.requeue_in is not None:
                return None
            obj = await _replace_names(finalizer, writes_of(ctx).writes.latest(obj), [], ctx)
            state.is_clean_up = False
        return None if obj.metadata.deletion_timestamp else obj
    return None


async def _still_needs_clean_up(finalizer: Finalizer[T], cached: T, ctx: Context) -> bool:
    """No precondition guards what a clean-up destroys, so the cache's word is not enough."""
    try:
        live = await ctx.client.get(type(cached), cached.name, namespace=cached.namespace)
    except NotFound:
        return False
    return live.uid == cached.uid and needs_clean_up(finalizer, live)


async def warn_if_left_behind(finalizer: Finalizer[T], last_seen: T, ctx: Context) -> None:
    """An object that has left the cache may still exist, and its deletion would never end."""
    kind = PartialObjectMetadata.of(type(last_seen))
    with suppress(NotFound):
        live = await ctx.client.get(kind, last_seen.name, namespace=last_seen.namespace)
        if live.uid == last_seen.uid and (names := own_names(finalizer, live)):
            message = (
                f"the operator no longer follows this object, so it has cleaned nothing up; the "
                f"finalizer {names[0]} holds up a deletion until the object is selected again or "
                "the finalizer is removed"
            )
            ctx.log.warning("%s", message)
            ctx.event(live, "FinalizerLeftBehind", message, warning=True)


class _ObjectGone(Exception):
    """The object was deleted. Unlike a NotFound from the clean-up, that is not a failure."""


async def _replace_names(finalizer: Finalizer[T], obj: T, names: list[str], ctx: Context) -> T:
    own = own_names(finalizer, obj)
    kept = [name for name in obj.metadata.finalizers if name not in own]
    # The list is replaced whole, so the version guards what others have put in it.
    patch = {"metadata": {"resourceVersion": obj.resource_version, "finalizers": kept + names}}
    try:
        return await ctx.client.patch(type(obj), obj.name, patch, namespace=obj.namespace)
    except NotFound:
        raise _ObjectGone from None

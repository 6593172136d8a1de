"""Holding up an object's deletion until a clean-up function has run."""

import re
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Generic, TypeVar

from pyinformer.api import Resource
from pyinformer.runtime.controller.context.context import Context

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

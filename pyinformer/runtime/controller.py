"""What a controller declares: its kind, what else concerns it, and its reconcile."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Generic, TypedDict, TypeVar

from pyinformer.api import Resource
from pyinformer.runtime.caches import Caches
from pyinformer.runtime.context import Context
from pyinformer.workqueue import RateLimiter

T = TypeVar("T", bound=Resource)

Predicate = Callable[[T | None, T | None], object]
"""Gets (None, new) for an add, (old, new) for an update and (old, None) for a delete."""

_NAME = re.compile(r"[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?")


def checked_name(name: str, what: str) -> str:
    if not _NAME.fullmatch(name):
        raise ValueError(f"{name!r} is not a {what} name: up to 63 letters, digits, '-', '_', '.'")
    return name


@dataclass(frozen=True)
class Watch(Generic[T]):
    """When an object of `kind` changes, reconcile the keys that `keys(obj, caches)` gives.

    `keys` runs on the old object and on the new one, on the event loop, so it must be quick.
    """

    kind: type[T]
    keys: Callable[[T, Caches], Iterable[str]]
    _: KW_ONLY
    when: Predicate[T] | None = None


@dataclass(frozen=True)
class Index(Generic[T]):
    """Makes `ctx.caches[kind].by_index(name, value)` work. Names are shared within a manager."""

    kind: type[T]
    name: str
    values: Callable[[T], Iterable[Hashable]]


class Options(TypedDict, total=False):
    """The keywords of `Controller`, for the decorator that passes them on."""

    owns: Sequence[type[Resource]]
    watches: Sequence[Watch[Any]]
    reads: Sequence[type[Resource]]
    indexes: Sequence[Index[Any]]
    when: Predicate[Any] | None
    workers: int
    rate_limiter: RateLimiter[str] | None
    max_retries: int | None


class Controller(ABC, Generic[T]):
    """A controller as a class. Subclasses pass their declaration to this constructor.

    `reconcile` runs for each object of `kind`: at the start, when it changes (and `when` agrees),
    when an object of a kind in `owns` that it controls changes, and when a `Watch` names its key.
    `reads` declares caches that trigger nothing.

    One key is never reconciled twice at once, nor again before the caches show the writes of its
    last reconcile. If `reconcile` raises, it is retried as `rate_limiter` allows, up to
    `max_retries` times in a row.
    """

    def __init__(
        self,
        kind: type[T],
        *,
        name: str,
        owns: Sequence[type[Resource]] = (),
        watches: Sequence[Watch[Any]] = (),
        reads: Sequence[type[Resource]] = (),
        indexes: Sequence[Index[Any]] = (),
        when: Predicate[T] | None = None,
        workers: int = 5,
        rate_limiter: RateLimiter[str] | None = None,
        max_retries: int | None = None,
    ) -> None:
        if workers < 1:
            raise ValueError("a controller needs at least one worker")
        self.kind = kind
        self.name = checked_name(name, "controller")
        kinds: list[type[Resource]] = [kind, *owns, *reads]
        kinds += [watch.kind for watch in watches] + [index.kind for index in indexes]
        for each in kinds:
            if not hasattr(each, "resource_type"):
                raise TypeError(f"{each!r} is not a kind; use a class like Pod")
        self._declared = Declaration(
            tuple(dict.fromkeys(kinds)),
            tuple(owns),
            tuple(watches),
            tuple(indexes),
            when,
            workers,
            rate_limiter,
            max_retries,
        )

    @abstractmethod
    async def reconcile(self, obj: T, ctx: Context, /) -> None:
        """Bring the world in line with `obj`, which comes from the cache."""

    async def deleted(self, key: str, ctx: Context, /) -> None:
        """Runs in place of `reconcile` for a key that has no object, to drop what is kept for it.

        A deletion during downtime is never seen, so clean-up that matters needs a finalizer.
        """


@dataclass(frozen=True)
class Declaration:
    kinds: tuple[type[Resource], ...]
    owns: tuple[type[Resource], ...]
    watches: tuple[Watch[Any], ...]
    indexes: tuple[Index[Any], ...]
    when: Predicate[Any] | None
    workers: int
    rate_limiter: RateLimiter[str] | None
    max_retries: int | None

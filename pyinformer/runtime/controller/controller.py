"""What a controller declares: its kind, what else concerns it, and its reconcile."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Generic, TypedDict, TypeVar

from pyinformer.api import Resource
from pyinformer.runtime.cluster.caches import Caches, Index
from pyinformer.runtime.controller.context import Context
from pyinformer.runtime.controller.finalizers import Finalizer
from pyinformer.runtime.controller.predicates import Predicate
from pyinformer.runtime.controller.requirements import Needs, Permission, checked_name
from pyinformer.workqueue import RateLimiter

T = TypeVar("T", bound=Resource)


class PermanentError(Exception):
    """Raise it in a reconcile for a failure that a retry cannot mend, such as an invalid spec.

    It cancels any `requeue_after`, also an earlier reconcile's. The object is reconciled again at
    its next trigger, such as a change.
    """


@dataclass(frozen=True)
class Owned(Generic[T]):
    """In `owns`, a kind of which only the changes that `when` accepts are of interest."""

    kind: type[T]
    _: KW_ONLY
    when: Predicate[T] | None = None


@dataclass(frozen=True)
class Watch(Generic[T]):
    """When an object of `kind` changes, reconcile the keys that `keys(obj, caches)` gives.

    `keys` runs on the old object and on the new one, on the event loop, so it must be quick.
    With `delay`, a key waits that many seconds, so that one reconcile serves a burst of changes.
    """

    kind: type[T]
    keys: Callable[[T, Caches], Iterable[str]]
    _: KW_ONLY
    when: Predicate[T] | None = None
    delay: float = 0

    def __post_init__(self) -> None:
        if not 0 <= self.delay < math.inf:
            raise ValueError("delay must be a number of seconds, and not negative")


class Options(TypedDict, total=False):
    """The keywords of `Controller`, for the decorator that passes them on."""

    owns: Sequence[type[Resource] | Owned[Any]]
    watches: Sequence[Watch[Any]]
    reads: Sequence[type[Resource]]
    indexes: Sequence[Index[Any]]
    when: Predicate[Any] | None
    workers: int
    rate_limiter: RateLimiter[str] | None
    max_retries: int | None
    timeout: float | None
    finalizer: Finalizer[Any] | None
    permissions: Sequence[Permission]
    event_source: str | None


class Controller(ABC, Generic[T]):
    """A controller as a class. Subclasses pass their declaration to this constructor.

    `reconcile` runs for each object of `kind`: at the start, when it changes (and `when` agrees),
    when an object of a kind in `owns` that it controls changes, and when a `Watch` names its key.
    `reads` declares caches that trigger nothing.

    One key is never reconciled twice at once, nor again before the caches show the writes of its
    last reconcile. If `reconcile` raises, it is retried as `rate_limiter` allows, up to
    `max_retries` times in a row. One that runs for `timeout` seconds is cancelled and retried.
    `permissions` is what it needs beyond what its declaration implies, for the generated RBAC.
    Its Events come from `event_source`, which defaults to `name`.
    """

    def __init__(
        self,
        kind: type[T],
        *,
        name: str,
        owns: Sequence[type[Resource] | Owned[Any]] = (),
        watches: Sequence[Watch[Any]] = (),
        reads: Sequence[type[Resource]] = (),
        indexes: Sequence[Index[Any]] = (),
        when: Predicate[T] | None = None,
        workers: int = 5,
        rate_limiter: RateLimiter[str] | None = None,
        max_retries: int | None = None,
        timeout: float | None = None,
        finalizer: Finalizer[T] | None = None,
        permissions: Sequence[Permission] = (),
        event_source: str | None = None,
    ) -> None:
        if workers < 1:
            raise ValueError("a controller needs at least one worker")
        if timeout is not None and not timeout > 0:
            raise ValueError("timeout must be a positive number of seconds")
        self.kind = kind
        self.name = checked_name(name, "controller")
        self._event_source = event_source or name
        watches, indexes = tuple(watches), tuple(indexes)
        owned = tuple(each if isinstance(each, Owned) else Owned(each) for each in owns)
        kinds = [kind, *(each.kind for each in owned), *reads, *(each.kind for each in watches)]
        self._needs = Needs.of(kinds, indexes, permissions)
        self._declared = Declaration(
            owned, watches, when, workers, rate_limiter, max_retries, timeout, finalizer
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
    owns: tuple[Owned[Any], ...]
    watches: tuple[Watch[Any], ...]
    when: Predicate[Any] | None
    workers: int
    rate_limiter: RateLimiter[str] | None
    max_retries: int | None
    timeout: float | None
    finalizer: Finalizer[Any] | None
    reserve_workers: int = 0

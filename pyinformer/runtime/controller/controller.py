"""What a controller declares: its kind, what else concerns it, and its reconcile."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Generic, TypeVar, Unpack

from pyinformer.api import Resource
from pyinformer.runtime.cluster.caches import Caches
from pyinformer.runtime.controller.context import Context
from pyinformer.runtime.controller.finalizers import Finalizer
from pyinformer.runtime.controller.predicates import Predicate
from pyinformer.runtime.controller.requirements import (
    Requirements,
    TaskOptions,
    check_keywords,
    checked_name,
)
from pyinformer.runtime.controller.worker_loop import LoopOptions, check_loop_options

T = TypeVar("T", bound=Resource)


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


class ControllerOptions(TaskOptions, LoopOptions, total=False):
    """The keywords of `Controller` and of `@manager.controller`."""

    owns: Sequence[type[Resource] | Owned[Any]]
    """A change of an object of these kinds reconciles the object that controls it."""
    watches: Sequence[Watch[Any]]
    when: Predicate[Any] | None
    """Decides which changes of the controller's own kind are worth a reconcile."""
    finalizer: Finalizer[Any] | None
    event_source: str | None
    """The component that Events come from. The default is the controller's name."""


@dataclass(frozen=True)
class ControllerSpec:
    """A controller's options once they are checked, with the lists in one form."""

    options: ControllerOptions
    owns: tuple[Owned[Any], ...]
    watches: tuple[Watch[Any], ...]
    requirements: Requirements


class Controller(ABC, Generic[T]):
    """A controller as a class. Subclasses pass their options to this constructor.

    `reconcile` runs for each object of `kind`: at the start, when it changes (and `when` agrees),
    when an object of a kind in `owns` that it controls changes, and when a `Watch` names its key.
    `reads` declares caches that trigger nothing.

    One key is never reconciled twice at once, nor again before the caches show the writes of its
    last reconcile. If `reconcile` raises, it is retried as `rate_limiter` allows, up to
    `max_retries` times in a row. One that runs for `timeout` seconds is cancelled and retried.
    """

    def __init__(self, kind: type[T], *, name: str, **options: Unpack[ControllerOptions]) -> None:
        check_keywords(options, ControllerOptions.__optional_keys__, "a controller")
        check_loop_options(options)
        self.kind = kind
        self.name = checked_name(name, "controller")
        watches = tuple(options.get("watches", ()))
        owns = tuple(o if isinstance(o, Owned) else Owned(o) for o in options.get("owns", ()))
        triggers = [kind, *(each.kind for each in owns), *(each.kind for each in watches)]
        self._controller_spec = ControllerSpec(
            options, owns, watches, Requirements.of(options, triggers)
        )

    @abstractmethod
    async def reconcile(self, obj: T, ctx: Context, /) -> None:
        """Bring the world in line with `obj`, which comes from the cache."""

    async def deleted(self, key: str, ctx: Context, /) -> None:
        """Runs in place of `reconcile` for a key that has no object, to drop what is kept for it.

        A deletion during downtime is never seen, so clean-up that matters needs a finalizer.
        """


def spec_of(controller: Controller[Any]) -> ControllerSpec:
    return controller._controller_spec

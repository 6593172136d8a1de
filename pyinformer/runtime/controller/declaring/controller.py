"""What a controller declares: its kind, what else concerns it, and its reconcile."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Generic, TypeVar, Unpack

from pyinformer.api import Resource
from pyinformer.api.kinds import object_key
from pyinformer.client import Client
from pyinformer.runtime.checks import check_keywords, checked_name
from pyinformer.runtime.cluster.caches import Caches, Index
from pyinformer.runtime.controller.context.context import Context
from pyinformer.runtime.controller.declaring.finalizers import Finalizer
from pyinformer.runtime.controller.declaring.predicates import Predicate
from pyinformer.runtime.controller.declaring.requirements import (
    LoopOptions,
    Requirements,
    TaskOptions,
    check_loop_options,
)

T = TypeVar("T", bound=Resource)


@dataclass(frozen=True)
class Owned(Generic[T]):
    """A kind in `owns`, with options. Only the changes that `when` accepts cause a reconcile.

    The controller runs with or without an `optional` kind, and reconciles every object when the
    kind comes or goes. Without it, its cache is empty.

    With `anywhere`, a child may be in another namespace than its owner, or in none. Each owner
    then gets a finalizer, whose clean-up deletes such children.
    """

    kind: type[T]
    _: KW_ONLY
    when: Predicate[T] | None = None
    optional: bool = False
    anywhere: bool = False


@dataclass(frozen=True)
class Watch(Generic[T]):
    """When an object of `kind` changes, reconcile the keys that `keys(obj, caches)` gives.

    `keys` runs on the old object and on the new one, on the event loop, so it must be quick.
    With `delay`, a key waits that many seconds, so that one reconcile serves a burst of changes.
    `optional` is as for `Owned`. With `remote`, the objects are those of `ctx.clusters`, while
    the keys and `caches` are still the controller's own.
    """

    kind: type[T]
    keys: Callable[[T, Caches], Iterable[str]]
    _: KW_ONLY
    when: Predicate[T] | None = None
    delay: float = 0
    optional: bool = False
    remote: bool = False

    def __post_init__(self) -> None:
        if not 0 <= self.delay < math.inf:
            raise ValueError("delay must be a number of seconds, and not negative")


@dataclass(frozen=True)
class Referenced(Generic[T]):
    """In `watches`: reconcile an object when one of `kind` that it names changes.

    `names(obj)` gives one name, several or None. They are in the object's own namespace, unless
    written as `namespace/name` or of a kind that has none.
    """

    kind: type[T]
    names: Callable[[Any], Iterable[str | None] | str | None]
    _: KW_ONLY
    when: Predicate[T] | None = None
    optional: bool = False


def _index_and_watch(
    referenced: Referenced[Any], referrer: type[Resource], index_name: str
) -> tuple[Index[Any], Watch[Any]]:
    def keys_named_by(obj: Resource) -> Iterable[str]:
        found = referenced.names(obj)
        for name in filter(None, [found] if isinstance(found, str) else found or ()):
            # The bare name is the key of a cluster-scoped object.
            yield from (name,) if "/" in name else (name, object_key(obj.namespace, name))

    def referrers(obj: Resource, caches: Caches) -> list[str]:
        return [each.key for each in caches[referrer].by_index(index_name, obj.key)]

    watch = Watch(referenced.kind, referrers, when=referenced.when, optional=referenced.optional)
    return Index(referrer, index_name, keys_named_by), watch


class ControllerOptions(TaskOptions, LoopOptions, total=False):
    """The keywords of `Controller` and of `@manager.controller`."""

    owns: Sequence[type[Resource] | Owned[Any]]
    """A change of an object of these kinds reconciles the object that controls it."""
    watches: Sequence[Watch[Any] | Referenced[Any]]
    when: Predicate[Any] | None
    """Decides which changes of the controller's own kind are worth a reconcile.

    An object that it refuses as new, for something in that object, is not reconciled by any other
    trigger either, and gets no finalizer.
    """
    finalizer: Finalizer[Any] | None
    event_source: str | None
    """The component that Events come from. The default is the controller's name."""
    each_cluster: bool
    """Whether it runs in each added cluster, and not at home."""
    side_effects: bool
    """False promises that it changes nothing but through `ctx`, so `pyinformer diff` may run it."""
    remote_reads: Sequence[type[Resource]]
    """The kinds to have caches of in each of `ctx.clusters`."""


class Declaration(Requirements):
    """A controller's options, with the lists in one form, and what it needs of its own cluster."""

    def __init__(self, kind: type[Resource], name: str, options: ControllerOptions) -> None:
        self.options = options
        self.owns = [o if isinstance(o, Owned) else Owned(o) for o in options.get("owns", ())]
        self.anywhere = [each.kind for each in self.owns if each.anywhere]
        watches, indexes = [], []
        for number, watch in enumerate(options.get("watches", ())):
            if isinstance(watch, Referenced):
                index, watch = _index_and_watch(watch, kind, f"pyinformer.{name}.{number}")
                indexes.append(index)
            watches.append(watch)
        self.watches = [watch for watch in watches if not watch.remote]
        self.remote_watches = remote = [watch for watch in watches if watch.remote]
        triggers: list[Owned[Any] | Watch[Any]] = [*self.owns, *self.watches]
        optional = {each.kind for each in triggers if each.optional} - {kind}
        super().__init__(options, [kind, *(each.kind for each in triggers)], optional, indexes)
        self.remote = Requirements(
            {"reads": options.get("remote_reads", ())},
            triggers=(each.kind for each in remote),
            optional=(each.kind for each in remote if each.optional),
        )
        """What it needs of each other cluster that it reaches."""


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
        self.declaration = Declaration(kind, name, options)
        """Internal: the options as the manager reads them."""

    @abstractmethod
    async def reconcile(self, obj: T, ctx: Context, /) -> None:
        """Bring the world in line with `obj`, which comes from the cache."""

    async def deleted(self, key: str, ctx: Context, /) -> None:
        """Runs in place of `reconcile` for a key that has no object, to drop what is kept for it.

        A deletion during downtime is never seen, so clean-up that matters needs a finalizer.
        """


@dataclass(frozen=True)
class AddedController:
    """A controller with the arguments of its `manager.add`."""

    controller: Controller[Any]
    client: Client | None
    workers: int
    reserve_workers: int

    @property
    def runs_at_home(self) -> bool:
        return not self.controller.declaration.options.get("each_cluster")

"""What the runtime needs of informers beyond the public API. None of this is public."""

from collections.abc import Awaitable, Callable, Iterable, Iterator
from typing import Any, TypeVar

from pyinformer.api import Resource
from pyinformer.cache.factory import SharedInformerFactory
from pyinformer.cache.group import InformerGroup
from pyinformer.cache.informer import Informer, SharedInformer
from pyinformer.cache.scope import Part, Scope

T = TypeVar("T", bound=Resource)


def scope_of(informer: SharedInformer[T]) -> Scope[T]:
    """The kind, namespace and selectors that the informer follows."""
    return informer._scope


async def wait_until_closed(factory: SharedInformerFactory) -> None:
    """Returns when the factory closes, or raises the error of an informer that has failed."""
    await factory._host.wait()


def run_beside(
    factory: SharedInformerFactory, work: Callable[[], Awaitable[None]], name: str
) -> Callable[[], None]:
    """Runs `work` until the factory closes, and returns a function that cancels it."""
    return factory._host.spawn(work, name)


def keep_only(factory: SharedInformerFactory, kind: type[Resource], part: Part) -> None:
    """Informers of `kind` that start from now on store only the namespaces of `part`.

    Call `relist` when that has grown, and `drop_unkept` when it has shrunk.
    """
    factory._parts[kind] = part


async def relist(informer: SharedInformer[T]) -> None:
    """Waits until the store holds a consistent list that began after this call."""
    has_relisted = informer._relisted_since_now()
    informer._reflector._relist()
    await informer.wait_for("", lambda _: has_relisted())  # A snapshot tries every condition.


def relisted_since_now(informer: SharedInformer[T]) -> Callable[[], bool]:
    """Gives a test of whether the store holds a list that began after this call."""
    return informer._relisted_since_now()


def suspect_among(
    factory: SharedInformerFactory, informers: Iterable[Informer[Any]]
) -> SharedInformer[Any] | None:
    """One whose store may be ahead of the server, as after a restore of etcd, if there is one."""
    if not factory._suspects:
        return None
    factory._suspects = {each for each in factory._suspects if each._is_suspect}
    return next(iter(factory._suspects.intersection(members_of(informers))), None)


def members_of(informers: Iterable[Informer[Any]]) -> Iterator[SharedInformer[Any]]:
    """The plain informers among these, and the members of the groups."""
    for each in informers:
        if isinstance(each, InformerGroup):
            yield from each.members.values()
        elif isinstance(each, SharedInformer):
            yield each


def drop_unkept(factory: SharedInformerFactory) -> None:
    for informer in (shared.informer for shared in factory._shared.values()):
        if (part := informer._scope.part) is not None:
            informer._fifo._add_job(informer._dispatcher.drop_unless(part.keeps))
            informer._reflector._narrow_watch()

"""What the runtime needs of informers beyond the public API. None of this is public."""

from collections.abc import Awaitable, Callable
from typing import TypeVar

from pyinformer.api import Resource
from pyinformer.cache.factory import SharedInformerFactory
from pyinformer.cache.informer import SharedInformer
from pyinformer.cache.scope import Scope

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


def keep_only(
    factory: SharedInformerFactory, kind: type[Resource], keeps: Callable[[str], bool]
) -> None:
    """Informers of `kind` that start from now on store only the namespaces that `keeps` accepts.

    Call `relist` when it has come to accept more, and `drop_unkept` when it accepts less.
    """
    factory._keeps[kind] = keeps


async def relist(informer: SharedInformer[T]) -> None:
    """Waits until the store holds a consistent list that began after this call."""
    reflector, dispatcher = informer._reflector, informer._dispatcher
    wanted = reflector._relist()

    def has_arrived(_: object) -> bool:
        return reflector._relists_done >= wanted and dispatcher.snapshots == reflector._snapshots

    await informer.wait_for("", has_arrived)  # Every condition is tried after a snapshot.


def drop_unkept(factory: SharedInformerFactory) -> None:
    for informer in (shared.informer for shared in factory._shared.values()):
        if (keeps := informer._reflector._keeps) is not None:
            informer._fifo._add_job(informer._dispatcher.drop_unless(keeps))

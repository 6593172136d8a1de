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

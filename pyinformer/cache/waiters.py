"""Tasks that wait for an informer's store to reach some state."""

import asyncio
from collections.abc import Callable
from itertools import chain
from typing import Any, Generic, TypeVar

from pyinformer.api import Resource

T = TypeVar("T", bound=Resource)


class InformerStopped(RuntimeError):
    """The informer stopped while, or before, something waited for it."""


def version_number(resource_version: str) -> int:
    """A resource version as an integer, to compare within one kind. Other text gives 0."""
    return int(resource_version) if resource_version.isdecimal() else 0


def _fail(future: asyncio.Future[Any], error: Exception) -> None:
    if isinstance(error, StopIteration):  # A future cannot carry this error.
        cause, error = error, RuntimeError("the condition raised StopIteration")
        error.__cause__ = cause
    if not future.done():
        future.set_exception(error)


class Waiters(Generic[T]):
    def __init__(self) -> None:
        self.by_key: dict[str, dict[asyncio.Future[T | None], Callable[[T | None], object]]] = {}
        self.by_version: dict[asyncio.Future[None], tuple[int, int]] = {}

    async def for_key(self, key: str, condition: Callable[[T | None], object]) -> T | None:
        future: asyncio.Future[T | None] = asyncio.get_running_loop().create_future()
        self.by_key.setdefault(key, {})[future] = condition
        try:
            return await future
        finally:
            del self.by_key[key][future]
            if not self.by_key[key]:
                del self.by_key[key]

    def for_version(self, version: int, lists_begun: int) -> asyncio.Future[None]:
        """A later list ends the wait too. It has the write, unless a restore has undone that."""
        future: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self.by_version[future] = version, lists_begun
        future.add_done_callback(self.by_version.pop)
        return future

    def key_changed(self, key: str, obj: T | None) -> None:
        for future, condition in self.by_key.get(key, {}).items():
            try:
                if not future.done() and condition(obj):
                    future.set_result(obj)
            except Exception as error:
                _fail(future, error)

    def version_reached(self, resource_version: str, list_number: int = 0) -> None:
        reached = version_number(resource_version)
        for future, (version, lists_begun) in self.by_version.items():
            if (version <= reached or list_number > lists_begun) and not future.done():
                future.set_result(None)

    def fail_all(self, message: str) -> None:
        futures: list[asyncio.Future[Any]] = [*self.by_version, *chain(*self.by_key.values())]
        for future in futures:
            _fail(future, InformerStopped(message))

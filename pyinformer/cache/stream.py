"""An informer's changes, for `async for`."""

import asyncio
import itertools
from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Generic, Literal, NamedTuple, Self, TypeVar

from pyinformer._async.pacing import Pacer
from pyinformer.api import Resource
from pyinformer.cache.handlers import Handler

T = TypeVar("T", bound=Resource)


class Change(NamedTuple, Generic[T]):
    """`old` is the state before a MODIFIED. A DELETED's `object` is the last state known."""

    type: Literal["ADDED", "MODIFIED", "DELETED"]
    object: T
    old: T | None = None


class ChangeStream(Generic[T]):
    """Yields every change, as long as fewer than `capacity` changes are waiting.

    Beyond that, a change is merged into the one that already waits for its key, so the backlog
    grows only with the number of objects. A slow consumer thus skips intermediate states but
    always learns the last one, and holds up neither the informer nor other consumers.
    """

    def __init__(self, capacity: int) -> None:
        if capacity < 1:
            raise ValueError("the capacity must be at least 1")
        self._capacity = capacity
        self._changes: OrderedDict[int, Change[T]] = OrderedDict()
        self._latest: dict[str, int] = {}
        self._numbers = itertools.count()
        self._ready = asyncio.Event()
        self._closed = False
        self._pacer = Pacer()

    def __len__(self) -> int:
        """The number of changes that are waiting."""
        return len(self._changes)

    def _push(self, change: Change[T]) -> None:
        key = change.object.key
        if len(self._changes) >= self._capacity and key in self._latest:
            number = self._latest[key]
            waiting = self._changes[number]
            if change.type == "MODIFIED":
                self._changes[number] = waiting._replace(object=change.object)
                return
            if change.type == "DELETED":
                del self._changes[number], self._latest[key]
                if waiting.type == "ADDED":  # The consumer never saw this object.
                    return
        number = self._latest[key] = next(self._numbers)
        self._changes[number] = change
        self._ready.set()

    def _close(self) -> None:
        self._closed = True
        self._ready.set()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Change[T]:
        if self._changes and self._pacer.due():
            await self._pacer.pause()
        while not self._changes:
            if self._closed:
                raise StopAsyncIteration
            self._ready.clear()
            await self._ready.wait()
        number, change = self._changes.popitem(last=False)
        if self._latest.get(change.object.key) == number:
            del self._latest[change.object.key]
        return change


@contextmanager
def streaming(
    add_handler: Callable[..., Handler[T]], on_stop: set[Callable[[], None]], capacity: int
) -> Iterator[tuple[ChangeStream[T], Handler[T]]]:
    """A stream and the handler that feeds it. It ends with the block, or by a call of `on_stop`."""
    stream = ChangeStream[T](capacity)
    handler = add_handler(
        on_add=lambda obj: stream._push(Change("ADDED", obj)),
        on_update=lambda old, new: stream._push(Change("MODIFIED", new, old)),
        on_delete=lambda obj: stream._push(Change("DELETED", obj)),
    )
    on_stop.add(stream._close)
    try:
        yield stream, handler
    finally:
        on_stop.remove(stream._close)
        stream._close()

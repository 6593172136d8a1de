"""The queue between a reflector and whatever stores its changes."""

import asyncio
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from pyinformer.api import Resource
from pyinformer.client import WatchEvent

T = TypeVar("T", bound=Resource)


@dataclass(frozen=True, slots=True)
class Snapshot(Generic[T]):
    """The result of a list, by key. An object that is not in it has been deleted."""

    objects: dict[str, T]
    resource_version: str
    number: int = 0
    """A reflector counts its lists as it begins them."""
    changed: int = 0
    """How many of the objects are not those that the reflector's `known` store holds."""


class DeltaFIFO(Generic[T]):
    """Watch events and snapshots in the order of their arrival, across all keys.

    Nothing is merged or dropped. A list is one entry, so it can neither overtake an earlier event
    nor be seen in part. Bookmarks pass through as well, so that a consumer's resource version
    never runs ahead of its contents. At `capacity` entries the reflector stops reading.
    """

    def __init__(self, capacity: int = 10_000) -> None:
        if capacity < 1:
            raise ValueError("the capacity must be at least 1")
        self._capacity = capacity
        self._batches: deque[deque[tuple[Any, T]] | Snapshot[T]] = deque()
        self._length = 0
        self._filled = asyncio.Event()
        self._room = asyncio.Event()
        self.on_push: Callable[[], None] | None = None
        """A consumer that does not await `pop` sets this, and is called after each push."""

    def __len__(self) -> int:
        return self._length

    def extend(self, events: Iterable[tuple[str, T]]) -> None:
        """Appends `WatchEvent`s even when full. A producer awaits `wait_for_room` in between."""
        if batch := deque(events):
            self._batches.append(batch)
            self._length += len(batch)
            (self.on_push or self._filled.set)()

    def replace(self, snapshot: Snapshot[T]) -> None:
        """Adds the result of a list, behind the events that are waiting."""
        self._batches.append(snapshot)
        self._length += 1
        (self.on_push or self._filled.set)()

    async def wait_for_room(self) -> None:
        """Waits until the FIFO holds fewer entries than its capacity."""
        while self._length >= self._capacity:
            self._room.clear()
            await self._room.wait()

    def pop_batch(self) -> deque[tuple[Any, T]] | Snapshot[T]:
        """Removes the oldest snapshot, or the events of the oldest `extend`, without waiting.

        Each event is a pair of its type and its object. There are none if the FIFO is empty.
        """
        if self._length >= self._capacity:
            self._room.set()
        batch = self._batches.popleft() if self._batches else deque()
        self._length -= len(batch) if isinstance(batch, deque) else 1
        return batch

    async def pop(self) -> WatchEvent[T] | Snapshot[T]:
        """Waits for the oldest entry and removes it. Cancelling the wait loses no entry."""
        while not self._batches:
            self._filled.clear()
            await self._filled.wait()
        if isinstance(batch := self.pop_batch(), Snapshot):
            return batch
        event = WatchEvent(*batch.popleft())
        if batch:
            self._batches.appendleft(batch)
            self._length += len(batch)
        return event

"""The queue between a reflector and whatever stores its changes."""

import asyncio
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from pyinformer.api import Resource
from pyinformer.client import WatchEvent

T = TypeVar("T", bound=Resource)

REPLACED = "REPLACED"


@dataclass(frozen=True, slots=True)
class Snapshot(Generic[T]):
    """The result of a list, by key. An object that is not in it has been deleted."""

    objects: dict[str, T]
    resource_version: str
    number: int = 0
    """A reflector counts its lists as it begins them."""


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
        self._entries: deque[tuple[Any, Any]] = deque()
        self._filled = asyncio.Event()
        self._room = asyncio.Event()
        # An informer sets this callback, so that it handles entries as soon as they are pushed.
        self._on_push: Callable[[], None] = self._filled.set

    def __len__(self) -> int:
        return len(self._entries)

    def extend(self, events: Iterable[tuple[str, T]]) -> None:
        """Appends `WatchEvent`s even when full. A producer awaits `wait_for_room` in between."""
        self._entries.extend(events)
        self._on_push()

    def replace(self, snapshot: Snapshot[T]) -> None:
        self._entries.append((REPLACED, snapshot))
        self._on_push()

    def _add_job(self, job: Iterator[None]) -> None:
        """Has an informer's dispatcher run `job` once it has applied the entries so far."""
        self._entries.append((REPLACED, job))
        self._on_push()

    async def wait_for_room(self) -> None:
        while len(self._entries) >= self._capacity:
            self._room.clear()
            await self._room.wait()

    async def pop(self) -> WatchEvent[T] | Snapshot[T]:
        """Waits for the oldest entry and removes it. Cancelling the wait loses no entry."""
        while not self._entries:
            self._filled.clear()
            await self._filled.wait()
        kind, content = self._entries.popleft()
        self._room.set()
        return content if kind == REPLACED else WatchEvent(kind, content)

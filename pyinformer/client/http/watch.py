"""One watch connection, as a stream of events."""

from collections import deque
from collections.abc import Callable, Iterable
from typing import Any, Generic, Literal, NamedTuple, Self, TypeVar

from pyinformer.api import DecodeError, Resource
from pyinformer.client.errors import ApiError, TransportError, error_from_status
from pyinformer.client.http.connection import Response
from pyinformer.client.http.transport import translated

T = TypeVar("T", bound=Resource)

MAX_EVENT_BYTES = 64 * 1024 * 1024
_MANY_CHUNKS = 64


class WatchEvent(NamedTuple, Generic[T]):
    """One event of a watch. A bookmark's object has only a `resource_version`."""

    type: Literal["ADDED", "MODIFIED", "DELETED", "BOOKMARK"]
    object: T


class LineSplitter:
    """Splits bytes into lines in linear time, wherever the chunks happen to end."""

    def __init__(self, limit: int = MAX_EVENT_BYTES) -> None:
        self._limit = limit
        self._parts: list[bytes] = []
        self.pending = 0

    def feed(self, chunk: bytes) -> list[bytes]:
        find = chunk.find  # This is many times faster than bytes.split.
        lines: list[bytes] = []
        start, end = 0, find(b"\n")
        if self.pending + (len(chunk) if end < 0 else end) > self._limit:
            raise DecodeError(f"a watch event is larger than the limit of {self._limit >> 20} MiB")
        if end >= 0 and self._parts:
            lines.append(b"".join([*self._parts, chunk[:end]]))
            self._parts, self.pending = [], 0
            start, end = end + 1, find(b"\n", end + 1)
        while end >= 0:
            if end > start:
                lines.append(chunk[start:end])
            start, end = end + 1, find(b"\n", end + 1)
        if start < len(chunk):
            self._parts.append(chunk[start:])
            self.pending += len(chunk) - start
        return lines


class WatchStream(Generic[T]):
    """Yields events until the server ends the watch. It does not reconnect; an informer does.

    An ERROR event is raised as its `ApiError`, after the events that came before it.
    """

    def __init__(
        self,
        response: Response,
        decode: Callable[[bytes], tuple[str, Any]],
        path: str,
        existing: Iterable[T],
    ) -> None:
        self._response = response
        self._what = f"watch {path}"
        self._decode = decode
        self._lines = LineSplitter()
        self._failure: Exception | None = None
        self._unread: deque[tuple[Any, T]] = deque(("ADDED", obj) for obj in existing)

    async def read_batch(self) -> list[tuple[str, T]]:
        """Internal: the events of one network chunk, or none once the watch has ended."""
        events: list[tuple[str, T]] = []
        while not events:
            if self._failure is not None:
                raise self._failure
            try:
                chunks = await self._response.read_chunks()
            except OSError as error:
                raise translated(error, self._what) from None
            if not chunks:
                if self._lines.pending:
                    raise TransportError(f"{self._what}: it ended in the middle of an event")
                break
            try:
                # Joining pays for many small chunks. Large ones would cost a fresh mapping each.
                for chunk in chunks if len(chunks) < _MANY_CHUNKS else [b"".join(chunks)]:
                    for event in map(self._decode, self._lines.feed(chunk)):
                        if event[0] == "ERROR":
                            raise error_from_status(event[1])
                        events.append(event)
            except (ApiError, DecodeError) as error:
                self._failure = error.with_traceback(None)
        return events

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> WatchEvent[T]:
        if not self._unread:
            self._unread.extend(await self.read_batch())
        if not self._unread:
            raise StopAsyncIteration
        return WatchEvent(*self._unread.popleft())

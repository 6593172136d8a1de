"""Telling whether the server's history is still the one that a cache was filled from.

After etcd is restored, a watch from a version of the lost history is accepted, and skips what
happens until the server reaches that number again. Comparing numbers is not enough, since the
server may have passed ours by the time that we are back. So after an outage the watch resumes just
before the last change that was seen, and must bring that very change first.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import anyio

from pyinformer.api import Resource
from pyinformer.cache.waiters import version_number
from pyinformer.client import ApiError, TransportError, WatchStream

T = TypeVar("T", bound=Resource)

SILENCE_SECONDS = 2.0
"""No restore fits into this time, since it includes a start of the API servers."""
SUSPECT_POLL_SECONDS = 0.05
_REPLAY_SECONDS = 3


class LastChange(NamedTuple):
    """A restored server may give the same version to another change of the same object."""

    version: int = 0
    is_deletion: bool = False
    obj: Resource | None = None

    @classmethod
    def of(cls, event: str, obj: Resource) -> "LastChange":
        return cls(version_number(obj.resource_version), event == "DELETED", obj)


class History:
    """Which lists a store has had, and whether it can be trusted. Lists are numbered from 1."""

    def __init__(self) -> None:
        self.lists_begun = self.last_stored = 0
        self.last_change = LastChange()
        self.needs_proof = False
        """Whether the server may have been restored, and has yet to show otherwise."""
        self.suspects: set[History] | None = None
        """A factory's informers share this, and each adds itself when it meets an outage."""
        self._trusted_from = 0
        self._has_listed = self._is_closed = False

    @property
    def is_suspect(self) -> bool:
        """Whether the store may be ahead of the server."""
        return (self.needs_proof or self.last_stored < self._trusted_from) and not self._is_closed

    def relisted_since_now(self) -> Callable[[], bool]:
        """Gives a test of whether the store holds a list that began after this call."""
        begun = self.lists_begun
        return lambda: self.last_stored > begun

    def begin_list(self) -> None:
        self.lists_begun += 1
        self.last_change = LastChange()

    def end_list(self) -> None:
        """The store can be trusted again once it holds this list."""
        self._has_listed = True
        if self.needs_proof:
            self.needs_proof, self._trusted_from = False, self.lists_begun

    def suspect(self) -> None:
        self.needs_proof = True
        if self.suspects is not None:
            self.suspects.add(self)

    def note_refusal(self, error: Exception) -> None:
        """A request that has failed so may have met servers that were being restarted."""
        is_down = isinstance(error, ApiError) and error.code > 500
        if self._has_listed and (is_down or isinstance(error, TransportError)):
            self.suspect()

    def close(self) -> None:
        if self.suspects is not None:
            self.suspects.discard(self)
        self._is_closed, self.suspects = True, None

    async def check_replay(self, stream: WatchStream[T]) -> list[tuple[str, T]] | None:
        """The events after the last change, or None if the stream does not begin with that."""
        with anyio.move_on_after(_REPLAY_SECONDS):
            for event, obj in (events := await stream.read_batch())[:1]:
                if event != "BOOKMARK" and LastChange.of(event, obj) == self.last_change:
                    self.needs_proof = False
                    return events[1:]
        return None

    async def skip_known(
        self, version: str, stream: WatchStream[T], events: list[tuple[str, T]]
    ) -> list[tuple[str, T]] | None:
        """The first events past `version`, or None if a change that was never seen comes first."""
        while True:
            for position, (event, obj) in enumerate(events):
                if version_number(obj.resource_version) > version_number(version):
                    return events[position:]
                if event != "BOOKMARK":
                    self.suspect()
                    return None
            if not (events := await stream.read_batch()):
                return []

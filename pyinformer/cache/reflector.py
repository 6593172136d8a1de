"""The reflector, which lists a collection and then watches it for changes.

This file decides which request comes next. `source.py` sends it, `intake.py` puts what comes back
into the FIFO, and `continuity.py` tells whether a watch may resume after an outage.
"""

import asyncio
import logging
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from typing import Generic, NoReturn, TypeVar

import anyio

from pyinformer._async.backoff import jitter
from pyinformer.api import DecodeError, FieldSelector, Resource, Selector
from pyinformer.api.field_selectors import FieldSelectorLike
from pyinformer.api.selectors import SelectorLike
from pyinformer.cache import continuity
from pyinformer.cache.continuity import History
from pyinformer.cache.delta_fifo import DeltaFIFO
from pyinformer.cache.indexer import Lister
from pyinformer.cache.intake import Intake
from pyinformer.cache.retries import Retries
from pyinformer.cache.scope import Scope
from pyinformer.cache.source import Source
from pyinformer.cache.waiters import version_number
from pyinformer.client import ApiError, Client, KubernetesError, TransportError, WatchStream
from pyinformer.client.paths import one_namespace, segment

log = logging.getLogger("pyinformer.cache")

T = TypeVar("T", bound=Resource)

# A server that cannot serve a streaming list answers with one of these codes.
_STREAMING_REFUSED = (400, 405, 422, 500, 501)
_TOO_LARGE = "ResourceVersionTooLarge"
# The server counts a streaming list against its watch's timeout, however well it progresses.
_STREAMING_SECONDS = 3600
# In this time, the last writes to what is no longer kept arrive, and the part may shrink further.
_NARROWING_SECONDS = 1


class Reflector(Generic[T]):
    """Feeds a `DeltaFIFO` with a snapshot of a collection and every change after it.

    Each list is a consistent read. A watch that ends or breaks resumes from the last version
    seen; only a version that the server does not have, a history that may have changed, or an
    event that cannot be read costs a new list. Failures are retried without end, with backoff,
    and show in `last_error` meanwhile.

    A watch asks the server to end it after 0.75 to 1 times `watch_timeout` seconds, and counts
    as dead after 1.25 times that without a byte. With `streaming`, lists come as watch events
    where the server can do that. The reflector ends such a watch itself, and counts its time from
    the end of the list. Unchanged objects in `known` are reused by a relist.
    """

    def __init__(
        self,
        client: Client,
        kind: type[T],
        fifo: DeltaFIFO[T],
        *,
        namespace: str | None = None,
        selector: SelectorLike = "",
        field_selector: FieldSelectorLike = "",
        transform: Callable[[T], T] | None = None,
        managed_fields: bool = False,
        known: Lister[T] | None = None,
        page_size: int = 500,
        watch_timeout: int = 60,
        streaming: bool = True,
        gc_freeze: bool = False,
    ) -> None:
        one_namespace(namespace)
        if namespace:
            segment(namespace, "namespace")
        if watch_timeout < 1 or page_size < 1:
            raise ValueError("watch_timeout and page_size must be at least 1")
        scope = Scope(kind, namespace, Selector(selector), FieldSelector(field_selector))
        self.intake = Intake(fifo, scope, History(), transform, known, gc_freeze)
        """Internal: this has the reflector's scope, its history and its version."""
        self.last_error: Exception | None = None
        """Why the reflector is not following the server right now, or None."""
        self.source = Source(client, scope, page_size, managed_fields)
        """Internal: this sends the reflector's requests."""
        self._history = self.intake.history
        self._retries = Retries(str(scope))
        self._watch_timeout = watch_timeout
        self._streaming = streaming
        self._attempt: anyio.CancelScope | None = None
        self._must_list = self._is_following = False
        self._due_to_end = self._heard_at = 0.0
        """When the last watch was last known to be alive."""

    async def run(self) -> NoReturn:
        """Runs until it is cancelled."""
        self._clock = asyncio.get_running_loop().time
        while True:
            await self.intake.fifo.wait_for_room()
            if self._must_list:
                self._must_list, self.intake.version = False, ""
            self._is_following = False
            try:
                with anyio.CancelScope() as self._attempt:
                    if not self.intake.version:
                        await self._list()
                    elif self._history.needs_proof:
                        await self._resume_after_outage()
                    else:
                        await self._resume()
            except (KubernetesError, DecodeError) as error:
                delay = self._note_failure(error)
            else:
                continue
            await asyncio.sleep(delay)

    def relist(self, *, is_ahead: bool = False) -> None:
        """Internal: lists again at once. A store that `is_ahead` is not trusted until then."""
        if is_ahead:
            text = "%s: the server's history has changed, as by a restore; listing"
            log.warning(text, self.intake.scope)
            self._history.suspect()
        self._must_list = True
        if self._attempt is not None:
            self._attempt.cancel()

    def narrow(self) -> None:
        """Internal: has the server stop sending what the scope no longer keeps."""
        if self._is_following and self.source.has_part_changed:
            self._renew_within(_NARROWING_SECONDS)

    async def _list(self) -> None:
        self._history.begin_list()
        if not (self._streaming and await self._list_by_stream()):
            await self.intake.take_pages(self.source.pages())
            self.last_error, self._heard_at = None, self._clock()

    async def _list_by_stream(self) -> bool:
        """Lists and then watches over one connection. Returns False if a paged list is needed."""
        try:
            async with self._watch("") as stream:
                patience, page_size = self._watch_timeout / 6, self.source.page_size
                if await self.intake.take_stream(stream, patience, page_size):
                    self._renew_within(self._watch_seconds())
                    await self._follow(stream)
                    return True
        except (TransportError, DecodeError, ApiError) as error:
            if self.intake.version:
                raise
            # The stream holds its error, so the traceback would form a cycle with this reflector.
            error.__traceback__ = None
            if not isinstance(error, ApiError):
                return False  # A paged list can skip an unreadable object.
            if error.has_cause(_TOO_LARGE):
                return False  # The watch cache lags, and a paged list can bypass it.
            if error.code not in _STREAMING_REFUSED or self.source.refuses_part(error):
                raise
        log.debug("%s: the server does not stream lists, using pages", self.intake.scope)
        self._streaming = False
        return False

    async def _resume(self) -> None:
        """A balancer may keep the request waiting through an outage, and so hide that."""
        silence, loop = continuity.SILENCE_SECONDS, asyncio.get_running_loop()
        overdue = loop.call_later(silence, self._history.suspect)
        if self._clock() > self._due_to_end - silence:
            overdue.cancel()  # The last watch has ended on time, so the server is only slow.
        try:
            async with self._watch(self.intake.version) as stream:
                overdue.cancel()
                is_sure = self._clock() - self._heard_at < silence
                ours = version_number(self.intake.version)
                if not is_sure and 0 < await self.source.current_version() < ours:
                    self.relist(is_ahead=True)
                elif not self._history.needs_proof:
                    await self._follow(stream)
        finally:
            overdue.cancel()

    async def _resume_after_outage(self) -> None:
        if (last := self._history.last_change.version) > 1:
            async with self._watch(str(last - 1)) as stream:
                if (replayed := await self._history.check_replay(stream)) is not None:
                    await self._follow(stream, replayed)
                    return
        self.intake.version = ""

    async def _follow(
        self, stream: WatchStream[T], replayed: list[tuple[str, T]] | None = None
    ) -> None:
        """`replayed` are the first events of a watch that began before our version."""
        intake, clock = self.intake, self._clock
        started, version = clock(), intake.version
        self.last_error, self._is_following, self._heard_at = None, True, started
        self.narrow()
        try:
            if replayed is not None:
                if (new := await self._history.skip_known(version, stream, replayed)) is None:
                    intake.version = ""
                    return
                if new:
                    intake.take_events(new)
            while events := await stream.read_batch():
                self._heard_at = clock()
                intake.take_events(events)
                if self._retries.failures and intake.version != version:
                    self._retries.recovered()
                await intake.fifo.wait_for_room()
        finally:
            healthy = intake.version != version or clock() - started > self._watch_timeout / 6
            if healthy:
                self._retries.recovered()
        if abs(clock() - self._due_to_end) < continuity.SILENCE_SECONDS:
            self._heard_at = clock()  # It has ended on time, so it was alive until now.
        if not healthy:
            raise TransportError("the server ends each watch at once")

    def _watch_seconds(self) -> int:
        return jitter.randint(-(-self._watch_timeout * 3 // 4), self._watch_timeout)

    def _watch(self, version: str) -> AbstractAsyncContextManager[WatchStream[T]]:
        seconds = self._watch_seconds() + (0 if version else _STREAMING_SECONDS)
        self._due_to_end = self._clock() + seconds
        return self.source.watch(version, seconds)

    def _renew_within(self, seconds: float) -> None:
        """Ends the watch that is being followed. The next one resumes from its last version."""
        assert self._attempt is not None
        self._attempt.deadline = min(self._attempt.deadline, self._clock() + seconds)

    def _note_failure(self, error: Exception) -> float:
        """Decides how to recover, and returns the seconds to wait first."""
        if not self._is_following:
            self._history.note_refusal(error)
        if isinstance(error, ApiError):
            self.source.note_refusal(error)
            # The server cannot get past an event that it cannot decode.
            is_stuck = error.code == 500 and self._is_following and self._retries.failures
            if is_stuck or error.code in (404, 410) or error.has_cause(_TOO_LARGE):
                self.intake.version = ""
        elif isinstance(error, DecodeError):
            self.intake.version = ""  # A resumed watch would meet the same event again.
        # Without its traceback, the error does not keep a half-read list alive.
        self.last_error = error.with_traceback(None)
        return self._retries.failed(error)

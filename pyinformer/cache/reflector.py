"""The reflector, which lists a collection and then watches it for changes."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from functools import partial
from typing import Generic, NoReturn, TypeVar, cast

import anyio

from pyinformer._async.backoff import jitter
from pyinformer._async.pacing import Pacer
from pyinformer.api import DecodeError, FieldSelector, PartialObjectMetadata, Resource, Selector
from pyinformer.api.field_selectors import FieldSelectorLike
from pyinformer.api.selectors import SelectorLike
from pyinformer.cache import continuity, freezing
from pyinformer.cache.continuity import LastChange, is_ahead
from pyinformer.cache.delta_fifo import DeltaFIFO, Snapshot
from pyinformer.cache.indexer import Lister
from pyinformer.cache.retries import Retries
from pyinformer.cache.scope import Scope
from pyinformer.cache.waiters import version_number
from pyinformer.client import ApiError, Client, KubernetesError, TransportError, WatchStream
from pyinformer.client.internal import (
    forget_discovery,
    names_shard_selector,
    read_batch,
    readable_pages,
    watch_shards,
)
from pyinformer.client.paths import one_namespace, segment

log = logging.getLogger("pyinformer.cache")

T = TypeVar("T", bound=Resource)

_END_OF_LIST = "k8s.io/initial-events-end"
# A server that cannot serve a streaming list answers with one of these codes.
_STREAMING_REFUSED = (400, 405, 422, 500, 501)
_TOO_LARGE = "ResourceVersionTooLarge"
# The server counts a streaming list against its watch's timeout, however well it progresses.
_STREAMING_SECONDS = 3600
# In this time, the last writes in a shard that was given up arrive, and more shards may follow it.
_NARROWING_SECONDS = 1


def _metadata_only(obj: Resource) -> PartialObjectMetadata:
    """Stands in for an object whose transform failed, and which may hold what that would strip.

    Leaving the object out would look like its deletion, and an empty one of its own class like a
    wish for nothing. Reading the contents of this one raises, as does writing it whole.
    Annotations are left out because some repeat the contents.
    """
    metadata = obj.metadata.replace(annotations=None, managed_fields=None)
    return PartialObjectMetadata.of(obj.resource_type)(metadata=metadata)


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
        self._client = client
        self._scope = Scope(kind, namespace, Selector(selector), FieldSelector(field_selector))
        self._fifo = fifo
        self._transform = transform
        self._managed_fields = managed_fields
        self._known = known
        self._page_size = page_size
        self._watch_timeout = watch_timeout
        self._streaming = streaming
        self._gc_freeze = gc_freeze
        self._new_until_freeze = 0
        self._version = ""
        self._sent_shards = ""
        """The shard selector of the last list or watch."""
        self._may_send_shards = True
        self._attempt: anyio.CancelScope | None = None
        self._lists_begun = 0
        self._must_list = self._is_following = self._has_listed = False
        self._last_change = LastChange()
        self._due_to_end = self._heard_at = 0.0
        """When the last watch was last known to be alive."""
        self._is_suspect = False
        """Whether the server may have been restored since, and has yet to show otherwise."""
        self._trusted_from = 0
        """The number of the list that has ended the last suspicion."""
        self._on_suspect: Callable[[], None] = lambda: None
        self._retries = Retries(str(self._scope))
        self.last_error: Exception | None = None
        """Why the reflector is not following the server right now, or None."""

    async def run(self) -> NoReturn:
        """Runs until it is cancelled."""
        while True:
            await self._fifo.wait_for_room()
            if self._must_list:
                self._must_list, self._version = False, ""
            try:
                with anyio.CancelScope() as self._attempt:
                    await self._list_or_watch()
            except (KubernetesError, DecodeError) as error:
                delay = self._note_failure(error)
            else:
                continue
            await asyncio.sleep(delay)

    async def _list_or_watch(self) -> None:
        self._is_following = False
        if not self._version:
            self._lists_begun += 1
            self._last_change = LastChange()
            if not (self._streaming and await self._list_by_stream()):
                await self._list_by_pages()
        elif self._is_suspect:
            await self._resume_after_outage()
        else:
            await self._resume()

    async def _resume(self) -> None:
        """A balancer may keep the request waiting through an outage, and so hide that."""
        silence, loop = continuity.SILENCE_SECONDS, asyncio.get_running_loop()
        overdue = loop.call_later(silence, self._suspect)
        if self._clock() > self._due_to_end - silence:
            overdue.cancel()  # The last watch has ended on time, so the server is only slow.
        try:
            async with self._watch(resource_version=self._version) as stream:
                overdue.cancel()
                is_sure = self._clock() - self._heard_at < silence
                if not is_sure and await is_ahead(self._version, self._client, self._scope):
                    self._distrust()
                elif not self._is_suspect:
                    await self._follow(stream)
        finally:
            overdue.cancel()

    async def _resume_after_outage(self) -> None:
        if (last := self._last_change).version > 1:
            async with self._watch(resource_version=str(last.version - 1)) as stream:
                if (events := await continuity.events_after(last, stream)) is not None:
                    self._is_suspect = False
                    await self._follow(stream, events)
                    return
        self._version = ""

    def _suspect(self) -> None:
        self._is_suspect = True
        self._on_suspect()

    def _distrust(self) -> None:
        """Throws away a cache that is ahead of the server."""
        log.warning("%s: the server's history has changed, as by a restore; listing", self._scope)
        self._suspect()
        self._relist()

    def _relist(self) -> None:
        self._must_list = True
        if self._attempt is not None:
            self._attempt.cancel()

    def _clock(self) -> float:
        return asyncio.get_running_loop().time()

    def _note_failure(self, error: Exception) -> float:
        """Decide how to recover, and return the seconds to wait first."""
        if self._has_listed and not self._is_following and continuity.is_outage(error):
            self._suspect()
        if isinstance(error, ApiError):
            if self._is_about_shards(error):
                self._may_send_shards = False
            if error.code == 404:
                forget_discovery(self._client, self._scope.kind.resource_type)
            if error.code in (404, 410) or error.has_cause(_TOO_LARGE):
                self._version = ""
            elif error.code == 500 and self._is_following and self._retries.failures:
                self._version = ""  # The server cannot get past an event that it cannot decode.
        elif isinstance(error, DecodeError):
            self._version = ""  # A resumed watch would meet the same event again.
        # Without its traceback, the error does not keep a half-read list alive.
        self.last_error = error.with_traceback(None)
        return self._retries.failed(error)

    def _watch_seconds(self) -> int:
        return jitter.randint(-(-self._watch_timeout * 3 // 4), self._watch_timeout)

    def _renew_within(self, seconds: float) -> None:
        """Ends the watch that is being followed. The next one resumes from its last version."""
        assert self._attempt is not None
        self._attempt.deadline = min(self._attempt.deadline, self._clock() + seconds)

    def _shard_selector(self) -> str:
        part = self._scope.part
        return part.shard_selector if part is not None and self._may_send_shards else ""

    def _is_about_shards(self, error: ApiError) -> bool:
        """Whether the server cannot read the shard selector, or a proxy finds it too long."""
        return bool(self._sent_shards) and (error.code in (414, 431) or names_shard_selector(error))

    def _narrow_watch(self) -> None:
        """Has the server stop sending what is no longer kept."""
        if self._is_following and self._shard_selector() != self._sent_shards:
            self._renew_within(_NARROWING_SECONDS)

    def _watch(
        self, resource_version: str = "", send_initial_events: bool = False
    ) -> AbstractAsyncContextManager[WatchStream[T]]:
        seconds = self._watch_seconds() + (_STREAMING_SECONDS if send_initial_events else 0)
        self._due_to_end = self._clock() + seconds
        self._sent_shards = self._shard_selector()
        return watch_shards(
            self._client,
            self._scope.kind,
            **self._scope.filters,
            shard_selector=self._sent_shards,
            resource_version=resource_version,
            timeout_seconds=seconds,
            send_initial_events=send_initial_events,
            managed_fields=self._managed_fields,
        )

    async def _follow(
        self, stream: WatchStream[T], replayed: list[tuple[str, T]] | None = None
    ) -> None:
        """`replayed` are the first events of a watch that began before our version."""
        self.last_error, self._is_following = None, True
        clock = asyncio.get_running_loop().time
        started, version = clock(), self._version
        self._heard_at = started
        self._narrow_watch()
        try:
            if replayed is not None and not await self._pass_known_history(stream, replayed):
                return
            while events := await read_batch(stream):
                self._heard_at = clock()
                self._forward(events)
                if self._retries.failures and self._version != version:
                    self._retries.recovered()
                await self._fifo.wait_for_room()
        finally:
            healthy = self._version != version or clock() - started > self._watch_timeout / 6
            if healthy:
                self._retries.recovered()
        if abs(clock() - self._due_to_end) < continuity.SILENCE_SECONDS:
            self._heard_at = clock()  # It has ended on time, so it was alive until now.
        if not healthy:
            raise TransportError("the server ends each watch at once")

    async def _pass_known_history(
        self, stream: WatchStream[T], events: list[tuple[str, T]]
    ) -> bool:
        """Returns False if the server has a change up to our version that we have not seen."""
        ours = version_number(self._version)
        while True:
            for position, (event, obj) in enumerate(events):
                if version_number(obj.resource_version) > ours:
                    self._forward(events[position:])
                    return True
                if event != "BOOKMARK":
                    self._suspect()
                    self._version = ""
                    return False
            if not (events := await read_batch(stream)):
                return True

    def _forward(self, events: list[tuple[str, T]]) -> None:
        self._version = events[-1][1].resource_version
        for event, obj in reversed(events):
            if event != "BOOKMARK":
                self._last_change = LastChange.of(obj)
                break
        if (part := self._scope.part) is not None:
            # An event that is left out still moves the store's version on, as a bookmark does.
            keeps = part.keeps
            events = [(e if keeps(obj.namespace) else "BOOKMARK", obj) for e, obj in events]
        if self._transform is not None:
            events = [(e, obj if e == "BOOKMARK" else self._transformed(obj)) for e, obj in events]
        self._fifo.extend(events)

    def _transformed(self, obj: T) -> T:
        if self._transform is None:
            return obj
        try:
            new = self._transform(obj)
            if (new.key, new.uid, new.resource_version) != (obj.key, obj.uid, obj.resource_version):
                raise ValueError("a transform must keep name, namespace, UID and resource version")
        except Exception:
            log.exception("the transform failed on %r, so only its metadata is stored", obj)
            return cast(T, _metadata_only(obj))
        return new

    def _add_listed(self, objects: dict[str, T], obj: T) -> None:
        if version_number(obj.resource_version) > self._last_change.version:
            self._last_change = LastChange.of(obj)
        if (part := self._scope.part) is not None and not part.keeps(obj.namespace):
            return
        known = None if self._known is None else self._known.get(obj.key)
        if known and known.resource_version == obj.resource_version and known.uid == obj.uid:
            objects[obj.key] = known
        else:
            self._new_until_freeze -= 1
            objects[obj.key] = self._transformed(obj)

    def _after_page(self) -> None:
        if self._gc_freeze and self._new_until_freeze <= 0:
            freezing.freeze_survivors()

    def _publish(self, objects: dict[str, T], version: str) -> None:
        self._version, self.last_error = version, None
        self._new_until_freeze = freezing.MIN_OBJECTS_TO_FREEZE
        if (part := self._scope.part) is not None:  # It may have shrunk during the list.
            objects = {key: obj for key, obj in objects.items() if part.keeps(obj.namespace)}
        if self._is_suspect:
            self._is_suspect, self._trusted_from = False, self._lists_begun
        self._has_listed, self._heard_at = True, self._clock()
        self._fifo.replace(Snapshot(objects, version, self._lists_begun))

    async def _list_by_pages(self) -> None:
        objects: dict[str, T] = {}
        version, pacer = "", Pacer()
        self._sent_shards = self._shard_selector()
        async for page in readable_pages(
            self._client,
            self._scope.kind,
            **self._scope.filters,
            shard_selector=self._sent_shards,
            page_size=self._page_size,
            managed_fields=self._managed_fields,
            on_unreadable=partial(log.error, "%s: leaving out an object: %s", self._scope),
        ):
            for obj in page:
                self._add_listed(objects, obj)
                if pacer.due():
                    await pacer.pause()
            version = page.resource_version
            self._after_page()
        if not version:
            raise DecodeError("the list has no resource version, so it cannot be watched")
        self._publish(objects, version)

    async def _list_by_stream(self) -> bool:
        """Lists and then watches over one connection. Returns False if a paged list is needed."""
        try:
            async with self._watch(send_initial_events=True) as stream:
                if await self._read_initial_events(stream):
                    self._renew_within(self._watch_seconds())
                    await self._follow(stream)
                    return True
        except (TransportError, DecodeError, ApiError) as error:
            if self._version:
                raise
            # The stream holds its error, so the traceback would form a cycle with this reflector.
            error.__traceback__ = None
            if not isinstance(error, ApiError):
                return False  # A paged list can skip an unreadable object.
            if error.has_cause(_TOO_LARGE):
                return False  # The watch cache lags, and a paged list can bypass it.
            if error.code not in _STREAMING_REFUSED or self._is_about_shards(error):
                raise
        log.debug("%s: the server does not stream lists, using pages", self._scope)
        self._streaming = False
        return False

    async def _read_initial_events(self, stream: WatchStream[T]) -> bool:
        """Returns False if the stream ends, or stops adding objects, before its last bookmark."""
        objects: dict[str, T] = {}
        seen = 0
        clock, timeout = asyncio.get_running_loop().time, self._watch_timeout / 6
        deadline = clock() + timeout
        while True:
            try:
                async with asyncio.timeout_at(deadline):
                    events = await read_batch(stream)
            except TimeoutError:
                return False
            if not events:
                return False
            before = seen
            for position, (event, obj) in enumerate(events, 1):
                if event == "DELETED":
                    objects.pop(obj.key, None)
                elif event != "BOOKMARK":
                    seen += event == "ADDED"
                    self._add_listed(objects, obj)
                elif obj.metadata.annotations.get(_END_OF_LIST) == "true":
                    self._after_page()
                    self._publish(objects, obj.resource_version)
                    if rest := events[position:]:
                        self._forward(rest)
                    return True
            if seen > before:
                deadline = clock() + timeout
            if seen // self._page_size > before // self._page_size:
                self._after_page()

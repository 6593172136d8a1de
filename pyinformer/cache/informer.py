"""A store that follows the server, and tells handlers of each change."""

import asyncio
import logging
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any, Generic, TypeVar

import anyio

from pyinformer._async.pacing import Pacer
from pyinformer.api import DecodeError, FieldSelector, PartialObjectMetadata, Resource
from pyinformer.api.field_selectors import FieldSelectorLike
from pyinformer.api.kinds import object_key
from pyinformer.api.selectors import SelectorLike
from pyinformer.cache.continuity import SUSPECT_POLL_SECONDS
from pyinformer.cache.delta_fifo import DeltaFIFO
from pyinformer.cache.dispatcher import Dispatcher
from pyinformer.cache.handlers import Handler
from pyinformer.cache.indexer import Indexer, IndexFunction, Lister
from pyinformer.cache.reflector import Reflector
from pyinformer.cache.stream import ChangeStream, streaming
from pyinformer.cache.waiters import InformerStopped, version_number
from pyinformer.client import Client, KubernetesError

log = logging.getLogger("pyinformer.cache")

T = TypeVar("T", bound=Resource)

MANY_OBJECTS = 5000
_REPLAY_SECONDS = 2.5

_REMINDER_SECONDS = 30


class SyncTimeout(TimeoutError):
    """Names the informers that have not synced, and why."""


class Informer(ABC, Generic[T]):
    """What a `SharedInformer` and a group of them have in common."""

    def __init__(self) -> None:
        self._on_stop: set[Callable[[], None]] = set()
        self.has_stopped = False

    @property
    @abstractmethod
    def store(self) -> Lister[T]:
        """The cached objects, which any thread may read."""

    @property
    @abstractmethod
    def has_synced(self) -> bool: ...

    @property
    @abstractmethod
    def problem(self) -> str | None: ...

    @abstractmethod
    def add_index(self, name: str, function: IndexFunction[T]) -> None: ...

    @abstractmethod
    def add_handler(
        self,
        *,
        on_add: Callable[[T], object] | None = None,
        on_update: Callable[[T, T], object] | None = None,
        on_delete: Callable[[T], object] | None = None,
        on_initial: Callable[[T], object] | None = None,
        resync: float | None = None,
    ) -> Handler[T]: ...

    @abstractmethod
    def remove_handler(self, handler: Handler[T]) -> None: ...

    @abstractmethod
    async def catch_up(self, *, namespace: str | None = None, name: str | None = None) -> None: ...

    @abstractmethod
    def members_for(self, namespaces: Iterable[str] | None = None) -> "list[SharedInformer[T]]":
        """Internal: the plain informers in this one that may follow any of `namespaces`."""

    @abstractmethod
    def _sync_event(self) -> asyncio.Event | None:
        """The event to wait for, or None once it has synced and called its handlers, or stopped."""

    def stop(self) -> None:
        """Internal: ends the handlers, streams and waits. Its caller cancels what feeds it."""
        self.has_stopped = True
        for callback in self._on_stop:
            callback()

    def _check_running(self) -> None:
        if self.has_stopped:
            raise InformerStopped(f"the informer for {self} has stopped")

    @asynccontextmanager
    async def events(self, capacity: int = 1000) -> AsyncIterator[ChangeStream[T]]:
        """A stream of changes, for a slow or async consumer. It ends when the informer stops."""
        with streaming(self.add_handler, self._on_stop, capacity) as (stream, handler):
            try:
                yield stream
            finally:
                self.remove_handler(handler)

    async def wait_for_sync(self, timeout: float | None = None) -> None:
        """Wait until the first list is in the store and the handlers have received it."""
        await wait_for_all([self], timeout)
        self._check_running()


class SharedInformer(Informer[T]):
    """One watch and one store for any number of handlers. A `SharedInformerFactory` runs it.

    Each handler sees a consistent history per key: an add, updates whose `old` is the previous
    `new`, then a delete. States may be skipped when a watch was lost. A name that comes back with
    another UID is a delete and an add. When a handler runs, the store holds that change or a
    later one. Only `store` may be used from other threads. The options are `Reflector`'s.
    """

    def __init__(
        self,
        client: Client,
        kind: type[T],
        *,
        namespace: str | None = None,
        selector: SelectorLike = "",
        field_selector: FieldSelectorLike = "",
        transform: Callable[[T], T] | None = None,
        managed_fields: bool = False,
        page_size: int = 500,
        watch_timeout: int = 60,
        streaming: bool = True,
        gc_freeze: bool = False,
    ) -> None:
        super().__init__()
        self._client = client
        self._indexer = Indexer[T]()
        self._fifo = DeltaFIFO[T]()
        self.reflector = Reflector(
            client,
            kind,
            self._fifo,
            namespace=namespace,
            selector=selector,
            field_selector=field_selector,
            transform=transform,
            managed_fields=managed_fields,
            known=self._indexer,
            page_size=page_size,
            watch_timeout=watch_timeout,
            streaming=streaming,
            gc_freeze=gc_freeze,
        )
        """Internal, as are `scope` and `history`."""
        self.scope, self.history = self.reflector.intake.scope, self.reflector.intake.history
        self._dispatcher = Dispatcher(self._fifo, self._indexer, self.history, gc_freeze)
        self._started = False

    def __str__(self) -> str:
        return str(self.scope)

    @property
    def store(self) -> Lister[T]:
        return self._indexer.lister

    @property
    def has_synced(self) -> bool:
        """Whether the first list is in the store."""
        return self._dispatcher.listed

    @property
    def problem(self) -> str | None:
        """Why the store is not following the server right now; None when it is."""
        if self.has_stopped:
            return f"{self}: stopped"
        if (error := self.reflector.last_error) is not None:
            return f"{self}: {error}"
        if self.history.is_suspect:
            return f"{self}: listing again, since the server may have been restored"
        return None if self.has_synced else f"{self}: waiting for the first list"

    async def run(self) -> None:
        """Runs until it is cancelled, and only once. The store stays readable afterwards."""
        if self._started:
            raise RuntimeError(f"the informer for {self} has already been run")
        self._started = True
        try:
            async with anyio.create_task_group() as group:
                group.start_soon(self._dispatch)
                await self.reflector.run()
        except ExceptionGroup as errors:
            error, *others = errors.exceptions
            if others:
                raise
            raise error from error.__cause__
        finally:
            self.stop()

    async def _dispatch(self) -> None:
        # A task that ends cancelled is in a cycle with its traceback, and so with the store.
        with suppress(asyncio.CancelledError):
            await self._dispatcher.run()

    def stop(self) -> None:
        super().stop()
        self.reflector.last_error = None
        self.history.close()
        self._dispatcher.close()
        self._dispatcher.waiters.fail_all(f"the informer for {self} has stopped")
        self._dispatcher.settled.set()

    def members_for(self, namespaces: Iterable[str] | None = None) -> "list[SharedInformer[T]]":
        return [self]

    async def relist(self) -> None:
        """Internal: waits for a new list, which a scope whose part has grown needs."""
        has_relisted = self.history.relisted_since_now()
        self.reflector.relist()
        await self.wait_for("", lambda _: has_relisted())  # A snapshot tries every condition.

    def drop_unkept(self) -> None:
        """Internal: drops the objects that the scope's part no longer keeps."""
        if self.scope.part is not None:
            self._dispatcher.drop_unless(self.scope.part.keeps)
            self.reflector.narrow()

    def add_index(self, name: str, function: IndexFunction[T]) -> None:
        """Adds an index, at any time. `function` gives the values to find an object by."""
        self._indexer.add_index(name, function)

    def add_handler(
        self,
        *,
        on_add: Callable[[T], object] | None = None,
        on_update: Callable[[T, T], object] | None = None,
        on_delete: Callable[[T], object] | None = None,
        on_initial: Callable[[T], object] | None = None,
        resync: float | None = None,
    ) -> Handler[T]:
        """Call plain, quick functions on the event loop for each change.

        A handler first receives every object that exists, however late it is added: through
        `on_initial` if given, else `on_add`. Every `resync` seconds, `on_update` gets each stored
        object as both `old` and `new`.
        """
        self._check_running()
        handler = Handler(on_add, on_update, on_delete, on_initial, resync)
        self._dispatcher.add(handler)
        return handler

    def remove_handler(self, handler: Handler[T]) -> None:
        """The handler is not called again, even if this is called from within a handler."""
        self._dispatcher.remove(handler)

    async def wait_for(self, key: str, condition: Callable[[T | None], object]) -> T | None:
        """Return the object once `condition` holds for it; an absent object is None.

        The condition is tried on the synced store and then on every change of the key.
        """
        await self._wait_for_first_list()
        if condition(current := self.store.get(key)):
            return current
        return await self._dispatcher.waiters.for_key(key, condition)

    async def wait_for_version(self, resource_version: str) -> None:
        """Wait until the store has seen a write, given the version in its reply.

        The object must be one that this informer selects: its watch reports no other write.
        """
        await self._wait_for_first_list()
        if (reached := self.future_for_version(version_number(resource_version))) is not None:
            await reached

    def future_for_version(self, version: int) -> asyncio.Future[None] | None:
        """Internal: `wait_for_version` as a future, or None if the store is there already."""
        if version_number(self._indexer.resource_version) >= version:
            return None
        return self._dispatcher.waiters.for_version(version, self.history.lists_begun)

    async def catch_up(self, *, namespace: str | None = None, name: str | None = None) -> None:
        """Wait until the store is as fresh as the server was at this call.

        It costs a consistent list of metadata, which `namespace` and `name` make smaller. A large
        store is checked with a short watch instead, which takes about a second.
        """
        if not self.scope.covers_namespace(namespace or ""):
            return
        is_large = not (namespace or name) and len(self.store) >= MANY_OBJECTS
        if is_large and (version := await self._last_change_by_now()):
            await self.wait_for_version(version)
        else:
            await self._compare_with_list(namespace, name)

    async def _last_change_by_now(self) -> str | None:
        """Returns None if the server does not tell soon, or if it may have been restored."""
        source, ours = self.reflector.source, self.store.resource_version
        with anyio.move_on_after(_REPLAY_SECONDS), suppress(KubernetesError, DecodeError):
            moment = await source.current_version()
            if version_number(ours) <= moment and not self.history.is_suspect:
                return (
                    ours
                    if version_number(ours) == moment
                    else await source.last_change(ours, moment)
                )
        return None

    async def _compare_with_list(self, namespace: str | None, name: str | None) -> None:
        scope = self.scope
        stored_version, last_list = self.store.resource_version, self.history.last_stored
        has_relisted = self.history.relisted_since_now()
        fields = [scope.field_selector, FieldSelector({"metadata.name": name} if name else {})]
        listed = await self._client.list(
            PartialObjectMetadata.of(scope.kind),
            namespace=namespace or scope.namespace,
            selector=scope.selector,
            field_selector=",".join(str(selector) for selector in fields if selector),
        )
        moment = version_number(listed.resource_version)
        if 0 < moment < version_number(stored_version):
            if not self.history.is_suspect and self.history.last_stored == last_list:
                self.reflector.relist(is_ahead=True)
            while self.history.is_suspect:
                await asyncio.sleep(SUSPECT_POLL_SECONDS)
            self._check_running()
            await self.catch_up(namespace=namespace, name=name)
            return
        present, newest, pacer = set(), 0, Pacer()
        while listed:  # Popping frees a long list gradually.
            present.add((each := listed.pop()).uid)
            if scope.part is None or scope.part.keeps(each.namespace):
                newest = max(newest, version_number(each.resource_version))
            if pacer.due():
                await pacer.pause()
        # The list's own version is the whole cluster's, which a quiet watch may never reach.
        if not has_relisted():
            await self.wait_for_version(str(newest))

        def is_current(obj: T | None) -> bool:
            if obj is None or obj.uid in present:
                return True
            return version_number(obj.resource_version) > moment or has_relisted()

        async def deleted() -> list[T]:
            if namespace and name:
                stored = list(filter(None, [self.store.get(object_key(namespace, name))]))
            else:
                stored = self.store.list(namespace=namespace)
            absent = [obj async for obj in pacer.each(stored) if not is_current(obj)]
            return [obj for obj in absent if not name or obj.name == name]

        # During these waits, the watch may add another object that the server has since deleted.
        while stale := await deleted():
            for obj in stale:
                await self.wait_for(obj.key, is_current)

    def _sync_event(self) -> asyncio.Event | None:
        return None if self._dispatcher.settled.is_set() else self._dispatcher.settled

    async def _wait_for_first_list(self) -> None:
        if not self.has_synced:
            await self._dispatcher.settled.wait()
        self._check_running()


async def wait_for_all(informers: Sequence[Informer[Any]], timeout: float | None) -> None:
    """Waits until each informer has synced or stopped, and logs now and then which have not."""

    def first_event() -> asyncio.Event | None:
        return next(filter(None, (informer._sync_event() for informer in informers)), None)

    def reasons() -> str:
        waiting = (informer for informer in informers if informer._sync_event())
        return "; ".join(i.problem or f"{i}: its handlers are catching up" for i in waiting)

    try:
        async with asyncio.timeout(timeout):
            while event := first_event():
                with anyio.move_on_after(_REMINDER_SECONDS) as reminder:
                    await event.wait()
                if reminder.cancelled_caught:
                    log.warning("still waiting for %s", reasons())
    except TimeoutError:
        raise SyncTimeout(f"not synced after {timeout:g} s: {reasons()}") from None

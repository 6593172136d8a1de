"""The consuming end of an informer, which applies the FIFO to the store and calls handlers."""

import asyncio
from collections import deque
from collections.abc import Callable, Iterator
from time import perf_counter
from typing import Generic, NoReturn, TypeVar

from pyinformer._async.pacing import Pacer
from pyinformer.api import Resource
from pyinformer.api.internal import share_sections
from pyinformer.cache import freezing
from pyinformer.cache.continuity import History
from pyinformer.cache.delta_fifo import DeltaFIFO, Snapshot
from pyinformer.cache.handlers import Handler, notify
from pyinformer.cache.indexer import Indexer
from pyinformer.cache.waiters import Waiters

T = TypeVar("T", bound=Resource)

Job = Iterator[None]


class Dispatcher(Generic[T]):
    """Applies events as soon as the reflector pushes them, with no await between them.

    Work on the whole store (a snapshot, a late handler's replay, a resync) is a job: a generator
    that `run` advances in slices. Events wait in the FIFO while a job is under way, which is what
    keeps each handler's history in order.
    """

    def __init__(
        self, fifo: DeltaFIFO[T], indexer: Indexer[T], history: History, gc_freeze: bool
    ) -> None:
        self._history = history
        self._gc_freeze = gc_freeze
        self._fifo = fifo
        self._indexer = indexer
        self._handlers: tuple[Handler[T], ...] = ()
        self._joining: set[Handler[T]] = set()
        self._jobs: deque[Job] = deque()
        self._events: deque[tuple[str, T]] = deque()
        """What is left of the batch that was last taken from the FIFO."""
        self._wake = asyncio.Event()
        self._idle = False
        self.waiters = Waiters[T]()
        self.listed = False
        self.settled = asyncio.Event()
        """This is set while the first list is stored and every handler has received it."""
        fifo.on_push = self._on_push

    def add(self, handler: Handler[T]) -> None:
        self._joining.add(handler)
        self.settled.clear()
        self._start(self._freezing(self._join(handler)))

    def remove(self, handler: Handler[T]) -> None:
        handler.deactivate()
        self._handlers = tuple(other for other in self._handlers if other is not handler)
        self._joining.discard(handler)
        self._note_if_settled()

    def close(self) -> None:
        """Removes the handlers, and breaks the cycles that `gc.freeze()` would make permanent."""
        for handler in *self._handlers, *self._joining:
            self.remove(handler)
        self._fifo.on_push = None
        self._jobs.clear()

    def _note_if_settled(self) -> None:
        if self.listed and not self._joining:
            self.settled.set()

    def _start(self, job: Job) -> None:
        self._jobs.append(job)
        self._idle = False
        self._wake.set()

    def _freezing(self, job: Job) -> Job:
        return freezing.freeze_periodically(job) if self._gc_freeze else job

    def _on_push(self) -> None:
        if self._idle:
            self._apply_batch(Pacer().until)
            if not (self._events or self._jobs):
                return
        self._idle = False
        self._wake.set()

    async def run(self) -> NoReturn:
        while True:
            self._wake.clear()
            pacer = Pacer()
            while self._jobs or self._events or self._fifo:
                if self._jobs:
                    for _ in self._jobs.popleft():
                        if pacer.due():
                            await pacer.pause()
                self._apply_batch(pacer.until)
                if pacer.due():
                    await pacer.pause()
            self._idle = True
            await self._wake.wait()

    def _apply_batch(self, until: float) -> None:
        """Applies the oldest events until the time `until`. A snapshot becomes the next job."""
        if isinstance(events := self._events or self._fifo.pop_batch(), Snapshot):
            job, is_large = self._replace(events), events.changed >= freezing.MIN_OBJECTS_TO_FREEZE
            self._jobs.appendleft(self._freezing(job) if is_large else job)
            return
        self._events, indexer, watched = events, self._indexer, self.waiters.by_key
        while events:
            event, obj = events.popleft()
            if event == "MODIFIED" or event == "ADDED":
                old = indexer.put(obj)
                if old is not None and old.uid != obj.uid:
                    notify(self._handlers, old, None)
                    old = None
                notify(self._handlers, old, obj)
                if watched:
                    self.waiters.key_changed(obj.key, obj)
            elif event == "DELETED":
                old = indexer.delete(obj.key)
                indexer.advance(obj.resource_version)
                if old is not None:
                    notify(self._handlers, obj if obj.uid == old.uid else old, None)
                    self.waiters.key_changed(obj.key, None)
            else:
                indexer.advance(obj.resource_version)
            if perf_counter() > until:
                break
        if self.waiters.by_version:
            self.waiters.version_reached(indexer.resource_version)

    def _replace(self, snapshot: Snapshot[T]) -> Job:
        after, version = snapshot.objects, snapshot.resource_version
        before, retired = yield from self._indexer.replace_in_steps(after, version)
        for key, new in after.items():
            old = before.pop(key, None)  # Popping frees the old objects gradually.
            if old is not None and old.uid != new.uid:
                notify(self._handlers, old, None)
                old = None
            if old is None:
                notify(self._handlers, None, new, initial=not self.listed)
            elif old is not new and (old.resource_version != new.resource_version or old != new):
                share_sections(new, old)
                notify(self._handlers, old, new)
            yield
        while before:
            notify(self._handlers, before.popitem()[1], None)
            yield
        self.listed = True
        self._history.last_stored = snapshot.number
        self._note_if_settled()
        self.waiters.version_reached(version, snapshot.number)
        for key in list(self.waiters.by_key):
            self.waiters.key_changed(key, after.get(key))
        for table in retired:
            while table:
                table.popitem()
                yield

    def drop_unless(self, keeps: Callable[[str], bool]) -> None:
        """Removes the objects of the namespaces that `keeps` refuses. Handlers see deletions."""
        self._start(self._drop_unless(keeps))

    def _drop_unless(self, keeps: Callable[[str], bool]) -> Job:
        if self._events or self._fifo:  # What is waiting there may still add such objects.
            self.drop_unless(keeps)
            return
        for obj in self._indexer.list():
            if not keeps(obj.namespace):
                notify(self._handlers, self._indexer.delete(obj.key), None)
                self.waiters.key_changed(obj.key, None)
            yield

    def _join(self, handler: Handler[T]) -> Job:
        for obj in self._indexer.list():
            notify((handler,), None, obj, initial=True)
            yield
        if handler in self._joining:
            self._joining.remove(handler)
            self._handlers += (handler,)
            self._schedule_resync(handler)
            self._note_if_settled()

    def _schedule_resync(self, handler: Handler[T]) -> None:
        if handler.resync is not None:
            loop = asyncio.get_running_loop()
            handler.timer = loop.call_later(handler.resync, self._start, self._resync(handler))

    def _resync(self, handler: Handler[T]) -> Job:
        for obj in self._indexer.list():
            notify((handler,), obj, obj)
            yield
        self._schedule_resync(handler)

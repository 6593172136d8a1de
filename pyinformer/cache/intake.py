"""Turning what the server sends into snapshots and events for the FIFO."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass
from typing import Generic, TypeVar, cast

from pyinformer._async.pacing import Pacer
from pyinformer.api import DecodeError, PartialObjectMetadata, Resource
from pyinformer.cache import freezing
from pyinformer.cache.continuity import History, LastChange
from pyinformer.cache.delta_fifo import DeltaFIFO, Snapshot
from pyinformer.cache.indexer import Lister
from pyinformer.cache.scope import Scope
from pyinformer.cache.waiters import version_number
from pyinformer.client import ObjectList, WatchStream

log = logging.getLogger("pyinformer.cache")

T = TypeVar("T", bound=Resource)

_END_OF_LIST = "k8s.io/initial-events-end"


def _metadata_only(obj: Resource) -> PartialObjectMetadata:
    """Stands in for an object whose transform failed, and which may hold what that would strip.

    Leaving the object out would look like its deletion, and an empty one of its own class like a
    wish for nothing. Reading the contents of this one raises, as does writing it whole.
    Annotations are left out because some repeat the contents.
    """
    metadata = obj.metadata.replace(annotations=None, managed_fields=None)
    return PartialObjectMetadata.of(obj.resource_type)(metadata=metadata)


@dataclass
class Intake(Generic[T]):
    """It leaves out what the scope does not keep, applies the transform, and reuses `known`."""

    fifo: DeltaFIFO[T]
    scope: Scope[T]
    history: History
    transform: Callable[[T], T] | None
    known: Lister[T] | None
    gc_freeze: bool
    is_heap_frozen: bool = False
    """Until it is, a list freezes the heap however short it is."""
    version: str = ""
    """Everything up to this version is in the FIFO. It is empty if a list is needed."""
    _changed: int = 0

    def take_events(self, events: list[tuple[str, T]]) -> None:
        self.version = events[-1][1].resource_version
        for event, obj in reversed(events):
            if event != "BOOKMARK":
                self.history.last_change = LastChange.of(event, obj)
                break
        if (part := self.scope.part) is not None:
            # An event that is left out still moves the store's version on, as a bookmark does.
            keeps = part.keeps
            events = [(e if keeps(obj.namespace) else "BOOKMARK", obj) for e, obj in events]
        if self.transform is not None:
            events = [(e, obj if e == "BOOKMARK" else self._transformed(obj)) for e, obj in events]
        self.fifo.extend(events)

    async def take_pages(self, pages: AsyncIterator[ObjectList[T]]) -> None:
        objects: dict[str, T] = {}
        version, pacer, self._changed = "", Pacer(), 0
        async for page in pages:
            for obj in page:
                self._add(objects, obj)
                if pacer.due():
                    await pacer.pause()
            version = page.resource_version
            self._freeze_if_due()
        if not version:
            raise DecodeError("the list has no resource version, so it cannot be watched")
        self._publish(objects, version)

    async def take_stream(self, stream: WatchStream[T], patience: float, page_size: int) -> bool:
        """Returns False if the stream ends, or stops adding objects, before its last bookmark."""
        objects: dict[str, T] = {}
        clock, seen, self._changed = asyncio.get_running_loop().time, 0, 0
        deadline = clock() + patience
        while True:
            try:
                async with asyncio.timeout_at(deadline):
                    events = await stream.read_batch()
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
                    self._add(objects, obj)
                elif obj.metadata.annotations.get(_END_OF_LIST) == "true":
                    self._freeze_if_due()
                    self._publish(objects, obj.resource_version)
                    if rest := events[position:]:
                        self.take_events(rest)
                    return True
            if seen > before:
                deadline = clock() + patience
            if seen // page_size > before // page_size:
                self._freeze_if_due()

    def _add(self, objects: dict[str, T], obj: T) -> None:
        if version_number(obj.resource_version) > self.history.last_change.version:
            self.history.last_change = LastChange.of("ADDED", obj)
        if (part := self.scope.part) is not None and not part.keeps(obj.namespace):
            return
        known = None if self.known is None else self.known.get(obj.key)
        if known and known.resource_version == obj.resource_version and known.uid == obj.uid:
            # A restored server gives out versions again, so only the contents can tell.
            if not self.history.needs_proof or known == (obj := self._transformed(obj)):
                objects[obj.key] = known
                return
        elif self.transform is not None:
            obj = self._transformed(obj)
        self._changed += 1
        objects[obj.key] = obj

    def _transformed(self, obj: T) -> T:
        if self.transform is None:
            return obj
        try:
            new = self.transform(obj)
            if (new.key, new.uid, new.resource_version) != (obj.key, obj.uid, obj.resource_version):
                raise ValueError("a transform must keep name, namespace, UID and resource version")
        except Exception:
            log.exception("the transform failed on %r, so only its metadata is stored", obj)
            return cast(T, _metadata_only(obj))
        return new

    def _freeze_if_due(self) -> None:
        is_large = self._changed >= freezing.MIN_OBJECTS_TO_FREEZE
        if self.gc_freeze and (is_large or not self.is_heap_frozen):
            freezing.freeze_survivors()

    def _publish(self, objects: dict[str, T], version: str) -> None:
        if (part := self.scope.part) is not None:  # It may have shrunk during the list.
            objects = {key: obj for key, obj in objects.items() if part.keeps(obj.namespace)}
        self.version, self.is_heap_frozen = version, True
        self.history.end_list()
        self.fifo.replace(Snapshot(objects, version, self.history.lists_begun, self._changed))

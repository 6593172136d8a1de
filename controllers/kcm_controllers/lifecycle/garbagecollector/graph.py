"""The ownership graph, built from the caches, which decides which objects to enqueue."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial

from cachetools import FIFOCache

from kcm_controllers.lifecycle.garbagecollector.decisions import (
    FOREGROUND,
    Owner,
    may_own,
    pending_finalizer,
    state_of,
)
from pyinformer import SharedInformer
from pyinformer.api import Resource, ResourceType
from pyinformer.api.meta.v1 import OwnerReference

_MAX_DELETIONS = 10_000


@dataclass(eq=False)
class CachedKind:
    kind: ResourceType
    informer: SharedInformer[Resource]
    awaited: set[str] | None = field(default_factory=set)
    """The UIDs of owners that were looked up before this informer synced. None once the wait is
    over.
    """

    def __post_init__(self) -> None:
        scope = "namespaced" if self.kind.namespaced else "cluster"
        self.name = f"{self.kind.plural}.{self.kind.version}.{self.kind.group}.{scope}"


def _by_kind(caches: Iterable[CachedKind]) -> dict[tuple[str, str], CachedKind]:
    return {
        (cache.kind.group, name): cache
        for cache in caches
        for name in (cache.kind.kind.lower(), cache.kind.kind)
    }


def _owner_key(dependent: Resource, reference: OwnerReference, kind: ResourceType) -> str:
    return f"{dependent.namespace}/{reference.name}" if kind.namespaced else reference.name


class Graph:
    """The edges from owners to dependents. The objects stay in the informers' stores.

    An item is a queue key that names one object of one kind. `enqueue` is called with each item
    that may be garbage, or may be ready to lose its finalizer. The caches can lag, so the worker
    must confirm that with the server.
    """

    def __init__(self, enqueue: Callable[[str], None]) -> None:
        self._enqueue = enqueue
        self._caches: dict[str, CachedKind] = {}
        self._by_kind: dict[tuple[str, str], CachedKind] = {}
        # This maps an owner's UID, a kind and a dependent's key to its `blockOwnerDeletion`.
        self._dependents: dict[str, dict[CachedKind, dict[str, bool]]] = {}
        self._finalizing: dict[str, str] = {}
        self._deleted: FIFOCache[str, tuple[ResourceType, str]] = FIFOCache(_MAX_DELETIONS)

    @contextmanager
    def following(self, cache: CachedKind) -> Iterator[None]:
        self._caches[cache.name] = cache
        self._by_kind |= _by_kind([cache])
        handler = cache.informer.add_handler(
            on_add=partial(self._changed, cache, None),
            on_update=partial(self._changed, cache),
            on_delete=partial(self._removed, cache),
        )
        try:
            yield
        finally:
            cache.informer.remove_handler(handler)
        self._forget(cache)  # This is skipped at shutdown, which it would only slow down.

    def _forget(self, cache: CachedKind) -> None:
        if self._caches.get(cache.name) is cache:
            del self._caches[cache.name]
        # While a CRD changes its version or its scope, its kind has two caches.
        self._by_kind = _by_kind(self._caches.values())
        for uid, by_cache in list(self._dependents.items()):
            if by_cache.pop(cache, None):
                self._lost_a_dependent(uid)
        for obj in cache.informer.store.list():
            if self._finalizing.get(obj.uid) == f"{cache.name}/{obj.key}":
                del self._finalizing[obj.uid]
            self._enqueue_dependents(obj.uid)

    def find(self, item: str) -> Resource | None:
        name, _, key = item.partition("/")
        return self._caches[name].informer.store.get(key) if name in self._caches else None

    def dependents(self, owner: Resource) -> Iterator[Resource]:
        """Yields the owner's cached dependents, which must be consumed before the next await."""
        return (obj for _, obj in self._referring_to(owner.uid) if may_own(owner, obj))

    def is_blocked(self, owner: Resource) -> bool:
        """Whether a cached dependent blocks the owner's foreground deletion."""
        prefix = f"{owner.namespace}/" if owner.namespace else ""
        by_cache = self._dependents.get(owner.uid, {}).values()
        return any(key.startswith(prefix) for keys in by_cache for key in keys if keys[key])

    def is_waiting(self, uid: str) -> bool:
        """Whether the object with this UID is being deleted in the foreground."""
        owner = self.find(self._finalizing.get(uid, ""))
        return owner is not None and owner.uid == uid and pending_finalizer(owner) == FOREGROUND

    def kinds(self) -> list[ResourceType]:
        """Returns the kinds, starting with those that have objects and so may have dependents."""
        caches = sorted(self._caches.values(), key=lambda cache: not len(cache.informer.store))
        return [cache.kind for cache in caches]

    def cached_state(self, dependent: Resource, reference: OwnerReference) -> Owner:
        if (cache := self._cache_of(reference)) is None:
            return Owner.ABSENT
        key = _owner_key(dependent, reference, cache.kind)
        return state_of(reference, cache.informer.store.get(key))

    def may_be_garbage(self, obj: Resource) -> bool:
        """Whether the caches show any owner of `obj` as missing or in foreground deletion."""
        return any(self.cached_state(obj, each) is not Owner.PRESENT for each in obj.owner_refs)

    def saw_deletion(self, dependent: Resource, reference: OwnerReference) -> ResourceType | None:
        """Returns the owner's kind if a watch recently reported the deletion of exactly that owner.

        A reference to a version that is not served names no owner, even with a real one's UID.
        """
        if (deleted := self._deleted.get(reference.uid)) is None:
            return None
        kind, key = deleted
        names_kind = (reference.api_version, reference.kind) == (kind.api_version, kind.kind)
        return kind if names_kind and key == _owner_key(dependent, reference, kind) else None

    def is_unknown(self, dependent: Resource, reference: OwnerReference) -> bool:
        """Whether the caches neither hold the owner where it should be, nor saw it go."""
        is_deleted = reference.uid in self._deleted
        return not is_deleted and self.cached_state(dependent, reference) is Owner.ABSENT

    def namespaced_objects(self) -> Iterator[Resource]:
        for cache in list(self._caches.values()):
            if cache.kind.namespaced:
                yield from cache.informer.store.list()

    def stop_awaiting(self, cache: CachedKind) -> Iterator[None]:
        """Examines the dependents that waited for `cache` to sync, yielding after each owner."""
        awaited, cache.awaited = cache.awaited, None
        for uid in awaited or ():
            for home, obj in self._referring_to(uid):
                self._examine(home, obj)
            yield

    def _cache_of(self, reference: OwnerReference) -> CachedKind | None:
        return self._by_kind.get((reference.api_version.rpartition("/")[0], reference.kind))

    def _referring_to(self, uid: str) -> Iterator[tuple[CachedKind, Resource]]:
        for cache, keys in self._dependents.get(uid, {}).items():
            for key in keys:
                if (obj := cache.informer.store.get(key)) is not None:
                    yield cache, obj

    def _changed(self, cache: CachedKind, old: Resource | None, new: Resource) -> None:
        # Equal references share one tuple, so the identity test settles most updates.
        if old is None or (
            old.owner_refs is not new.owner_refs and old.owner_refs != new.owner_refs
        ):
            if old is not None:
                self._unlink(cache, old)
            for reference in new.owner_refs:
                keys = self._dependents.setdefault(reference.uid, {}).setdefault(cache, {})
                keys[new.key] = keys.get(new.key) or bool(reference.block_owner_deletion)
            self._examine(cache, new)
        if new.metadata.deletion_timestamp is not None:
            self._note_deletion(cache, old, new)

    def _note_deletion(self, cache: CachedKind, old: Resource | None, new: Resource) -> None:
        finalizer = pending_finalizer(new)
        if finalizer is None:
            self._finalizing.pop(new.uid, None)
        elif old is None or pending_finalizer(old) != finalizer:
            if finalizer == FOREGROUND:
                self._enqueue_dependents(new.uid)
            item = self._finalizing[new.uid] = f"{cache.name}/{new.key}"
            self._enqueue(item)

    def _examine(self, cache: CachedKind, obj: Resource) -> None:
        for reference in obj.owner_refs:
            home = self._cache_of(reference)
            if home is not None and home.awaited is not None:
                home.awaited.add(reference.uid)
            elif self.cached_state(obj, reference) is not Owner.PRESENT:
                self._enqueue(f"{cache.name}/{obj.key}")
                return

    def _removed(self, cache: CachedKind, obj: Resource) -> None:
        self._unlink(cache, obj)
        self._finalizing.pop(obj.uid, None)
        # A custom resource's deletion is always remembered, as its dependents' cache may lag.
        if obj.uid in self._dependents or "." in cache.kind.group:
            self._deleted[obj.uid] = cache.kind, obj.key
        self._enqueue_dependents(obj.uid)

    def _unlink(self, cache: CachedKind, obj: Resource) -> None:
        for reference in obj.owner_refs:
            by_cache = self._dependents.get(reference.uid, {})
            if (keys := by_cache.get(cache)) is not None:
                keys.pop(obj.key, None)
                if not keys:
                    del by_cache[cache]
                self._lost_a_dependent(reference.uid)

    def _lost_a_dependent(self, uid: str) -> None:
        if not self._dependents[uid]:
            del self._dependents[uid]
        if uid in self._finalizing:
            self._enqueue(self._finalizing[uid])

    def _enqueue_dependents(self, uid: str) -> None:
        for cache, keys in self._dependents.get(uid, {}).items():
            for key in keys:
                self._enqueue(f"{cache.name}/{key}")

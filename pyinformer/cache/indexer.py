"""The store: objects by key, with indexes."""

import builtins
import logging
import threading
from collections.abc import Callable, Collection, Generator, Hashable, Iterable
from itertools import chain
from typing import Any, Generic, NamedTuple, TypeVar

from pyinformer.api import DecodeError, Resource, Selector
from pyinformer.api.internal import share_sections
from pyinformer.api.selectors import SelectorLike, required_values

log = logging.getLogger("pyinformer.cache")

T = TypeVar("T", bound=Resource)

IndexFunction = Callable[[T], Iterable[Hashable]]
# A bucket is a dict and not a set, so that its keys stay in order.
_Buckets = dict[Hashable, dict[str, None]]

_MAX_SCANNED = 100
# Each costs time for every change, and a selector may come from a user's object.
_MAX_LABEL_INDEXES = 8


class _Label(NamedTuple):
    """The name of an index that the store has made for selectors."""

    key: str

    def value_in(self, obj: Resource) -> tuple[str, ...]:
        value = obj.metadata.labels.get(self.key)
        return () if value is None else (value,)


_IndexName = str | _Label


def _link(buckets: _Buckets, value: Hashable, key: str) -> None:
    if value in buckets:
        buckets[value][key] = None
    else:
        buckets[value] = {key: None}


def _unlink(buckets: _Buckets, value: Hashable, key: str) -> None:
    bucket = buckets[value]
    del bucket[key]
    if not bucket:
        del buckets[value]


class _Index(Generic[T]):
    def __init__(self, name: _IndexName, function: IndexFunction[T]) -> None:
        self.name = name
        self.function = function
        self.buckets: _Buckets = {}
        # Each key's values are stored, since an impure function could give others at removal.
        self._values_by_key: dict[str, tuple[Hashable, ...]] = {}

    def update(self, key: str, obj: T) -> None:
        try:
            found = self.function(obj)
            if type(found) is str:
                raise TypeError("an index function returns a list of values, not a str")
            values = tuple(found)
            if values == self._values_by_key.get(key, ()):
                return
            values = tuple(dict.fromkeys(values))
        except Exception as error:
            trace = None if isinstance(error, DecodeError) else error
            text = "index %r failed on %r, which is left out of it: %s"
            log.error(text, self.name, obj, error, exc_info=trace)
            values = ()
        self.remove(key)
        if values:
            self._values_by_key[key] = values
            for value in values:
                _link(self.buckets, value, key)

    def remove(self, key: str) -> None:
        for value in self._values_by_key.pop(key, ()):
            _unlink(self.buckets, value, key)


class _Contents(Generic[T]):
    def __init__(self) -> None:
        self.lock = threading.RLock()
        """A read that is a single lookup is atomic, and does without it."""
        self.objects: dict[str, T] = {}
        self.namespaces: _Buckets = {}
        self.indexes: dict[_IndexName, _Index[T]] = {}
        self.version = ""

    def add_index(self, name: _IndexName, function: IndexFunction[T]) -> None:
        index = _Index(name, function)
        for key, obj in self.objects.items():
            index.update(key, obj)
        self.indexes = {**self.indexes, name: index}

    def keys_by_label(self, selector: Selector) -> Collection[str] | None:
        """The fewest keys that an index can tell to include all that `selector` matches."""
        fewest: Collection[str] | None = None
        for label, values in required_values(selector):
            name, count = _Label(label), sum(isinstance(each, _Label) for each in self.indexes)
            if name not in self.indexes and count < _MAX_LABEL_INDEXES:
                self.add_index(name, name.value_in)
            if (index := self.indexes.get(name)) is not None:
                buckets = [index.buckets.get(value, {}) for value in values]
                if fewest is None or sum(map(len, buckets)) < len(fewest):
                    fewest = buckets[0] if len(buckets) == 1 else [*chain(*buckets)]
                if len(fewest) <= _MAX_SCANNED:
                    break
        return fewest


class Lister(Generic[T]):
    """Read-only access to a store, from any thread. Each call sees one consistent state."""

    def __init__(self, contents: _Contents[T]) -> None:
        self._contents = contents

    @property
    def resource_version(self) -> str:
        """Every change up to this version is in the store."""
        return self._contents.version

    def get(self, key: str) -> T | None:
        """`key` is `namespace/name`, or the name of a cluster-scoped object."""
        return self._contents.objects.get(key)

    def __contains__(self, key: str) -> bool:
        return key in self._contents.objects

    def __len__(self) -> int:
        return len(self._contents.objects)

    def _index(self, name: str) -> _Index[T]:
        try:
            return self._contents.indexes[name]
        except KeyError:
            named = (each for each in self._contents.indexes if isinstance(each, str))
            known = ", ".join(map(repr, named)) or "none"
            raise LookupError(f"there is no index {name!r}; this store has {known}") from None

    # From Python 3.14 on, `list` in an annotation here would mean the method below.
    def by_index(self, name: str, value: Hashable) -> builtins.list[T]:
        """The objects for which the function of the index `name` gives `value`."""
        with self._contents.lock:
            objects = self._contents.objects
            return [objects[key] for key in self._index(name).buckets.get(value, ())]

    def count_by_index(self, name: str, value: Hashable) -> int:
        """How many objects `by_index` would give, in constant time."""
        with self._contents.lock:
            return len(self._index(name).buckets.get(value, ()))

    def index_values(self, name: str) -> builtins.list[Hashable]:
        """The values that at least one object has in the index."""
        with self._contents.lock:
            return list(self._index(name).buckets)

    def keys(self) -> builtins.list[str]:
        """The keys of all objects."""
        with self._contents.lock:
            return list(self._contents.objects)

    def list(
        self, *, namespace: str | None = None, selector: SelectorLike = ""
    ) -> builtins.list[T]:
        """The namespace is looked up in an index, and in a large store so is one of the labels.

        That index is built when a selector first asks for a value of the label.
        """
        contents, wanted = self._contents, Selector(selector)
        with contents.lock:
            keys = contents.namespaces.get(namespace, {}) if namespace else contents.objects
            labelled = contents.keys_by_label(wanted) if len(keys) > _MAX_SCANNED else None
            if labelled is not None and len(labelled) < len(keys):
                found = [contents.objects[key] for key in labelled if key in keys]
            elif namespace:
                found = [contents.objects[key] for key in keys]
            else:
                found = list(contents.objects.values())
        return [obj for obj in found if wanted.matches(obj.metadata.labels)] if wanted else found


class Indexer(Lister[T]):
    """A thread-safe store. Objects and indexes change together, so they never disagree.

    An index function that raises is logged, and the object is stored but not in that index.
    """

    def __init__(self) -> None:
        super().__init__(_Contents())
        self.lister = Lister(self._contents)

    def add_index(self, name: str, function: IndexFunction[T]) -> None:
        """The objects already stored are indexed too. Adding the same index again does nothing."""
        contents = self._contents
        with contents.lock:
            if name in contents.indexes:
                if contents.indexes[name].function != function:
                    raise ValueError(f"the index {name!r} already exists, with another function")
                return
            contents.add_index(name, function)

    def put(self, obj: T) -> T | None:
        """Add or update an object, and return the one that it replaces."""
        contents, key = self._contents, obj.key
        with contents.lock:
            old = contents.objects.get(key)
            contents.objects[key] = obj
            if old is None:
                _link(contents.namespaces, obj.namespace, key)
            else:
                share_sections(obj, old)
            for index in contents.indexes.values():
                index.update(key, obj)
            contents.version = obj.resource_version
        return old

    def delete(self, key: str) -> T | None:
        """Remove an object if it is there, and return it."""
        contents = self._contents
        with contents.lock:
            old = contents.objects.pop(key, None)
            if old is not None:
                _unlink(contents.namespaces, old.namespace, key)
                for index in contents.indexes.values():
                    index.remove(key)
        return old

    def replace(self, objects: Iterable[T], resource_version: str = "") -> None:
        """Swap the whole contents at once."""
        for _ in self.replace_in_steps({obj.key: obj for obj in objects}, resource_version):
            pass

    def advance(self, resource_version: str) -> None:
        """Moves `resource_version` on, after a deletion or a bookmark."""
        self._contents.version = resource_version

    def replace_in_steps(
        self, objects: dict[str, T], resource_version: str
    ) -> Generator[None, None, tuple[dict[str, T], list[dict[Any, Any]]]]:
        """Internal: builds indexes for `objects`, one object a step, and swaps them in at the end.

        Returns the old objects and index tables, which would take long to free all at once.
        """
        contents = self._contents
        namespaces: _Buckets = {}
        indexes: dict[_IndexName, _Index[T]] = {}
        for key, obj in objects.items():
            _link(namespaces, obj.namespace, key)
            yield
        while True:  # An index may be added between two steps.
            with contents.lock:
                unbuilt = [index for name, index in contents.indexes.items() if name not in indexes]
                if not unbuilt:
                    retired: list[dict[Any, Any]] = [contents.namespaces]
                    for index in contents.indexes.values():
                        retired += index.buckets, index._values_by_key
                    old, contents.objects = contents.objects, objects
                    contents.namespaces = namespaces
                    contents.indexes, contents.version = indexes, resource_version
                    return old, retired
            for current in unbuilt:
                index = indexes[current.name] = _Index(current.name, current.function)
                for key, obj in objects.items():
                    index.update(key, obj)
                    yield

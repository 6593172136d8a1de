"""Indexes that find the pods a selector matches, and the selectors that match a pod."""

import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from functools import lru_cache
from itertools import islice, product
from typing import Any, Generic, TypeVar

from kcm_controllers.common.large_inputs import decide
from kcm_controllers.common.per_version import per_version
from pyinformer import Index
from pyinformer.api import Resource, Selector
from pyinformer.api.core.v1 import Pod
from pyinformer.api.meta.v1 import LabelSelector
from pyinformer.runtime import Caches, Pacer

T = TypeVar("T", bound=Resource)

PodSelector = Mapping[str, str] | LabelSelector
_Route = tuple[tuple[str, str], ...]

_MAX_PATHS = 64
# Indexing costs the square of a path's length, and a selector may have thousands of labels.
_MAX_PATH_LENGTH = 16
_END = None
_MAX_INDEXED_LABELS = 64
_LARGE_SELECTOR_BYTES = 4096
_BYTES_PER_TERM = 40
_LOOKUPS_PER_MATCH = 4


def _label_hashes(pod: Pod) -> list[int]:
    """Returns a pod's index keys. A pod with very many labels is indexed by namespace alone."""
    namespace, labels = pod.namespace, pod.metadata.labels
    if len(labels) > _MAX_INDEXED_LABELS:
        return [hash(namespace)]
    # A hash takes a fraction of a tuple's memory, and keeps no string of an old version alive.
    return [hash((namespace, key, value)) for key, value in labels.items()]


PODS_BY_LABEL = Index(Pod, "pods-by-label", _label_hashes)


@per_version
def _bytes_of(selector: LabelSelector) -> int:
    return len(selector.to_json())


def _is_large(selector: PodSelector | None) -> bool:
    return isinstance(selector, LabelSelector) and _bytes_of(selector) > _LARGE_SELECTOR_BYTES


def _required(selector: PodSelector) -> dict[str, set[str]]:
    """Returns some of the label keys that a matching pod must have, with their allowed values."""
    if not isinstance(selector, LabelSelector):
        return {key: {value} for key, value in islice(selector.items(), _MAX_INDEXED_LABELS)}
    return _required_of_large(selector) if _is_large(selector) else _read_required(selector)


def _read_required(selector: LabelSelector) -> dict[str, set[str]]:
    wire = selector.to_dict()  # Reading the model's fields would keep them decoded in memory.
    listed = {
        each["key"]: set(values)
        for each in (wire.get("matchExpressions") or ())[:_MAX_INDEXED_LABELS]
        if each["operator"] == "In" and len(values := each.get("values") or ()) <= _MAX_PATHS
    }
    return listed | _required(wire.get("matchLabels") or {})


_required_of_large = per_version(_read_required)


def _routes(selector: PodSelector) -> list[_Route]:
    """Returns each combination of the required labels, sorted by key."""
    steps: list[list[tuple[str, str]]] = []
    for key, values in sorted(_required(selector).items())[:_MAX_PATH_LENGTH]:
        if len(values) * math.prod(map(len, steps)) <= _MAX_PATHS:
            steps.append([(key, value) for value in values])
    return list(product(*steps))


@lru_cache(maxsize=512)
def _recent_routes(encoded: bytes) -> list[_Route]:
    """An object is indexed again after each update of its status."""
    selector = LabelSelector.from_json(encoded)
    Selector(selector)  # An invalid selector fails here once, and not at every pod event.
    return _routes(selector)


def _matcher(selector: PodSelector) -> Callable[[Mapping[str, str]], bool]:
    if isinstance(selector, LabelSelector):
        return Selector(selector).matches
    wanted = selector.items()  # The server has validated a map, so it needs no parsing.
    return lambda labels: wanted <= labels.items()


class SelectorIndex(Generic[T]):
    """Relates pods to the objects of `kind` that select them within their namespace.

    `selector_of` gives None for an object that selects nothing; an empty selector takes every pod.
    Make one for each kind, at module level, and declare its `indexes` in the controller.

    The index is a trie. An object's path is its required labels in sorted order, and the object is
    indexed under every prefix of that path. A lookup follows only the paths made of the pod's own
    labels, so a label that thousands of selectors share costs nothing. `Exists`, `DoesNotExist`,
    `NotIn` and a long `In` are not part of a path, so a selector made only of those is tried on
    every pod in its namespace.
    """

    def __init__(self, kind: type[T], selector_of: Callable[[T], PodSelector | None]) -> None:
        self._kind = kind
        self._selector_of = selector_of
        self.by_path = Index(kind, "by-pod-selector", self._paths)
        self.indexes: tuple[Index[Any], ...] = (self.by_path, PODS_BY_LABEL)

    def _paths(self, obj: T) -> Iterator[Hashable]:
        if (selector := self._selector_of(obj)) is None:
            return
        if isinstance(selector, LabelSelector) and not _is_large(selector):
            routes = _recent_routes(selector.to_json())
        else:
            routes = _routes(selector)
        for labels in routes:
            path = (obj.namespace, *labels, _END)
            yield from (path[:length] for length in range(1, len(path) + 1))

    def has_any_in(self, namespace: str, caches: Caches) -> bool:
        return caches[self._kind].count_by_index(self.by_path.name, (namespace,)) > 0

    def _candidates(self, pod: Resource, caches: Caches) -> list[T]:
        store, index = caches[self._kind], self.by_path.name
        root = (pod.namespace,)
        if not (count := store.count_by_index(index, root)):
            return []
        labels = pod.metadata.labels
        # The trie walk stops once it costs more than trying every selector would.
        lookups = count * _LOOKUPS_PER_MATCH - len(labels)
        paths: list[tuple[Hashable, ...]] = [root]
        for label in sorted(labels.items()) if lookups > 0 else ():
            if (lookups := lookups - len(paths)) <= 0:
                break
            paths += [(*p, label) for p in paths if store.count_by_index(index, (*p, label))]
        if lookups <= 0:
            return store.by_index(index, root)
        return [obj for path in paths for obj in store.by_index(index, (*path, _END))]

    def selecting(self, pod: Resource, caches: Caches, *, if_large: bool = True) -> list[T]:
        """Returns the objects that select `pod`, or any labelled object. It needs only `by_path`.

        A selector of over 4 KiB takes too long to parse in an event handler, so `if_large` says
        whether it is assumed to match.
        """

        def selects(obj: T) -> bool:
            selector = self._selector_of(obj) or {}
            return if_large if _is_large(selector) else _matcher(selector)(pod.metadata.labels)

        return list(filter(selects, self._candidates(pod, caches)))

    def keys(self, pod: Resource, caches: Caches) -> list[str]:
        """Returns the keys of the objects that select `pod`, as a `Watch` needs them."""
        return [obj.key for obj in self.selecting(pod, caches)]

    async def pods(self, obj: T, caches: Caches) -> list[Pod]:
        """The pods that `obj` selects. Only those with its rarest label are looked at."""
        if (selector := self._selector_of(obj)) is None:
            return []
        if not (found := pods_with(obj.namespace, _required(selector), caches)):
            return []
        if isinstance(selector, LabelSelector) and _is_large(selector):
            # A parsed selector takes ten times the memory, so a temporary copy is parsed.
            terms = _bytes_of(selector) // _BYTES_PER_TERM
            matches = await decide(terms, _matcher, selector.replace())
        else:
            matches = _matcher(selector)
        selected, pacer = [], Pacer()
        for pod in found:
            if pacer.due():
                await pacer.pause()
            if matches(pod.metadata.labels):
                selected.append(pod)
        return selected


def pods_with(namespace: str, required: Mapping[str, Iterable[str]], caches: Caches) -> list[Pod]:
    """Returns a superset of the pods that have one of the given values for every key.

    The controller must declare `PODS_BY_LABEL`.
    """
    store, index = caches[Pod], PODS_BY_LABEL.name
    choices = [
        [hash((namespace, key, value)) for value in values]
        for key, values in islice(required.items(), _MAX_INDEXED_LABELS)
    ]
    if not choices:
        return store.list(namespace=namespace)
    rarest = min(choices, key=lambda hashes: sum(store.count_by_index(index, h) for h in hashes))
    if store.count_by_index(index, unindexed := hash(namespace)):
        rarest.append(unindexed)
    return [pod for h in rarest for pod in store.by_index(index, h) if pod.namespace == namespace]

"""Finding the pods of a selector, and the selectors of a pod, without trying them all."""

import math
from collections.abc import Callable, Hashable, Iterator, Mapping
from itertools import product
from typing import Any, Generic, TypeVar

from pyinformer import Index
from pyinformer.api import Resource, Selector
from pyinformer.api.core.v1 import Pod
from pyinformer.api.meta.v1 import LabelSelector
from pyinformer.runtime import Caches

T = TypeVar("T", bound=Resource)

PodSelector = Mapping[str, str] | LabelSelector

_MOST_PATHS = 64
# Filing takes the square of a path's length, and a selector may have thousands of labels.
_LONGEST_PATH = 16
_END = None


def _label_hashes(pod: Pod) -> list[int]:
    # A hash takes a fraction of a tuple's memory, and keeps no string of an old version alive.
    namespace = pod.namespace
    return [hash((namespace, key, value)) for key, value in pod.metadata.labels.items()]


PODS_BY_LABEL = Index(Pod, "pods-by-label", _label_hashes)


def _required(selector: PodSelector) -> dict[str, set[str]]:
    """The labels that a match must have, each with the values that will do."""
    if not isinstance(selector, LabelSelector):
        return {key: {value} for key, value in selector.items()}
    listed = {e.key: set(e.values) for e in selector.match_expressions if e.operator == "In"}
    return listed | _required(selector.match_labels)


class SelectorIndex(Generic[T]):
    """Relates pods to the objects of `kind` that select them within their namespace.

    `selector_of` gives None for an object that selects nothing; an empty selector takes every pod.
    Make one for each kind, at module level, and declare its `indexes` in the controller.

    An object is filed under the path of its required labels, in sorted order, and under each
    beginning of that path. A pod follows only the paths that its own labels spell, so a label that
    thousands of selectors share costs nothing. `Exists`, `DoesNotExist` and `NotIn` narrow nothing
    down: a selector of only those is tried on every pod of its namespace.
    """

    def __init__(self, kind: type[T], selector_of: Callable[[T], PodSelector | None]) -> None:
        self._kind = kind
        self._selector_of = selector_of
        self.by_path = Index(kind, "by-pod-selector", self._paths)
        self.indexes: tuple[Index[Any], ...] = (self.by_path, PODS_BY_LABEL)

    def _paths(self, obj: T) -> Iterator[Hashable]:
        if (selector := self._selector_of(obj)) is None:
            return
        Selector(selector)  # An invalid one fails here, once, and not at each event of a pod.
        steps: list[list[tuple[str, str]]] = []
        for key, values in sorted(_required(selector).items())[:_LONGEST_PATH]:
            if not steps or len(values) * math.prod(map(len, steps)) <= _MOST_PATHS:
                steps.append([(key, value) for value in values])
        for labels in product(*steps):
            path = (obj.namespace, *labels, _END)
            yield from (path[:length] for length in range(1, len(path) + 1))

    def selecting(self, pod: Resource, caches: Caches) -> list[T]:
        """The objects that select `pod`, or anything else with labels. It needs only `by_path`."""
        store, index = caches[self._kind], self.by_path.name
        paths: list[tuple[Hashable, ...]] = [(pod.namespace,)]
        if not store.count_by_index(index, paths[0]):
            return []
        labels = pod.metadata.labels
        for label in sorted(labels.items()):
            paths += [(*p, label) for p in paths if store.count_by_index(index, (*p, label))]
        return [
            obj
            for path in paths
            for obj in store.by_index(index, (*path, _END))
            if Selector(self._selector_of(obj) or "").matches(labels)
        ]

    def pods(self, obj: T, caches: Caches) -> list[Pod]:
        """The pods that `obj` selects. Only those with its rarest label are looked at."""
        if (selector := self._selector_of(obj)) is None:
            return []
        return pods_matching(obj.namespace, selector, caches)


def pods_matching(namespace: str, selector: PodSelector, caches: Caches) -> list[Pod]:
    """For a selector that is in no cache. Declare `PODS_BY_LABEL` in the controller."""
    store, index = caches[Pod], PODS_BY_LABEL.name
    choices = [
        [hash((namespace, key, value)) for value in values]
        for key, values in _required(selector).items()
    ]
    if not choices:
        return store.list(namespace=namespace, selector=selector)
    rarest = min(choices, key=lambda hashes: sum(store.count_by_index(index, h) for h in hashes))
    wanted = Selector(selector)
    return [
        pod
        for label in rarest
        for pod in store.by_index(index, label)
        if pod.namespace == namespace and wanted.matches(pod.metadata.labels)
    ]

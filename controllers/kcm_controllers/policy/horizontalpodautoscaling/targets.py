"""The pods of each autoscaler's target, and the autoscalers that share some."""

import re
from collections.abc import Sequence

from kcm_controllers.selector_index import pods_matching
from pyinformer.api import Selector
from pyinformer.api.core.v1 import Pod
from pyinformer.runtime import Caches

_EQUALITY = re.compile(r"(?:^|,)([^,=!]+)=([^,]*)")

_Shelf = tuple[str, tuple[str, str] | None]


def _required(selector: Selector) -> dict[str, str]:
    return dict(_EQUALITY.findall(str(selector)))


def pods_of(namespace: str, selector: Selector, caches: Caches) -> list[Pod]:
    candidates = pods_matching(namespace, _required(selector), caches)
    pods = (pod for pod in candidates if selector.matches(pod.metadata.labels))
    return sorted(pods, key=lambda pod: pod.name)


class Claims:
    """Each autoscaler's selector as of its last sync, filed under the rarest label it requires."""

    def __init__(self) -> None:
        self._shelves: dict[_Shelf, dict[str, Selector]] = {}
        self._shelf_of: dict[str, _Shelf] = {}

    def put(self, key: str, namespace: str, selector: Selector) -> None:
        self.forget(key)
        choices: list[_Shelf] = [(namespace, label) for label in _required(selector).items()]
        shelf = min(choices or [(namespace, None)], key=lambda s: len(self._shelves.get(s, ())))
        self._shelves.setdefault(shelf, {})[key] = selector
        self._shelf_of[key] = shelf

    def forget(self, key: str) -> None:
        if shelf := self._shelf_of.pop(key, None):
            del self._shelves[shelf][key]
            if not self._shelves[shelf]:
                del self._shelves[shelf]

    def on(self, namespace: str, pods: Sequence[Pod]) -> set[str]:
        """The keys of the autoscalers that select any of `pods`."""
        return {
            key
            for labels in {frozenset(pod.metadata.labels.items()) for pod in pods}
            for label in (None, *labels)
            for key, selector in self._shelves.get((namespace, label), {}).items()
            if selector.matches(dict(labels))
        }

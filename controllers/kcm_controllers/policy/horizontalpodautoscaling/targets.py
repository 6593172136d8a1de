"""The pods of each autoscaler's target, and the autoscalers that share some."""

import re
from collections.abc import Sequence
from itertools import islice

from kcm_controllers.common.selectors import pods_with
from pyinformer.api import Selector
from pyinformer.api.core.v1 import Pod
from pyinformer.runtime import Caches, Pacer

_EQUALITY = re.compile(r"(?:^|,)([^,=!]+)=([^,]*)")

_MAX_LABELS = 64

_Shelf = tuple[str, tuple[str, str] | None]


def _required(selector: Selector) -> dict[str, str]:
    """Some of the labels that a match must have."""
    return {each[1]: each[2] for each in islice(_EQUALITY.finditer(str(selector)), _MAX_LABELS)}


async def pods_of(namespace: str, selector: Selector, caches: Caches) -> list[Pod]:
    required = {key: [value] for key, value in _required(selector).items()}
    candidates = Pacer().each(pods_with(namespace, required, caches))
    pods = [pod async for pod in candidates if selector.matches(pod.metadata.labels)]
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

    async def on(self, namespace: str, pods: Sequence[Pod]) -> set[str]:
        """The keys of the autoscalers that select any of `pods`."""
        found: set[str] = set()
        pacer, previous = Pacer(), None
        async for pod in pacer.each(pods):
            if (labels := pod.metadata.labels) == previous:
                continue
            previous = labels
            for label in None, *labels.items():
                if shelf := self._shelves.get((namespace, label)):
                    found.update([k for k in shelf.keys() - found if shelf[k].matches(labels)])
                    if pacer.due():
                        await pacer.pause()
        return found

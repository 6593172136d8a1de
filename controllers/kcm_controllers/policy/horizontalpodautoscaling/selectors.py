"""Finds the pods that a scale's selector matches, and the autoscalers whose pods overlap."""

import re
from collections.abc import Sequence
from itertools import islice

from kcm_controllers.common.selectors import pods_with
from pyinformer.api import Selector
from pyinformer.api.core.v1 import Pod
from pyinformer.runtime import Caches, Pacer

_EQUALITY = re.compile(r"(?:^|,)([^,=!]+)=([^,]*)")

_MAX_LABELS = 64

_Bucket = tuple[str, tuple[str, str] | None]


def _required(selector: Selector) -> dict[str, str]:
    """Returns up to `_MAX_LABELS` of the labels that a matching pod must have."""
    return {each[1]: each[2] for each in islice(_EQUALITY.finditer(str(selector)), _MAX_LABELS)}


async def pods_of(namespace: str, selector: Selector, caches: Caches) -> list[Pod]:
    required = {key: [value] for key, value in _required(selector).items()}
    candidates = Pacer().each(pods_with(namespace, required, caches))
    pods = [pod async for pod in candidates if selector.matches(pod.metadata.labels)]
    return sorted(pods, key=lambda pod: pod.name)


class SelectorRegistry:
    """Each autoscaler's selector as of its last sync, indexed by its rarest required label."""

    def __init__(self) -> None:
        self._buckets: dict[_Bucket, dict[str, Selector]] = {}
        self._bucket_of: dict[str, _Bucket] = {}

    def put(self, key: str, namespace: str, selector: Selector) -> None:
        self.forget(key)
        choices: list[_Bucket] = [(namespace, label) for label in _required(selector).items()]
        bucket = min(choices or [(namespace, None)], key=lambda s: len(self._buckets.get(s, ())))
        self._buckets.setdefault(bucket, {})[key] = selector
        self._bucket_of[key] = bucket

    def forget(self, key: str) -> None:
        if bucket := self._bucket_of.pop(key, None):
            del self._buckets[bucket][key]
            if not self._buckets[bucket]:
                del self._buckets[bucket]

    async def on(self, namespace: str, pods: Sequence[Pod]) -> set[str]:
        """Returns the keys of the autoscalers that select any of `pods`."""
        found: set[str] = set()
        pacer, previous = Pacer(), None
        async for pod in pacer.each(pods):
            if (labels := pod.metadata.labels) == previous:
                continue
            previous = labels
            for label in None, *labels.items():
                if bucket := self._buckets.get((namespace, label)):
                    found.update([k for k in bucket.keys() - found if bucket[k].matches(labels)])
                    if pacer.due():
                        await pacer.pause()
        return found

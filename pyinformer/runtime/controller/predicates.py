"""Ready-made values for `when`, which decides whether a change is worth a reconcile."""

from collections.abc import Callable
from typing import TypeVar

from pyinformer.api import Resource, Selector
from pyinformer.api.selectors import SelectorLike

T = TypeVar("T", bound=Resource)

Predicate = Callable[[T | None, T | None], object]
"""Gets (None, new) for an add, (old, new) for an update and (old, None) for a delete."""


def generation_changed(old: Resource | None, new: Resource | None) -> bool:
    """Leaves out updates of status, labels and the like.

    Every update passes for a kind that counts no generations, such as ConfigMap.
    """
    if old is None or new is None or not new.metadata.generation:
        return True
    return old.metadata.generation != new.metadata.generation


def labels_changed(old: Resource | None, new: Resource | None) -> bool:
    """Leaves out updates that keep the labels as they were."""
    return old is None or new is None or old.metadata.labels != new.metadata.labels


def labels_match(selector: SelectorLike) -> Predicate[Resource]:
    """Passes changes of objects that match `selector`, and the one by which they cease to."""
    wanted = Selector(selector)
    return lambda *states: any(obj and wanted.matches(obj.metadata.labels) for obj in states)

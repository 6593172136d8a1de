"""Ready-made values for `when`, which decides whether a change is worth a reconcile."""

import re
from collections.abc import Callable, Iterable, Mapping
from typing import TypeVar

from pyinformer.api import Model, Resource, Selector, Unstructured
from pyinformer.api.internal import fields_of, raw_members
from pyinformer.api.selectors import SelectorLike

T = TypeVar("T", bound=Resource)

_STEP = re.compile(r"([^][.\s]+)|\[([^][]+)\]")
_PATH = re.compile(r"[^][.\s]+(\.[^][.\s]+|\[[^][]+\])*")

Predicate = Callable[[T | None, T | None], object]
"""Gets (None, new) for an add, (old, new) for an update and (old, None) for a delete."""


def generation_changed(old: Resource | None, new: Resource | None) -> bool:
    """Leaves out updates of status, labels and the like.

    Every update passes for a kind that counts no generations, such as ConfigMap.
    """
    if old is None or new is None or not new.metadata.generation:
        return True
    if old.metadata.generation != new.metadata.generation:
        return True
    # After etcd is restored, another spec may have the same generation.
    return raw_members(old).get("spec") != raw_members(new).get("spec")


def labels_changed(old: Resource | None, new: Resource | None) -> bool:
    """Leaves out updates that keep the labels as they were."""
    return old is None or new is None or old.metadata.labels != new.metadata.labels


def labels_match(selector: SelectorLike) -> Predicate[Resource]:
    """Passes changes of objects that match `selector`, and the one by which they cease to."""
    wanted = Selector(selector)
    return lambda *states: any(obj and wanted.matches(obj.metadata.labels) for obj in states)


def field_changed(*paths: str) -> Predicate[Resource]:
    """Passes adds, deletes, and updates that change one of these fields, such as `spec.size`.

    A field may be named as in Python or as on the wire. A key with dots goes in brackets:
    `metadata.labels[app.kubernetes.io/name]`.
    """
    if not paths:
        raise TypeError('field_changed needs a path, such as "spec.size"')
    for path in paths:
        if not isinstance(path, str) or not _PATH.fullmatch(path):
            raise ValueError(f"{path!r} is not a path such as spec.size or metadata.labels[a.io/b]")
    parsed = [[name or key for name, key in _STEP.findall(path)] for path in paths]

    def changed(old: Resource | None, new: Resource | None) -> bool:
        if old is None or new is None:
            return True
        return any(_value_at(old, steps) != _value_at(new, steps) for steps in parsed)

    return changed


def _value_at(value: object, steps: Iterable[str]) -> object:
    """None if anything on the way is absent. A field that its class lacks raises an error."""
    for step in steps:
        if isinstance(value, Unstructured) and step == "metadata":
            value = value.metadata
        elif isinstance(value, Unstructured | Mapping):
            value = value[step] if step in value else None  # noqa: SIM401
        elif isinstance(value, Model):
            fields = fields_of(type(value)).items()
            value = getattr(value, next((name for name, f in fields if f.wire == step), step))
        elif isinstance(value, tuple) and step.isdecimal():
            value = value[int(step)] if int(step) < len(value) else None
        elif value is not None:
            raise TypeError(f"field_changed cannot look for {step!r} in a {type(value).__name__}")
    return value

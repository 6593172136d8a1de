"""Comparison by meaning, as Kubernetes compares its built-in types."""

from typing import Any

from pyinformer.api.codec import NULL, canonical
from pyinformer.api.model import Model


def equivalent(a: Model, b: Model) -> bool:
    """Whether two models of one class have equal field values, even if their JSON differs.

    An absent field equals its zero or empty value, unless it reads as `None`; quantities and
    times compare by value. Members that the class does not know compare as JSON.
    """
    if type(a) is not type(b):
        return False
    if not a._is_split and a._raw == b._raw:
        return True
    mine, theirs = a._members, b._members
    attributes = a._attributes
    for wire in mine.keys() | theirs.keys():
        left, right = mine.get(wire, NULL), theirs.get(wire, NULL)
        if left == right:
            continue
        if wire in attributes:
            if not _same(getattr(a, attributes[wire]), getattr(b, attributes[wire])):
                return False
        elif canonical(left) != canonical(right):
            return False
    return True


def _same(a: Any, b: Any) -> bool:
    if isinstance(a, Model) and isinstance(b, Model):
        return equivalent(a, b)
    if isinstance(a, tuple) and isinstance(b, tuple):
        return len(a) == len(b) and all(map(_same, a, b))
    if isinstance(a, dict) and isinstance(b, dict):
        return a.keys() == b.keys() and all(_same(value, b[key]) for key, value in a.items())
    return bool(a == b)

"""Checks of what a program declares, so that a mistake is reported at the line that makes it."""

import difflib
import re
from collections.abc import Collection, Iterable

from pyinformer.api import Resource, Selector
from pyinformer.api.selectors import SelectorLike
from pyinformer.client.paths import one_namespace

_NAMESPACE = re.compile(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?")
_NAME = re.compile(r"[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?")


def checked_name(name: str, what: str) -> str:
    if not _NAME.fullmatch(name):
        raise ValueError(f"{name!r} is not a {what} name: up to 63 letters, digits, '-', '_', '.'")
    return name


def checked_kind(kind: type[Resource]) -> type[Resource]:
    if not hasattr(kind, "resource_type"):
        raise TypeError(f"{kind!r} is not a kind; use a class like Pod")
    return kind


def check_keywords(given: Iterable[str], known: Collection[str], taker: str) -> None:
    for keyword in given:
        if keyword not in known:
            close = difflib.get_close_matches(keyword, known, n=1)
            hint = f"; did you mean {close[0]!r}?" if close else ""
            raise TypeError(f"{taker} got an unexpected keyword argument {keyword!r}{hint}")


def check_periods(**periods: float | None) -> None:
    for option, seconds in periods.items():
        if seconds is not None and not seconds > 0:
            raise ValueError(f"{option} must be a positive number of seconds")


def check_namespace(namespace: str | None) -> None:
    """An unset variable must not widen a cache or a permission to every namespace."""
    one_namespace(namespace)
    if namespace == "":
        raise ValueError("the namespace is empty; for the default, leave namespace= out")


def checked_namespace(name: object) -> str:
    if not isinstance(name, str) or not _NAMESPACE.fullmatch(name):
        raise ValueError(f"{name!r} is not the name of a namespace")
    return name


def checked_namespace_selector(source: SelectorLike) -> Selector:
    if not (selector := Selector(source)):
        raise ValueError("the namespace selector is empty; for every namespace, leave it out")
    return selector

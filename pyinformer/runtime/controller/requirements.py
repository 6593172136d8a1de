"""What a controller or a background task asks of its manager and of the cluster."""

import difflib
import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self, TypedDict

from pyinformer.api import Resource
from pyinformer.runtime.cluster.caches import Index
from pyinformer.runtime.settings import check_namespace

_NAME = re.compile(r"[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?")


def checked_name(name: str, what: str) -> str:
    if not _NAME.fullmatch(name):
        raise ValueError(f"{name!r} is not a {what} name: up to 63 letters, digits, '-', '_', '.'")
    return name


def checked_kind(kind: type[Resource]) -> type[Resource]:
    if not hasattr(kind, "resource_type"):
        raise TypeError(f"{kind!r} is not a kind; use a class like Pod")
    return kind


@dataclass(frozen=True)
class Permission:
    """A rule for the generated RBAC, such as `Permission(Pod, ["create"], subresource="eviction")`.

    It holds in `namespace` if given, else wherever the manager follows that kind. `names` limits
    it to those objects.
    """

    kind: type[Resource]
    verbs: Sequence[str]
    _: KW_ONLY
    subresource: str | None = None
    names: Sequence[str] = ()
    namespace: str | None = None

    def __post_init__(self) -> None:
        checked_kind(self.kind)
        check_namespace(self.namespace)
        if isinstance(self.verbs, str) or isinstance(self.names, str) or not self.verbs:
            raise TypeError('a Permission takes lists, as in Permission(Secret, ["get"])')


class TaskOptions(TypedDict, total=False):
    """The keywords that both a background task and a controller take."""

    reads: Sequence[type[Resource]]
    """The kinds to have caches of. Their changes trigger nothing."""
    indexes: Sequence[Index[Any]]
    permissions: Sequence[Permission]
    """What the generated RBAC must allow beyond what the other options imply."""


def check_keywords(given: Iterable[str], known: Collection[str], taker: str) -> None:
    for keyword in given:
        if keyword not in known:
            close = difflib.get_close_matches(keyword, known, n=1)
            hint = f"; did you mean {close[0]!r}?" if close else ""
            raise TypeError(f"{taker} got an unexpected keyword argument {keyword!r}{hint}")


@dataclass(frozen=True)
class Requirements:
    kinds: tuple[type[Resource], ...]
    """The kinds that need an informer."""
    indexes: tuple[Index[Any], ...]
    permissions: tuple[Permission, ...]
    optional: frozenset[type[Resource]] = frozenset()
    """The kinds that the server need not have."""
    owned: tuple[type[Resource], ...] = ()

    @classmethod
    def of(
        cls,
        options: TaskOptions,
        triggers: Iterable[type[Resource]] = (),
        optional: Iterable[type[Resource]] = (),
        owned: Iterable[type[Resource]] = (),
    ) -> Self:
        """`triggers` are the kinds that a controller follows besides those in `options`."""
        indexes = tuple(options.get("indexes", ()))
        kinds = [*triggers, *options.get("reads", ()), *(index.kind for index in indexes)]
        unique = tuple(dict.fromkeys(map(checked_kind, kinds)))
        return cls(
            unique,
            indexes,
            tuple(options.get("permissions", ())),
            frozenset(optional),
            tuple(dict.fromkeys(owned)),
        )

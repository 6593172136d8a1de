"""What a controller or a background task asks of its manager and of the cluster."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

from pyinformer.api import Resource
from pyinformer.client.paths import one_namespace
from pyinformer.runtime.cluster.caches import Index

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
        one_namespace(self.namespace)
        if isinstance(self.verbs, str) or isinstance(self.names, str) or not self.verbs:
            raise TypeError('a Permission takes lists, as in Permission(Secret, ["get"])')


@dataclass(frozen=True)
class Needs:
    kinds: tuple[type[Resource], ...]
    """Those that it has caches of."""
    indexes: tuple[Index[Any], ...]
    permissions: tuple[Permission, ...]

    @classmethod
    def of(
        cls,
        kinds: Iterable[type[Resource]],
        indexes: Sequence[Index[Any]],
        permissions: Iterable[Permission],
    ) -> Self:
        cached = map(checked_kind, [*kinds, *(index.kind for index in indexes)])
        return cls(tuple(dict.fromkeys(cached)), tuple(indexes), tuple(permissions))

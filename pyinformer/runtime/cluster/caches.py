"""What a controller reads of the cluster's caches, and the indexes that it adds to them."""

from collections.abc import Callable, Container, Hashable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from pyinformer.api import Resource
from pyinformer.cache import Lister
from pyinformer.cache.group import GroupLister, InformerGroup
from pyinformer.cache.informer import Informer

T = TypeVar("T", bound=Resource)

BY_CONTROLLER = "pyinformer.controller"
BY_MARK = "pyinformer.mark"
"""This index finds the children that are outside their owner's namespace, by its UID."""


def controller_uid(obj: Resource) -> tuple[Hashable, ...]:
    reference = obj.controller_ref
    return () if reference is None else (reference.uid,)


@dataclass(frozen=True)
class Index(Generic[T]):
    """Makes `ctx.caches[kind].by_index(name, value)` work. Names are shared within a manager."""

    kind: type[T]
    name: str
    values: Callable[[T], Iterable[Hashable]]


class Caches:
    """`caches[Pod]` is the read-only store of a kind. All have synced before anyone sees them."""

    def __init__(self, user: str, informers: Mapping[type[Any], Informer[Any]]) -> None:
        self._user = user
        self._informers = informers
        self.marked_kinds: Container[type[Resource]] = ()
        """Internal: the kinds that have the index `BY_MARK`."""
        self._stores = {kind: informer.store for kind, informer in informers.items()}

    def __getitem__(self, kind: type[T]) -> Lister[T]:
        try:
            return self._stores[kind]
        except KeyError:
            raise LookupError(
                f"{self._user} has no cache of {kind.__name__}; add "
                f"reads=[{kind.__name__}] to it, or ask the server with ctx.client"
            ) from None

    def is_served(self, kind: type[Resource]) -> bool:
        """Whether the server has `kind`. It is only ever false for an optional kind."""
        _ = self[kind]  # An undeclared kind gets the usual error.
        informer = self._informers[kind]
        return not isinstance(informer, InformerGroup) or informer.is_served

    def owned(self, kind: type[T], owner: Resource) -> list[T]:
        """The objects of `kind` that `owner` controls, from an index."""
        store: Lister[T] | None = self[kind]
        if isinstance(store, GroupLister) and owner.namespace:
            store = store.part_for(owner.namespace)
        found = [] if store is None else store.by_index(BY_CONTROLLER, owner.uid)
        # A reference that was copied into another namespace does not point at this owner.
        found = [obj for obj in found if owner.namespace in ("", obj.namespace)]
        return found + self.marked_by(kind, owner) if kind in self.marked_kinds else found

    def marked_by(self, kind: type[T], owner: Resource) -> list[T]:
        """Internal: the children of `owner` that have its mark in place of an owner reference."""
        return [*self[kind].by_index(BY_MARK, owner.uid)]


class ManagerCaches(Caches):
    """These can be read before they have synced, when an empty answer would be a wrong one."""

    def __init__(
        self, user: str, informers: Mapping[type[Any], Informer[Any]], partial: Container[type[Any]]
    ) -> None:
        super().__init__(user, informers)
        self._partial = partial

    def __getitem__(self, kind: type[T]) -> Lister[T]:
        store, informer = super().__getitem__(kind), self._informers[kind]
        if kind in self._partial:
            raise LookupError(
                f"a replica stores only its shards' {kind.__name__} objects; "
                f"to store all of them, pass reads=[{kind.__name__}] to the Manager"
            )
        if not informer.has_synced:
            raise RuntimeError(f"the cache has not synced: {informer.problem}")
        return store

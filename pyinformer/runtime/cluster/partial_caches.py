"""The caches of kinds that a sharded replica stores only for its own namespaces."""

import builtins
from typing import NoReturn, TypeVar

from pyinformer.api import Resource
from pyinformer.api.selectors import SelectorLike
from pyinformer.cache import Lister
from pyinformer.cache.group import EVERYWHERE, GroupLister
from pyinformer.runtime.cluster.cache_gates import CaughtUp
from pyinformer.runtime.cluster.caches import Caches

T = TypeVar("T", bound=Resource)


class _PartialLister(GroupLister[T]):
    def __init__(self, store: Lister[T], gate: CaughtUp, kind: str) -> None:
        super().__init__({EVERYWHERE: store})
        self._gate = gate
        self._kind = kind

    def _refuse(self, which: str) -> NoReturn:
        raise LookupError(
            f"this replica does not store the {self._kind} objects of {which}; "
            f"add reads=[{self._kind}] to store all of them"
        )

    def part_for(self, namespace: str) -> Lister[T] | None:
        if namespace and self._gate.permit_for(namespace) is None:
            self._refuse(f"{namespace!r}, which is in another shard")
        return super().part_for(namespace)

    def _refuse_whole(self, *args: object, **keywords: object) -> NoReturn:
        self._refuse("other shards, so name a namespace")

    __len__ = keys = by_index = count_by_index = index_values = _refuse_whole

    def list(
        self, *, namespace: str | None = None, selector: SelectorLike = ""
    ) -> builtins.list[T]:
        if not namespace:
            self._refuse_whole()
        return super().list(namespace=namespace, selector=selector)


class PartialCaches(Caches):
    """A lookup that reaches into other shards raises, since a part would be a wrong answer."""

    def __init__(self, user: str, gate: CaughtUp) -> None:
        super().__init__(user, gate.informers)
        for kind in gate.informers.keys() & gate.cluster.partial_kinds:
            self._stores[kind] = _PartialLister(self._stores[kind], gate, kind.__name__)

    def owned(self, kind: type[T], owner: Resource) -> list[T]:
        if not owner.namespace and isinstance(self[kind], _PartialLister):
            name = type(owner).__name__
            raise LookupError(f"{name} has no namespace; to shard it, declare namespaced=False")
        return super().owned(kind, owner)

"""The informers of one run of a manager."""

import asyncio
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeVar

from pyinformer.api import PartialObjectMetadata, Resource, ResourceType
from pyinformer.cache import SharedInformer, SharedInformerFactory
from pyinformer.runtime.cluster.caches import BY_CONTROLLER, CacheFilter, controller_uid
from pyinformer.runtime.cluster.catch_up import catch_up
from pyinformer.runtime.controller.requirements import Needs
from pyinformer.runtime.observe.trace import same_kind

T = TypeVar("T", bound=Resource)

Informers = Mapping[type[Any], SharedInformer[Any]]


def filter_for(
    kind: type[Resource], filters: Iterable[CacheFilter], namespace: str | None
) -> CacheFilter:
    """What a manager with these filters and this namespace sees of `kind`, in any version."""
    found = (f for f in filters if same_kind(f.kind.resource_type, kind.resource_type))
    own = next(found, CacheFilter(kind))
    return CacheFilter(
        kind,
        namespace=own.namespace or namespace,
        selector=own.selector,
        field_selector=own.field_selector,
    )


class SharedCaches:
    def __init__(
        self, factory: SharedInformerFactory, filters: Iterable[CacheFilter], namespace: str | None
    ) -> None:
        self._factory = factory
        self._filters = filters
        self._namespace = namespace
        self.declared: dict[type[Resource], SharedInformer[Any]] = {}
        self._catching_up: dict[SharedInformer[Any], asyncio.Event] = {}

    def _informer(self, kind: type[T]) -> SharedInformer[T]:
        limits = filter_for(kind, self._filters, self._namespace)
        return self._factory.informer(
            kind,
            namespace=limits.namespace,
            selector=limits.selector,
            field_selector=limits.field_selector,
        )

    def declare(self, needs: Needs) -> Informers:
        """Informers that run for as long as the manager does."""
        informers = {kind: self._informer(kind) for kind in needs.kinds}
        for informer in informers.values():
            informer.add_index(BY_CONTROLLER, controller_uid)
        for index in needs.indexes:
            informers[index.kind].add_index(index.name, index.values)
        self.declared |= informers
        return informers

    @contextmanager
    def borrow(self, kind: type[T]) -> Iterator[SharedInformer[T]]:
        informer = self._informer(kind)
        try:
            yield informer
        finally:
            self._factory.release(informer)

    def cheapest_with_metadata(self, wanted: ResourceType) -> type[Resource]:
        for kind in self.declared:
            if same_kind(kind.resource_type, wanted):
                return kind
        return PartialObjectMetadata.of(wanted)

    async def catch_up(self, informers: Informers) -> None:
        """Wait until they show what the last leader wrote. Each asks the server only once."""
        for informer in informers.values():
            if informer not in self._catching_up:
                done = self._catching_up[informer] = asyncio.Event()
                await catch_up(informer, "", None)
                done.set()
            await self._catching_up[informer].wait()

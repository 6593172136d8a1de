"""Informers of one kind, one for each namespace, that act as a single informer."""

import asyncio
import builtins
from collections.abc import Callable, Hashable, Iterable, Mapping
from contextlib import suppress
from itertools import chain
from typing import TypeVar

from pyinformer.api import Resource
from pyinformer.api.selectors import SelectorLike
from pyinformer.cache.handlers import Handler, notify
from pyinformer.cache.indexer import IndexFunction, Lister
from pyinformer.cache.informer import Informer, SharedInformer
from pyinformer.cache.waiters import InformerStopped, version_number
from pyinformer.client import NotFound

T = TypeVar("T", bound=Resource)

EVERYWHERE = ""
"""The key of a member that follows all namespaces, or a cluster-scoped kind."""


class GroupLister(Lister[T]):
    """Reads the members' stores. A call sees each store consistently, but not all at once."""

    def __init__(self, stores: Mapping[str, Lister[T]]) -> None:
        self.stores = stores
        """This is replaced and never changed, since other threads may be reading it."""

    def part_for(self, namespace: str) -> Lister[T] | None:
        """The one store that can hold objects of `namespace`."""
        stores = self.stores
        return stores.get(namespace, stores.get(EVERYWHERE))

    @property
    def resource_version(self) -> str:
        versions = (store.resource_version for store in self.stores.values())
        return min(versions, key=version_number, default="")

    def get(self, key: str) -> T | None:
        store = self.part_for(key.rpartition("/")[0])
        return None if store is None else store.get(key)

    def __contains__(self, key: str) -> bool:
        return self.get(key) is not None

    def __len__(self) -> int:
        return sum(map(len, self.stores.values()))

    def by_index(self, name: str, value: Hashable) -> builtins.list[T]:
        return [obj for store in self.stores.values() for obj in store.by_index(name, value)]

    def count_by_index(self, name: str, value: Hashable) -> int:
        return sum(store.count_by_index(name, value) for store in self.stores.values())

    def index_values(self, name: str) -> builtins.list[Hashable]:
        values = (store.index_values(name) for store in self.stores.values())
        return [*dict.fromkeys(chain.from_iterable(values))]

    def keys(self) -> builtins.list[str]:
        return [*chain.from_iterable(store.keys() for store in self.stores.values())]

    def list(
        self, *, namespace: str | None = None, selector: SelectorLike = ""
    ) -> builtins.list[T]:
        stores = [self.part_for(namespace)] if namespace else self.stores.values()
        found = (s.list(namespace=namespace, selector=selector) for s in stores if s is not None)
        return [*chain.from_iterable(found)]


class InformerGroup(Informer[T]):
    """Members may join and leave at any time. To handlers, their objects are added and deleted.

    The group has not synced until `mark_complete` says that its first members are all there.
    """

    def __init__(self, title: str, *, is_optional: bool) -> None:
        super().__init__()
        self.members: dict[str, SharedInformer[T]] = {}
        """The members by namespace. Only `join` and `leave` change this."""
        self.is_served = not is_optional
        """Whether the server has the kind, and the store shows its objects."""
        self.on_served_change: list[Callable[[], None]] = []
        self.incomplete_because = "waiting for the first list"
        self._title = title
        self._is_optional = is_optional
        self._lister = GroupLister[T]({})
        self._indexes: dict[str, IndexFunction[T]] = {}
        self._handlers: dict[Handler[T], dict[str, Handler[T]]] = {}
        """For each of the group's handlers, its copy on each member."""
        self._complete = asyncio.Event()
        self._first_members: list[SharedInformer[T]] = []

    def __str__(self) -> str:
        return self._title

    def join(self, namespace: str, member: SharedInformer[T]) -> None:
        for name, function in self._indexes.items():
            member.add_index(name, function)
        self.members[namespace] = member
        self._lister.stores = {**self._lister.stores, namespace: member.store}
        for handler, copies in self._handlers.items():
            copies[namespace] = _copy_to(member, handler)

    def leave(self, namespace: str) -> SharedInformer[T]:
        member = self.members.pop(namespace)
        self._first_members = [each for each in self._first_members if each is not member]
        self._lister.stores = {name: each.store for name, each in self.members.items()}
        for copies in self._handlers.values():
            member.remove_handler(copies.pop(namespace))
        handlers = tuple(self._handlers)
        for obj in member.store.list():
            notify(handlers, obj, None)
        return member

    def set_served(self, is_served: bool) -> None:
        if is_served != self.is_served:
            self.is_served = is_served
            for callback in self.on_served_change:
                callback()

    def mark_complete(self) -> None:
        if not self._complete.is_set():
            self._first_members = list(self.members.values())
            self._complete.set()

    def stop(self) -> None:
        """Removes the handlers. Whoever started the members must stop them."""
        super().stop()
        self._complete.set()
        for handler in list(self._handlers):
            self.remove_handler(handler)

    def members_for(self, namespaces: Iterable[str] | None = None) -> list[SharedInformer[T]]:
        if namespaces is None:
            return [*self.members.values()]
        return [self.members[name] for name in {EVERYWHERE, *namespaces} if name in self.members]

    @property
    def store(self) -> Lister[T]:
        return self._lister

    @property
    def has_synced(self) -> bool:
        """Whether the first members have synced. One that joins later does not count."""
        return self._complete.is_set() and all(each.has_synced for each in self._first_members)

    @property
    def problem(self) -> str | None:
        if self.has_stopped:
            return f"{self}: stopped"
        if not self._complete.is_set():
            return f"{self}: {self.incomplete_because}"
        for member in self.members.values():
            error = member.reflector.last_error
            is_gone = self._is_optional and isinstance(error, NotFound)
            # A member that has just joined must not make a whole manager unready.
            is_new = self.has_synced and not member.has_synced and error is None
            if member.problem and not (is_gone or is_new):
                return member.problem
        return None

    def _sync_event(self) -> asyncio.Event | None:
        if not self._complete.is_set():
            return self._complete
        return next(filter(None, (each._sync_event() for each in self.members.values())), None)

    def add_index(self, name: str, function: IndexFunction[T]) -> None:
        if self._indexes.setdefault(name, function) != function:
            raise ValueError(f"there is another index named {name!r}")
        for member in self.members.values():
            member.add_index(name, function)

    def add_handler(
        self,
        *,
        on_add: Callable[[T], object] | None = None,
        on_update: Callable[[T, T], object] | None = None,
        on_delete: Callable[[T], object] | None = None,
        on_initial: Callable[[T], object] | None = None,
        resync: float | None = None,
    ) -> Handler[T]:
        self._check_running()
        handler = Handler(on_add, on_update, on_delete, on_initial, resync)
        self._handlers[handler] = {
            namespace: _copy_to(member, handler) for namespace, member in self.members.items()
        }
        return handler

    def remove_handler(self, handler: Handler[T]) -> None:
        handler.deactivate()
        for namespace, copy in self._handlers.pop(handler, {}).items():
            self.members[namespace].remove_handler(copy)

    async def catch_up(self, *, namespace: str | None = None, name: str | None = None) -> None:
        for member in self.members_for([namespace] if namespace else None):
            with suppress(InformerStopped):  # The member has left meanwhile.
                await member.catch_up(namespace=namespace, name=name)

    async def wait_for(self, key: str, condition: Callable[[T | None], object]) -> T | None:
        await self.wait_for_sync()
        for member in self.members_for([key.rpartition("/")[0]]):
            return await member.wait_for(key, condition)
        raise LookupError(f"the informer for {self} does not follow the namespace of {key!r}")

    async def wait_for_version(self, resource_version: str) -> None:
        """Catches up instead, since a member with no changes may never reach that version."""
        await self.catch_up()


def _copy_to(member: SharedInformer[T], handler: Handler[T]) -> Handler[T]:
    return member.add_handler(
        on_add=handler.on_add,
        on_update=handler.on_update,
        on_delete=handler.on_delete,
        on_initial=handler.on_initial,
        resync=handler.resync,
    )

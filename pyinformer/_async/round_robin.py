"""Taking turns between namespaces, so that a busy one does not keep the others waiting."""

import asyncio
from collections import Counter, OrderedDict
from collections.abc import Callable, Container, Hashable
from typing import Generic, TypeVar

K = TypeVar("K", bound=Hashable)

_MAX_REQUESTS = 400
_MAX_REQUESTS_PER_NAMESPACE = 100


class RoundRobin(Generic[K]):
    """A set that gives up its members in order within a group, and a group at a time."""

    def __init__(self, group_of: Callable[[K], str]) -> None:
        self._group_of = group_of
        self._groups: OrderedDict[str, OrderedDict[K, None]] = OrderedDict()
        self.members: dict[K, str] = {}
        """Each member's group. It is only to be read."""

    def add(self, member: K) -> None:
        if member not in self.members:
            group = self.members[member] = self._group_of(member)
            if group not in self._groups:
                self._groups[group] = OrderedDict()
            self._groups[group][member] = None

    def discard(self, member: K) -> None:
        if (group := self.members.pop(member, None)) is not None:
            del self._groups[group][member]
            if not self._groups[group]:
                del self._groups[group]

    def take(self) -> K:
        return self.take_from(next(iter(self._groups)))

    def take_from(self, group: str) -> K:
        member, _ = self._groups[group].popitem(last=False)
        del self.members[member]
        if self._groups[group]:
            self._groups.move_to_end(group)
        else:
            del self._groups[group]
        return member

    def first_group_except(self, groups: Container[str]) -> str | None:
        return next((group for group in self._groups if group not in groups), None)


class ConnectionShare:
    """Limits one client's requests in flight: 100 for a namespace, and 400 in all."""

    def __init__(self) -> None:
        self._total = asyncio.Semaphore(_MAX_REQUESTS)
        self._by_namespace: dict[str, asyncio.Semaphore] = {}
        self._users: Counter[str] = Counter()

    async def acquire(self, namespace: str) -> None:
        if namespace not in self._by_namespace:
            self._by_namespace[namespace] = asyncio.Semaphore(_MAX_REQUESTS_PER_NAMESPACE)
        own = self._by_namespace[namespace]
        self._users[namespace] += 1
        try:
            await own.acquire()
            try:
                await self._total.acquire()
            except BaseException:
                own.release()
                raise
        except BaseException:
            self._leave(namespace)
            raise

    def release(self, namespace: str) -> None:
        self._total.release()
        self._by_namespace[namespace].release()
        self._leave(namespace)

    def _leave(self, namespace: str) -> None:
        self._users[namespace] -= 1
        if not self._users[namespace]:
            self._users.pop(namespace)
            del self._by_namespace[namespace]

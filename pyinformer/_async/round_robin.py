"""Taking turns between groups, such as namespaces, so that a busy one delays no other."""

from collections import OrderedDict
from collections.abc import Callable, Container, Hashable
from typing import Generic, TypeVar

K = TypeVar("K", bound=Hashable)


class RoundRobin(Generic[K]):
    """A set whose groups take turns at `take`. Within a group, members leave in order."""

    def __init__(self, group_of: Callable[[K], str]) -> None:
        self._group_of = group_of
        self._groups: OrderedDict[str, OrderedDict[K, None]] = OrderedDict()
        self.members: dict[K, str] = {}
        """This maps each member to its group. Callers must not change it."""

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

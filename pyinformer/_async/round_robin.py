"""Taking turns between groups, such as namespaces, so that a busy one delays no other."""

from collections import OrderedDict
from collections.abc import Callable, Container, Hashable
from typing import Generic, TypeVar

K = TypeVar("K", bound=Hashable)


class RoundRobin(dict[K, str], Generic[K]):
    """A queue whose groups take turns at `popleft`. Within a group, members leave in order.

    As a dict it maps each member to its group. Change it only through the methods below.
    """

    def __init__(self, group_of: Callable[[K], str]) -> None:
        self._group_of = group_of
        self._groups: OrderedDict[str, OrderedDict[K, None]] = OrderedDict()

    def append(self, member: K) -> None:
        group = self[member] = self._group_of(member)
        if group not in self._groups:
            self._groups[group] = OrderedDict()
        self._groups[group][member] = None

    def discard(self, member: K) -> None:
        if (group := self.pop(member, None)) is not None:
            del self._groups[group][member]
            if not self._groups[group]:
                del self._groups[group]

    def popleft(self, group: str | None = None) -> K:
        """The first member of `group`, or else of the group whose turn it is."""
        if group is None:
            group = next(iter(self._groups))
        member, _ = self._groups[group].popitem(last=False)
        del self[member]
        if self._groups[group]:
            self._groups.move_to_end(group)
        else:
            del self._groups[group]
        return member

    def first_group_except(self, groups: Container[str]) -> str | None:
        return next((group for group in self._groups if group not in groups), None)

"""Finding, setting and removing status conditions, whichever condition class a kind uses."""

from collections.abc import Iterable
from datetime import datetime
from typing import Any, Protocol, TypeVar


class _Condition(Protocol):
    @property
    def type(self) -> str: ...
    @property
    def status(self) -> str: ...
    @property
    def last_transition_time(self) -> datetime | None: ...
    @property
    def replace(self) -> Any: ...


C = TypeVar("C", bound=_Condition)


def find_condition(conditions: Iterable[C], type: str) -> C | None:
    """The condition of that type, or None."""
    for condition in conditions:
        if condition.type == type:
            return condition
    return None


def set_condition(conditions: Iterable[C], condition: C, now: datetime) -> tuple[C, ...]:
    """The list with `condition` in place of the one of its type, or else at the end.

    Its transition time is `now` only if the status changes.
    """
    conditions = tuple(conditions)
    old = find_condition(conditions, condition.type)
    since = old.last_transition_time if old and old.status == condition.status else None
    new: C = condition.replace(last_transition_time=since or now)
    if old is None:
        return (*conditions, new)
    return tuple(new if existing is old else existing for existing in conditions)


def remove_condition(conditions: Iterable[C], type: str) -> tuple[C, ...]:
    """The conditions without the one of that type."""
    return tuple(condition for condition in conditions if condition.type != type)

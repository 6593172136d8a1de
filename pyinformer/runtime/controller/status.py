"""Working out what `ctx.set_status` writes."""

from collections.abc import Callable, Mapping
from datetime import datetime
from typing import Any, TypeVar, cast

from pyinformer.api import Model, Resource, equivalent, find_condition, set_condition
from pyinformer.api.codec import NULL, canonical
from pyinformer.api.internal import is_built_in, raw_members
from pyinformer.api.meta.v1 import Condition
from pyinformer.runtime.controller.read_your_writes import WriteLog

T = TypeVar("T", bound=Resource)


def with_status(
    obj: T, status: Model | Mapping[str, Any], writes: WriteLog, clock: Callable[[], datetime]
) -> tuple[T, bool]:
    """The latest known version of `obj` with `status`, and whether that changes anything."""
    base = _base(obj, writes)
    new = base.replace(status=status)
    conditions = getattr(getattr(new, "status", None), "conditions", None)
    if isinstance(conditions, tuple) and any(isinstance(c, Condition) for c in conditions):
        new = _with_complete_conditions(base, new, obj.metadata.generation, clock())
    return (base, False) if _is_same(base, new) else (new, True)


def _is_same(old: Resource, new: Resource) -> bool:
    before, after = (raw_members(each).get("status", NULL) for each in (old, new))
    if before == after:
        return True
    # The server drops a built-in type's zero values, so sending them again would never end.
    return equivalent(old, new) if is_built_in(type(old)) else canonical(before) == canonical(after)


def _base(obj: T, writes: WriteLog) -> T:
    """The version of `obj` to build on.

    The reply to a patch may hold a status that someone else has written since. Building on `obj`
    then causes a conflict, instead of overwriting that status.
    """
    latest = writes.latest(obj)
    if latest is obj or raw_members(latest).get("status") == raw_members(obj).get("status"):
        return latest
    own = (write.reply for write in writes if write.subresource == "status")
    return latest if any(reply is not None and reply.uid == obj.uid for reply in own) else obj


def _with_complete_conditions(old: T, new: T, generation: int, now: datetime) -> T:
    status = cast(Any, new).status
    conditions = status.conditions
    before = getattr(getattr(old, "status", None), "conditions", None) or ()

    def complete(condition: Condition) -> Condition:
        is_dated = condition.last_transition_time is not None
        # An unchanged condition may be another controller's, about an earlier generation.
        if is_dated and ("observedGeneration" in raw_members(condition) or condition in before):
            return condition
        condition = condition.replace(
            message=condition.message,
            observed_generation=condition.observed_generation or generation,
        )
        dated = () if is_dated else set_condition(before, condition, now)
        return find_condition(dated, condition.type) or condition

    completed = tuple(map(complete, conditions))
    if completed == conditions:
        return new
    return new.replace(status=status.replace(conditions=completed))

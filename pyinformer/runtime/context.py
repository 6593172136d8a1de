"""What a reconcile is given."""

import hashlib
import logging
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from typing import Any, TypeVar

from pyinformer.api import Model, Resource, equivalent, find_condition, set_condition, with_owner
from pyinformer.api.kinds import object_key
from pyinformer.api.meta.v1 import Condition
from pyinformer.client import AlreadyExists, Client
from pyinformer.client.writes import Write
from pyinformer.runtime.caches import Caches
from pyinformer.runtime.events import EventRecorder
from pyinformer.runtime.logs import KeyedLog

T = TypeVar("T", bound=Resource)

Applied = dict[tuple[str, str, str], tuple[bytes, str]]
"""For each object that a key's reconciles apply: the body's digest and the resulting version."""


@dataclass(frozen=True)
class Surroundings:
    """What one controller, or one background task, has for as long as it runs."""

    name: str
    field_manager: str
    caches: Caches
    recorder: EventRecorder
    clock: Callable[[], datetime]
    logger: logging.Logger


class BaseContext:
    """What reconciles and background tasks have in common."""

    def __init__(self, client: Client, shared: Surroundings) -> None:
        self.client = client
        self.caches = shared.caches
        self._shared = shared

    def now(self) -> datetime:
        """The time, from the manager's clock."""
        return self._shared.clock()

    def event(self, obj: Resource, reason: str, message: str, *, warning: bool = False) -> None:
        """Record an Event about `obj`, in the background. It never blocks and never raises."""
        self._shared.recorder.record(obj, reason, message, warning=warning)


def _note(writes: list[Write], records: tuple[Applied, ...], write: Write) -> None:
    writes.append(write)
    # The cache may not show this write yet, so it cannot vouch for an earlier apply.
    for applied in records:
        if write.verb == "delete_collection":
            applied.clear()
        applied.pop((write.resource_type.kind, write.resource_type.group, write.key), None)


class Context(BaseContext):
    """Made by the manager for one reconcile. Every write through it, or through its `client`,
    is noted, and the key's next reconcile waits until the caches show it."""

    def __init__(self, key: str, client: Client, shared: Surroundings, applied: Applied) -> None:
        self._writes: list[Write] = []
        self._applied_before = applied
        self._applied: Applied = {}
        # A bound method would make a cycle, which keeps the replies until the collector comes by.
        note = partial(_note, self._writes, (applied, self._applied))
        super().__init__(client._observed_by(note), shared)
        self.key = key
        self.log: logging.LoggerAdapter[logging.Logger] = KeyedLog(
            shared.logger, {"controller": shared.name, "key": key}
        )
        self._requeue_in: float | None = None

    def _latest(self, obj: T) -> T:
        """`obj` as this reconcile's last write of it left it."""
        for write in reversed(self._writes):
            if isinstance(write.reply, type(obj)) and write.reply.uid == obj.uid:
                return write.reply
        return obj

    def _cached(self, kind: type[T], key: str) -> T | None:
        return self.caches[kind].get(key) if kind in self.caches._informers else None

    def requeue_after(self, seconds: float) -> None:
        """Reconcile this key again in `seconds` at the latest."""
        if not math.isfinite(seconds):
            raise ValueError(f"cannot requeue after {seconds} seconds")
        if self._requeue_in is None or seconds < self._requeue_in:
            self._requeue_in = seconds

    async def apply(self, obj: T, *, owner: Resource | None = None) -> T:
        """Make the fields set in `obj` so, by forced server-side apply, and return the result.

        No request is sent if the same body was applied last time and the cache still holds the
        version that came of it.
        """
        if owner is not None:
            obj = with_owner(obj, owner)
        kind, namespace = await self.client._locate(type(obj), obj.namespace)
        key = object_key(namespace, obj.name)
        slot, digest = (kind.kind, kind.group, key), hashlib.sha256(obj.to_json()).digest()
        last = self._applied.pop(slot, None) or self._applied_before.get(slot)
        result = self._cached(type(obj), key)
        if result is None or last != (digest, result.resource_version):
            manager = self._shared.field_manager
            result = await self.client.apply(obj, field_manager=manager, force=True)
        self._applied[slot] = digest, result.resource_version
        return result

    async def create_if_absent(self, obj: T, *, owner: Resource | None = None) -> T:
        """Create `obj` unless there is one of its name, and return the one that exists.

        That one is never changed, so this suits what is made once, such as a password.
        """
        if not obj.name:
            raise ValueError(f"{obj!r} needs a name, or there is no telling whether it exists")
        if owner is not None:
            obj = with_owner(obj, owner)
        _, namespace = await self.client._locate(type(obj), obj.namespace)
        if (cached := self._cached(type(obj), object_key(namespace, obj.name))) is not None:
            return cached
        try:
            return await self.client.create(obj)
        except AlreadyExists:
            return await self.client.get(type(obj), obj.name, namespace=namespace)

    async def set_status(self, obj: T, status: Model | Mapping[str, Any]) -> T:
        """Replace the status of `obj` unless that would change nothing, and return the result.

        If the object has changed since it was read, this raises `Conflict`; let that through,
        and the reconcile runs again on the newer object.

        A `meta.v1.Condition` in `status.conditions` that has no transition time gets one, which
        moves only when its status changes, and the generation of `obj`.
        """
        changed = _with_dated_conditions(obj, obj.replace(status=status), self.now())
        # The server drops a built-in type's zeros, so sending them again would never end.
        if equivalent(obj, changed) if obj._built_in else obj == changed:
            return obj
        return await self.client.replace(changed, subresource="status")


def _with_dated_conditions(old: T, new: T, now: datetime) -> T:
    status: Any = getattr(new, "status", None)
    conditions = getattr(status, "conditions", None) or ()

    def is_undated(condition: object) -> bool:
        return isinstance(condition, Condition) and not condition.last_transition_time

    def dated(condition: Condition) -> Condition:
        before = getattr(getattr(old, "status", None), "conditions", None) or ()
        complete = condition.replace(
            message=condition.message,
            observed_generation=condition.observed_generation or old.metadata.generation,
        )
        return find_condition(set_condition(before, complete, now), condition.type) or complete

    if not isinstance(conditions, tuple) or not any(map(is_undated, conditions)):
        return new
    conditions = [dated(each) if is_undated(each) else each for each in conditions]
    return new.replace(status=status.replace(conditions=conditions))

"""What a reconcile is given."""

import hashlib
import logging
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any, TypeVar

from pyinformer.api import (
    Model,
    PartialObjectMetadata,
    Resource,
    ResourceType,
    equivalent,
    find_condition,
    set_condition,
    with_owner,
)
from pyinformer.api.kinds import object_key
from pyinformer.api.meta.v1 import Condition
from pyinformer.cache.waiters import version_number
from pyinformer.client import AlreadyExists, Client
from pyinformer.client.writes import Write
from pyinformer.runtime.cluster.caches import Caches
from pyinformer.runtime.cluster.events import EventRecorder
from pyinformer.runtime.controller.apply import apply_as_owner, title
from pyinformer.runtime.observe.logs import KeyedLog
from pyinformer.runtime.observe.trace import same_kind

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


class _WriteLog:
    """The writes of one reconcile. A client that is kept after the reconcile adds none."""

    __slots__ = ("_records", "is_open", "writes")

    def __init__(self, *records: Applied) -> None:
        self._records = records
        self.writes: list[Write] = []
        self.is_open = True

    def note(self, write: Write) -> None:
        if self.is_open:
            self.writes.append(write)
        # The cache may not show this write yet, so it cannot vouch for an earlier apply.
        for applied in self._records:
            if write.verb == "delete_collection":
                applied.clear()
            applied.pop((write.resource_type.kind, write.resource_type.group, write.key), None)


class Context(BaseContext):
    """Made by the manager for one reconcile. Every write through it, or through its `client`,
    is noted, and the key's next reconcile waits until the caches show it."""

    def __init__(self, key: str, client: Client, shared: Surroundings, applied: Applied) -> None:
        self._applied_before = applied
        self._applied: Applied = {}
        # A method of the context would make a cycle, which keeps the replies until the collector comes by.
        self._write_log = _WriteLog(applied, self._applied)
        self._writes = self._write_log.writes
        super().__init__(client._observed_by(self._write_log.note), shared)
        self.key = key
        self.log: logging.LoggerAdapter[logging.Logger] = KeyedLog(
            shared.logger, {"controller": shared.name, "key": key}
        )
        self._requeue_in: float | None = None

    def _latest(self, obj: T) -> T:
        """`obj` as this reconcile's last write of it left it, unless it is newer than that."""
        for write in reversed(self._writes):
            if (reply := write.reply) is not None and reply.uid == obj.uid:
                if version_number(reply.resource_version) <= version_number(obj.resource_version):
                    break
                if isinstance(reply, PartialObjectMetadata):
                    return obj.replace(metadata=reply.metadata)
                version = {"metadata": {"resourceVersion": reply.resource_version}}
                return _as(type(obj), reply) or obj.merge(version)
        return obj

    def _has_cache(self, kind: ResourceType) -> bool:
        return any(same_kind(each.resource_type, kind) for each in self.caches._informers)

    def _known(self, kind: type[Resource], key: str) -> Resource | None:
        """The object as this reconcile last wrote it, or else as a cache of any class holds it."""
        wanted = kind.resource_type
        for write in reversed(self._writes):
            if same_kind(write.resource_type, wanted) and write.error is None:
                if write.verb == "delete_collection":
                    return None
                if write.key == key:
                    reply = write.reply
                    return (
                        reply
                        if reply is not None and same_kind(reply.resource_type, wanted)
                        else None
                    )
        classes = [each for each in self.caches._informers if same_kind(each.resource_type, wanted)]
        return self.caches[kind if kind in classes else classes[0]].get(key) if classes else None

    def requeue_after(self, seconds: float) -> None:
        """Reconcile this key again in `seconds` at the latest."""
        if not math.isfinite(seconds):
            raise ValueError(f"cannot requeue after {seconds} seconds")
        if self._requeue_in is None or seconds < self._requeue_in:
            self._requeue_in = seconds

    async def apply(self, obj: T, *, owner: Resource | None = None, adopt: bool = True) -> T:
        """Make the fields set in `obj` so, by forced server-side apply, and return the result.

        No request is sent if the same body was applied last time and the cache still holds the
        version that came of it.

        An object that has another controller than `owner` raises `AlreadyOwned`. One that has none
        is adopted with a warning, or with `adopt=False` raises too.
        """
        if owner is not None:
            obj = with_owner(obj, owner)
        if obj.controller_ref is None and not adopt:
            raise ValueError("adopt=False needs an owner")
        kind, namespace = await self.client._locate(type(obj), obj.namespace)
        key = object_key(namespace, obj.name)
        slot, digest = (kind.kind, kind.group, key), hashlib.sha256(obj.to_json()).digest()
        last = self._applied.pop(slot, None) or self._applied_before.get(slot)
        known = self._known(type(obj), key)
        is_current = known is not None and last == (digest, known.resource_version)
        if (result := _as(type(obj), known) if is_current else None) is None:
            manager = self._shared.field_manager
            if obj.controller_ref is None:
                result = await self.client.apply(obj, field_manager=manager, force=True)
            else:
                # An object that was applied before, and that no cache shows, most likely exists.
                must_read = known is None and (last is not None or not self._has_cache(kind))
                result, is_adopted = await apply_as_owner(
                    self.client, obj, manager, known, must_read=must_read, adopt=adopt
                )
                if is_adopted:
                    self._report_adoption(result, owner)
        self._applied[slot] = digest, result.resource_version
        return result

    def _report_adoption(self, child: Resource, owner: Resource | None) -> None:
        message = f"adopted the existing {title(child)}, which will be deleted with its owner"
        self.log.warning("%s; pass adopt=False to refuse such objects", message)
        self.event(child if owner is None else owner, "Adopted", message, warning=True)

    async def create_if_absent(self, obj: T, *, owner: Resource | None = None) -> T:
        """Create `obj` unless there is one of its name, and return the one that exists.

        That one is never changed, so this suits what is made once, such as a password.
        """
        if not obj.name:
            raise ValueError(f"{obj!r} needs a name, or there is no telling whether it exists")
        if owner is not None:
            obj = with_owner(obj, owner)
        _, namespace = await self.client._locate(type(obj), obj.namespace)
        known = self._known(type(obj), object_key(namespace, obj.name))
        if (existing := _as(type(obj), known)) is not None:
            return existing
        try:
            return await self.client.create(obj)
        except AlreadyExists:
            return await self.client.get(type(obj), obj.name, namespace=namespace)

    async def set_status(self, obj: T, status: Model | Mapping[str, Any]) -> T:
        """Replace the status of `obj` unless that would change nothing, and return the result.

        It builds on this reconcile's earlier writes of the object. If someone else has changed it
        since it was read, this raises `Conflict`; let that through, and the reconcile runs again
        on the newer object.

        A new or changed `meta.v1.Condition` in `status.conditions` gets what it lacks of these: the
        generation of `obj`, and a transition time, which moves only when its status changes.
        """
        generation, obj = obj.metadata.generation, self._base_for_status(obj)
        changed = _with_complete_conditions(obj, obj.replace(status=status), generation, self.now())
        # The server drops a built-in type's zeros, so sending them again would never end.
        if equivalent(obj, changed) if obj._built_in else obj == changed:
            return obj
        return await self.client.replace(changed, subresource="status")

    def _base_for_status(self, obj: T) -> T:
        """A patch's reply may hold someone else's new status, which must not be overwritten."""
        latest = self._latest(obj)
        if latest is obj or latest._members.get("status") == obj._members.get("status"):
            return latest
        own = (write.reply for write in self._writes if write.subresource == "status")
        return latest if any(reply is not None and reply.uid == obj.uid for reply in own) else obj


def _as(kind: type[T], obj: Resource | None) -> T | None:
    """`obj` as that class, unless it is of another version or has only its metadata."""
    if obj is None or isinstance(obj, kind):
        return obj
    theirs, wanted = obj.resource_type, kind.resource_type
    is_alike = (theirs.api_version, theirs.kind) == (wanted.api_version, wanted.kind)
    if not is_alike or isinstance(obj, PartialObjectMetadata):
        return None
    return kind._from_members(dict(obj._members))


def _with_complete_conditions(old: T, new: T, generation: int, now: datetime) -> T:
    status: Any = getattr(new, "status", None)
    conditions = getattr(status, "conditions", None) or ()
    if not isinstance(conditions, tuple) or not any(isinstance(c, Condition) for c in conditions):
        return new
    before = getattr(getattr(old, "status", None), "conditions", None) or ()

    def complete(condition: Condition) -> Condition:
        is_dated = condition.last_transition_time is not None
        # One that is carried over as it was may be someone else's, about an earlier generation.
        if is_dated and ("observedGeneration" in condition._members or condition in before):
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

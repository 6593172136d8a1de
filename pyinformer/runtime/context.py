"""What a reconcile is given."""

import hashlib
import logging
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any, TypeVar

from pyinformer.api import Model, Resource, equivalent, with_owner
from pyinformer.api.kinds import object_key
from pyinformer.client import Client
from pyinformer.client.writes import Write
from pyinformer.runtime.caches import Caches
from pyinformer.runtime.events import EventRecorder

T = TypeVar("T", bound=Resource)

Applied = dict[tuple[str, str, str], tuple[bytes, str]]
"""For each object that a key's reconciles apply: the body's digest and the resulting version."""


@dataclass(frozen=True)
class Surroundings:
    """What all the reconciles of one controller have in common."""

    name: str
    field_manager: str
    caches: Caches
    recorder: EventRecorder
    clock: Callable[[], datetime]
    logger: logging.Logger


class _KeyedLog(logging.LoggerAdapter[logging.Logger]):
    def log(self, level: int, msg: object, *args: object, **kwargs: Any) -> None:
        if self.isEnabledFor(level):
            assert self.extra is not None
            key = str(self.extra["key"])
            kwargs["extra"] = {**self.extra, **kwargs.get("extra", {})}
            kwargs["stacklevel"] = kwargs.get("stacklevel", 1) + 1
            shown = key if key.isprintable() else repr(key)
            prefix = shown.replace("%", "%%") if args else shown
            self.logger.log(level, f"{prefix}: {msg}", *args, **kwargs)  # noqa: G004


class Context:
    """Made by the manager for one reconcile. Every write through it, or through its `client`,
    is noted, and the key's next reconcile waits until the caches show it."""

    def __init__(self, key: str, client: Client, shared: Surroundings, applied: Applied) -> None:
        self.key = key
        self.client = client._observed_by(self._note)
        self.caches = shared.caches
        self.log: logging.LoggerAdapter[logging.Logger] = _KeyedLog(
            shared.logger, {"controller": shared.name, "key": key}
        )
        self._shared = shared
        self._writes: list[Write] = []
        self._applied_before = applied
        self._applied: Applied = {}
        self._requeue_in: float | None = None

    def _note(self, write: Write) -> None:
        self._writes.append(write)
        # The cache may not show this write yet, so it cannot vouch for an earlier apply.
        for applied in self._applied_before, self._applied:
            if write.verb == "delete_collection":
                applied.clear()
            applied.pop((write.resource_type.kind, write.resource_type.group, write.key), None)

    def now(self) -> datetime:
        """The time, from the manager's clock."""
        return self._shared.clock()

    def requeue_after(self, seconds: float) -> None:
        """Reconcile this key again in `seconds` at the latest."""
        if not math.isfinite(seconds):
            raise ValueError(f"cannot requeue after {seconds} seconds")
        if self._requeue_in is None or seconds < self._requeue_in:
            self._requeue_in = seconds

    def event(self, obj: Resource, reason: str, message: str, *, warning: bool = False) -> None:
        """Record an Event about `obj`, in the background. It never blocks and never raises."""
        self._shared.recorder.record(obj, reason, message, warning=warning)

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
        result = self.caches[type(obj)].get(key) if type(obj) in self.caches._informers else None
        if result is None or last != (digest, result.resource_version):
            manager = self._shared.field_manager
            result = await self.client.apply(obj, field_manager=manager, force=True)
        self._applied[slot] = digest, result.resource_version
        return result

    async def set_status(self, obj: T, status: Model | Mapping[str, Any]) -> T:
        """Replace the status of `obj` unless that would change nothing, and return the result.

        If the object has changed since it was read, this raises `Conflict`; let that through,
        and the reconcile runs again on the newer object.
        """
        changed = obj.replace(status=status)
        # The server drops a built-in type's zeros, so sending them again would never end.
        if equivalent(obj, changed) if obj._built_in else obj == changed:
            return obj
        return await self.client.replace(changed, subresource="status")
